package meter

import (
	"bytes"
	"fmt"

	"pgregory.net/rapid"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

// A generated program imports test.note as function 0. Its functions 1 to
// lastFunction take and return an i32, and call only later ones. Tables hold
// only the first and the last, and loops count down, so every program ends.
const (
	lastFunction = 4
	burnFunction = lastFunction + 1
	variables    = 3 // locals, and as many globals
	maxDepth     = 3
)

type generator struct {
	t        *rapid.T
	function uint32
}

func program(t *rapid.T) w.Module {
	start := uint32(burnFunction + 1)
	m := w.Module{
		Imports: []w.Import{{Module: "test", Name: "note", Params: w.I32, Results: w.I32}},
		Pages:   1,
		Tables:  []uint32{8},
		Start:   &start,
		Data:    []w.Data{{Passive: true, Bytes: []byte("a passive segment")}, {Offset: 3, Bytes: []byte("an active one")}},
	}
	for i := range uint32(variables) {
		m.Globals = append(m.Globals, w.Global{Type: w.I32, Init: w.Const(int32(i))})
		m.Exports = append(m.Exports, w.Export{Name: fmt.Sprint("g", i), Kind: w.KindGlobal, Index: i})
	}
	m.Globals = append(m.Globals, w.Global{Type: w.Funcref, Init: w.RefFunc(lastFunction)})

	indices := w.Indices(lastFunction, 0, lastFunction, lastFunction)
	last, first := w.Seq(w.RefFunc(lastFunction), w.End), w.Seq(w.RefFunc(0), w.End)
	expressions := w.Vector(last, first, last, last)
	at := func(offset int32) w.Code { return w.Seq(w.Const(offset), w.End) }
	m.Elements = []w.Code{ // one of each form, the passive ones first
		w.Seq(w.Op(1, 0), indices), w.Seq(w.Op(5), w.Code(w.Funcref), expressions),
		w.Seq(w.Op(0), at(0), indices), w.Seq(w.Op(2, 0), at(1), w.Op(0), indices),
		w.Seq(w.Op(4), at(3), expressions), w.Seq(w.Op(6, 0), at(4), w.Code(w.Funcref), expressions),
		w.Seq(w.Op(3, 0), indices), w.Seq(w.Op(7), w.Code(w.Funcref), expressions),
	}

	for function := uint32(1); function <= lastFunction; function++ {
		g := generator{t, function}
		name := fmt.Sprint("f", function)
		m.Funcs = append(m.Funcs, w.Func{
			Name: name, Export: name, Params: w.I32, Results: w.I32,
			Locals: string(bytes.Repeat([]byte(w.I32), variables+maxDepth)),
			Body:   w.Seq(g.statements(0), g.value(0)),
		})
	}
	m.Funcs = append(m.Funcs,
		w.Func{Name: "burn", Export: "burn", Params: w.I32, Body: w.Loop(countDown(0))},
		w.Func{Name: "start", Body: w.Seq(w.Const(77), w.Call(0), w.GlobalSet(0))})
	return m
}

// countDown ends a loop's body.
func countDown(local uint32) w.Code {
	return w.Seq(w.LocalGet(local), w.Const(1), w.Sub, w.LocalTee(local), w.BrIf(0))
}

func (g generator) pick(n int) int {
	return rapid.IntRange(0, n-1).Draw(g.t, "pick")
}

func (g generator) variable() uint32 { return uint32(g.pick(variables)) }

// below gives a value of at most mask.
func (g generator) below(mask int32) w.Code {
	return w.Seq(g.value(maxDepth-1), w.Const(mask), w.And)
}

func (g generator) statements(depth int) w.Code {
	var code w.Code
	for range 1 + g.pick(4) {
		if depth < maxDepth && g.pick(2) == 0 {
			code = append(code, g.control(depth)...)
		} else {
			code = append(code, g.effect()...)
		}
	}
	return code
}

func (g generator) control(depth int) w.Code {
	inner := func() w.Code { return g.statements(depth + 1) }
	counter := uint32(variables + depth)
	rounds := w.Seq(w.Const(int32(1+g.pick(4))), w.LocalSet(counter))
	switch g.pick(8) {
	case 6, 7:
		return w.Seq(rounds, g.dispatcher(depth, counter))
	case 0:
		return w.Seq(rounds, w.Loop(inner(), countDown(counter)))
	case 1: // a loop that carries a value, with the import's type
		return w.Seq(rounds, g.value(0), w.Op(0x03, 0), inner(), g.value(0), w.Add, countDown(counter), w.End, w.GlobalSet(g.variable()))
	case 2:
		return w.Seq(g.below(1), w.If(inner(), w.Op(0x05), inner()))
	case 3:
		return w.Block(g.below(1), w.BrIf(0), inner())
	case 4:
		return w.Block(w.Block(w.Block(g.below(3), w.Op(0x0e, 3, 0, 1, 2, 1)), inner()), inner())
	default:
		leave := rapid.SampledFrom([]w.Code{w.Return, w.Return, w.Unreachable}).Draw(g.t, "leave")
		return w.Seq(g.below(15), w.Const(9), w.Op(0x46), w.If(g.value(0), leave))
	}
}

// dispatcher jumps among three parts as Go's compiler does: forward, back and
// out of range, also from blocks that stand where one of its own has ended.
func (g generator) dispatcher(depth int, counter uint32) w.Code {
	next := g.variable()
	part := func(loop uint32) w.Code {
		target := w.Seq(w.Const(int32(g.pick(7)-1)), w.LocalSet(g.variable()), w.Br(loop+2))
		// Each jump counts down, so that those which go back end.
		jump := w.Seq(w.LocalGet(counter), w.Const(1), w.Sub, w.LocalSet(counter), target)
		return w.Seq(g.effect(), w.Block(w.LocalGet(counter), w.If(jump), g.effect()), g.statements(depth+1))
	}
	table := w.Op(0x0e, 4, 0, 1, 2, uint32(g.pick(3)), uint32(g.pick(3)))
	return w.Loop(w.Block(w.Block(w.Block(w.LocalGet(next), table), part(2)), part(1)), part(0))
}

func (g generator) effect() w.Code {
	reference := rapid.SampledFrom([]w.Code{w.RefFunc(0), w.RefFunc(lastFunction), w.GlobalGet(variables)}).Draw(g.t, "reference")
	switch g.pick(14) {
	case 0:
		return w.Seq(g.value(0), w.LocalSet(g.variable()))
	case 1:
		return w.Seq(g.value(0), w.GlobalSet(g.variable()))
	case 2:
		return w.Seq(g.below(255), g.value(0), w.Store)
	case 3:
		return w.Seq(g.below(255), g.value(0), g.below(0xffff), w.MemoryFill)
	case 4:
		return w.Seq(g.below(255), g.below(255), g.below(0x3fff), w.MemoryCopy)
	case 5: // memory.init
		return w.Seq(g.below(255), g.below(7), g.below(7), w.Op(0xfc, 8, 0, 0))
	case 6: // table.set
		return w.Seq(g.below(7), reference, w.Op(0x26, 0))
	case 7:
		return w.Seq(g.below(3), reference, g.below(3), w.TableFill)
	case 8:
		return w.Seq(g.below(3), g.below(3), g.below(3), w.TableCopy)
	case 9: // table.init
		return w.Seq(g.below(3), g.below(1), g.below(3), w.Op(0xfc, 12, uint32(g.pick(2)), 0))
	case 10:
		return w.Seq(reference, g.below(3), w.TableGrow, w.GlobalSet(g.variable()))
	case 11: // v128.store
		return w.Seq(g.below(255), g.vector(0), w.Op(0xfd, 0x0b, 0, 16))
	case 12: // v128.store32_lane
		return w.Seq(g.below(255), g.vector(0), w.Op(0xfd, 0x5a, 0, 3, 3))
	default: // long enough to be checked midway, with values on the stack
		return w.Seq(g.value(0), bytes.Repeat(w.Seq(w.LocalGet(0), w.Add), g.pick(maxUnchecked)), w.LocalSet(g.variable()))
	}
}

func (g generator) value(depth int) w.Code {
	if depth >= maxDepth {
		constant := w.Const(rapid.Int32().Draw(g.t, "constant"))
		return rapid.SampledFrom([]w.Code{constant, w.LocalGet(g.variable()), w.GlobalGet(g.variable())}).Draw(g.t, "leaf")
	}
	inner := g.value(depth + 1)
	switch choice := g.pick(9); {
	case choice == 0:
		return w.Seq(inner, w.Const(255), w.And, w.Load)
	case choice == 1:
		return w.Seq(inner, w.Call(0))
	case choice == 2 && g.function < lastFunction && depth == 0:
		return w.Seq(inner, w.Call(g.function+1+uint32(g.pick(int(lastFunction-g.function)))))
	case choice == 3 && g.function < lastFunction:
		return w.Seq(inner, w.Const(int32(g.pick(8))), w.CallIndirect(0))
	case choice == 4: // i32x4.extract_lane
		return w.Seq(inner, g.vector(depth+1), w.Op(0xfd, 0x1b, uint32(g.pick(4))), w.Add)
	case choice == 5: // a typed select
		return w.Seq(inner, w.TableSize, g.value(depth+1), w.Op(0x1c, 1), w.Code(w.I32))
	case choice == 6: // i64.mul
		return w.Seq(inner, w.Op(0xad), w.Const64(rapid.Int64().Draw(g.t, "factor")), w.Op(0x7e), w.Op(0xa7))
	default: // add, sub, mul, xor, rotl
		return w.Seq(inner, g.value(depth+1), w.Op(rapid.SampledFrom([]byte{0x6a, 0x6b, 0x6c, 0x73, 0x77}).Draw(g.t, "operator")))
	}
}

func (g generator) vector(depth int) w.Code {
	// Immediates that look like loop, end and call instructions.
	sixteen := rapid.SliceOfN(rapid.SampledFrom([]byte{0x03, 0x0b, 0x10, 0x01}), 16, 16).Draw(g.t, "bytes")
	switch choice := g.pick(5); {
	case depth >= maxDepth || choice == 0:
		return w.Seq(w.Op(0xfd, 0x0c), sixteen)
	case choice == 1: // i32x4.splat
		return w.Seq(g.value(depth+1), w.Op(0xfd, 0x11))
	case choice == 2: // v128.load
		return w.Seq(w.Const(int32(g.pick(256))), w.Op(0xfd, 0x00, 0, 3))
	case choice == 3: // i8x16.shuffle
		return w.Seq(g.vector(depth+1), g.vector(depth+1), w.Op(0xfd, 0x0d), sixteen)
	default: // i32x4.add, whose number takes two bytes
		return w.Seq(g.vector(depth+1), g.vector(depth+1), w.Op(0xfd, 0xae))
	}
}
