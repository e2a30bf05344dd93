// Package textfile turns a file that an operator saved into text. Editors and
// shells on Windows add a byte order mark, and some write UTF-16.
package textfile

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode drops a byte order mark, and converts UTF-16 that has one to UTF-8.
// All other bytes are kept, so the caller's parser can refuse invalid UTF-8.
func Decode[T string | []byte](saved T) T {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), []byte(saved)) // Neither transformer returns errors.
	return T(text)
}
