// Package meter rewrites a WebAssembly module so that the host can stop it.
//
// Compiled guest code cannot be interrupted, not even by Go's collector. The
// rewritten module therefore counts down an added global, and calls an added
// import each time the count runs out. The host looks at its clock there, and
// ends the call if it is late. The count is no measure of work: it only has to
// run out often enough, whatever the code does. See body.go for where it falls.
//
// Two more changes are only for speed: see jumps.go and table.go.
//
// The rewriter knows WebAssembly 2.0 and refuses everything else. It checks
// each index against the module as uploaded, so a module cannot name what was
// added, and it writes opcodes and indices in their shortest form, so the
// compiler cannot read an instruction differently. Checking types is left to
// the compiler. Time and memory grow in proportion to the module's size.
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

// StartExport names the module's start function, if it has one. It no longer
// runs on instantiation: the host calls it first, and can watch it like any call.
const StartExport = reservedPrefix + "start"

const reservedPrefix = "bulkhead:"

// Limits on what costs the host memory outside the guest's own.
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
	// Wasm has no custom sections but the function names.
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
	// HiddenState says that the module can change more than the host can copy: a
	// table, a segment, or a global that is no plain number.
	HiddenState bool
}

// Import is an imported function. Imports of any other kind are refused.
type Import struct {
	Module, Name string
	Signature    Signature
}

// String gives the import's name, quoted and cut short, since anyone may have chosen it.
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

// rewriter holds what earlier sections declared, all numbered as uploaded.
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

// bodiesByID files the name section under sectionCustom, and supplies empty
// sections where the rewriter has something to add.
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
		place := slices.Index(sectionOrder, section.ID)
		if place < 0 {
			return nil, fmt.Errorf("section %d %s", section.ID, unsupported)
		}
		if place <= last {
			return nil, fmt.Errorf("the %s section is repeated or out of order", sectionNames[section.ID])
		}
		last = place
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

// The added import follows the module's own, and the added globals likewise.
func (w *rewriter) yieldFunction() uint32 { return uint32(len(w.Imports)) }

func (w *rewriter) countGlobal() uint32 { return w.globals }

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
