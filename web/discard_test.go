package web_test

import (
	"encoding/json"
	"mime"
	"net/url"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestClosingADialogOrSigningOutAsksBeforeEditsAreLost(t *testing.T) {
	t.Parallel()
	h, b := openDesk(t)
	const question = "Discard unsaved changes?"
	b.Fill("Instructions", "Mine.")
	b.Click("Sign out")
	b.See("#confirm", question, "the connection")
	b.ClickIn("#confirm", "Cancel")
	saveForm(b, "#settings", "Save")

	b.Fill("Instructions", "Too late.")
	// Each part of the page reads the connection again.
	b.ExpectRefusals(404)
	h.Delete(deskPath + "?revision=" + h.Revision())
	const gone = `There is no connection "desk".`
	b.See("#settings", gone)
	b.ClickIn("#settings", "Save")
	b.See("#settings > [data-error]:has(+ .actions)", gone)
	equal(t, "how often the page says so", b.Eval(`document.body.innerText.split("There is no connection").length - 1`), "1")
	b.Check("connection-deleted")

	b.Open("/operators")
	b.Click("Change")
	b.Press(kb.Escape)
	b.SeeNo("body", "New password")
	b.Click("Change")
	b.Fill("New password", "a new password")
	// A browser lets a page refuse only the first of several Escapes.
	for range 3 {
		b.Press(kb.Escape)
		b.See("#confirm", question, "the operator")
		b.Press(kb.Escape)
		b.SeeNo("body", question)
		equal(t, "what was typed", b.Value("New password"), "a new password")
	}
	b.ClickIn("#edit", "Cancel")
	b.Check("dialog-discard")
	b.Click("Discard")
	b.SeeNo("body", "New password")

	b.Click("Add operator")
	b.Fill("Name", "bob")
	b.ClickIn("#add", "Cancel")
	b.See("#confirm", question, "Add an operator")
	b.Click("Discard")
	b.SeeNo("body", "Add an operator")

	b.Open("/model")
	b.Fill("Context size", "0")
	b.ClickIn("#model", "Save")
	b.SeeError("Context size", "at least 1")
	b.ExpectRefusals(401)
	b.Click("Sign out")
	b.Click("Discard")
	b.See("h1", "Sign in")
}

func TestAFileIsShownUnderTheNameOfItsDownload(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	server, _ := telegramBot(t, h)
	document := server.Message(200, 200, "")
	delete(document, "text")
	document["document"] = object{"file_id": "f", "file_unique_id": "u1", "file_name": "../../evil\u202e.txt"}
	server.Push("message", document)
	b.Open("/conversations/bot?id=200")
	equal(t, "a received file", b.See("#history a.attachment", "evil"), "evil.txt")

	for _, name := range []string{"a\u202etxt.exe", `..\..\b.txt`, " .c\u200b\u2066\u00ad\u2028d. \u00a0", "نامه\u200cها.txt", "e/.."} {
		file := h.Post("/api/v1/files?name="+url.QueryEscape(name), []byte("x")).Want(201).Text("id")
		sent := h.Post("/api/v1/connections/bot/messages", object{"conversation_id": "200", "files": []string{file}}).Text("id")
		path := "/api/v1/outbox/" + sent + "/files/0"
		link := `#history a[href="` + path + `"]`
		header := b.Eval(`fetch("` + path + `").then((response) => response.headers.get("Content-Disposition"))`)
		_, parameters, err := mime.ParseMediaType(header)
		testenv.Check(t, err)
		b.See(link, "KiB")
		equal(t, "a sent file", b.Eval(`document.querySelector(`+string(testenv.Must(json.Marshal(link))(t))+`).textContent`), parameters["filename"]+" (1 KiB)")
	}
	b.Check("conversation-file-names")
}
