package guard

import (
	"bytes"
	"encoding/hex"
	"unicode/utf16"
	"unicode/utf8"
)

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

// inOriginal turns spans of unescape's result into spans of data.
func inOriginal(data []byte, starts string, spans []span) []span {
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

// appendEscape appends what the escape at the start of data stands for, and
// returns its size. What is no escape stands for its own first byte.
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
