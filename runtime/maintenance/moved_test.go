package maintenance_test

import "testing"

func TestAReplyAfterAMoveAnswersTheMessageBeforeIt(t *testing.T) {
	h, _ := startWithBot(t)
	quiet := h.OpenBot("quiet", object{"agent": false})
	quiet.Say("group", "ann", "a question")
	h.SQL(`INSERT INTO conversation_moves (connection_key, from_id, to_id) SELECT key, 'group', 'supergroup' FROM connections WHERE id = 'quiet'`)
	id := h.Post("/api/v1/connections/quiet/messages", object{"conversation_id": "group", "text": "its answer"}).Want(202).Text("id")
	h.WaitFor("/api/v1/outbox/"+id, "status", "sent")
	h.SQL(`UPDATE agent_cursor SET after = $1`, id)
	age(t, h)
	keepAWeek(h)
	sweep(t, h)
	h.Get("/api/v1/connections/quiet/history?conversation_id=group").Is("history.#", "0")
}
