package driver

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func op(name abi.Op, args any) abi.Call {
	return abi.Call{Op: name, Args: testenv.Fixture(abi.Marshal(args))}
}

func effects(list ...abi.Call) script.Script { return script.Script{Reply: abi.Reply{Effects: list}} }

// requests makes each request in turn, and relays the outcome of the last.
func requests(list ...abi.Request) script.Script {
	s := script.Script{Relay: true}
	for _, r := range list {
		s.Calls = append(s.Calls, op(abi.OpHTTP, r))
	}
	return s
}

func get(endpoint, path string) abi.Request {
	return abi.Request{Target: abi.Target{Endpoint: endpoint, Path: path}}
}

func post(endpoint, path, body string) abi.Request {
	return abi.Request{Target: abi.Target{Endpoint: endpoint, Path: path}, Method: http.MethodPost, Body: []byte(body)}
}

func emit(text string) abi.Call {
	return op(abi.OpEmit, abi.Message{ConversationID: "c", SenderID: "s", Text: text})
}

func write(text string) abi.Call { return op(abi.OpSocketWrite, abi.SocketWrite{Data: []byte(text)}) }

func set(key abi.StateKey, value string) abi.Call {
	return op(abi.OpStateSet, abi.StateEntry{StateKey: key, Value: []byte(value)})
}

func timer(id string, ms int64) abi.Call { return op(abi.OpTimerSet, abi.Timer{ID: id, AfterMS: ms}) }

var running = op(abi.OpStatus, abi.Status{Status: abi.Running})

func code(reply abi.Reply) string {
	if reply.Err == nil {
		return ""
	}
	return reply.Err.Code
}

// platform is a server on loopback that keeps what it is sent.
type platform struct {
	*httptest.Server
	mu   sync.Mutex
	seen []received
}

type received struct {
	*http.Request
	body string
}

func serve(t *testing.T, handle http.HandlerFunc) *platform {
	s := &platform{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.mu.Lock()
		s.seen = append(s.seen, received{r, string(body)})
		s.mu.Unlock()
		if handle != nil {
			handle(w, r)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *platform) config() map[string]any { return map[string]any{"http": s.URL} }

func (s *platform) received() []received {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

// ask has the probe make the requests when it opens, and returns the host's answers.
func ask(t *testing.T, config map[string]any, list ...abi.Request) []abi.Reply {
	t.Helper()
	return start(t, setup{config: config, scripts: script.Set{"open": {Calls: requests(list...).Calls}}}).waitAnswers(len(list))
}

// raw answers with bytes that need not be HTTP, and hangs up.
func raw(w http.ResponseWriter, text string) {
	conn, _, _ := http.NewResponseController(w).Hijack()
	defer conn.Close()
	_, _ = io.WriteString(conn, text)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
