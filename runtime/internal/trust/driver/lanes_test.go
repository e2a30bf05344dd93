package driver

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheEventLoopGoesOnWhileEveryOtherKindOfCallHangs(t *testing.T) {
	release, conns := make(chan struct{}), make(chan *websocket.Conn, 1)
	var hanging atomic.Int32
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/hang") {
			hanging.Add(1)
			<-release
		} else if conn, err := websocket.Accept(w, r, nil); err == nil {
			conns <- conn
		}
	})
	hang := requests(get("api", "/v1/hang"))
	p := start(t, setup{config: map[string]any{"http": server.URL, "ws": "ws" + server.URL[4:]}, scripts: script.Set{
		"open":           effects(op(abi.OpSocketOpen, abi.Target{Endpoint: "ws", Path: "/gate"})),
		"socket opened":  effects(running),
		"socket message": effects(emit("a frame"), op(abi.OpFetch, abi.Fetch{ID: "poll", Request: get("api", "/v1/poll")})),
		"fetched poll":   effects(timer("heartbeat", 0)),
		"timer":          effects(write(`{"op":1}`)),
		"send":           hang, "invoke": hang, "attachment": hang, "webhook": hang, "history": hang,
	}})
	p.waitFor(abi.Running)
	conn := <-conns
	defer conn.CloseNow() //nolint:errcheck // the test is over
	var calls sync.WaitGroup
	var ended atomic.Int32
	defer calls.Wait()
	defer close(release)

	// Each kind starts only once those before it hang, and gets one call more than its lane admits.
	var want int32
	for _, kind := range []struct {
		op    abi.Op
		limit int32
	}{{abi.OpSend, MaxSends}, {abi.OpInvoke, maxToolCalls}, {abi.OpAttachment, maxDownloads}, {abi.OpHistory, maxHistories}, {abi.OpWebhook, maxWebhooks}} {
		for range kind.limit + 1 {
			calls.Go(func() {
				_, _ = (&call{driver: p.Driver, op: kind.op}).run(t.Context(), struct{}{}) // Only its place matters.
				ended.Add(1)
			})
		}
		want += kind.limit
		testenv.Eventually(t, string(kind.op)+" calls reach the platform", func() bool { return hanging.Load() >= want })
	}

	testenv.Check(t, conn.Write(t.Context(), websocket.MessageText, []byte("hello")))
	_, heartbeat, err := conn.Read(t.Context())
	testenv.Check(t, err)
	equal(t, "the heartbeat that followed a frame, a poll and a timer", string(heartbeat), `{"op":1}`)
	equal(t, "stored messages", len(snapshot(p, &p.commits)), 1)
	equal(t, "calls at the platform", hanging.Load(), want)
	equal(t, "calls that ended first", ended.Load(), 0)
}

func TestAFullLaneIsBusyUntilACallLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLanes(time.Minute)
		var leave func()
		for range maxDownloads {
			leave = testenv.Must(l.enter(t.Context(), abi.OpAttachment))(t)
		}
		_, err := l.enter(t.Context(), abi.OpAttachment)
		equal(t, "busy", errors.Is(err, sandbox.ErrBusy), true)
		time.AfterFunc(time.Second, leave)
		testenv.Must(l.enter(t.Context(), abi.OpAttachment))(t)
	})
}
