package verify

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const (
	// unpackerMemory is about what a gzip reader takes.
	unpackerMemory = 48 << 10
	firstBuffer    = 8 << 10
)

// Compressed reports whether a request's body is gzip. Any other encoding is a fault.
func Compressed(r Request) (compressed bool, err error) {
	declared := strings.Join(r.Header.Values("Content-Encoding"), ", ")
	for coding := range strings.SplitSeq(declared, ",") {
		switch coding = strings.ToLower(strings.TrimSpace(coding)); {
		case coding == "" || coding == "identity":
		case (coding == "gzip" || coding == "x-gzip") && !compressed:
			compressed = true
		default:
			return false, fault.New(fault.Unsupported, "unsupported_encoding",
				"the Content-Encoding %.40q is not supported; send the body as it is, or compress it once with gzip", declared)
		}
	}
	return compressed, nil
}

// Unpack replaces a gzip body with its contents, of at most limit bytes. It stops at the first byte too many,
// and takes memory only as the contents grow. Its errors are faults that the sender may see.
func Unpack(r *Request, limit int) error {
	if len(r.Body) == 0 {
		return nil
	}
	if err := r.reserve(unpackerMemory); err != nil {
		return err
	}
	reader, err := gzip.NewReader(bytes.NewReader(r.Body))
	if err != nil {
		return badGzip("it does not start with a gzip header")
	}
	var body []byte
	for err == nil {
		if len(body) == cap(body) {
			size := max(2*len(body), firstBuffer)
			if size >= limit {
				size = limit + 1
			}
			if err := r.reserve(size - len(body)); err != nil {
				return err
			}
			body = append(make([]byte, 0, size), body...)
		}
		var n int
		n, err = reader.Read(body[len(body):cap(body)])
		if body = body[:len(body)+n]; len(body) > limit {
			return fault.New(fault.TooLarge, "too_large", "once unpacked, the body is larger than this connection's limit of %d KiB", limit>>10)
		}
	}
	switch {
	case errors.Is(err, io.EOF):
		r.Body = body
		return nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		return badGzip("it is cut off, or has stray bytes at its end")
	case errors.Is(err, gzip.ErrHeader):
		return badGzip("it has stray bytes at its end")
	}
	return badGzip("it is damaged")
}

func (r *Request) reserve(bytes int) error {
	if r.Reserve == nil {
		return nil
	}
	return r.Reserve(bytes)
}

func badGzip(reason string) error {
	return fault.New(fault.Malformed, "invalid_encoding", "the Content-Encoding is gzip, but the body cannot be unpacked: %s", reason)
}

// DropEncodingHeaders removes the headers that describe the compressed bytes.
func DropEncodingHeaders(r *Request) {
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-MD5", "Content-Digest", "Repr-Digest", "Digest"} {
		r.Header.Del(name)
	}
}
