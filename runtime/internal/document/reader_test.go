package document

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const childArgument = "convert"

var cacheDir string

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == childArgument {
		Child()
	}
	temporary := testenv.Fixture(os.MkdirTemp("", "bulkhead-documents-"))
	defer os.RemoveAll(temporary)
	cacheDir = filepath.Join(testenv.CacheDir(temporary), "documents")
	m.Run()
}

func newReader() *Reader {
	return NewReader(Config{Command: []string{testenv.Fixture(os.Executable()), childArgument}, CacheDir: cacheDir})
}

func readAll(ctx context.Context, r *Reader, file File, limit int64) (whole string, err error) {
	for offset := int64(0); ; {
		page, err := r.Text(ctx, file, offset, limit)
		if whole, offset = whole+page.Content, page.Next; err != nil || offset == 0 {
			return whole, err
		}
	}
}

func textOf(t *testing.T, name string, data []byte) string {
	t.Helper()
	return testenv.Must(readAll(t.Context(), newReader(), FromBytes(name, data), 1<<20))(t)
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("the text is\n%q, want\n%q", got, want)
	}
}

func wantRefusal(t *testing.T, r *Reader, file File, code, words string) {
	t.Helper()
	if text, err := readAll(t.Context(), r, file, 1<<20); fault.Code(err) != code || !strings.Contains(err.Error(), words) {
		t.Errorf("%s: got %.80q and %v, want %s with %q", file.Name, text, err, code, words)
	}
}

func TestATableIsReadAsItWasSavedOrItsEncodingIsNamed(t *testing.T) {
	const table = "name;total\r\nMüller;12,50 €\r\n"
	utf16 := func(mark unicode.BOMPolicy) []byte {
		return testenv.Must(unicode.UTF16(unicode.LittleEndian, mark).NewEncoder().Bytes([]byte(table)))(t)
	}
	ansi := testenv.Must(charmap.Windows1252.NewEncoder().Bytes([]byte(table)))(t)
	named := func(data []byte, encoding string) File {
		file := FromBytes("sales.csv", data)
		file.Encoding = encoding
		return file
	}
	r := newReader()
	for _, file := range []File{
		named([]byte(table), ""), named([]byte("\uFEFF"+table), ""), named(utf16(unicode.UseBOM), ""),
		named(ansi, "Windows-1252"), named(utf16(unicode.IgnoreBOM), "utf-16le"),
		// A byte order mark outranks the caller.
		named(utf16(unicode.UseBOM), "windows-1252"),
	} {
		wantText(t, testenv.Must(readAll(t.Context(), r, file, 7))(t), table)
	}
	wantRefusal(t, r, named(ansi, ""), CodeEncoding, "Windows-1252")
	wantRefusal(t, r, named(ansi, "utf-8"), CodeEncoding, "is not utf-8 text")
	wantRefusal(t, r, named(ansi, "klingon"), "invalid_request", "no encoding")
	wantRefusal(t, r, named(utf16(unicode.IgnoreBOM), ""), codeUnsupported, "without a byte order mark")
	if _, err := r.Text(t.Context(), named([]byte(table), ""), 1000, 10); fault.Code(err) != "invalid_request" {
		t.Errorf("an offset beyond the end: %v", err)
	}
}

func TestAFileIsKnownByItsContent(t *testing.T) {
	r := newReader()
	wantRefusal(t, r, FromBytes("notes.txt", []byte("\x89PNG\r\n\x1a\n\x00\x00")), codeUnsupported, "image/png")
	wantRefusal(t, r, FromBytes("sales.xlsx", []byte("\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")), codeUnsupported, "password")
	wantRefusal(t, r, File{Name: "huge.pdf", Size: maxDocument + 1, Content: strings.NewReader("%PDF-1.7")}, "too_large", "64 MiB")
	for _, text := range []string{"", "BMW,3\n", "A PDF starts with %PDF-1.7.\n"} {
		wantText(t, textOf(t, "cars.xls", []byte(text)), text)
	}
}

// failingContent breaks off after the bytes that tell a file's kind.
type failingContent struct{ io.ReaderAt }

var errStorage = errors.New("the database is away")

func (c failingContent) ReadAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) > 1024 {
		return 0, errStorage
	}
	return c.ReaderAt.ReadAt(p, offset)
}

func TestAFailureOfTheStorageIsNotBlamedOnTheFile(t *testing.T) {
	r, data := newReader(), word(t, `<w:p><w:r><w:t>whole</w:t></w:r></w:p>`)
	data = append(data, make([]byte, 2000)...)
	file := File{Name: "a.docx", Size: int64(len(data)), Content: failingContent{bytes.NewReader(data)}, Version: "1"}
	if _, err := r.Text(t.Context(), file, 0, 100); !errors.Is(err, errStorage) {
		t.Fatalf("got %v", err)
	}
	file.Content = bytes.NewReader(data)
	wantText(t, testenv.Must(readAll(t.Context(), r, file, 100))(t), "whole\n")
}

func TestTheCacheDropsWhatWasUsedLongestAgo(t *testing.T) {
	var c cache
	key, text := func(n int) cacheKey { return cacheKey{version: fmt.Sprint(n)} }, make([]byte, maxText)
	for n := range maxCachedBytes/maxText + 1 {
		c.get(key(0))
		c.add(conversion{key: key(n), text: text})
	}
	for n, want := range []bool{true, false, true} {
		if _, found := c.get(key(n)); found != want {
			t.Errorf("conversion %d is kept: %t", n, found)
		}
	}
}
