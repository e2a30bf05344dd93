package agent_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

// The test is not parallel, since it counts what the whole process allocates.
func TestTenTimesTheAnswerCostsAboutTenTimesAsMuch(t *testing.T) {
	const piece = "a few more words of the answer, and yet a few more "
	h := hosttest.Start(t)
	var pieces atomic.Int64
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for range pieces.Load() {
			fmt.Fprint(w, `data: {"choices": [{"index": 0, "delta": {"content": "`+piece+`"}}]}`+"\n\n")
		}
		fmt.Fprint(w, `data: {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}`+"\n\ndata: [DONE]\n\n")
	}))
	defer model.Close()
	h.Put("/admin/api/model", object{"revision": h.Get("/admin/api/model").Text("revision"), "provider": "openai", "base_url": model.URL, "model": "wordy"}).Want(200)
	allocated := func(size int) uint64 {
		pieces.Store(int64(size / len(piece)))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		run := h.Say(h.OpenRoot(), "go")
		h.WaitFor("/admin/api/overview", "[runs_running,runs_due]", "[0,0]")
		runtime.ReadMemStats(&after)
		h.Get("/api/v1/runs/"+run).Is("status", "succeeded")
		return after.TotalAlloc - before.TotalAlloc
	}
	allocated(1000)
	small, large := allocated(100_000), allocated(1_000_000)
	if t.Logf("allocated %d and %d bytes", small, large); large > 15*small {
		t.Errorf("ten times the text allocated %d times as much", large/small)
	}
}
