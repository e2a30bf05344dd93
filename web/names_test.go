package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAConversationHasOneNameOnEveryPage(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t, hosttest.ExternalEngine)
	edit := h.RefusingConnection()
	h.Connect("desk", edit)
	const id, name = "D4471", "Uma Ng"
	say := func(messageID, sender string) *hosttest.Turn {
		h.Hook("desk", messageID, object{"conversation_id": id, "sender_id": "7", "sender_name": sender, "private": true, "text": "Hello"}).Want(200)
		return h.Claim()
	}
	// The first message came under an earlier name.
	say("1", "U.").Finish("A draft")
	first := h.Get("/api/v1/messages").Text("messages.0.id")
	turn := say("2", name)
	h.Post("/api/v1/connections/desk/messages", object{"conversation_id": id, "text": "Hi"}).Want(202)
	h.Watch("/api/v1/events")
	called := turn.Begin("channel_send", object{"text": "One moment"})
	h.Pending()
	session := turn.Text("session_id")
	chat := h.Get("/api/v1/sessions/" + session).Text("chat_id")
	named := func(path string, selectors ...string) {
		t.Helper()
		b.Open(path)
		for _, selector := range selectors {
			b.See(selector, name)
		}
		b.SeeNo("main", id)
	}
	named("/conversations", "#conversations")
	named("/conversations/desk?id="+id, "h1", "#place", ".draft")
	named("/chat?session="+session, "#sessions", "#owner", ".draft")
	named("/controls?chat="+chat, "#about")
	named("/outbox", "#undelivered")
	named("/approvals", ".approval")
	named("/trace/"+first, "#trace", ".draft")
	h.Decide(false)
	called()
	h.EditChat(chat, object{"paused": true}).Want(200)
	b.Open("/audit")
	b.See("tbody tr:first-child", name)
	h.Get("/api/v1/sessions?q=uma+ng").Is("sessions.#", "1")
}
