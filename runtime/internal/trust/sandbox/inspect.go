package sandbox

import (
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

// inspect makes every check that needs no compiler.
func inspect(metered *meter.Module, data []meter.Segment, limits Limits) error {
	if err := checkImports(metered.Imports); err != nil {
		return err
	}
	if err := checkExports(metered); err != nil {
		return err
	}
	if metered.InitialMemory > limits.Memory {
		return invalid("the module starts with %s of memory, over its limit of %s", formatBytes(metered.InitialMemory), formatBytes(limits.Memory))
	}
	for _, segment := range data {
		if int64(segment.Offset)+int64(len(segment.Bytes)) > metered.InitialMemory {
			return invalid("a data segment at %d is out of bounds of the module's memory", segment.Offset)
		}
	}
	return nil
}

func checkExports(m *meter.Module) error {
	if !slices.Contains(m.Memories, "memory") {
		return invalid(`the module does not export its memory as "memory"`)
	}
	var hint string
	if _, isCommand := m.Functions["_start"]; isCommand {
		hint = "; it was built as a program, so build it as a library (in Go, with -buildmode=c-shared)"
	}
	for _, export := range []struct {
		name     string
		want     meter.Signature
		optional bool
	}{
		{name: "bh_alloc", want: meter.Signature{Params: i32, Results: i32}},
		{name: "bh_call", want: meter.Signature{Params: i32 + i32, Results: i64}},
		// A program's runtime is set up by _start, which the host never calls.
		{name: "_initialize", optional: hint == ""},
	} {
		got, exported := m.Functions[export.name]
		if !exported && !export.optional {
			return invalid("the module does not export the function %q%s", export.name, hint)
		}
		if exported && got != export.want {
			return invalid("the export %q has the signature %.200s, but must have %s", export.name, got, export.want)
		}
	}
	return nil
}
