package meter

import (
	"fmt"
	"strings"
)

const (
	kindFunction byte = iota
	kindTable
	kindMemory
	kindGlobal
)

// Forms of a data segment, besides the plain active one.
const (
	dataPassive        = 1
	dataExplicitMemory = 2
)

// The bytes that wazero allocates for a table entry, and for each reference to a function.
const (
	entryBytes     = 8
	referenceBytes = 48
)

func (w *rewriter) typeSection(r *reader) []byte {
	var out []byte
	count := r.each("types", maxTypes, func() {
		start := r.pos
		if form := r.byte(); form != typeFunction {
			r.fail("type form 0x%02x %s", form, unsupported)
		}
		w.types = append(w.types, Signature{r.valueTypes("parameters"), r.valueTypes("results")})
		out = append(out, r.since(start)...)
	})
	return vector(count+1, append(out, typeFunction, 0, 0))
}

func (w *rewriter) importSection(r *reader) []byte {
	var out []byte
	count := r.each("imports", maxImports, func() {
		start := r.pos
		imported := Import{Module: r.name(), Name: r.name()}
		if imported.Module == ImportModule {
			r.fail("the import %s is reserved for the host", imported)
		}
		if r.byte() != kindFunction {
			r.fail("the import %s is not a function; a module defines its own memory, tables and globals", imported)
		}
		index := r.index("type", len(w.types))
		if r.err != nil {
			return
		}
		imported.Signature = w.types[index]
		w.Imports = append(w.Imports, imported)
		w.functions = append(w.functions, index)
		out = append(out, r.since(start)...)
	})
	out = appendSized(out, []byte(ImportModule))
	out = appendSized(out, []byte(ImportName))
	out = appendU32(append(out, kindFunction), uint32(len(w.types)))
	return vector(count+1, out)
}

// tableSection gives every table a maximum, at which table.grow fails.
func (w *rewriter) tableSection(r *reader) []byte {
	var out []byte
	count := r.each("tables", maxTables, func() {
		out = append(out, r.referenceType(), 1)
		initial, maximum := r.limits()
		if initial > maxTableEntries {
			r.fail("a table of %d entries is over the limit of %d", initial, maxTableEntries)
		}
		maximum = min(maximum, maxTableEntries)
		out = appendU32(appendU32(out, initial), maximum)
		w.TableMemory += int64(maximum) * entryBytes
	})
	return vector(count, out)
}

// globalSection returns the globals without their count, for addGlobals to finish.
func (w *rewriter) globalSection(r *reader) []byte {
	var out []byte
	r.each("globals", maxGlobals, func() {
		valueType, mutable := r.valueType(), r.byte()
		out = w.constant(append(out, valueType, mutable), r)
		w.table.needed = w.table.needed || valueType == typeFuncref
		if mutable != 0 {
			name := fmt.Sprint(reservedPrefix, "global:", w.globals)
			w.Globals = append(w.Globals, name)
			w.addExport(name, kindGlobal, w.globals)
			w.HiddenState = w.HiddenState || valueType < typeF64
		}
		w.globals++
	})
	return out
}

func (w *rewriter) addExport(name string, kind byte, index uint32) {
	w.addedExports = appendU32(append(appendSized(w.addedExports, []byte(name)), kind), index)
	w.exports++
}

func (w *rewriter) addGlobals(out []byte) []byte {
	const immutable, mutable = 0, 1
	for range 2 { // fuelGlobal and lengthGlobal
		out = append(out, typeI32, mutable, opI32Const)
		out = append(appendPositive(out, checksPerYield), opEnd)
	}
	for _, function := range w.referenced {
		out = append(out, typeFuncref, immutable, opRefFunc)
		out = append(appendU32(out, function), opEnd)
	}
	w.TableMemory += int64(len(w.referenced)+w.elements) * referenceBytes
	return vector(w.globals+2+uint32(len(w.referenced)), out)
}

// referenceGlobal returns an added global that replaces a ref.func instruction. wazero allocates
// each time that instruction runs, and never frees the memory.
func (w *rewriter) referenceGlobal(function uint32) uint32 {
	global, known := w.references[function]
	if !known {
		global = w.lengthGlobal() + 1 + uint32(len(w.referenced))
		w.references[function] = global
		w.referenced = append(w.referenced, function)
	}
	return global
}

// exportSection returns the exports without their count, since more are appended later.
func (w *rewriter) exportSection(r *reader) []byte {
	var out []byte
	w.exports += r.each("exports", maxExports, func() {
		name, kind := r.name(), r.byte()
		if strings.HasPrefix(name, reservedPrefix) {
			r.fail("the export %.60q is reserved for the host", name)
		}
		var index uint32
		switch kind {
		case kindFunction:
			index = w.function(r)
			if r.err == nil && index > w.yieldFunction() {
				w.Functions[name] = w.types[w.functions[index-1]]
			}
		case kindTable:
			w.table.needed = true
			index = r.u32()
		case kindMemory:
			index = r.u32()
			w.Memories = append(w.Memories, name)
		case kindGlobal:
			index = r.index("global", int(w.globals))
		default:
			r.fail("export kind %d %s", kind, unsupported)
		}
		out = appendU32(append(appendSized(out, []byte(name)), kind), index)
	})
	return out
}

func (w *rewriter) startSection(r *reader) {
	index := r.index("function", len(w.functions))
	if r.err != nil {
		return
	}
	if index < w.yieldFunction() || w.types[w.functions[index]] != (Signature{}) {
		r.fail("the start function must be the module's own, with no parameters and no results")
	}
	w.addExport(StartExport, kindFunction, w.renumber(index))
}

func (w *rewriter) elementSection(r *reader) []byte {
	// The bits of a segment's flags. In an inactive segment, the second bit means "declarative".
	const inactive, explicitTable, expressions = 1, 2, 4
	var out []byte
	count := r.each("element segments", maxSegments, func() {
		flags := r.index("segment form", 8)
		out = appendU32(out, flags)
		if flags&inactive == 0 {
			if flags&explicitTable != 0 {
				out = appendU32(out, r.u32())
			}
			out = w.constant(out, r)
		}
		if flags&(inactive|explicitTable) != 0 {
			if flags&expressions != 0 {
				out = append(out, r.referenceType())
			} else {
				out = append(out, r.byte())
			}
		}
		var items []byte
		length := r.each("elements", maxElements, func() {
			if flags&expressions != 0 {
				items = w.constant(items, r)
			} else {
				items = appendU32(items, w.function(r))
			}
		})
		out = append(appendU32(out, length), items...)
		if w.elements += int(length); w.elements > maxElements {
			r.fail("the elements are over the limit of %d", maxElements)
		}
	})
	return vector(count, out)
}

// dataSection only checks: nothing in it is renumbered.
func (w *rewriter) dataSection(r *reader) {
	r.each("data segments", maxSegments, func() {
		form := r.index("segment form", 3)
		if form == dataExplicitMemory {
			r.u32()
		}
		if form != dataPassive {
			w.constant(nil, r)
		}
		r.sized()
	})
}

// constant copies a constant expression. The expression may not read a global: WebAssembly 2.0
// allows that only for imported globals, which are refused.
func (w *rewriter) constant(out []byte, r *reader) []byte {
	op := r.byte()
	out = append(out, op)
	switch op {
	case opI32Const, opI64Const, opF32Const, opF64Const:
		out = append(out, r.number(op)...)
	case opRefNull:
		out = append(out, r.referenceType())
	case opRefFunc:
		out = appendU32(out, w.function(r))
	case opVector:
		if r.byte() != vectorConst {
			r.fail("a vector expression is not constant")
		}
		out = append(append(out, vectorConst), r.bytes(16)...)
	default:
		r.fail("instruction 0x%02x is not allowed in a constant expression", op)
	}
	if r.byte() != opEnd {
		r.fail("a constant expression of several instructions %s", unsupported)
	}
	return append(out, opEnd)
}

// names returns a name section with the functions renumbered, for stack traces. Names do not affect
// execution, so a damaged section is dropped.
func (w *rewriter) names(section []byte) []byte {
	const functionNames = 1
	for sections := (&reader{data: section}); sections.more(); {
		id := sections.byte()
		r := &reader{data: sections.sized()}
		if id != functionNames {
			continue
		}
		var out []byte
		count := r.each("names", uint32(len(w.functions)), func() {
			out = appendU32(out, w.function(r))
			out = appendSized(out, []byte(r.name()))
		})
		if r.err != nil {
			return nil
		}
		return appendSized(append(appendSized(nil, []byte("name")), functionNames), vector(count, out))
	}
	return nil
}
