package guard

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// span is a range of bytes, from start up to but not including end.
type span struct{ start, end int }

func (g *Guard) find(data []byte) []span {
	secrets := *g.secrets.Load()
	if len(secrets) == 0 {
		return nil
	}
	spans := findForms(secrets, data)
	// Percent and backslash escapes are undone separately as well as together, since a secret may
	// itself hold "%" or "\".
	var kinds []string
	for _, kind := range []string{"%", `\`} {
		if bytes.Contains(data, []byte(kind)) {
			kinds = append(kinds, kind)
		}
	}
	if len(kinds) == 2 {
		kinds = append(kinds, `%\`)
	}
	for _, kind := range kinds {
		spans = append(spans, originalSpans(data, kind, findForms(secrets, unescape(data, kind)))...)
	}
	return spans
}

func findForms(secrets []secret, data []byte) (spans []span) {
	for _, s := range secrets {
		if s.prefilter == nil {
			spans = append(spans, findWords(s.forms, data)...)
			continue
		} else if !s.prefilter.matches(data) {
			continue
		}
		for _, form := range s.forms {
			for from := 0; ; {
				index := bytes.Index(data[from:], form)
				if index < 0 {
					break
				}
				from += index + len(form)
				spans = append(spans, span{from - len(form), from})
			}
		}
	}
	return spans
}

const (
	pieceSize = 4
	hashBits  = 13
	maxStride = 48
)

// prefilter reports whether data holds any form of a secret, by sampling four bytes at every
// multiple of stride. Wherever a form starts, one of the pieces at its first stride offsets falls
// on a sample. hashes is a bitmap that rules out most samples at once.
type prefilter struct {
	forms  [][]byte
	stride int
	pieces []piece // sorted by value
	hashes [1 << hashBits / 64]uint64
}

// piece is the four bytes at an offset in a form.
type piece struct {
	value        uint32
	form, offset uint16
}

func newPrefilter(forms [][]byte) *prefilter {
	s := &prefilter{forms: forms, stride: maxStride}
	for _, form := range forms {
		s.stride = min(s.stride, len(form)-pieceSize+1)
	}
	s.pieces = make([]piece, 0, len(forms)*s.stride)
	for i, form := range forms {
		for offset := range s.stride {
			value := binary.LittleEndian.Uint32(form[offset:])
			s.pieces = append(s.pieces, piece{value, uint16(i), uint16(offset)})
			s.hashes[hash(value)/64] |= 1 << (hash(value) % 64)
		}
	}
	slices.SortFunc(s.pieces, func(a, b piece) int { return cmp.Compare(a.value, b.value) })
	return s
}

func hash(value uint32) uint32 { return value * 0x9e3779b1 >> (32 - hashBits) }

func (s *prefilter) matches(data []byte) bool {
	for at := 0; at+pieceSize <= len(data); at += s.stride {
		value := binary.LittleEndian.Uint32(data[at:])
		if s.hashes[hash(value)/64]&(1<<(hash(value)%64)) != 0 && s.matchesAt(data, at, value) {
			return true
		}
	}
	return false
}

// matchesAt compares the whole form around a matching piece, since a piece such as "&amp" is common
// in clean data.
func (s *prefilter) matchesAt(data []byte, at int, value uint32) bool {
	first, _ := slices.BinarySearchFunc(s.pieces, value, func(p piece, value uint32) int { return cmp.Compare(p.value, value) })
	for _, p := range s.pieces[first:] {
		if p.value != value {
			break
		}
		if start := at - int(p.offset); start >= 0 && bytes.HasPrefix(data[start:], s.forms[p.form]) {
			return true
		}
	}
	return false
}

// unescape undoes the escapes that start with one of the given characters.
func unescape(data []byte, starts string) []byte {
	plain := make([]byte, 0, len(data))
	for {
		index := bytes.IndexAny(data, starts)
		if index < 0 {
			return append(plain, data...)
		}
		var size int
		plain, size = appendEscape(append(plain, data[:index]...), data[index:])
		data = data[index+size:]
	}
}

// originalSpans maps spans of unescape's result back to spans of data.
func originalSpans(data []byte, starts string, spans []span) []span {
	if len(spans) == 0 {
		return nil
	}
	offsets := make([]int32, 0, len(data)+1)
	var unit []byte
	for at, size := 0, 0; at < len(data); at += size {
		if unit, size = append(unit[:0], data[at]), 1; bytes.ContainsAny(unit, starts) {
			unit, size = appendEscape(unit[:0], data[at:])
		}
		for range unit {
			offsets = append(offsets, int32(at))
		}
	}
	offsets = append(offsets, int32(len(data)))
	for i, s := range spans {
		spans[i] = span{int(offsets[s.start]), int(offsets[s.end])}
	}
	return spans
}

// appendEscape appends the decoded value of the escape at the start of data, and returns the
// escape's size. If it is not a valid escape, the first byte is appended as it is.
func appendEscape(plain, data []byte) ([]byte, int) {
	if data[0] == '%' && len(data) >= 3 {
		if decoded, err := hex.AppendDecode(plain, data[1:3]); err == nil {
			return decoded, 3
		}
	}
	if data[0] == '\\' && len(data) >= 2 && bytes.ContainsAny(data[1:2], `"\/`) {
		return append(plain, data[1]), 2
	}
	r, ok := unicodeEscape(data)
	if !ok {
		return append(plain, data[0]), 1
	}
	if low, ok := unicodeEscape(data[6:]); ok && utf16.IsSurrogate(r) {
		return utf8.AppendRune(plain, utf16.DecodeRune(r, low)), 12
	}
	return utf8.AppendRune(plain, r), 6
}

func unicodeEscape(data []byte) (rune, bool) {
	var code [2]byte
	if len(data) < 6 || data[0] != '\\' || data[1] != 'u' {
		return 0, false
	}
	_, err := hex.Decode(code[:], data[2:6])
	return rune(code[0])<<8 | rune(code[1]), err == nil
}
