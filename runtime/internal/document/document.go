// Package document turns a file into text, a page at a time.
//
// Plain text is read in place (plain.go). A PDF (pdf.go) or an Office file (office.go, sheets.go) may
// come from a stranger, so it is converted in a child process with limits on time and memory
// (child.go). The result is kept for a while (cache.go), so that later pages cost nothing.
//
// Start at Reader.Text in reader.go.
package document

import (
	"bytes"
	"io"
)

// File is something to read.
type File struct {
	// Name is for errors.
	Name    string
	Size    int64
	Content io.ReaderAt
	// Version names this content and no other. Without one, a document is converted again for each page.
	Version string
	// Encoding, if set, is the encoding of a text file, such as windows-1252.
	Encoding string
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
	// Size and Next count bytes: a Unicode text file's own, or those of the text that another file was converted to.
	// Next is where the following page starts, or 0 at the end.
	Size    int64  `json:"size"`
	Next    int64  `json:"next_offset,omitempty"`
	Content string `json:"content"`
}
