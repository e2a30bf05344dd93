package meter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

const header = "\x00asm\x01\x00\x00\x00"

const (
	sectionCustom byte = iota
	sectionType
	sectionImport
	sectionFunction
	sectionTable
	sectionMemory
	sectionGlobal
	sectionExport
	sectionStart
	sectionElement
	sectionCode
	sectionData
	sectionDataCount
)

// maxSections keeps a file of millions of empty sections from costing far more than its size.
const maxSections = 1000

// Section is one top-level part of a module. Its slices point into the module's bytes.
type Section struct {
	ID   byte
	Name string // of a custom section, whose ID is 0
	Body []byte // the contents, after the name
	Raw  []byte // the whole section, with its ID and size
}

// Sections splits a core WebAssembly module into its sections, without parsing them. For any other
// kind of file, the error says what the file is.
func Sections(wasm []byte) ([]Section, error) {
	if err := checkHeader(wasm); err != nil {
		return nil, err
	}
	var sections []Section
	r := &reader{data: wasm, pos: len(header)}
	for r.more() {
		if len(sections) == maxSections {
			return nil, fmt.Errorf("the module has more than %d sections", maxSections)
		}
		start := r.pos
		section := Section{ID: r.byte(), Body: r.sized()}
		if errors.Is(r.err, errEnd) {
			return nil, fmt.Errorf("the module is truncated: the section at byte %d runs past the end of the file; copy or build it again", start)
		}
		if r.err == nil && section.ID == sectionCustom {
			body := &reader{data: section.Body}
			section.Name = body.name()
			section.Body, r.err = body.rest(), body.err
		}
		if r.err != nil {
			return nil, fmt.Errorf("the module is damaged: the section at byte %d: %w", start, r.err)
		}
		section.Raw = r.since(start)
		sections = append(sections, section)
	}
	return sections, nil
}

func checkHeader(wasm []byte) error {
	switch {
	case bytes.HasPrefix(wasm, []byte(header)):
		return nil
	case len(wasm) == 0:
		return errors.New("not a WebAssembly module: the file is empty")
	case !bytes.HasPrefix(wasm, []byte(header[:min(4, len(wasm))])):
		return errors.New("not a WebAssembly module: " + describeFile(wasm))
	case len(wasm) < len(header):
		return errors.New("the module is truncated: it ends inside its header; copy or build it again")
	case binary.LittleEndian.Uint16(wasm[6:]) == 1:
		return errors.New("this is a WebAssembly component, and a connector is a core module; " +
			"build for WASI preview 1 (wasip1), not preview 2. " + WhereToStart)
	default:
		return fmt.Errorf("the module has WebAssembly binary version %d; only version 1 is supported", binary.LittleEndian.Uint32(wasm[4:]))
	}
}

// describeFile names the files that people mistake for a module.
func describeFile(file []byte) string {
	const native = " program; build for WebAssembly (in Go, GOOS=wasip1 GOARCH=wasm)"
	start := file[:min(len(file), 512)]
	text := bytes.TrimLeft(textfile.Decode(start), " \t\r\n")
	for _, kind := range []struct{ prefix, description string }{
		{"PK\x03\x04", "this is a zip archive; unpack it and use the .wasm file inside"},
		{"\x1f\x8b", "this is a gzip file; decompress it first"},
		{"\x7fELF", "this is a native ELF" + native},
		{"\xcf\xfa\xed\xfe", "this is a native macOS" + native},
		{"MZ", "this is a native Windows" + native},
		{"!<arch>", "this is a library archive; build a main package (in Go, with -buildmode=c-shared)"},
		{"(", "this is the WebAssembly text format; assemble it first, for example with wat2wasm"},
		{";;", "this is the WebAssembly text format; assemble it first, for example with wat2wasm"},
		{"version https://git-lfs", "this is a Git LFS pointer; fetch the file itself with git lfs pull"},
		{"<", "this is an HTML or XML page; download the raw .wasm file instead"},
	} {
		if bytes.HasPrefix(text, []byte(kind.prefix)) {
			return kind.description
		}
	}
	if utf8.Valid(start) && bytes.IndexByte(start, 0) < 0 {
		return "this is a text file; use the built .wasm file"
	}
	return `the file does not start with "\0asm"; use the built .wasm file`
}

// Segment is an active data segment: bytes to copy into memory before the module starts.
type Segment struct {
	Offset uint32
	Bytes  []byte
}

// SplitData removes the active data segments from a rewritten module, and returns them. The caller
// must fill each instance's memory itself, from these segments or from a snapshot.
func SplitData(wasm []byte) (stripped []byte, data []Segment, err error) {
	sections, err := Sections(wasm)
	if err != nil {
		return nil, nil, err
	}
	stripped = append(make([]byte, 0, len(wasm)), header...)
	// Code can refer to a data segment only if the module has a data count section.
	hasDataCount := false
	for _, section := range sections {
		hasDataCount = hasDataCount || section.ID == sectionDataCount
		if section.ID != sectionData {
			stripped = append(stripped, section.Raw...)
			continue
		}
		r := &reader{data: section.Body}
		var rest []byte
		if rest, data = splitSegments(r); r.err != nil {
			return nil, nil, fmt.Errorf("data section: %w", r.err)
		}
		if hasDataCount {
			stripped = appendSized(append(stripped, sectionData), rest)
		}
	}
	return stripped, data, nil
}

// splitSegments replaces each active segment with an empty passive one, which is how running code
// sees an active segment anyway.
func splitSegments(r *reader) (rest []byte, active []Segment) {
	count := r.each("data segments", maxSegments, func() {
		form := r.index("segment form", 3)
		if form == dataPassive {
			rest = appendSized(append(rest, dataPassive), r.sized())
			return
		}
		if form == dataExplicitMemory {
			r.index("memory", 1)
		}
		if r.byte() != opI32Const {
			r.fail("a segment's offset must be an i32")
		}
		offset := r.i32()
		r.byte() // the end of the expression, which Rewrite has checked
		active = append(active, Segment{Offset: uint32(offset), Bytes: r.sized()})
		rest = append(rest, dataPassive, 0)
	})
	return vector(count, rest), active
}
