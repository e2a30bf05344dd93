package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestADraftIsSentOnceAndKeepsItsEdit(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t, hosttest.ExternalEngine)
	desk := h.OpenBot("desk", nil)
	var runs []string
	for _, word := range []string{"one", "two", "three", "four", "five", "six"} {
		desk.Send(object{"conversation_id": "7", "sender_id": "7", "sender_name": "Uma", "private": true, "text": "Question " + word})
		turn := h.Claim()
		turn.Finish("Answer " + word)
		runs = append(runs, "/api/v1/runs/"+turn.ID)
	}
	b.Open("/conversations/desk?id=7")
	b.See("#drafts form:first-child", "Answers Uma: Question one", "a newer message has come", "Send draft")
	b.See("#drafts form:first-child time", ":")
	b.SeeNo("#drafts form:last-child", "moved on")

	// The second click lands on the next draft's button, however long the page took to put that there.
	for _, press := range []struct{ button, gone string }{{"Send draft", "Question one"}, {"Discard", "Question two"}} {
		b.ClickAt(b.Point("#drafts", press.button), 1)
		b.SeeNo("#drafts", press.gone)
		b.See("#drafts form:first-child", "a reply has been sent")
		b.ClickAt(b.Point("#drafts", press.button), 2)
		equal(t, "forms and buttons at work", b.Eval(`document.querySelectorAll("#drafts [aria-busy]").length`), "0")
	}
	h.Get("/api/v1/waiting").Is("drafts", "4")

	eve := h.Operator("eve", "editor")
	b.Fill("Draft", "My own words")
	eve.Post(runs[2]+"/draft", object{})
	b.See(".kept", "eve sent it as the agent wrote it")
	b.SeeNo("#drafts", "Question three")
	equal(t, "the edit", b.Value("Your edit"), "My own words")
	b.Check("conversation-kept-edit")
	b.Click("Dismiss")

	b.Open("/chat?session=" + h.Get(runs[3]).Text("session_id"))
	b.Fill("Draft", "Other words")
	eve.Delete(runs[3] + "/draft")
	b.See(".kept", "it was discarded")
	equal(t, "the edit", b.Value("Your edit"), "Other words")
	b.Check("chat-kept-edit")

	h.Connect("desk", hosttest.WebhookConnection(""))
	b.See("#rows", `has no "Reply URL"`, "Discard")
	b.SeeNo("#rows", "Send draft")
	b.Open("/conversations/desk?id=7")
	b.See("#refusal", "only receives")
	b.See("#drafts", "Discard")
	equal(t, "what can be pressed", b.Eval(`[...document.querySelectorAll(".chat button")].filter((b) => b.checkVisibility()).map((b) => b.textContent).join()`), "Discard,Discard")
	b.Check("conversation-receive-only")
}
