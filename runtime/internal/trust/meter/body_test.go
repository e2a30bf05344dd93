package meter

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/tetratelabs/wazero"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

// work runs n instructions in a straight line.
func work(n int) w.Code {
	return bytes.Repeat(w.Seq(w.LocalGet(0), w.Drop), n/2)
}

func TestNoCodeRunsLongWithoutYielding(t *testing.T) {
	const table = 128 << 10
	skipped := w.Loop() // holds a check that the path taken never passes
	for name, c := range map[string]struct {
		body w.Code
		// checks is the least fuel that one run of the body must use.
		checks int
	}{
		"loop":                {w.Seq(w.Const(500), w.LocalSet(0), w.Loop(countDown(0))), 500},
		"recursion":           {w.Seq(w.Const(8), w.Call(2)), 255},
		"straight line":       {work(100 * maxUnchecked), 100},
		"short leaves":        {bytes.Repeat(w.Seq(w.Const(0), w.Call(1)), 1000), 1000 * entryAllowance / maxUnchecked},
		"br_if around checks": {bytes.Repeat(w.Block(work(256), w.Const(1), w.BrIf(0), skipped), 200), 100},
		"br_table around":     {bytes.Repeat(w.Block(w.Block(work(256), w.Const(1), w.Op(0x0e, 1, 0, 1)), skipped), 200), 100},
		"if around checks":    {bytes.Repeat(w.Seq(work(256), w.Const(0), w.If(skipped)), 200), 100},
		"else around checks":  {bytes.Repeat(w.Seq(work(256), w.Const(0), w.If(skipped, w.Op(0x05))), 200), 100},
		"then around checks":  {bytes.Repeat(w.Seq(work(256), w.Const(1), w.If(w.Op(0x05), skipped)), 200), 100},
		"jumps back": {w.Seq(w.Const(500), w.LocalSet(0), w.Loop(w.Block(w.LocalGet(1), w.Op(0x0e, 0, 0)),
			w.Block(w.LocalGet(0), w.Const(1), w.Sub, w.LocalTee(0), w.If(w.Const(0), w.LocalSet(1), w.Br(2))))), 500},
		"jumps forward": {bytes.Repeat(w.Loop(w.Block(w.Block(w.LocalGet(0), w.Op(0x0e, 1, 0, 1)),
			work(maxUnchecked-8), w.Const(1), w.LocalSet(0), w.Br(1)), work(maxUnchecked-8), w.Const(0), w.LocalSet(0)), 50), 100},
		"memory.fill": {w.Seq(w.Const(0, 0, 1<<20), w.MemoryFill), 1024},
		"memory.copy": {w.Seq(w.Const(0, 1, 1<<20), w.MemoryCopy), 1024},
		"memory.init": {w.Seq(w.Const(0, 0, 1<<20), w.Op(0xfc, 8, 0, 0)), 1024},
		"table.fill":  {w.Seq(w.Const(0), w.RefNull, w.Const(table), w.TableFill), 1024},
		"table.copy":  {w.Seq(w.Const(0, 0, table), w.TableCopy), 1024},
		"table.init":  {w.Seq(w.Const(0, 0, table), w.Op(0xfc, 12, 0, 0)), 1024},
		"table.grow":  {w.Seq(w.RefNull, w.Const(table), w.TableGrow, w.Drop), 1024},
	} {
		t.Run(name, func(t *testing.T) {
			half := w.Seq(w.LocalGet(0), w.Const(1), w.Sub, w.Call(2))
			m := w.Module{
				Pages:    17,
				Tables:   []uint32{table},
				Data:     []w.Data{{Passive: true, Bytes: make([]byte, 1<<20)}},
				Elements: []w.Code{w.Seq(w.Op(1, 0), w.Indices(make([]uint32, table)...))},
				Funcs: []w.Func{
					{Export: "run", Locals: w.I32 + w.I32, Body: c.body},
					{Params: w.I32, Body: work(entryAllowance)},
					{Params: w.I32, Body: w.Seq(w.LocalGet(0), w.If(half, half))},
				},
			}
			g := instantiate(t, wazero.NewRuntimeConfig(), mustRewrite(t, m.Bytes()))
			for range checksPerYield/c.checks + 2 {
				if outcome := g.outcome("run"); outcome != "[]" {
					t.Fatal(outcome)
				}
			}
			if g.yields == 0 {
				t.Error("it never yielded")
			}
		})
	}
}

func TestTablesStopGrowingAtTheLimit(t *testing.T) {
	grow := w.Func{Export: "grow", Params: w.I32, Results: w.I32, Body: w.Seq(w.RefNull, w.LocalGet(0), w.TableGrow)}
	g := instantiate(t, wazero.NewRuntimeConfig(), mustRewrite(t, w.Module{Tables: []uint32{0}, Funcs: []w.Func{grow}}.Bytes()))
	if got := g.outcome("grow", maxTableEntries) + g.outcome("grow", 1); got != "[0][4294967295]" {
		t.Errorf("growing to the limit and past it gave %s", got)
	}
}

func TestRefFuncAllocatesNothing(t *testing.T) {
	const rounds = 100_000
	body := w.Loop(w.Const(0), w.RefFunc(0), w.Op(0x26, 0), countDown(0))
	m := w.Module{Tables: []uint32{1}, Funcs: []w.Func{{Export: "run", Params: w.I32, Body: body}}}
	g := instantiate(t, wazero.NewRuntimeConfig(), mustRewrite(t, m.Bytes()))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	outcome := g.outcome("run", rounds)
	runtime.ReadMemStats(&after)
	if allocations := after.Mallocs - before.Mallocs; outcome != "[]" || allocations > rounds/10 {
		t.Errorf("got %s after %d allocations", outcome, allocations)
	}
}
