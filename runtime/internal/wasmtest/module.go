// Package wasmtest assembles small WebAssembly modules for tests, so that they need no tool but Go.
// It validates nothing, since many tests need an invalid module.
//
// Replying and its variants are complete connectors. Connector builds one around a test's own
// bh_call, and Module describes any other module. GoGuest is a guest built by the Go compiler.
package wasmtest

import (
	"encoding/binary"
	"slices"
)

// Value types. A list of them is their concatenation, such as I32 + I64.
const (
	I32     = "\x7f"
	I64     = "\x7e"
	F32     = "\x7d"
	F64     = "\x7c"
	V128    = "\x7b"
	Funcref = "\x70"
)

// Kinds of export.
const (
	KindFunc   = 0
	KindMemory = 2
	KindGlobal = 3
)

// Module describes a module with one memory. Functions are numbered from the
// imports on, and each has the type of the same number.
type Module struct {
	Imports []Import
	Funcs   []Func
	Pages   uint32
	Tables  []uint32 // the initial sizes of funcref tables, which have no maximum
	Globals []Global
	Exports []Export // besides those of Func.Export
	Start   *uint32
	// Elements holds encoded segments; see Elements.
	Elements []Code
	Data     []Data
}

// Import is an imported function.
type Import struct {
	Module, Name    string
	Params, Results string
}

// Func is a function. Name goes into the name section.
type Func struct {
	Name, Export            string
	Params, Results, Locals string
	Body                    Code
}

// Global is a mutable global.
type Global struct {
	Type string
	Init Code
}

// Export exports anything by its number.
type Export struct {
	Name  string
	Kind  byte
	Index uint32
}

// Data is a data segment.
type Data struct {
	Offset  int32
	Bytes   []byte
	Passive bool
}

// Elements is a segment that fills table 0 from its start.
func Elements(functions ...uint32) Code {
	return Seq(Op(0), Const(0), End, Indices(functions...))
}

// Bytes returns the binary form.
func (m Module) Bytes() []byte {
	var types, imports, functions, tables, globals, exports, bodies, data, names []Code
	for i, f := range m.Imports {
		types = append(types, Seq(Op(0x60), sized(f.Params), sized(f.Results)))
		imports = append(imports, Seq(sized(f.Module), sized(f.Name), Op(KindFunc, uint32(i))))
	}
	for _, f := range m.Funcs {
		index := uint32(len(types))
		types = append(types, Seq(Op(0x60), sized(f.Params), sized(f.Results)))
		functions = append(functions, number(index))
		var locals []Code
		for _, local := range []byte(f.Locals) {
			locals = append(locals, Code{1, local})
		}
		bodies = append(bodies, sized(Seq(Vector(locals...), f.Body, End)))
		if f.Export != "" {
			exports = append(exports, Seq(sized(f.Export), Op(KindFunc, index)))
		}
		if f.Name != "" {
			names = append(names, Seq(number(index), sized(f.Name)))
		}
	}
	for _, size := range m.Tables {
		tables = append(tables, Seq(Code(Funcref), Op(0, size)))
	}
	for _, g := range m.Globals {
		globals = append(globals, Seq(Code(g.Type), Code{1}, g.Init, End))
	}
	for _, e := range m.Exports {
		exports = append(exports, Seq(sized(e.Name), Op(e.Kind, e.Index)))
	}
	for _, d := range m.Data {
		if d.Passive {
			data = append(data, Seq(Op(1), sized(d.Bytes)))
		} else {
			data = append(data, Seq(Op(0), Const(d.Offset), End, sized(d.Bytes)))
		}
	}
	var start Code
	if m.Start != nil {
		start = Section(8, number(*m.Start))
	}
	wasm := Seq(Code(Header),
		Section(1, Vector(types...)), Section(2, Vector(imports...)), Section(3, Vector(functions...)),
		Section(4, Vector(tables...)), Section(5, Vector(Op(0, m.Pages))), Section(6, Vector(globals...)),
		Section(7, Vector(exports...)), start, Section(9, Vector(m.Elements...)),
		Section(12, number(uint32(len(data)))), Section(10, Vector(bodies...)), Section(11, Vector(data...)))
	return WithCustom(wasm, "name", Section(1, Vector(names...)))
}

// Header starts every module.
const Header = "\x00asm\x01\x00\x00\x00"

// WithCustom returns a copy of the module with a custom section appended.
func WithCustom(wasm []byte, name string, body []byte) []byte {
	return Seq(wasm, Section(0, Seq(sized(name), body)))
}

// Section encodes a section.
func Section(id byte, body Code) Code {
	return Seq(Code{id}, sized(body))
}

// Vector encodes items after their count.
func Vector(items ...Code) Code {
	return Seq(number(uint32(len(items))), slices.Concat(items...))
}

// Indices encodes a vector of numbers.
func Indices(indices ...uint32) Code {
	code := number(uint32(len(indices)))
	for _, index := range indices {
		code = append(code, number(index)...)
	}
	return code
}

func sized[T string | []byte](body T) Code {
	return append(number(uint32(len(body))), body...)
}

func number(n uint32) Code {
	return binary.AppendUvarint(nil, uint64(n))
}
