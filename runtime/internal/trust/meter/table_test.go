package meter

import (
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

func TestALargeTableBehavesAsBefore(t *testing.T) {
	t.Parallel()
	const first, size = 5, minFixedEntries + 20
	for name, c := range map[string]struct {
		before  w.Code
		dropped bool
	}{
		"only called": {nil, true},
		"measured":    {w.Seq(w.TableSize, w.Call(0), w.Drop), false},
		"read":        {w.Seq(w.Const(first), w.Op(0x25, 0), w.Op(0xd1), w.Call(0), w.Drop), false},
		"written":     {w.Seq(w.Const(first), w.RefNull, w.Op(0x26, 0)), false},
		"referenced":  {w.Seq(w.RefFunc(3), w.Drop), false},
	} {
		entries := slices.Repeat([]uint32{0, 3, 4, 5}, minFixedEntries/4)
		m := w.Module{
			Imports:  []w.Import{{Module: "test", Name: "note", Params: w.I32, Results: w.I32}},
			Tables:   []uint32{size},
			Elements: []w.Code{w.Seq(w.Op(0), w.Const(first), w.End, w.Indices(entries...))},
			Funcs: []w.Func{
				{Export: "one", Params: w.I32, Results: w.I32, Body: w.Seq(c.before, w.Const(10), w.LocalGet(0), w.CallIndirect(0))},
				{Export: "two", Params: w.I32, Results: w.I32, Body: w.Seq(w.Const(10, 3), w.LocalGet(0), w.CallIndirect(5))},
				{Params: w.I32, Results: w.I32, Body: w.Seq(w.LocalGet(0), w.LocalGet(0), w.Add)},
				{Params: w.I32, Results: w.I32, Body: w.Const(4)},
				{Params: w.I32 + w.I32, Results: w.I32, Body: w.Seq(w.LocalGet(0), w.LocalGet(1), w.Sub)},
			},
		}
		rewritten, err := Rewrite(m.Bytes())
		if err != nil || (rewritten.TableMemory == 0) != c.dropped {
			t.Fatalf("%s: got %+.10v, %v", name, rewritten, err)
		}
		original, metered := instantiate(t, wazero.NewRuntimeConfig(), m.Bytes()), instantiate(t, wazero.NewRuntimeConfig(), rewritten.Wasm)
		for index := int32(-2); index < size+2; index++ {
			for _, function := range []string{"one", "two"} {
				got, want := metered.outcome(function, uint64(uint32(index))), original.outcome(function, uint64(uint32(index)))
				if bothTrap := strings.Contains(got, "wasm error") && strings.Contains(want, "wasm error"); got != want && !bothTrap {
					t.Fatalf("%s: %s(%d) gave %s; the original gave %s", name, function, index, got, want)
				}
			}
		}
		if !slices.Equal(metered.events, original.events) {
			t.Errorf("%s: the host calls differ", name)
		}
	}
}
