package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAQuestionRightAfterAnotherGetsItsOwnAnswer(t *testing.T) {
	t.Parallel()
	_, b := signedIn(t)
	b.Eval(`import("/static/js/forms.js").then(({confirmThen}) => {
		const ask = (title) => confirmThen({title, text: [], verb: "Go on"}, async () => {});
		const first = ask("First?");
		document.querySelector("#confirm [data-close]").click();
		globalThis.answers = Promise.all([first, ask("Second?")]);
	})`)
	b.See("dialog", "Second?")
	b.Click("Go on")
	equal(t, "the answers", b.Eval("answers"), "false,true")
}

func TestAFormWaitsForItsOwnReply(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	// After hold(method), the page does not get the replies to that method until release().
	b.Preload(`{
		const realFetch = fetch, released = Promise.withResolvers();
		let held;
		globalThis.hold = (method) => { held = method; };
		globalThis.release = released.resolve;
		globalThis.fetch = async (path, request) => {
			const response = await realFetch(path, request);
			if (request.method === held) await released.promise;
			return response;
		};
	}`)

	// The change event of a save arrives before its reply. The page must not show it as saved while the key is still in its field.
	b.Open("/model")
	b.Fill("Address", "http://127.0.0.1:1")
	b.Fill("Model", "small")
	b.Fill("API key", "a-secret-key")
	b.Eval(`hold("PUT")`)
	b.ClickIn("#model", "Save")
	h.WaitFor("/admin/api/model", "model", "small")
	limits := h.Get("/admin/api/limits").Get("@this").Value().(object)
	limits["steps_per_run"] = 9
	h.Put("/admin/api/limits", limits).Want(200)
	testenv.Eventually(t, "the page has handled a later event", func() bool { return b.Value("Steps per run") == "9" })
	contains(t, "the state before the reply", b.Eval(`document.querySelector("#engine").textContent`), "No model is set")
	b.Eval("release()")
	b.See("#engine", "The agent uses small")
	equal(t, "the key in its field", b.Value("API key"), "")

	// While another file loads, the old text cannot be edited, or saved under the new name.
	b.Open("/host")
	b.Click("Add a reference")
	b.Fill("Name", "tone")
	b.Eval(`hold("GET")`)
	b.ClickIn("dialog", "Add")
	b.SeeNo("dialog", "Add a reference")
	equal(t, "the form is locked", b.Eval(`document.querySelector("#guide[aria-busy] textarea:disabled") !== null`), "true")
	b.Eval("release()")
	b.Fill("Text", "Be brief.")
	b.ClickIn("#guide", "Save")
	b.See("#guide", "Changed here")
	h.Get("/admin/api/guide").Has("Be brief.")
}
