package sandbox

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func loadGoGuest(t testing.TB, limits Limits) *Module {
	t.Helper()
	e := newEngine(t, Config{CacheDir: filepath.Join(testenv.CacheDir(sharedCache), "machine-code"), CompileCommand: childCommand(t)})
	return load(t, e, wasmtest.GoGuest(t), limits)
}

func TestGoGuest(t *testing.T) {
	t.Parallel()
	m := loadGoGuest(t, generous)

	t.Run("answers and calls the host", func(t *testing.T) {
		p := m.NewPool(nil)
		wantReply(t, p, `json {"b": 1, "a": [true]}`, nil, `{"a":[true],"b":1}`)
		large := strings.Repeat("x", 3<<20)
		wantReply(t, p, "host "+large, echo, large)
	})
	t.Run("parses the deepest JSON that Go allows", func(t *testing.T) {
		deep := strings.Repeat("[", 10_000) + strings.Repeat("]", 10_000)
		wantReply(t, m.NewPool(nil), "json "+deep, nil, deep)
	})
	t.Run("has no files, arguments or environment", func(t *testing.T) {
		wantReply(t, m.NewPool(nil), "surroundings", nil, "0 0 true")
	})
	t.Run("has real clocks", func(t *testing.T) {
		p := m.NewPool(nil)
		before := time.Now().UnixNano()
		reply, err := ask(t.Context(), p, "now", nil)
		if now, _ := strconv.ParseInt(reply, 10, 64); err != nil || now < before || now > time.Now().UnixNano() {
			t.Errorf("the guest's time is %s, %v; it was %d before", reply, err, before)
		}
		wantReply(t, p, "sleep 5ms", nil, "true")
	})
	t.Run("has real randomness", func(t *testing.T) {
		first, err := ask(t.Context(), m.NewPool(nil), "random", nil)
		second, _ := ask(t.Context(), m.NewPool(nil), "random", nil)
		if err != nil || first == second {
			t.Errorf("two instances drew %q and %q, %v", first, second, err)
		}
	})
	t.Run("prints clean lines", func(t *testing.T) {
		var log transcript
		wantReply(t, m.NewPool(log.add), "print one\r\n\n\ttwo \x1b[2J\xff\nunended", nil, "")
		if got, want := log.String(), "one\n\ttwo \ufffd[2J\ufffd\nunended"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
	t.Run("reports the whole trace of a panic, and recovers", func(t *testing.T) {
		var log transcript
		p := m.NewPool(log.add)
		_, err := ask(t.Context(), p, "panic on purpose", nil)
		wantError[*GuestError](t, err, "the connector crashed")
		got := reportOf(err)
		if !strings.HasPrefix(got, "panic: on purpose") || !strings.Contains(got, "main.call(") || strings.Contains(got, stackHeading) || len(log.lines) > 0 {
			t.Errorf("the report is:\n%s\nand the log:\n%s", got, log.String())
		}
		wantReply(t, p, "json 1", nil, "1")
	})
	t.Run("is stopped at its memory limit", func(t *testing.T) {
		_, err := ask(t.Context(), m.NewPool(nil), "hoard", nil)
		wantError[*GuestError](t, err, "limit of 64 MiB of memory")
	})
}

func BenchmarkCall(b *testing.B) {
	request := `json {"update_id":912345678,"message":{"message_id":4211,"text":"` + strings.Repeat("a word ", 40) + `"}}`
	goGuest := loadGoGuest(b, Limits{})
	e := goGuest.engine
	for _, c := range []struct {
		name   string
		module *Module
	}{
		{"echo", load(b, e, wasmtest.Echoing(), Limits{})},
		{"host call", load(b, e, wasmtest.Relaying(), Limits{})},
		{"Go guest", goGuest},
	} {
		b.Run(c.name, func(b *testing.B) {
			p := c.module.NewPool(nil)
			defer p.Close()
			for b.Loop() {
				if _, err := ask(b.Context(), p, request, echo); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkNewInstance(b *testing.B) {
	m := loadGoGuest(b, Limits{})
	for b.Loop() {
		p := m.NewPool(nil)
		wantReply(b, p, "json 1", nil, "1")
		p.Close()
	}
}

func BenchmarkLoadFromCache(b *testing.B) {
	e := loadGoGuest(b, Limits{}).engine
	for b.Loop() {
		load(b, e, wasmtest.GoGuest(b), Limits{}).Close()
	}
}
