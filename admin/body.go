package admin

import (
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

const (
	// prefetched is how much of a body the server reads along with the headers.
	prefetched = 8 << 10
	// chunked is fasthttp's content length for a body of unknown size.
	chunked = -1
)

var errCutOff = fault.Request("", "the body was cut off, or came too slowly")

// bodyRead is the key of a local that is set once the whole body has been read.
type bodyRead struct{}

// bodyReader reads a request's body, up to a limit. It returns io.EOF only after a whole body, and otherwise a fault.
type bodyReader struct {
	request             *request
	length, limit, read int
	// stepEnd is how much must have been read before the deadline is extended.
	stepEnd int
	err     error
}

// openBody refuses a body that is known to be too large. Until the body has been read, the request can be evicted.
func (r *request) openBody(limit int) (*bodyReader, error) {
	if encoding := r.Get("Content-Encoding"); encoding != "" && encoding != "identity" && !r.takesEncodings {
		return nil, fault.Request("", "send the body without a Content-Encoding")
	}
	b := &bodyReader{request: r, length: r.Request().Header.ContentLength(), limit: limit}
	switch {
	case b.length > limit:
		return nil, tooLarge(limit)
	case r.Context().RequestBodyStream() == nil || b.length <= 0 && b.length != chunked:
		b.length, b.err = 0, io.EOF
	case b.length > prefetched || b.length == chunked:
		r.share.startWaiting(r.clientAddress())
	}
	return b, nil
}

func (b *bodyReader) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	r := b.request
	if b.read >= b.stepEnd {
		b.stepEnd = b.read + transferStep
		_ = r.socket.SetReadDeadline(time.Now().Add(readTimeout))
	}
	n, err := r.Context().RequestBodyStream().Read(p[:min(len(p), b.stepEnd-b.read)])
	b.read += n
	// fasthttp mistakes a hang-up between two chunks for the end of the body.
	whole := b.read == b.length || b.length == chunked && errors.Is(err, io.EOF) && !r.socket.ended.Load()
	switch {
	case b.read > b.limit:
		b.err = tooLarge(b.limit)
	case err == nil && !whole:
	case !r.share.stopWaiting() || r.socket.interrupted.Load():
		b.err = errBusy
	case !whole:
		b.err = errCutOff
	default:
		r.Locals(bodyRead{}, true)
		b.err = io.EOF
	}
	return n, b.err
}

// body reads the raw bytes that were sent. It takes memory as they arrive, so that announcing a large body gains a client nothing.
func (r *request) body(limit int) ([]byte, error) {
	reader, err := r.openBody(limit)
	if err != nil {
		return nil, err
	}
	most := reader.length
	if most == chunked {
		most = limit + 1
	}
	body := []byte{}
	for {
		if len(body) == cap(body) && len(body) < most {
			size := min(max(2*len(body), prefetched), most)
			if err := r.reserve(size - len(body)); err != nil {
				return nil, err
			}
			body = append(make([]byte, 0, size), body...)
		}
		n, err := reader.Read(body[len(body):cap(body)])
		if body = body[:len(body)+n]; errors.Is(err, io.EOF) {
			return body, nil
		} else if err != nil {
			return nil, err
		}
	}
}

// decode reads a strict JSON body into a struct. An empty body is an empty object.
func (r *request) decode(into any, nullable ...string) error {
	body, err := r.body(maxJSON)
	if err != nil {
		return err
	} else if len(body) == 0 {
		body = []byte("{}")
	}
	return strictjson.Complete(body, into, nullable...)
}

func tooLarge(limit int) error {
	size := strconv.Itoa(limit>>10) + " KiB"
	if limit%(1<<20) == 0 {
		size = strconv.Itoa(limit>>20) + " MiB"
	}
	return fault.New(fault.TooLarge, "too_large", "the body is larger than this route's limit of %s", size)
}
