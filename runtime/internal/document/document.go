// Package document turns a file into text, a page at a time.
package document

import (
	"bytes"
	"context"
	"io"
)

// File is something to read.
type File struct {
	// Name is for errors.
	Name    string
	Size    int64
	Content io.ReaderAt
}

// FromBytes returns a file that is already in memory.
func FromBytes(name string, data []byte) File {
	return File{Name: name, Size: int64(len(data)), Content: bytes.NewReader(data)}
}

func (f File) read(offset, limit int64) ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(f.Content, offset, min(limit, max(f.Size-offset, 0))))
}

// Page is a part of a file's text.
type Page struct {
	Content string `json:"content"`
	// Size and Next count bytes: a text file's own, or those of the text that was taken from a document.
	// Next is where the following page starts, or 0 at the end.
	Size int64 `json:"size"`
	Next int64 `json:"next_offset,omitempty"`
}

// Reader reads files. It is safe for concurrent use.
type Reader struct{}

// NewReader returns a Reader.
func NewReader() *Reader { return &Reader{} }

// Text returns up to limit bytes of a file from an offset, as text. If the file has none that can be read,
// the error is a fault that says why.
func (r *Reader) Text(_ context.Context, file File, offset, limit int64) (Page, error) {
	return Plain(file, offset, limit)
}
