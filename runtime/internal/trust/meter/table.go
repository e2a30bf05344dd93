package meter

import (
	"errors"
	"slices"
)

// wazero fills a table again for each instance, which for a Go guest takes longer than the rest of
// its start. So a large table that is used only by call_indirect is turned into code: for each
// called type, a selector function with a br_table of direct calls. A selector needs no fuel check,
// since it has no loop and calls one function.
const (
	minFixedEntries = 256
	maxFixedEntries = 20_000
	maxSelectors    = 64
)

var errTableNeeded = errors.New("the module needs its table")

// fixedTable is a table that may be turned into selectors. There is none if entries is nil.
type fixedTable struct {
	// entries holds the table's functions, starting at the index first.
	entries []uint32
	first   int32
	types   []uint32 // one for each selector
	// needed is set if the module uses the table in a way that selectors cannot replace.
	needed bool
}

// fixedEntries returns the functions of a module's only table, if one plain segment fills it.
func (w *rewriter) fixedEntries(tableSection, elementSection []byte) (entries []uint32) {
	table, r := &reader{data: tableSection}, &reader{data: elementSection}
	if table.u32() != 1 || table.byte() != typeFuncref || r.u32() != 1 || r.u32() != 0 || r.byte() != opI32Const {
		return nil
	}
	size, _ := table.limits()
	w.table.first = r.i32()
	r.byte()
	r.each("elements", maxFixedEntries, func() { entries = append(entries, r.index("function", len(w.functions))) })
	if r.err != nil || len(entries) < minFixedEntries || w.table.first < 0 || int64(w.table.first)+int64(len(entries)) > int64(size) {
		return nil
	}
	return entries
}

func (b *bodyRewriter) callIndirect(typ, table uint32) {
	t := &b.table
	selector := slices.Index(t.types, typ)
	if t.entries == nil || table != 0 || b.r.err != nil || selector < 0 && len(t.types) == maxSelectors {
		t.needed = true
		b.emit(opCallIndirect, typ)
		b.out = appendU32(b.out, table)
		return
	}
	if selector < 0 {
		selector, t.types = len(t.types), append(t.types, typ)
	}
	b.emit(opCall, b.renumber(uint32(len(b.functions)+selector)))
}

// selector returns the body of a function that takes a type's parameters and an index.
func (w *rewriter) selector(typ uint32) []byte {
	signature := w.types[typ]
	// Each function of this type gets a block. The outermost block handles every other index.
	var targets []uint32
	labels := make([]int, len(w.table.entries))
	for i, function := range w.table.entries {
		if labels[i] = -1; w.types[w.functions[function]] == signature {
			labels[i], targets = len(targets), append(targets, function)
		}
	}
	var arguments []byte
	for i := range len(signature.Params) {
		arguments = appendU32(append(arguments, opLocalGet), uint32(i))
	}
	if len(arguments)*len(targets) > maxFixedEntries*16 {
		w.table.needed = true // it would be too much code
		return nil
	}
	index := appendU32([]byte{opLocalGet}, uint32(len(signature.Params)))

	code := append([]byte{0}, slices.Repeat([]byte{opBlock, typeEmpty}, len(targets)+1)...)
	code = appendPositive(append(append(code, index...), opI32Const), uint32(w.table.first))
	code = appendU32(append(code, opI32Sub, opBrTable), uint32(len(labels)))
	for _, label := range append(labels, -1) {
		if label < 0 {
			label = len(targets)
		}
		code = appendU32(code, uint32(label))
	}
	for _, function := range targets {
		code = append(append(code, opEnd), arguments...)
		code = append(appendU32(append(code, opCall), w.renumber(function)), opReturn)
	}
	// The table has been emptied, so this call_indirect traps, as a call to a bad index should.
	code = slices.Concat(code, []byte{opEnd}, arguments, index)
	return append(appendU32(append(code, opCallIndirect), typ), 0, opEnd)
}

// dropTable empties the table, and declares the selectors.
func (w *rewriter) dropTable(bodies map[byte][]byte) {
	bodies[sectionTable] = []byte{1, typeFuncref, 1, 0, 0}
	delete(bodies, sectionElement)
	w.TableMemory, w.elements = 0, 0
	var types, functions []byte
	for i, typ := range w.table.types {
		types = appendSized(append(types, typeFunction), append([]byte(w.types[typ].Params), typeI32))
		types = appendSized(types, []byte(w.types[typ].Results))
		// The import's added type comes first.
		functions = appendU32(functions, uint32(len(w.types)+1+i))
	}
	if count := len(w.table.types); count > 0 {
		bodies[sectionType] = extend(bodies[sectionType], count, types)
		bodies[sectionFunction] = extend(bodies[sectionFunction], count, functions)
	}
}

func extend(section []byte, count int, items []byte) []byte {
	r := &reader{data: section}
	return append(vector(r.u32()+uint32(count), r.rest()), items...)
}
