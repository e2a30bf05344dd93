package maintenance_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAReplyOnTheNextConnectionAnswersNothingOfTheFormer(t *testing.T) {
	h := hosttest.Start(t)
	h.OpenBot("bot", nil).Say("a", "ann", "never answered")
	h.Delete("/admin/api/connections/bot?revision=" + h.Revision()).Want(200)
	next := h.OpenBot("bot", nil)
	next.Say("a", "bob", "answered")
	reply := h.Post("/api/v1/connections/bot/messages", object{"conversation_id": "a", "text": "to Bob"}).Want(202).Text("id")
	h.WaitFor("/api/v1/outbox/"+reply, "status", "sent")
	h.SQL(`UPDATE agent_cursor SET after = (SELECT max(id) FROM inbox)`)
	keepAWeek(h)
	age(t, h)
	sweep(t, h)
	h.Get("/api/v1/messages").Is("messages.#.text", `["never answered"]`)
	h.Get("/api/v1/conversations").Is("conversations.#.last_text", `["never answered"]`)
}
