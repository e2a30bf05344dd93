package sandbox

import (
	"errors"
	"testing"
	"time"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

// starved returns a pool whose guest prints four lines, and then runs rest. Each line keeps the guest's thread off the
// processor while it holds its slot, as a busy machine does.
func starved(t *testing.T, limits Limits, rest w.Code) *Pool {
	store := func(address, value int32) w.Code { return w.Seq(w.Const(address, value), w.Op(0x36, 2, 0)) }
	line := w.Seq(w.Const(1, 200, 1, 16), w.Call(0), w.Drop)
	module := w.Connector(w.Seq(store(200, 300), store(204, 2), store(300, 'a'|'\n'<<8), line, line, line, line, rest), fdWrite)
	return load(t, newEngine(t, Config{}), module.Bytes(), limits).NewPool(func(string) { time.Sleep(100 * time.Millisecond) })
}

func TestTimeWithoutAProcessorIsNotHeldAgainstAGuest(t *testing.T) {
	t.Parallel()
	limits := generous
	limits.Execution = 50 * time.Millisecond
	wantReply(t, starved(t, limits, noReply), "", nil, "")

	_, err := ask(t.Context(), starved(t, limits, w.Forever()), "", nil)
	wantError[*GuestError](t, err, "limit of 50ms of execution time")

	limits.Call = 250 * time.Millisecond
	if _, err := ask(t.Context(), starved(t, limits, noReply), "", nil); !errors.Is(err, ErrBusy) {
		t.Errorf("a call that starved until its deadline got %v, want the host to be busy", err)
	}
}
