package meter

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"pgregory.net/rapid"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

func withBody(body ...w.Code) []byte {
	return w.Module{Funcs: []w.Func{{Body: w.Seq(body...)}}}.Bytes()
}

func withSections(sections ...w.Code) []byte {
	return w.Seq(w.Code(w.Header), w.Seq(sections...))
}

func TestRewriteRefuses(t *testing.T) {
	zero, one := uint32(0), uint32(1)
	for name, c := range map[string]struct {
		wasm []byte
		want string
	}{
		// After the rewrite, global 0 is the fuel, and function 1 and type 1 exist.
		"setting the count":      {withBody(w.Const(1), w.GlobalSet(0)), "global 0 does not exist"},
		"reading the count":      {withBody(w.GlobalGet(0), w.Drop), "global 0 does not exist"},
		"exporting the count":    {w.Module{Exports: []w.Export{{Name: "g", Kind: w.KindGlobal}}}.Bytes(), "global 0 does not exist"},
		"the count in a const":   {w.Module{Globals: []w.Global{{Type: w.I32, Init: w.GlobalGet(1)}}}.Bytes(), "constant expression"},
		"calling past the end":   {withBody(w.Call(1)), "function 1 does not exist"},
		"an index that wraps":    {withBody(w.Call(1<<32 - 1)), "function 4294967295 does not exist"},
		"a reference past it":    {withBody(w.RefFunc(1), w.Drop), "function 1 does not exist"},
		"an element past it":     {w.Module{Tables: []uint32{1}, Elements: []w.Code{w.Elements(0)}}.Bytes(), "function 0 does not exist"},
		"starting past it":       {w.Module{Start: &one, Funcs: []w.Func{{}}}.Bytes(), "function 1 does not exist"},
		"the added type":         {withBody(w.Op(0x02, 1), w.End), "type 1 does not exist"},
		"importing the meter":    {w.WithUnknownImport(ImportModule, ImportName), "reserved"},
		"exporting a start":      {w.Module{Funcs: []w.Func{{Export: StartExport}}}.Bytes(), "reserved"},
		"a start with a value":   {w.Module{Start: &zero, Funcs: []w.Func{{Params: w.I32}}}.Bytes(), "no parameters"},
		"a tail call":            {withBody(w.Op(0x12, 0)), "instruction 0x12 is not part of WebAssembly 2.0"},
		"exceptions":             {withBody(w.Op(0x1f, 0x40, 0), w.End), "instruction 0x1f"},
		"atomics":                {withBody(w.Op(0xfe, 3, 0)), "instruction 0xfe"},
		"relaxed SIMD":           {withBody(w.Op(0xfd, 0x100)), "instruction 0xfd 256"},
		"an unassigned vector":   {withBody(w.Op(0xfd, 0x9a)), "instruction 0xfd 154"},
		"an unknown misc":        {withBody(w.Op(0xfc, 18)), "instruction 0xfc 18"},
		"a second memory":        {withBody(w.Const(0), w.Op(0x28, 0x40, 1, 0)), "alignment 64"},
		"a shared memory":        {withSections(w.Section(5, w.Vector(w.Op(3, 1, 1)))), "shared"},
		"an imported memory":     {withSections(w.Section(2, w.Vector(w.Code("\x03env\x03mem\x02\x00\x01")))), `"env.mem" is not a function`},
		"tags":                   {withSections(w.Section(13, w.Vector())), "section 13"},
		"two code sections":      {withSections(w.Section(10, w.Vector()), w.Section(10, w.Vector())), "repeated"},
		"code after the end":     {withBody(w.End, w.Forever()), "follow its end"},
		"an open block":          {withBody(w.Op(0x02, 0x40)), "unexpected end"},
		"a label too deep":       {withBody(w.Br(1)), "label 1 does not exist"},
		"billions of locals":     {withSections(w.Section(10, w.Vector(w.Code("\x08\x01\xff\xff\xff\xff\x0f\x7f\x0b")))), "4294967295 locals"},
		"many locals in total":   {withSections(w.Section(10, w.Vector(slices.Repeat([]w.Code{w.Code("\x06\x01\xd0\x86\x03\x7f\x0b")}, 161)...))), "locals of all functions"},
		"a huge table":           {w.Module{Tables: []uint32{1 << 26}}.Bytes(), "over the limit of 250000"},
		"many tables":            {w.Module{Tables: make([]uint32, 17)}.Bytes(), "17 tables"},
		"a count without a body": {withSections(w.Section(11, w.Code("\xff\xff\xff\xff\x0f"))), "4294967295 data segments"},
	} {
		if _, err := Rewrite(c.wasm); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

// wazero takes one byte for a vector opcode. Given this padded v128.const, it
// would read the constant as instructions that were never metered.
func TestPaddedOpcodesAreShortened(t *testing.T) {
	constant := bytes.Repeat([]byte{0x03}, 16)
	wasm := mustRewrite(t, withBody(w.Code{0xfd, 0x8c, 0x00}, constant, w.Drop))
	if !bytes.Contains(wasm, w.Seq(w.Code{0xfd, 0x0c}, constant)) {
		t.Errorf("got % x", wasm)
	}
}

// If the two disagreed on an instruction's length, code could hide from the meter in an immediate.
func TestVectorInstructionsAgreeWithWazero(t *testing.T) {
	rewrites := func(wasm []byte) bool {
		_, err := Rewrite(wasm)
		return err == nil
	}
	// immediates finds the fewest zeros after the opcode that leave the function's end in place.
	immediates := func(op uint32, accepts func([]byte) bool) int {
		for zeros := range 17 {
			for _, result := range []string{w.V128, "", w.I32, w.I64, w.F32, w.F64} {
				body := w.Seq(w.Unreachable, w.Op(0xfd, op), make([]byte, zeros))
				if accepts(w.Module{Funcs: []w.Func{{Results: result, Body: body}}}.Bytes()) {
					return zeros
				}
			}
		}
		return -1
	}
	var known int
	for op := range uint32(0x100) {
		ours := immediates(op, rewrites)
		if ours < 0 {
			continue
		}
		known++
		if theirs := immediates(op, valid); ours != theirs {
			t.Errorf("0xfd %#x has %d bytes of immediates, but %d for wazero", op, ours, theirs)
		}
	}
	if known != 236 {
		t.Errorf("%d vector instructions are known; WebAssembly 2.0 has 236", known)
	}
}

func TestDamagedNamesAreDropped(t *testing.T) {
	wasm := w.WithCustom(withBody(), "name", w.Section(1, w.Code{1, 0, 200}))
	if sections, err := Sections(mustRewrite(t, wasm)); err != nil || sections[len(sections)-1].ID == sectionCustom {
		t.Errorf("got %v, %v", sections, err)
	}
}

// FuzzRewrite checks that the parser never panics, and that a valid module stays valid.
func FuzzRewrite(f *testing.F) {
	f.Add(w.Relaying())
	f.Add(withBody(w.Forever()))
	for seed := range 4 {
		f.Add(rapid.Custom(program).Example(seed).Bytes())
	}
	f.Fuzz(func(t *testing.T, wasm []byte) {
		metered, err := Rewrite(wasm)
		if err != nil {
			return
		}
		if _, err := Sections(metered.Wasm); err != nil {
			t.Fatal(err)
		}
		// wazero allocates whatever a damaged name section claims, so leave those out.
		plain := []byte(header)
		sections, _ := Sections(wasm)
		for _, section := range sections {
			if section.ID != sectionCustom {
				plain = append(plain, section.Raw...)
			}
		}
		if valid(plain) && !valid(metered.Wasm) {
			t.Fatal("the module was valid until it was rewritten")
		}
	})
}

func valid(wasm []byte) (ok bool) {
	defer func() { _ = recover() }() // wazero panics on some malformed bodies
	ctx := context.Background()
	runtime := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter().WithDebugInfoEnabled(false))
	defer runtime.Close(ctx)
	_, err := runtime.CompileModule(ctx, wasm)
	return err == nil
}
