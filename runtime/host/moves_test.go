package host_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

func TestAnUnverifiedWebhookCannotJoinConversations(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	reply := abi.Reply{Effects: []abi.Call{{Op: abi.OpMoved, Args: hosttest.Encode(abi.Move{From: "ann", To: "bob"})}}}
	h.Post("/admin/api/connectors", hosttest.Pack(wasmtest.ReplyingTo(string(abi.OpWebhook), hosttest.Encode(reply)),
		`{"abi": 1, "id": "open", "version": "1.0.0", "channel": {}, "webhook": {"verify": "none"}}`)).Want(201)
	h.Connect("bot", object{"plugin": "open"})
	h.As("").Post("/hooks/bot", "x").Fault(502, "connector_failed")
	h.Get("/api/v1/connections/bot/history?conversation_id=ann").Is("conversation_id", "ann")
}
