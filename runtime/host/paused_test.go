package host_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAMessageInAPauseWaitsUntilSomeoneReplies(t *testing.T) {
	t.Parallel()
	const waiting = "/api/v1/waiting"
	h := hosttest.Start(t, hosttest.ExternalEngine)
	desk := h.OpenBot("desk", object{"auto_reply": true})
	desk.Say("7", "uma", "Hello")
	turn := h.Claim()
	desk.Say("7", "uma", "And my parcel?")
	h.WaitFor("/api/v1/connections/desk/conversation?conversation_id=7", "turns.#", "2")
	turn.Finish("Hello, Uma")
	desk.WaitReply("7", "Hello, Uma")
	h.Get(waiting).Is("unanswered", "0")

	// The agent's reply came after the second message, but answers the first.
	h.EditChat(desk.Chat("7"), object{"paused": true}).Want(200)
	h.Get(waiting).Is("unanswered", "1")
	h.Get("/api/v1/connections/desk/history?conversation_id=7").Is("ended_turns.#.status", `["cancelled"]`)
	h.WaitFor(send(h.Client, "desk", "7", "On its way"), "status", "sent")
	h.Get("/api/v1/conversations").Is("conversations.0.paused", "true", "conversations.0.waiting.unanswered", "0")

	desk.Say("7", "uma", "When?")
	h.WaitFor("/api/v1/conversations?waiting=any", "conversations.#.waiting.unanswered", "[1]")
	h.WaitFor(send(h.Client, "desk", "7", hosttest.Refused), "status", "failed")
	h.Get(waiting).Is("unanswered", "1")
	reader := h.As(h.Post("/admin/api/tokens", object{"name": "sends", "permissions": []string{"messages:read"}}).Want(201).Text("token"))
	reader.Get("/api/v1/conversations").Is("conversations.0.paused", "false", "conversations.0.waiting.unanswered", "0", "conversations.0.last_status", "failed")
	reader.Get("/api/v1/connections/desk/history?conversation_id=7").Is("ended_turns.#", "0")
	h.EditChat(desk.Chat("7"), object{"paused": false}).Want(200)
	h.Get(waiting).Is("unanswered", "0")
}
