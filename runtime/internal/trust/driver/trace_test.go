package driver

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
)

type recordingTracer struct {
	mu    sync.Mutex
	lines []string
}

var tracedTime = regexp.MustCompile(` \(\S+s\)`)

func (r *recordingTracer) Tracing() bool { return true }

func (r *recordingTracer) Trace(line TraceLine) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, fmt.Sprintf("%s|%s|%t", tracedTime.ReplaceAllString(line.Text, ""), line.Path, line.Failed))
}

func (r *recordingTracer) all() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.lines, "\n")
}

func TestATraceHoldsNoQueryBodyOrMessageOfTheGuests(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "private", http.StatusTeapot) })
	withQuery := post("api", "/v1/a", "private")
	withQuery.Query, withQuery.Headers = "q=private", map[string]string{"X-Note": "private"}
	open := effects(emit("private"), timer("t", 1), emit("private"))
	open.Calls = requests(withQuery, get("api", "/v1/b?q=private")).Calls
	tracer := &recordingTracer{}
	p := start(t, setup{config: server.config(), tracer: tracer, scripts: script.Set{
		"open 1": open,
		"timer":  {Reply: abi.Reply{Err: &abi.Error{Code: "busy", Message: "private", Permanent: true}}},
		"action": {Panic: true},
	}})
	p.waitFor(abi.Failing)
	_, err := (&call{driver: p.Driver, op: abi.OpAction}).run(t.Context(), abi.Action{Text: "private"})
	equal(t, "a crash", isCrash(err), true)
	equal(t, "the trace", tracer.all(), `request POST api during open: 418|/v1/a|true
request GET api during open: failed: denied|/v1/b|true
call open: ok, emit ×2, timer.set||false
call timer: failed: busy||true
call action: crashed||true`)
}
