package web_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestDraftsHandoverAndLinks(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	replies := make(chan string, 8)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		replies <- string(body)
	}))
	t.Cleanup(receiver.Close)
	model, delivered := h.StartModel("openai"), 0
	h.Connect("desk", hosttest.WebhookConnection(receiver.URL))
	write := func(text string, steps ...modeltest.Step) {
		model.Play(steps...)
		delivered++
		h.Hook("desk", strconv.Itoa(delivered), object{"conversation_id": "ticket-7", "sender_id": "u1", "sender_name": "Uma", "text": text})
	}

	b.ClickIn("nav", "Chat")
	write("Where is my kettle?", modeltest.Say("I do not know."))
	b.Click("ticket-7 on desk")
	b.Click("Discard")
	b.SeeNo("#said", "Not yet sent")
	write("Please look.", modeltest.Call("schedule", `{"delay_seconds": 3600, "prompt": "Look for the kettle again"}`), modeltest.Say("It ships on Monday."))
	equal(t, "the draft", b.Value("Draft"), "It ships on Monday.")
	b.See("#queued", "Wake-up", "Look for the kettle again")
	b.Fill("Draft", "It ships on Tuesday.")
	b.Check("chat-draft")
	b.Click("Send draft")
	testenv.Eventually(t, "a reply arrives", func() bool { return len(replies) > 0 })
	if reply := <-replies; !strings.Contains(reply, "It ships on Tuesday.") {
		t.Errorf("the first reply is %s", reply)
	}
	b.ClickIn("#queued", "Cancel")
	b.See(".ending", "Never started")

	write("I want a person.", modeltest.Call("handoff", `{"reason": "Uma asks for a refund"}`), modeltest.Say("Someone will be with you."))
	b.See("#sessions", "Needs a person")
	b.ClickIn("#owner", "ticket-7 on desk")
	b.See("#history", "I want a person.")
	b.See("#paused", "Uma asks for a refund")
	b.Check("conversation-paused")
	b.Click("Resume")
	h.WaitFor("/api/v1/sessions", "sessions.0.paused", "false")
	b.Click("Controls")
	b.Click("Pause")
	h.WaitFor("/api/v1/sessions", "sessions.0.paused", "true")
	b.Click("Resume")
	b.See("#paused", "not paused")
	controls := b.Eval("location.pathname + location.search")

	b.Open("/connections/desk")
	b.ClickIn("#settings", "Agent")
	b.Click("Let operators link their chat accounts")
	b.Click("Add a sender")
	b.Fill("Sender id", "u1")
	b.Click("Save")
	b.See("#settings .error", "needs a sender id and a user id")
	b.Fill("User id", "clerk-4")
	b.Fill("Roles", "clerk, refunds")
	b.Click("Save")
	h.WaitFor("/admin/api/connections/desk", "principals.u1", `{"id":"clerk-4","roles":["clerk","refunds"]}`)
	b.See("#toasts", "Saved")
	b.Check("connection-agent")

	b.Open("/account")
	b.Click("Link a chat account")
	command := b.See("#code code", "/link ")
	b.Check("account-code")
	write(command)
	b.See("#links tbody", "u1", "desk", "ann")
	b.Click("Unlink")
	b.ClickIn("dialog", "Unlink")
	h.WaitFor("/admin/api/links", "links.#", "0")

	// An exported catalog can be imported.
	b.Open("/connections")
	exported := b.Eval(`fetch(document.querySelector("a[download]").href).then((reply) => reply.text())`)
	b.Click("Import")
	b.Fill("Catalog", strings.NewReplacer(`"desk"`, `"copy"`, `"enabled":true`, `"enabled":false`).Replace(exported))
	b.Check("connections-import")
	b.ClickIn("dialog", "Preview")
	b.See("#confirm", "Adds the connection copy")
	b.ClickIn("#confirm", "Import")
	b.See("#connections", "copy", "desk")
	searchIn(b, "#connections", "cop")
	b.SeeNo("#connections", "desk")
	b.Press("x")
	b.See("#connections", "Nothing matches")

	// A viewer reads all of this, and is offered nothing that would be refused.
	h.Post("/admin/api/operators", object{"name": "vic", "role": "viewer", "password": hosttest.Password}).Want(201)
	b.SignIn("vic", hosttest.Password)
	chat := "/chat?session=" + h.Get("/api/v1/sessions").Text("sessions.0.id")
	for path, text := range map[string]string{chat: "An answer waits", controls: "can only read", "/model": "The agent uses", "/host": "As shipped"} {
		b.Open(path)
		b.See("main", text)
		equal(t, "buttons on "+path, b.Eval(`[...document.querySelectorAll("main button")].filter((b) => b.checkVisibility()).map((b) => b.textContent)`), "")
	}
}
