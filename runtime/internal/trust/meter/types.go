package meter

import (
	"fmt"
	"strings"
)

const unsupported = "is not part of WebAssembly 2.0; build without threads, exceptions, tail calls and other later features"

const (
	typeI32       = 0x7f
	typeF64       = 0x7c // the last of the plain numbers
	typeFuncref   = 0x70
	typeExternref = 0x6f
	typeFunction  = 0x60
	typeEmpty     = 0x40
)

var valueTypes = map[byte]string{
	typeI32: "i32", 0x7e: "i64", 0x7d: "f32", typeF64: "f64", 0x7b: "v128",
	typeFuncref: "funcref", typeExternref: "externref",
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

// String gives the import's name, quoted and cut short, since anyone may have chosen it.
func (i Import) String() string {
	return fmt.Sprintf("%q", fmt.Sprintf("%.60s.%.60s", i.Module, i.Name))
}

func (r *reader) valueType() byte {
	t := r.byte()
	if valueTypes[t] == "" {
		r.fail("value type 0x%02x %s", t, unsupported)
	}
	return t
}

func (r *reader) referenceType() byte {
	t := r.byte()
	if t != typeFuncref && t != typeExternref {
		r.fail("reference type 0x%02x %s", t, unsupported)
	}
	return t
}

func (r *reader) valueTypes(what string) string {
	var types []byte
	r.each(what, maxValues, func() {
		types = append(types, r.valueType())
	})
	return string(types)
}
