package meter

import "fmt"

// Segment is bytes that a module wants in its memory before it starts.
type Segment struct {
	Offset uint32
	Bytes  []byte
}

// SplitData takes the active data segments out of a rewritten module. Whoever
// instantiates the rest must fill its memory: from these, or from a snapshot.
func SplitData(wasm []byte) (bare []byte, data []Segment, err error) {
	sections, err := Sections(wasm)
	if err != nil {
		return nil, nil, err
	}
	bare = append(make([]byte, 0, len(wasm)), header...)
	// Code may name a segment only if the module announces their count.
	named := false
	for _, section := range sections {
		named = named || section.ID == sectionDataCount
		if section.ID != sectionData {
			bare = append(bare, section.Raw...)
			continue
		}
		r := &reader{data: section.Body}
		var rest []byte
		if rest, data = splitSegments(r); r.err != nil {
			return nil, nil, fmt.Errorf("data section: %w", r.err)
		}
		if named {
			bare = appendSized(append(bare, sectionData), rest)
		}
	}
	return bare, data, nil
}

// splitSegments leaves an empty segment for each active one, which is what code sees of it anyway.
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
