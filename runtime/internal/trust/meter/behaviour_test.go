package meter

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"pgregory.net/rapid"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

func TestRewritingKeepsBehaviour(t *testing.T) {
	t.Parallel()
	var yieldsInside int
	rapid.Check(t, func(t *rapid.T) {
		wasm := program(t).Bytes()
		original := instantiate(t, wazero.NewRuntimeConfig(), wasm)
		metered := instantiate(t, wazero.NewRuntimeConfig(), mustRewrite(t, wasm))
		// Nearly use up the fuel, so that it runs out inside the generated code.
		metered.outcome("burn", uint64(checksPerYield-rapid.IntRange(2, 30).Draw(t, "checks left")))
		before := metered.yields

		for function := 1; function <= lastFunction; function++ {
			name, argument := fmt.Sprint("f", function), uint64(rapid.Uint32().Draw(t, "argument"))
			if got, want := metered.outcome(name, argument), original.outcome(name, argument); got != want {
				t.Fatalf("%s gave %s; the original gave %s", name, got, want)
			}
		}
		for i := range variables {
			name := fmt.Sprint("g", i)
			if got, want := metered.ExportedGlobal(name).Get(), original.ExportedGlobal(name).Get(); uint32(got) != uint32(want) {
				t.Fatalf("%s is %d; the original has %d", name, got, want)
			}
		}
		if !slices.Equal(metered.events, original.events) || metered.memoryHash() != original.memoryHash() {
			t.Fatal("the host calls or the memory differ")
		}
		yieldsInside += metered.yields - before
	})
	if yieldsInside == 0 {
		t.Error("no program yielded")
	}
}

const update = `json {"update_id":912345678,"message":{"message_id":4211,"from":{"id":123456789,"is_bot":false,` +
	`"first_name":"Ada","username":"ada","language_code":"en"},"chat":{"id":123456789,"first_name":"Ada","username":"ada",` +
	`"type":"private"},"date":1760000000,"text":"Could you look up where order 8841 is, and tell me when it arrives?"}}`

func TestRewritingKeepsAGoGuest(t *testing.T) {
	t.Parallel()
	// The interpreter starts many times sooner; the sandbox's tests compile this guest.
	wasm, config := w.GoGuest(t), wazero.NewRuntimeConfigInterpreter()
	original, metered := instantiate(t, config, wasm), instantiate(t, config, mustRewrite(t, wasm))
	askOriginal, askMetered := original.connector(t), metered.connector(t)
	for _, request := range []string{update, "json [1,", "json 1e400", "digest the quick brown fox", "random", "now"} {
		if got, want := askMetered(request), askOriginal(request); got != want || got == "" {
			t.Errorf("%.20s: got %q; the original gave %q", request, got, want)
		}
	}
	// wazero's default clocks and randomness are fixed, so even the heaps agree.
	if metered.memoryHash() != original.memoryHash() || metered.yields == 0 {
		t.Errorf("the memories differ, or %d yields are none", metered.yields)
	}
}

func TestTrapsKeepTheirNames(t *testing.T) {
	m := w.Module{
		Imports: []w.Import{{Module: "test", Name: "note", Params: w.I32, Results: w.I32}},
		Funcs:   []w.Func{{Name: "outer", Export: "run", Body: w.Call(2)}, {Name: "inner", Body: w.Unreachable}},
	}
	got := instantiate(t, wazero.NewRuntimeConfig(), mustRewrite(t, m.Bytes())).outcome("run")
	if !strings.HasSuffix(got, ".inner()\n\t.outer()") {
		t.Errorf("got %q", got)
	}
}

func BenchmarkGoGuestCall(b *testing.B) {
	wasm := w.GoGuest(b)
	for _, c := range []struct {
		name string
		wasm []byte
	}{{"unmetered", wasm}, {"metered", mustRewrite(b, wasm)}} {
		ask := instantiate(b, wazero.NewRuntimeConfig(), c.wasm).connector(b)
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				ask(update)
			}
		})
	}
}

func BenchmarkRewrite(b *testing.B) {
	wasm := w.GoGuest(b)
	b.SetBytes(int64(len(wasm)))
	for b.Loop() {
		mustRewrite(b, wasm)
	}
}
