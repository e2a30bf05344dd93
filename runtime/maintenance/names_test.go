package maintenance_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAConversationKeepsItsNameWhenItsMessagesExpire(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	desk := h.OpenBot("desk", nil)
	desk.Send(hosttest.Object{"conversation_id": "7", "sender_id": "7", "sender_name": "Uma", "private": true, "text": "Hello"})
	for _, text := range []string{"Hello, Uma", hosttest.Refused} {
		h.Post("/api/v1/connections/desk/messages", hosttest.Object{"conversation_id": "7", "text": text}).Want(202)
	}
	h.WaitFor("/api/v1/outbox", "entries.#.conversation_name", `["Uma"]`)
	h.SQL(`UPDATE inbox SET received_at = now() - interval '9 days'; UPDATE outbox SET created_at = now() - interval '9 days'`)
	days := hosttest.Object{"revision": h.Get("/admin/api/retention").Text("revision"), "messages_days": 7, "files_days": 0, "runs_days": 0, "logs_days": 14, "audit_days": 0}
	h.SQL(`UPDATE agent_cursor SET after = (SELECT max(id) FROM inbox)`)
	h.Post("/admin/api/retention/preview", days).Want(200)
	h.Put("/admin/api/retention", days).Want(200)
	h.WaitFor("/api/v1/messages", "messages.#", "0")
	h.Get("/api/v1/outbox").Is("entries.#.conversation_name", `["Uma"]`)
	h.Get("/api/v1/conversations?q=uma").Is("conversations.#.conversation_name", `["Uma"]`)
}
