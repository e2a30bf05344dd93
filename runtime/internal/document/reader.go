package document

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"path"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/semaphore"
	"golang.org/x/text/encoding/htmlindex"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

// docs/limits.md states these limits.
const (
	maxDocument    = 64 << 20
	maxText        = 16 << 20
	maxTime        = time.Minute
	maxMemory      = 1 << 30
	maxConversions = 2
	conversionWait = 30 * time.Second
)

// The codes of the faults that say why a file has no text.
const (
	codeUnsupported = "unsupported"
	codeUnreadable  = "unreadable_document"
	// CodeEncoding is for text that File.Encoding may open.
	CodeEncoding = "invalid_encoding"
)

// Config holds a Reader's settings.
type Config struct {
	// Command starts a process that calls Child.
	Command []string
	// CacheDir keeps the PDF engine's machine code, which takes seconds to compile.
	CacheDir string
}

// Reader reads files. It is safe for concurrent use.
type Reader struct {
	config    Config
	maxTime   time.Duration
	maxMemory int64
	running   *semaphore.Weighted
	converted cache
}

// NewReader returns a Reader.
func NewReader(config Config) *Reader {
	return &Reader{config: config, maxTime: maxTime, maxMemory: maxMemory, running: semaphore.NewWeighted(maxConversions)}
}

// Text returns up to limit bytes of a file from an offset, as text. If the file has none that can be read,
// the error is a fault that says why. A file's kind is told by its content, since a sender chooses its name.
func (r *Reader) Text(ctx context.Context, file File, offset, limit int64) (Page, error) {
	start, err := file.read(0, 1024)
	if err != nil {
		return Page{}, err
	}
	var text []byte
	switch {
	case isPDF(file.Name, start):
		text, err = r.once(ctx, file, func() ([]byte, error) { return r.runChild(ctx, file, formatPDF) })
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		text, err = r.once(ctx, file, func() ([]byte, error) { return r.runChild(ctx, file, formatOffice) })
	case bytes.HasPrefix(start, []byte("\xd0\xcf\x11\xe0")):
		err = fault.New(fault.Invalid, codeUnsupported,
			"%q is in an old Office format (.doc, .xls, .ppt) or has a password; it can be read as .docx, .xlsx, .pptx or PDF, with no password", file.Name)
	case file.Encoding != "" && !hasMark(start):
		text, err = r.once(ctx, file, func() ([]byte, error) { return decode(file) })
	default:
		page, err := Plain(file, offset, limit)
		if kind := http.DetectContentType(start); fault.Code(err) != "" && !strings.HasPrefix(kind, "text/") && kind != "application/octet-stream" {
			err = fault.New(fault.Invalid, codeUnsupported, "%q is not a text file or a document; it is %s, and has %d bytes", file.Name, kind, file.Size)
		}
		return page, err
	}
	if err != nil {
		return Page{}, err
	}
	return Plain(FromBytes(file.Name, text), offset, limit)
}

// isPDF allows for the stray bytes that some producers write first.
func isPDF(name string, start []byte) bool {
	at := bytes.Index(start, []byte("%PDF-"))
	return at == 0 || at > 0 && strings.EqualFold(path.Ext(name), ".pdf")
}

func hasMark(start []byte) bool { return !bytes.Equal(textfile.Decode(start), start) }

var errBusy = fault.New(fault.Unavailable, "busy", "too many documents are being read; try again shortly")

// once returns what convert made of this version of the file, and calls it only if that is not known.
func (r *Reader) once(ctx context.Context, file File, convert func() ([]byte, error)) ([]byte, error) {
	if file.Size > maxDocument {
		return nil, fault.New(fault.TooLarge, "too_large", "%q is larger than the %d MiB that can be converted to text", file.Name, maxDocument>>20)
	}
	key := cacheKey{file.Version, file.Name, file.Encoding}
	if known, found := r.converted.get(key); found {
		return known.text, known.refusal
	}
	waiting, cancel := context.WithTimeoutCause(ctx, conversionWait, errBusy)
	defer cancel()
	if r.running.Acquire(waiting, 1) != nil {
		return nil, context.Cause(waiting)
	}
	defer r.running.Release(1)
	if known, found := r.converted.get(key); found {
		return known.text, known.refusal
	}
	text, err := convert()
	// A refusal is kept too, so that a hostile file costs its time only once.
	if file.Version != "" && (err == nil || fault.Code(err) == codeUnreadable) {
		r.converted.add(conversion{key: key, text: text, refusal: err})
	}
	return text, err
}

// decode converts a text file from the encoding that the caller named.
func decode(file File) ([]byte, error) {
	named, err := htmlindex.Get(file.Encoding)
	if err != nil {
		return nil, fault.Request("encoding", "there is no encoding %.40q; name one such as windows-1252, windows-1251, shift_jis or utf-16le", file.Encoding)
	}
	text, err := io.ReadAll(io.LimitReader(named.NewDecoder().Reader(io.NewSectionReader(file.Content, 0, file.Size)), maxText+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxText:
		return nil, fault.New(fault.TooLarge, "too_large", "%q has more than the %d MiB of text that can be converted; save it as UTF-8", file.Name, maxText>>20)
	case bytes.ContainsRune(text, utf8.RuneError) || bytes.IndexByte(text, 0) >= 0:
		return nil, fault.New(fault.Invalid, CodeEncoding, "%q is not %s text", file.Name, file.Encoding).At("encoding")
	}
	return text, nil
}
