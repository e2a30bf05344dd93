package document

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// unicodeFormat is a way to store text that a file announces with its first bytes.
type unicodeFormat struct {
	name, mark string
	// decode returns the first character and its length in bytes, which is 0 if the bytes are not a character.
	decode func([]byte) (rune, int)
}

// unicodeFormats ends with the one that needs no mark.
var unicodeFormats = []unicodeFormat{
	{"UTF-16", "\xff\xfe", decodeUTF16(binary.LittleEndian)},
	{"UTF-16", "\xfe\xff", decodeUTF16(binary.BigEndian)},
	{"UTF-8", "\xef\xbb\xbf", decodeUTF8},
	{"UTF-8", "", decodeUTF8},
}

func decodeUTF8(data []byte) (rune, int) {
	r, size := utf8.DecodeRune(data)
	if r == utf8.RuneError && size == 1 {
		return r, 0
	}
	return r, size
}

func decodeUTF16(order binary.ByteOrder) func([]byte) (rune, int) {
	return func(data []byte) (rune, int) {
		if len(data) < 2 {
			return 0, 0
		}
		first := rune(order.Uint16(data))
		if !utf16.IsSurrogate(first) {
			return first, 2
		}
		if len(data) >= 4 {
			if r := utf16.DecodeRune(first, rune(order.Uint16(data[2:]))); r != utf8.RuneError {
				return r, 4
			}
		}
		return 0, 0
	}
}

// Plain returns the whole characters in up to limit bytes of a file, from an offset. The file must be UTF-8, or
// UTF-16 with a byte order mark. Anything else is refused, since a guess would put wrong letters in names.
func Plain(file File, offset, limit int64) (Page, error) {
	start, err := file.read(0, utf8.UTFMax)
	if err != nil {
		return Page{}, err
	}
	if offset > file.Size {
		return Page{}, fault.Request("offset", "%q ends at byte %d; use the next_offset of an earlier read", file.Name, file.Size)
	}
	format := unicodeFormats[slices.IndexFunc(unicodeFormats, func(e unicodeFormat) bool { return bytes.HasPrefix(start, []byte(e.mark)) })]
	offset = max(offset, int64(len(format.mark)))
	data, err := file.read(offset, limit+utf8.UTFMax)
	if err != nil {
		return Page{}, err
	}
	if offset > int64(len(format.mark)) && len(data) > 0 {
		if _, length := format.decode(data); length == 0 || format.name == "UTF-16" && offset%2 == 1 {
			return Page{}, fault.Request("offset", "no %s character starts at byte %d of %q; use the next_offset of an earlier read", format.name, offset, file.Name)
		}
	}
	var content []byte
	var at int64
	for at < min(int64(len(data)), limit) {
		r, length := format.decode(data[at:])
		if length == 0 || r == 0 {
			return Page{}, notText(file, format, data, offset+at)
		} else if at+int64(length) > limit {
			break
		}
		content, at = utf8.AppendRune(content, r), at+int64(length)
	}
	page := Page{Content: string(content), Size: file.Size}
	if at < int64(len(data)) {
		page.Next = offset + at
	}
	return page, nil
}

func notText(file File, format unicodeFormat, data []byte, at int64) error {
	switch {
	case format.name == "UTF-16":
		return fault.New(fault.Invalid, CodeEncoding, "%q starts as UTF-16, but is not UTF-16 text at byte %d; save it as UTF-8", file.Name, at)
	case bytes.IndexByte(data, 0) >= 0:
		return fault.New(fault.Invalid, codeUnsupported, "%q is not a text file, or is UTF-16 without a byte order mark; it has %d bytes", file.Name, file.Size)
	}
	return fault.New(fault.Invalid, CodeEncoding,
		"%q is not UTF-8 at byte %d, so it was probably saved as Windows-1252 (ANSI) or another old encoding; save it as UTF-8", file.Name, at)
}
