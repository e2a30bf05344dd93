package supervisor_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAThreadIsReadOnlyThroughItsMessagesOwnConnection(t *testing.T) {
	t.Parallel()
	f := setup(t)
	history := testenv.Must(abi.Marshal(abi.History{Messages: []abi.Message{{ConversationID: "room", SenderID: "ann", Text: "earlier"}}}))(t)
	module := wasmtest.Replying(testenv.Must(abi.Marshal(abi.Reply{OK: history}))(t))
	wasm := testenv.Must(pack.Pack(module, &abi.Manifest{ABI: 1, ID: "threaded", Version: "1", Channel: &abi.Channel{}}))(t)
	testenv.Must(f.Registry.Upload(f.ctx, access.Host, wasm))(t)
	m := messages.Message{Connection: "team", ConnectionKey: f.Save(t, "team", `{"plugin": "threaded"}`).Key, ConversationID: "room", MessageID: "2"}
	conntest.Equal(t, "messages outside a thread", len(testenv.Must(f.supervisor.ThreadBefore(f.ctx, m, 5))(t)), 0)

	m.ThreadID = "1"
	conntest.Equal(t, "the text", testenv.Must(f.supervisor.ThreadBefore(f.ctx, m, 5))(t)[0].Text, "earlier")

	m.ConnectionKey = f.key
	_, err := f.supervisor.ThreadBefore(f.ctx, m, 5)
	conntest.Equal(t, "the error for another connection of that name", fault.Code(err), "connection_disabled")
}
