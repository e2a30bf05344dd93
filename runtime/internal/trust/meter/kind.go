package meter

import "strings"

// Kind is what a core module was built to be.
type Kind int

// The kinds of module.
const (
	Connector Kind = iota
	ExtismPlugin
	Command
	Library
)

// WhereToStart ends the refusal of a module that is not a connector.
const WhereToStart = "To start a connector, run `bulkhead connector new NAME` and read docs/writing-a-connector.md; " +
	"for a language other than Go, read docs/abi.md"

// Advice says what a module of this kind is, and what its author can do.
func (k Kind) Advice() string {
	switch k {
	case ExtismPlugin:
		return "this is an Extism plugin, which Bulkhead cannot run, with or without a manifest: it calls Extism's host functions, " +
			"and a connector uses Bulkhead's own ABI. Its logic has to move into a connector. " + WhereToStart
	case Command:
		return "this is a WASI command, which runs once from _start, and a manifest cannot help: a connector is a library that exports bh_call " +
			"(in Go, it calls sdk.Register, and is built with -buildmode=c-shared). " + WhereToStart
	case Library:
		return "this module is not a connector, and a manifest cannot help: it does not export bh_call (in Go, it must call sdk.Register). " + WhereToStart
	}
	return ""
}

// Classify tells a module's kind from the names that it imports and exports. It does not say whether the module is valid.
func Classify(sections []Section) Kind {
	var extism, starts, answers bool
	for _, section := range sections {
		r := &reader{data: section.Body}
		switch section.ID {
		case sectionImport:
			r.each("imports", maxImports, func() {
				// Before Extism 1.0, its functions were in "env".
				module, name := r.name(), r.name()
				extism = extism || strings.HasPrefix(module, "extism:host/") || module == "env" && strings.HasPrefix(name, "extism_")
				if r.byte() != kindFunction {
					r.fail("only functions are read")
				}
				r.u32()
			})
		case sectionExport:
			r.each("exports", maxExports, func() {
				name, _, _ := r.name(), r.byte(), r.u32()
				starts, answers = starts || name == "_start", answers || name == "bh_call"
			})
			// Rewrite says what is wrong with exports that cannot be read.
			answers = answers || r.err != nil
		}
	}
	switch {
	case extism:
		return ExtismPlugin
	case answers:
		return Connector
	case starts:
		return Command
	}
	return Library
}
