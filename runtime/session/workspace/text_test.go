package workspace

import (
	"flag"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
func init() { _ = flag.Set("rapid.seed", "1") }

func readInParts(t *rapid.T, root *os.Root, data []byte) (whole string, err error) {
	testenv.Check(t, root.WriteFile("text", data, 0o600))
	limit := rapid.Int64Range(utf8.UTFMax, 16).Draw(t, "limit")
	for offset := int64(0); ; {
		part, err := ReadText(root, "text", offset, limit)
		if whole, offset = whole+part.Content, part.Next; err != nil || offset == 0 {
			return whole, err
		}
	}
}

func TestTextIsReadExactlyOrRefused(t *testing.T) {
	root := testenv.Must(os.OpenRoot(t.TempDir()))(t)
	defer root.Close()
	rapid.Check(t, func(t *rapid.T) {
		text := "a" + strings.ReplaceAll(rapid.String().Draw(t, "text"), "\x00", "")
		for _, saved := range []string{
			text, "\uFEFF" + text,
			testenv.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))(t),
			testenv.Must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text))(t),
		} {
			if got, err := readInParts(t, root, []byte(saved)); got != text || err != nil {
				t.Fatalf("%q was read as %q, %v", saved, got, err)
			}
		}
		data := append([]byte(text), rapid.SliceOf(rapid.ByteMin(1)).Draw(t, "bytes")...)
		if got, err := readInParts(t, root, data); (err == nil) != utf8.Valid(data) || err == nil && got != string(data) {
			t.Fatalf("%q was read as %q, %v", data, got, err)
		}
	})
}
