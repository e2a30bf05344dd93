// Package meter rewrites a WebAssembly module so that the host can stop it.
//
// Compiled guest code cannot be interrupted, not even by Go's garbage collector. The rewritten
// module therefore counts down fuel in an added global, and calls an added import each time the
// fuel runs out. The host checks its clock there, and aborts a call that is over its limit. Fuel
// does not measure work: it only has to run out often enough, whatever the code does. Start at
// Rewrite. body.go explains where the fuel checks go, and jumps.go and table.go hold two rewrites
// that are only for speed.
//
// The rewriter accepts WebAssembly 2.0 and refuses everything else. It checks each index against
// the original module, so a module cannot refer to what was added. It writes opcodes and indices in
// their shortest form, so the compiler cannot read an instruction differently. Type checking is
// left to the compiler. Its time and memory are proportional to the module's size.
package meter

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The import that a rewritten module calls. It has no parameters and no results.
const (
	ImportModule = "bulkhead:meter"
	ImportName   = "yield"
)

// StartExport is the name under which the module's start function is exported, if it has one. That
// function does not run on instantiation. The host calls it first, under the limits of any call.
const StartExport = reservedPrefix + "start"

const reservedPrefix = "bulkhead:"

// Limits on the parts of a module that cost the host memory outside the guest's own.
const (
	maxRewritten    = 128 << 20
	maxTypes        = 10_000
	maxValues       = 1000 // parameters, or results, of one type
	maxImports      = 1000
	maxFunctions    = 250_000
	maxGlobals      = 10_000
	maxExports      = 100_000
	maxLocals       = 50_000 // of one function
	maxTotalLocals  = 8_000_000
	maxTables       = 16
	maxTableEntries = 250_000 // of one table, also after table.grow
	maxElements     = 500_000 // in all element segments
	maxSegments     = 200_000
)

// Module is a rewritten module, and what the original imports and exports.
type Module struct {
	// Wasm is the rewritten module. Its only custom section holds the function names.
	Wasm    []byte
	Imports []Import
	// Functions holds the exported functions that the module itself defines.
	Functions map[string]Signature
	// Memories holds the names under which the memory is exported.
	Memories []string
	// InitialMemory is the declared size of the memory, in bytes.
	InitialMemory int64
	// TableMemory estimates the bytes that one instance's tables and function references can take.
	TableMemory int64
	// Globals holds the names of added exports, one for each mutable global.
	Globals []string
	// HiddenState is set if the module can change state that a snapshot cannot copy: a table, a
	// segment, or a global that is not a scalar number.
	HiddenState bool
}

// Import is an imported function. Imports of any other kind are refused.
type Import struct {
	Module, Name string
	Signature    Signature
}

// String returns the import's name, quoted and truncated, since the module's author chose it.
func (i Import) String() string {
	return fmt.Sprintf("%q", fmt.Sprintf("%.60s.%.60s", i.Module, i.Name))
}

// Signature is a function's type: a byte of the binary format for each value.
type Signature struct {
	Params, Results string
}

// String gives the signature in the form "(i32, i32) -> (i64)".
func (s Signature) String() string {
	return fmt.Sprintf("(%s) -> (%s)", typeNames(s.Params), typeNames(s.Results))
}

func typeNames(types string) string {
	var names []string
	for _, t := range []byte(types) {
		names = append(names, valueTypes[t])
	}
	return strings.Join(names, ", ")
}

// sectionOrder lists the sections in the order that the format demands.
var sectionOrder = []byte{
	sectionType, sectionImport, sectionFunction, sectionTable, sectionMemory, sectionGlobal,
	sectionExport, sectionStart, sectionElement, sectionDataCount, sectionCode, sectionData,
}

var sectionNames = [...]string{
	"custom", "type", "import", "function", "table", "memory", "global",
	"export", "start", "element", "code", "data", "data count",
}

// rewriter holds what earlier sections declared, with the original module's indices.
type rewriter struct {
	Module
	types     []Signature
	functions []uint32 // the type of each function, imports first
	globals   uint32
	exports   uint32
	locals    uint64
	elements  int
	table     fixedTable
	// addedExports holds entries for the export section.
	addedExports []byte
	// referenced lists the functions that code names in ref.func, and
	// references gives the added global that holds each of them.
	referenced []uint32
	references map[uint32]uint32
}

// Rewrite returns the metered form of a module. Any error is the module's
// fault, and quotes no more than a short name from it.
func Rewrite(wasm []byte) (*Module, error) {
	sections, err := Sections(wasm)
	if err != nil {
		return nil, err
	}
	module, err := rewrite(sections, true)
	if errors.Is(err, errTableNeeded) {
		return rewrite(sections, false)
	}
	return module, err
}

func rewrite(sections []Section, mayDropTable bool) (*Module, error) {
	bodies, err := bodiesByID(sections)
	if err != nil {
		return nil, err
	}
	w := &rewriter{references: map[uint32]uint32{}}
	w.Functions = map[string]Signature{}
	for _, id := range sectionOrder {
		body, present := bodies[id]
		if !present {
			continue
		}
		if id == sectionElement && mayDropTable {
			w.table.entries = w.fixedEntries(bodies[sectionTable], body)
		}
		r := &reader{data: body}
		bodies[id] = w.section(id, r)
		if r.more() {
			r.fail("bytes are left over at its end")
		}
		if r.err != nil {
			return nil, fmt.Errorf("%s section: %w", sectionNames[id], r.err)
		}
	}
	if w.table.entries != nil {
		if w.table.needed || len(w.referenced) > 0 {
			return nil, errTableNeeded
		}
		w.dropTable(bodies)
	}
	bodies[sectionGlobal] = w.addGlobals(bodies[sectionGlobal])
	bodies[sectionExport] = vector(w.exports, append(bodies[sectionExport], w.addedExports...))
	delete(bodies, sectionStart)

	out := []byte(header)
	for _, id := range sectionOrder {
		if body, present := bodies[id]; present {
			out = appendSized(append(out, id), body)
		}
	}
	if names := w.names(bodies[sectionCustom]); names != nil {
		out = appendSized(append(out, sectionCustom), names)
	}
	module := w.Module
	module.Wasm = out
	return &module, nil
}

// bodiesByID returns each section's body by its ID, with the name section under sectionCustom. It
// adds empty sections where the rewriter has something to add.
func bodiesByID(sections []Section) (map[byte][]byte, error) {
	bodies := map[byte][]byte{sectionType: {0}, sectionImport: {0}, sectionGlobal: {0}}
	last := -1
	for _, section := range sections {
		if section.ID == sectionCustom {
			if section.Name == "name" {
				bodies[sectionCustom] = section.Body
			}
			continue
		}
		position := slices.Index(sectionOrder, section.ID)
		if position < 0 {
			return nil, fmt.Errorf("section %d %s", section.ID, unsupported)
		}
		if position <= last {
			return nil, fmt.Errorf("the %s section is repeated or out of order", sectionNames[section.ID])
		}
		last = position
		bodies[section.ID] = section.Body
	}
	return bodies, nil
}

func (w *rewriter) section(id byte, r *reader) []byte {
	switch id {
	case sectionType:
		return w.typeSection(r)
	case sectionImport:
		return w.importSection(r)
	case sectionFunction:
		r.each("functions", maxFunctions, func() {
			w.functions = append(w.functions, r.index("type", len(w.types)))
		})
	case sectionTable:
		return w.tableSection(r)
	case sectionMemory:
		r.each("memories", 1, func() {
			pages, _ := r.limits()
			w.InitialMemory = int64(pages) << 16
		})
	case sectionGlobal:
		return w.globalSection(r)
	case sectionExport:
		return w.exportSection(r)
	case sectionStart:
		w.startSection(r)
	case sectionElement:
		return w.elementSection(r)
	case sectionDataCount:
		r.u32()
	case sectionCode:
		return w.codeSection(r)
	case sectionData:
		w.dataSection(r)
	}
	return r.data
}

// The added import comes after the module's own imports, and the added globals after its own globals.
func (w *rewriter) yieldFunction() uint32 { return uint32(len(w.Imports)) }

func (w *rewriter) fuelGlobal() uint32 { return w.globals }

func (w *rewriter) lengthGlobal() uint32 { return w.globals + 1 }

// function reads a function index and returns it renumbered.
func (w *rewriter) function(r *reader) uint32 {
	return w.renumber(r.index("function", len(w.functions)))
}

func (w *rewriter) renumber(function uint32) uint32 {
	if function >= w.yieldFunction() {
		return function + 1
	}
	return function
}
