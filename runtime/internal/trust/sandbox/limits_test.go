package sandbox

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func wasiImport(name string, params int) w.Import {
	return w.Import{Module: "wasi_snapshot_preview1", Name: name, Params: strings.Repeat(w.I32, params), Results: w.I32}
}

var (
	pollOneoff = wasiImport("poll_oneoff", 4)
	fdWrite    = wasiImport("fd_write", 4)
	// sleepForYears needs pollOneoff as function 0. The timeout's high half is at 28.
	sleepForYears = w.Seq(w.Const(28, 1<<28), w.Store, w.Const(0, 64, 1, 128), w.Call(0), w.Drop)
	noReply       = w.Const64(0)
)

// withHelper returns a connector whose bh_call runs function 2 with the argument.
func withHelper(argument int32, body ...w.Code) w.Module {
	m := w.Connector(w.Seq(w.Const(argument), w.Call(2), noReply))
	m.Funcs = append(m.Funcs, w.Func{Name: "helper", Params: w.I32, Body: w.Seq(body...)})
	return m
}

func withTable(m w.Module) w.Module {
	m.Tables = []uint32{200_000}
	return m
}

var descend = w.Seq(w.LocalGet(0), w.Const(1), w.Sub, w.Call(2))

func TestRunawayGuestsAreStopped(t *testing.T) {
	t.Parallel()
	const short = 300 * time.Millisecond
	const tooLong = "limit of 300ms of execution time"
	wildAlloc := w.Connector(noReply)
	wildAlloc.Funcs[1].Body = w.Const(-1)
	endlessAlloc := w.Connector(noReply)
	endlessAlloc.Funcs[1].Body = w.Forever()
	exit := w.Import{Module: "wasi_snapshot_preview1", Name: "proc_exit", Params: w.I32}

	e := newEngine(t, Config{Slots: 2})
	healthy := load(t, e, w.Echoing(), generous).NewPool(nil)
	for name, c := range map[string]struct {
		module w.Module
		want   string
	}{
		"loop":              {w.Connector(w.Forever()), tooLong},
		"loop in bh_alloc":  {endlessAlloc, tooLong},
		"recursion":         {withHelper(60, w.LocalGet(0), w.If(descend, descend)), tooLong},
		"filling memory":    {w.Connector(w.Forever(w.Const(0, 1, 4<<20), w.MemoryFill)), tooLong},
		"copying memory":    {w.Connector(w.Forever(w.Const(0, 1, 4<<20), w.MemoryCopy)), tooLong},
		"filling a table":   {withTable(w.Connector(w.Forever(w.Const(0), w.RefNull, w.Const(200_000), w.TableFill))), tooLong},
		"growing a table":   {withTable(w.Connector(w.Forever(w.RefNull, w.Const(1000), w.TableGrow, w.Drop))), tooLong},
		"drawing random":    {w.Connector(w.Forever(w.Const(0, 4<<20), w.Call(0), w.Drop), wasiImport("random_get", 2)), tooLong},
		"polling at length": {w.Connector(w.Forever(w.Const(0, 0, 80_000, 0), w.Call(0), w.Drop), pollOneoff), tooLong},
		"growing memory":    {w.Connector(w.Forever(w.Const(16), w.MemoryGrow, w.Drop)), "limit of 64 MiB of memory"},
		"endless recursion": {withHelper(0, descend), "overflowed its stack"},
		// wazero alone would allow this depth.
		"deep recursion":  {withHelper(700_000, w.LocalGet(0), w.If(descend)), "overflowed its stack"},
		"wild load":       {w.Connector(w.Seq(w.Const(-8), w.Load, w.Drop, noReply)), "out of bounds memory access"},
		"wild bh_alloc":   {wildAlloc, "bh_alloc returned an address outside"},
		"wild reply":      {w.Connector(w.Reply(w.Const(1<<30), w.Const(1))), "reply outside"},
		"wrapping reply":  {w.Connector(w.Reply(w.Const(-1), w.Const(2))), "reply outside"},
		"large reply":     {w.Connector(w.Reply(w.Const(0), w.Const(4<<20+1))), "reply of 4194305 bytes is over the envelope limit of 4 MiB"},
		"wild host call":  {w.Connector(w.Forever(w.Const(-1, 2), w.Call(0), w.Drop), w.HostCall), "request outside"},
		"large host call": {w.Connector(w.Forever(w.Const(0, 4<<20+1), w.Call(0), w.Drop), w.HostCall), "host call of 4194305 bytes"},
		"wild read":       {w.Connector(w.Forever(w.Const(0, 2), w.Call(0), w.Drop, w.Const(-1), w.Call(1)), w.HostCall, w.HostRead), "address outside"},
		"exit":            {w.Connector(w.Seq(w.Const(0), w.Call(0), noReply), exit), "exited with code 0"},
	} {
		t.Run(name, func(t *testing.T) {
			m := load(t, e, c.module.Bytes(), generous)
			defer m.Close()
			if c.want == tooLong {
				m.limits.Execution = short
			}
			p := m.NewPool(nil)
			done := make(chan error)
			go func() {
				_, err := ask(t.Context(), p, "x", echo)
				done <- err
			}()
			wantReply(t, healthy, "still here", nil, "still here")
			wantError[*GuestError](t, <-done, c.want)
			if p.size() != 0 {
				t.Error("the instance was kept")
			}
		})
	}
}

func TestWaitingEndsAtTheCallLimit(t *testing.T) {
	untilDeadline := func(ctx context.Context, _ []byte) []byte {
		<-ctx.Done()
		return nil
	}
	for name, wasm := range map[string][]byte{
		"sleep":     w.Connector(w.Seq(sleepForYears, noReply), pollOneoff).Bytes(),
		"host call": w.Relaying(),
	} {
		synctest.Test(t, func(t *testing.T) {
			p := load(t, newEngine(t, Config{}), wasm, Limits{}).NewPool(nil)
			start := time.Now()
			_, err := ask(t.Context(), p, "", untilDeadline)
			wantError[*GuestError](t, err, "limit of 30s, host calls and sleeps included")
			if took := time.Since(start); took != 30*time.Second {
				t.Errorf("the %s ended after %v", name, took)
			}
		})
	}
}

func TestEnvelopesFromTheHostAreLimited(t *testing.T) {
	t.Parallel()
	limits := generous
	limits.Envelope = 4
	p := load(t, newEngine(t, Config{}), w.Relaying(), limits).NewPool(nil)
	wantReply(t, p, "1234", echo, "1234")
	if _, err := ask(t.Context(), p, "12345", echo); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a large request: %v", err)
	}
	_, err := ask(t.Context(), p, "1", func(context.Context, []byte) []byte { return []byte("12345") })
	wantError[*GuestError](t, err, "the host's reply of 5 bytes is over the envelope limit of 4 bytes")
}

func TestOutputIsBoundedPerCall(t *testing.T) {
	t.Parallel()
	e := newEngine(t, Config{})
	for name, text := range map[string]string{"short lines": "a\n", "one line": "a", "blank lines": "\n"} {
		// Writes the MiB at 16 to stdout, 1000 times.
		write := w.Seq(w.Const(1, 0, 1, 8), w.Call(0), w.Drop)
		m := w.Connector(w.Seq(
			w.Const(0, 16), w.Store, w.Const(4, 1<<20), w.Store, w.Const(1000), w.LocalSet(2),
			w.Loop(write, w.LocalGet(2), w.Const(1), w.Sub, w.LocalTee(2), w.BrIf(0)), noReply,
		), fdWrite)
		m.Data = []w.Data{{Offset: 16, Bytes: []byte(strings.Repeat(text, 1<<20))}}
		var log transcript
		p := load(t, e, m.Bytes(), generous).NewPool(log.add)
		wantReply(t, p, "", nil, "")
		wantReply(t, p, "", nil, "")
		if got := log.String(); len(log.lines) > 2*(MaxOutputLines+1) || len(got) > 3*maxLineBytes || strings.Count(got, OutputCut) != 2 {
			t.Errorf("%s: two calls logged %d bytes in %d lines", name, len(got), len(log.lines))
		}
	}
}

func TestATrapReportsItsStack(t *testing.T) {
	t.Parallel()
	var log transcript
	p := load(t, newEngine(t, Config{}), withHelper(0, w.Unreachable).Bytes(), generous).NewPool(log.add)
	_, err := ask(t.Context(), p, "", nil)
	wantError[*GuestError](t, err, "unreachable")
	if !strings.HasPrefix(reportOf(err), stackHeading+"\n\t.helper(i32)\n\t.bh_call(") || strings.Contains(err.Error(), "helper") || len(log.lines) > 0 {
		t.Errorf("the error is %q, the report %q and the log %q", err, reportOf(err), log.String())
	}
}

// spin keeps calls running in a pool, and returns a function that cancels them.
func spin(t *testing.T, p *Pool, calls int) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	for range calls {
		go func() {
			_, err := ask(ctx, p, "", nil)
			done <- err
		}()
	}
	testenv.Eventually(t, "the calls have instances", func() bool { return p.size() == calls })
	return func() {
		cancel()
		for range calls {
			if err := <-done; !errors.Is(err, context.Canceled) {
				t.Errorf("a cancelled call returned %v", err)
			}
		}
	}
}

var endless = Limits{Execution: time.Hour, Call: time.Hour}

func TestLoopingAndSleepingPoolsHoldUpNobody(t *testing.T) {
	t.Parallel()
	e := newEngine(t, Config{Slots: 2})
	healthy := load(t, e, w.Echoing(), generous).NewPool(nil)
	looping := load(t, e, w.Looping(), endless)
	sleeping := load(t, e, w.Connector(w.Seq(sleepForYears, noReply), pollOneoff).Bytes(), endless)
	defer spin(t, sleeping.NewPool(nil), 3)()
	defer spin(t, looping.NewPool(nil), 3)()
	defer spin(t, looping.NewPool(nil), 3)()

	wantReply(t, healthy, "my turn", nil, "my turn")
	runtime.GC() // it would wait for ever on code that never calls out
}
