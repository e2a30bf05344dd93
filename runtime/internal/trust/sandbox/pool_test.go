package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

// Most of these tests run on synctest's clock, where guest code takes no time.

// counting answers with the number of calls that its instance has served, as one digit.
func counting() []byte {
	m := w.Connector(w.Seq(w.Const(0, 0), w.Load, w.Const(1), w.Add, w.Store, w.Reply(w.Const(0), w.Const(1))))
	m.Data = []w.Data{{Bytes: []byte("0")}}
	return m.Bytes()
}

// blockCalls starts calls on a Relaying pool, and leaves them waiting in a host call until finish is called.
func blockCalls(t *testing.T, p *Pool, calls int) (finish func()) {
	var arrived, done sync.WaitGroup
	proceed := make(chan struct{})
	arrived.Add(calls)
	for i := range calls {
		done.Go(func() {
			wantReply(t, p, fmt.Sprint(i), func(_ context.Context, request []byte) []byte {
				arrived.Done()
				<-proceed
				return request
			}, fmt.Sprint(i))
		})
	}
	arrived.Wait()
	return func() {
		close(proceed)
		done.Wait()
	}
}

// advanceClock moves synctest's fake clock, and waits for the timers that it fires.
func advanceClock(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func TestInstancesAreReusedWithinOnePoolOnly(t *testing.T) {
	m := load(t, newEngine(t, Config{}), counting(), generous)
	first, second := m.NewPool(nil), m.NewPool(nil)
	wantReply(t, first, "", nil, "1")
	wantReply(t, first, "", nil, "2")
	wantReply(t, second, "", nil, "1")

	refusal := errors.New("not CBOR")
	err := first.Call(t.Context(), nil, nil, func([]byte) error { return refusal })
	wantError[*GuestError](t, err, "not CBOR")
	if !errors.Is(err, refusal) {
		t.Error("the refusal is not inside the error")
	}
	wantReply(t, first, "", nil, "1")
}

func TestCallsWaitingInTheHostHoldNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := load(t, newEngine(t, Config{Slots: 2}), w.Relaying(), Limits{}).NewPool(nil)
		defer blockCalls(t, p, 12)()
		wantReply(t, p, "event", func(ctx context.Context, request []byte) []byte {
			if deadline, _ := ctx.Deadline(); time.Until(deadline) != 30*time.Second {
				t.Errorf("the host call has %v", time.Until(deadline))
			}
			return request
		}, "event")
	})
}

func TestAFullPoolIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := load(t, newEngine(t, Config{}), w.Echoing(), Limits{}).NewPool(nil)
		var calls sync.WaitGroup
		proceed := make(chan struct{})
		for range maxInstances {
			calls.Go(func() {
				_ = p.Call(t.Context(), nil, nil, func([]byte) error {
					<-proceed
					return nil
				})
			})
		}
		advanceClock(time.Second)
		if _, err := ask(t.Context(), p, "", nil); !errors.Is(err, ErrBusy) {
			t.Errorf("got %v", err)
		}
		shortCtx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := ask(shortCtx, p, "", nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		close(proceed)
		calls.Wait()
		wantReply(t, p, "again", nil, "again")
	})
}

func TestABurstSharesAWarmInstance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := load(t, newEngine(t, Config{}), w.Relaying(), Limits{}).NewPool(nil)
		quick := func(_ context.Context, request []byte) []byte {
			<-time.After(100 * time.Microsecond)
			return request
		}
		var calls sync.WaitGroup
		for i := range 100 {
			calls.Go(func() { wantReply(t, p, fmt.Sprint(i), quick, fmt.Sprint(i)) })
		}
		calls.Wait()
		if p.size() != 1 {
			t.Errorf("the pool grew to %d instances", p.size())
		}
	})
}

func TestIdleInstancesAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEngine(t, Config{})
		p := load(t, e, w.Relaying(), Limits{}).NewPool(nil)
		blockCalls(t, p, 6)()
		if advanceClock(2 * spareIdleTime); p.size() != warmInstances {
			t.Errorf("%d instances stayed warm", p.size())
		}
		if advanceClock(warmIdleTime); p.size() != 0 || e.usedMemory() != 0 {
			t.Errorf("%d instances stayed, with %d bytes", p.size(), e.usedMemory())
		}
	})
}

func TestACrowdKeepsFewIdleInstances(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEngine(t, Config{})
		m := load(t, e, w.Echoing(), Limits{})
		costly, cheap := m.NewPool(nil), m.NewPool(nil)
		wantReply(t, costly, "x", nil, "x")
		costly.idle[0].costly = true
		wantReply(t, cheap, "x", nil, "x")
		for range 2 * maxIdle {
			wantReply(t, m.NewPool(nil), "x", nil, "x")
		}
		if costly.size() != 1 || cheap.size() != 0 || e.idle.Len() != maxIdle {
			t.Errorf("%d costly and %d cheap instances are among %d", costly.size(), cheap.size(), e.idle.Len())
		}
	})
}

func TestOnePoolCannotTakeEverySlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := load(t, newEngine(t, Config{Slots: 3}), w.Echoing(), Limits{})
		greedy := m.NewPool(nil)
		for range 2 {
			in, err := greedy.acquire(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer in.discard()
		}
		if _, err := ask(t.Context(), greedy, "", nil); !errors.Is(err, ErrBusy) {
			t.Errorf("a third call got %v", err)
		}
		wantReply(t, m.NewPool(nil), "other", nil, "other")
	})
}

func TestWaitingForASlotIsNotTheGuestsFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEngine(t, Config{Slots: 2})
		p := load(t, e, w.Relaying(), Limits{}).NewPool(nil)
		takeAllSlots := func(duration time.Duration) HostFunc {
			return func(_ context.Context, request []byte) []byte {
				for range cap(e.slots) {
					e.slots <- struct{}{}
					time.AfterFunc(duration, e.slots.release)
				}
				return request
			}
		}
		wantReply(t, p, "late", takeAllSlots(10*time.Second), "late")
		if _, err := ask(t.Context(), p, "", takeAllSlots(time.Minute)); !errors.Is(err, ErrBusy) {
			t.Errorf("got %v", err)
		}
		advanceClock(time.Minute)
	})
}

func TestInstancesShareOneBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEngine(t, Config{MemoryBudget: 10 << 20}) // room for two
		m := load(t, e, w.Relaying(), Limits{Call: time.Hour})
		shortLimit := load(t, e, w.Echoing(), Limits{}).NewPool(nil)
		growing := load(t, e, w.Connector(w.Seq(w.Const(64), w.MemoryGrow, w.Drop, noReply)).Bytes(), Limits{}).NewPool(nil)
		first, second, third := m.NewPool(nil), m.NewPool(nil), m.NewPool(nil)
		for _, p := range []*Pool{first, second, third} {
			wantReply(t, p, "x", echo, "x")
		}
		if first.size() != 0 || second.size() != 1 {
			t.Error("the longest idle instance was not evicted")
		}

		defer blockCalls(t, first, 1)()
		if _, err := ask(t.Context(), growing, "", nil); !errors.Is(err, ErrBusy) {
			t.Errorf("growing past the budget: %v", err)
		}
		finish := blockCalls(t, second, 1)
		if _, err := ask(t.Context(), shortLimit, "", nil); !errors.Is(err, ErrBusy) {
			t.Errorf("starting past the budget: %v", err)
		}
		time.AfterFunc(time.Second, finish)
		wantReply(t, shortLimit, "waited", nil, "waited")
	})
}

func TestAGrownStackIsCharged(t *testing.T) {
	e := newEngine(t, Config{})
	// It makes a host call from the bottom of a recursion.
	deep := w.Connector(w.Seq(w.Const(100_000), w.Call(3), noReply), w.HostCall)
	deep.Funcs = append(deep.Funcs, w.Func{Params: w.I32, Body: w.Seq(
		w.LocalGet(0), w.If(w.LocalGet(0), w.Const(1), w.Sub, w.Call(3), w.Return),
		w.Const(0, 0), w.Call(0), w.Drop,
	)})
	m := load(t, e, deep.Bytes(), generous)
	var stack int64
	wantReply(t, m.NewPool(nil), "", func(context.Context, []byte) []byte {
		stack = e.usedMemory() - m.metered.InitialMemory
		return nil
	}, "")
	if stack < 100_000*16 {
		t.Errorf("%d bytes are charged for 100000 frames", stack)
	}
}

func TestALeakingGuestIsReplacedInTime(t *testing.T) {
	leaky := w.Connector(w.Seq(w.Const(16), w.MemoryGrow, w.Drop, noReply))
	p := load(t, newEngine(t, Config{}), leaky.Bytes(), generous).NewPool(nil)
	for range 200 {
		wantReply(t, p, "", nil, "")
	}
}

func TestClosingLetsCallsInFlightEnd(t *testing.T) {
	for name, closeIt := range map[string]func(*Pool){
		"pool":   func(p *Pool) { p.Close() },
		"module": func(p *Pool) { p.module.Close() },
		"engine": func(p *Pool) { p.module.engine.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			p := load(t, newEngine(t, Config{}), w.Relaying(), generous).NewPool(nil)
			finish := blockCalls(t, p, 3)
			wantReply(t, p, "idle", echo, "idle")
			closeIt(p)
			closeIt(p)
			if _, err := ask(t.Context(), p, "", echo); !errors.Is(err, ErrClosed) {
				t.Errorf("got %v", err)
			}
			if finish(); p.size() != 0 {
				t.Errorf("%d instances are left", p.size())
			}
		})
	}
}

func TestCallsRaceWithEvictionAndClose(t *testing.T) {
	m := load(t, newEngine(t, Config{MemoryBudget: 14 << 20, Slots: 2}), w.Relaying(), generous)
	var callers sync.WaitGroup
	for range 4 {
		p := m.NewPool(nil)
		for caller := range 4 {
			callers.Go(func() {
				for i := range 100 {
					request := fmt.Sprint(caller, i)
					if reply, err := ask(t.Context(), p, request, echo); reply != request && !errors.Is(err, ErrClosed) {
						t.Errorf("got %q, %v; want %q", reply, err, request)
					}
				}
				m.Close()
			})
		}
	}
	callers.Wait()
}
