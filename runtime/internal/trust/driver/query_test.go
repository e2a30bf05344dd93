package driver

import (
	"net/http"
	"testing"

	"github.com/coder/websocket"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
)

func TestAQueryLeavesAtOnceAndIsNoWrite(t *testing.T) {
	frames := make(chan string, 8)
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		for err == nil {
			var data []byte
			if _, data, err = conn.Read(t.Context()); err == nil {
				frames <- string(data)
			}
		}
	})
	query := func(w abi.SocketWrite) abi.Call { return op(abi.OpSocketQuery, w) }
	p := start(t, setup{config: map[string]any{"ws": "ws" + server.URL[4:]}, scripts: script.Set{
		"open 1":        effects(op(abi.OpSocketOpen, abi.Target{Endpoint: "ws", Path: "/gate"})),
		"socket opened": {Calls: []abi.Call{query(abi.SocketWrite{Data: []byte("from the loop")})}, Reply: effects(running).Reply},
		"send": {
			Calls: []abi.Call{query(abi.SocketWrite{Line: "pass"}), query(abi.SocketWrite{Data: []byte("who?")})},
			Reply: abi.Reply{Err: &abi.Error{Code: abi.CodeUncertain}},
		},
	}})
	p.waitFor(abi.Running)
	equal(t, "outcome", p.Send(t.Context(), abi.Delivery{}, nil).Outcome, Retry)
	equal(t, "the first frame", <-frames, "who?")
	answers := p.waitAnswers(3)
	equal(t, "answers", [3]string{code(answers[0]), code(answers[1]), code(answers[2])}, [3]string{abi.CodeDenied, abi.CodeDenied, ""})
}
