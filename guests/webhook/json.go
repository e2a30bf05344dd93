package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

const space = " \t\r\n"

var byteOrderMark = []byte("\uFEFF")

// repair returns the body as JSON if it is, or if it resembles a message and its mistakes have one meaning. It notes each.
// Otherwise it returns the body's text as it is.
func (r *reading) repair(body []byte) (_ []byte, isJSON bool) {
	if rest, marked := bytes.CutPrefix(body, byteOrderMark); marked {
		r.note("the byte order mark is ignored")
		body = rest
	} else if text, marked := fromUTF16(body); marked {
		r.note("the body is UTF-16; send UTF-8")
		body = text
	}
	if json.Valid(body) {
		return bytes.TrimLeft(body, space), true
	}
	object := bytes.TrimLeft(body, space)
	if !bytes.HasPrefix(object, []byte("{")) {
		return body, false
	} else if resembles, _ := resemblesMessage(object, false); !resembles {
		return body, false
	}
	mended, commas, controls := mend(object)
	if !json.Valid(mended) {
		return body, false
	}
	if commas {
		r.note("a trailing comma is ignored; JSON allows none")
	}
	if controls {
		r.note(`a line break or another control character in a string is kept; JSON writes it as an escape, such as \n`)
	}
	return mended, true
}

func fromUTF16(body []byte) (_ []byte, marked bool) {
	var order binary.ByteOrder = binary.LittleEndian
	if bytes.HasPrefix(body, []byte("\xfe\xff")) {
		order = binary.BigEndian
	} else if !bytes.HasPrefix(body, []byte("\xff\xfe")) {
		return nil, false
	}
	units := make([]uint16, len(body)/2-1)
	for i := range units {
		units[i] = order.Uint16(body[2+2*i:])
	}
	return []byte(string(utf16.Decode(units))), true
}

// mend drops trailing commas, and escapes the control characters in strings.
func mend(text []byte) (mended []byte, commas, controls bool) {
	const digits = "0123456789abcdef"
	for at := 0; at < len(text); at++ {
		switch text[at] {
		case '"':
			end := stringEnd(text, at)
			for _, c := range text[at:end] {
				if c < ' ' {
					mended, controls = append(mended, '\\', 'u', '0', '0', digits[c>>4], digits[c&15]), true
				} else {
					mended = append(mended, c)
				}
			}
			at = end - 1
		case ',':
			if rest := bytes.TrimLeft(text[at+1:], space); len(rest) > 0 && (rest[0] == '}' || rest[0] == ']') {
				commas = true
				continue
			}
			fallthrough
		default:
			mended = append(mended, text[at])
		}
	}
	return mended, commas, controls
}

// stringEnd returns the position after the string that starts at a quote, or the end of the text.
func stringEnd(text []byte, quote int) int {
	for at := quote + 1; at < len(text); at++ {
		switch text[at] {
		case '\\':
			at++
		case '"':
			return at + 1
		}
	}
	return len(text)
}

// member is a key of an object, and its value as JSON.
type member struct {
	key   string
	value []byte
}

// members splits a valid object. Unlike a decoder, it keeps a key that is given twice.
func members(object []byte) (found []member) {
	var key []byte
	depth, start := 0, 0
	for at := 0; at < len(object); at++ {
		switch c := object[at]; {
		case c == '"':
			end := stringEnd(object, at)
			if key == nil {
				key = object[at:end]
			}
			at = end - 1
		case c == ':' && depth == 1:
			start = at + 1
		case c == '{' || c == '[':
			depth++
		case depth > 1 && (c == '}' || c == ']'):
			depth--
		case depth == 1 && (c == ',' || c == '}') && key != nil:
			found, key = append(found, member{unquote(key), bytes.Trim(object[start:at], space)}), nil
		}
	}
	return found
}

// unquote reads a valid JSON string.
func unquote(quoted []byte) (text string) {
	if bytes.IndexByte(quoted, '\\') < 0 && utf8.Valid(quoted) {
		return string(quoted[1 : len(quoted)-1])
	}
	_ = json.Unmarshal(quoted, &text) // It is valid.
	return text
}

func whyNoObject(body []byte, isJSON bool) string {
	start := bytes.TrimLeft(body, space)
	switch {
	case len(start) == 0:
		return "the body is empty"
	case isJSON && start[0] == '[':
		return "the body is a JSON list; a message is one object, in a request of its own"
	case isJSON && start[0] == '"':
		return "the body is a JSON string, and no object; it may have been encoded twice"
	case isJSON || start[0] != '{':
		return "the body is not a JSON object"
	}
	err := json.Unmarshal(body, new(json.RawMessage))
	if syntax := new(json.SyntaxError); errors.As(err, &syntax) {
		return fmt.Sprintf("the body is not valid JSON at byte %d: %v", syntax.Offset, err)
	}
	return "the body is not valid JSON"
}
