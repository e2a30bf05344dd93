package sandbox

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

func mustAsk(t *testing.T, p *Pool, request string) string {
	t.Helper()
	reply, err := ask(t.Context(), p, request, echo)
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

// memoryOfNew returns the memory of an instance that has served no call.
func memoryOfNew(t *testing.T, m *Module) []byte {
	t.Helper()
	in, err := m.NewPool(nil).acquire(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer in.discard()
	return bytes.Clone(in.memory.mapping[:in.memory.size])
}

func TestRestoredGoGuestsShareNothing(t *testing.T) {
	t.Parallel()
	m := loadGoGuest(t, generous)
	if m.snapshot == nil {
		t.Fatal("a Go guest got no snapshot")
	}

	t.Run("no byte of memory", func(t *testing.T) {
		const private = "what another connection said;"
		for _, repeats := range []int{1, 1000, 100_000} {
			other := m.NewPool(nil)
			mustAsk(t, other, "host "+strings.Repeat(private, repeats))
			other.Close()
			memory := memoryOfNew(t, m)
			for _, address := range m.snapshot.generators {
				copy(memory[address:], m.snapshot.content[address:address+countersAt])
			}
			if !bytes.Equal(memory, m.snapshot.content) || bytes.Contains(memory, []byte(private)) {
				t.Error("a new instance's memory depends on what another has done")
			}
		}
	})
	t.Run("no ids or jitter", func(t *testing.T) {
		seen := map[string]bool{}
		for range 4 {
			p := m.NewPool(nil)
			// Enough to use up a generator's block, and the next ones from its seed.
			for range 5 * blockWords {
				for _, source := range []string{"jitter", "random"} {
					value := mustAsk(t, p, source)
					if seen[value] {
						t.Fatalf("%s gave %s twice", source, value)
					}
					seen[value] = true
				}
			}
		}
	})
	t.Run("no clock that steps back", func(t *testing.T) {
		var last int64
		for range 5 {
			uptime, _ := strconv.ParseInt(mustAsk(t, m.NewPool(nil), "uptime"), 10, 64)
			if uptime <= last {
				t.Errorf("the monotonic clock went from %d to %d", last, uptime)
			}
			last = uptime
		}
	})
}

// starting returns a connector that runs start in _initialize, and answers with the i32 that answer pushes.
func starting(start, answer w.Code, imports ...w.Import) w.Module {
	m := w.Connector(w.Seq(w.Const(0), answer, w.Store, w.Reply(w.Const(0), w.Const(4))), imports...)
	m.Funcs = append(m.Funcs, w.Func{Export: "_initialize", Body: start})
	m.Globals = []w.Global{{Type: w.I32, Init: w.Const(1)}}
	m.Tables = []uint32{1}
	m.Data = []w.Data{{Offset: 200, Bytes: []byte("\xd0\x00\x00\x00\x05\x00\x00\x00hello")}}
	return m
}

func TestEveryInstanceHasTheEffectsOfItsStart(t *testing.T) {
	t.Parallel()
	e := newEngine(t, Config{})
	grow, write := w.Seq(w.Const(2), w.MemoryGrow, w.Drop), w.Seq(w.Const(1, 200, 1, 16), w.Call(0))
	for name, c := range map[string]struct {
		module   w.Module
		want     byte
		printed  string
		restored bool
	}{
		"data":        {starting(nil, w.Seq(w.Const(204), w.Load)), 5, "", true},
		"global":      {starting(w.Seq(w.Const(7), w.GlobalSet(0)), w.GlobalGet(0)), 7, "", true},
		"memory size": {starting(grow, w.Op(0x3f, 0)), 67, "", true},
		"grown page":  {starting(w.Seq(grow, w.Const(66<<16, 9), w.Store), w.Seq(w.Const(66<<16), w.Load)), 9, "", true},
		"output":      {starting(w.Seq(write, w.Drop), w.Const(0), fdWrite), 0, "hello", true},
		"table":       {starting(w.Seq(w.RefNull, w.Const(3), w.TableGrow, w.Drop), w.TableSize), 4, "", false},
		"closed file": {starting(w.Seq(w.Const(1), w.Call(1), w.Drop), write, fdWrite, wasiImport("fd_close", 1)), errnoBadFile, "", false},
	} {
		m := load(t, e, c.module.Bytes(), generous)
		for range 2 {
			var log transcript
			got := mustAsk(t, m.NewPool(log.add), "")
			if got[0] != c.want || log.String() != c.printed || (m.snapshot != nil) != c.restored {
				t.Errorf("%s: got %q, printed %q, restored: %v", name, got, log.String(), m.snapshot != nil)
			}
		}
	}
}

func TestARecycledMemoryKeepsNothing(t *testing.T) {
	t.Parallel()
	// It answers with the sum of what it finds, in its data, in a blank page and in a grown one, and overwrites all three.
	sum := w.Seq(w.Const(1), w.MemoryGrow)
	for _, address := range []int32{204, 40 << 16, 65 << 16} {
		sum = w.Seq(sum, w.Const(address), w.Load, w.Add, w.Const(address, 100), w.Store)
	}
	m := load(t, newEngine(t, Config{}), starting(nil, sum).Bytes(), generous)
	for range 3 {
		p := m.NewPool(nil)
		wantReply(t, p, "", nil, string([]byte{65 + 5, 0, 0, 0}))
		p.Close()
		if _, err := os.Stat("/proc/self/pagemap"); err == nil && len(m.snapshot.spares) != 1 {
			t.Errorf("%d memories were kept", len(m.snapshot.spares))
		}
	}
}

func TestRandomnessDrawnAtTheStartIsNotShared(t *testing.T) {
	t.Parallel()
	e := newEngine(t, Config{})
	for _, size := range []int32{16, goSeedSize} {
		module := starting(w.Seq(w.Const(64, size), w.Call(0), w.Drop), w.Seq(w.Const(64), w.Load), wasiImport("random_get", 2))
		m := load(t, e, module.Bytes(), generous)
		if first := mustAsk(t, m.NewPool(nil), ""); first == mustAsk(t, m.NewPool(nil), "") {
			t.Errorf("two instances hold %q of %d random bytes", first, size)
		}
	}
}

func TestLongUsedInstancesAreRetired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := load(t, newEngine(t, Config{}), counting(), Limits{}).NewPool(nil)
		wantReply(t, p, "", nil, "1")
		for range maxAge/(warmIdleTime/2) + 1 {
			advanceClock(warmIdleTime / 2)
			if mustAsk(t, p, "") == "1" {
				t.Fatal("it was replaced early")
			}
		}
		wantReply(t, p, "", nil, "1")
	})
}
