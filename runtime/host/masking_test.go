package host_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestATokenTypedInAConversationIsMaskedOnceItIsSaved(t *testing.T) {
	t.Parallel()
	const token = "4242:QZX-typed-in-a-chat-by-mistake"
	h := hosttest.Start(t, hosttest.ExternalEngine)
	chat := h.OpenBot("support", object{"auto_reply": true})
	chat.Say("42", "ann", "an older note")
	h.Claim().Finish("Noted.")
	chat.Say("42", "ann", "my token is "+token)
	h.Claim().Finish("You wrote " + token)
	chat.WaitReply("42", "Noted")
	chat.WaitReply("42", token)
	chat.Send(object{"conversation_id": "command", "sender_id": "ann", "sender_name": token, "text": "/help " + token})
	h.Connect("mute", h.RefusingConnection())
	failed := send(h.Client, "mute", "cut", strings.Repeat("é", 190)+token)
	h.WaitFor(failed, "status", "failed").Has(token)

	h.Save("bot", object{"plugin": "telegram", "enabled": false, "secrets": object{"token": token}}).Want(200)
	viewer := h.Operator("vic", "viewer")
	for _, path := range []string{
		"/api/v1/messages", "/api/v1/conversations", supportHistory, "/api/v1/connections/support/history?conversation_id=command", "/api/v1/outbox", failed,
	} {
		viewer.Get(path).Want(200).Has("[redacted]").Lacks("QZX")
	}
	viewer.Get("/api/v1/messages/"+h.Get("/api/v1/messages").Text("messages.1.id")+"/trace").
		Is("message.text", "my token is [redacted]", "replies.0.text", "You wrote [redacted]")

	// A guess at the secret is answered the same whether it is right or wrong.
	for right, wrong := range map[string]string{"4242:Q": "4242:R", "is 4": "is 5", "mistake": "mistaka", "c": "j"} {
		for _, limit := range []string{"1", "100"} {
			search := func(q string) string {
				return viewer.Get(supportHistory + "&limit=" + limit + "&q=" + url.QueryEscape(q)).Want(200).Body
			}
			if got := search(right); got != search(wrong) {
				t.Errorf("searching for %q gives %s", right, got)
			}
		}
	}
	viewer.Get(supportHistory+"&q=TOKEN+is").Is("history.#.in.text", `["my token is [redacted]"]`)
	viewer.Get(supportHistory+"&limit=1&q=d").Is("history.#.out.text", `["Noted."]`)
	if !strings.Contains(h.Dump(), "my token is "+token) {
		t.Error("the stored message was rewritten")
	}
}
