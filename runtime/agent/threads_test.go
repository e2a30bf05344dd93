package agent_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

// answering returns a channel with an unproven webhook and threads as its custom, which answers that webhook with the messages.
func answering(messages ...abi.Message) []byte {
	var reply abi.Reply
	for _, m := range messages {
		m.ConversationID, m.SenderID, m.Text = "a", "max", m.MessageID
		reply.Effects = append(reply.Effects, abi.Call{Op: abi.OpEmit, Args: hosttest.Encode(m)})
	}
	return hosttest.Pack(wasmtest.ReplyingTo(string(abi.OpWebhook), hosttest.Encode(reply)),
		`{"abi": 1, "id": "threaded", "version": "1.0.0", "channel": {"threads": true}, "webhook": {"verify": "none"}}`)
}

func TestWhereThreadsAreTheCustomTheBotGoesOnListeningInItsOwn(t *testing.T) {
	t.Parallel()
	h, overheard := hosttest.Start(t, hosttest.ExternalEngine), new(false)
	h.Post("/admin/api/connectors", answering(
		abi.Message{MessageID: "chatter", Addressed: overheard},
		abi.Message{MessageID: "mention"},
		abi.Message{MessageID: "in another thread", ThreadID: "chatter", Addressed: overheard},
		abi.Message{MessageID: "follow-up", ThreadID: "mention", Addressed: overheard},
	)).Want(201)
	h.Connect("bot", object{"plugin": "threaded", "auto_reply": true, "config": object{"allowed_user_ids": []string{"*"}}})
	h.EditChat(h.Post("/api/v1/chats", object{"connection": "bot", "conversation_id": "a"}).Text("chat_id"), object{"managers": []string{"max"}}).Want(200)
	h.As("").Post("/hooks/bot", "x").Want(200)

	first := h.Claim()
	if first.Is("input", "mention"); first.Offers("set_channel_bash") {
		t.Error("an unverified webhook vouched for a manager")
	}
	first.Finish("an answer")
	h.Get("/api/v1/connections/bot/history?conversation_id=a").Is("history.0.out.thread_id", "mention")
	h.Claim().Is("input", "follow-up", "session_id", first.Text("session_id")).Is("history.0.text", "mention", "history.#", "2")
	noRun(h)
	traceOf(h, "chatter").Is("handling", "not_addressed")
}

func TestAChatThatCannotShowAPromptIsNotAsked(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	h.Post("/admin/api/connectors", answering(abi.Message{MessageID: "hello"})).Want(201)
	h.Connect("bot", object{"plugin": "threaded", "chat_approvals": true, "config": object{"allowed_user_ids": []string{"*"}}})
	h.As("").Post("/hooks/bot", "x").Want(200)
	h.Claim().Call("channel_send", send).Fault(403, "approval_denied", "nobody to ask")
}
