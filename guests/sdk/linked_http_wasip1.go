//go:build bulkhead_http

package sdk

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/bulkhead-host/bulkhead/abi"
)

// urlRequest has the keys of a Request that net/http needs.
type urlRequest struct {
	URL       string            `json:"url"`
	Method    string            `json:"method,omitempty"`
	Headers   map[string]string `json:"headers,omitempty"`
	Body      []byte            `json:"body,omitempty"`
	TimeoutMS int64             `json:"timeout_ms,omitempty"`
}

// roundTripInHost is the body of every http.Transport's RoundTrip, in the net/http that the build makes.
//
//go:linkname roundTripInHost net/http.roundTripInHost
func roundTripInHost(transport *http.Transport, r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	response, err := sendToHost(transport, r)
	if failure, ok := errors.AsType[*abi.Error](err); ok && handling {
		thisCall.failures = append(thisCall.failures[max(len(thisCall.failures)-maxFailures, 0):], failure)
	}
	return response, err
}

func sendToHost(transport *http.Transport, r *http.Request) (*http.Response, error) {
	if err := checkSendable(transport, r); err != nil {
		return nil, err
	}
	out := urlRequest{URL: r.URL.String(), Method: r.Method, Headers: joinedHeaders(r)}
	var err error
	if r.Body != nil {
		if out.Body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	// Reading the body may have let this goroutine outlive its handler.
	if err := checkSendable(transport, r); err != nil {
		return nil, err
	}
	// No timer fires during a host call, so the host keeps the deadline.
	ctx := r.Context()
	deadline, hasDeadline := ctx.Deadline()
	if hasDeadline {
		if out.TimeoutMS = time.Until(deadline).Milliseconds() + 1; !time.Now().Before(deadline) {
			<-ctx.Done()
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	in, err := sendOnce(out)
	if err != nil && hasDeadline && !time.Now().Before(deadline) {
		<-ctx.Done()
		return nil, deadlineError{err}
	} else if err != nil {
		return nil, err
	}
	return libraryResponse(r, in), nil
}

// sendOnce keeps a library from retrying a write that may have arrived, unless the server is told to drop a duplicate.
// The host repeats such a write only where that is safe.
func sendOnce(out urlRequest) (in abi.Response, err error) {
	isRead := out.Method == "" || out.Method == http.MethodGet || out.Method == http.MethodHead
	if isRead || out.Headers["Idempotency-Key"] != "" || out.Headers["X-Idempotency-Key"] != "" {
		err = askFromLibrary(abi.OpHTTP, out, &in)
		return in, err
	}
	// A retry's body may differ in a nonce or a boundary.
	write := out.Method + " " + out.URL + " " + strconv.Itoa(len(out.Body))
	if slices.Contains(thisCall.unanswered, write) {
		return in, abi.Errorf(abi.CodeUncertain, "this write got no answer and may have arrived, so it is not sent again")
	}
	err = askFromLibrary(abi.OpHTTP, out, &in)
	if failure, ok := errors.AsType[*abi.Error](err); ok && failure.Code == abi.CodeUncertain || in.Status == http.StatusGatewayTimeout {
		thisCall.unanswered = append(thisCall.unanswered, write)
	}
	return in, err
}

func checkSendable(transport *http.Transport, r *http.Request) error {
	switch started := startedBy(); {
	case !handling:
		return abi.Errorf(abi.CodeDenied, "a connector can make requests only while a handler runs, and not in init or a variable's initial value; make this one in a handler")
	case started != nil && started != unsafe.Pointer(thisCall):
		// It would count as a request of this call, and in a tool call would go out in another person's name.
		return abi.Errorf(abi.CodeDenied, "this goroutine was started by a handler that has returned; wait for a handler's goroutines before it returns, or start a lasting one in init")
	case r.URL == nil || r.URL.Host == "":
		return abi.Errorf(abi.CodeDenied, "the request's address has no host; give the library a whole address, such as the setting that an endpoint names")
	case transport.TLSClientConfig != nil && len(transport.TLSClientConfig.Certificates) > 0:
		return abi.Errorf(abi.CodeDenied, `the host makes the TLS connection, and sends no client certificate; use one of the manifest's "credentials"`)
	}
	return nil
}

func joinedHeaders(r *http.Request) map[string]string {
	values := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		for _, value := range r.Header[name] {
			values.Add(name, value)
		}
	}
	// net/http takes this header from the field alone. The host refuses another name than the address has.
	if values.Del("Host"); r.Host != "" && !strings.EqualFold(r.Host, r.URL.Host) {
		values.Set("Host", r.Host)
	}
	headers := make(map[string]string, len(values))
	for name, list := range values {
		headers[name] = strings.Join(list, ", ")
	}
	return headers
}

func libraryResponse(r *http.Request, in abi.Response) *http.Response {
	response := &http.Response{
		Status: strconv.Itoa(in.Status) + " " + http.StatusText(in.Status), StatusCode: in.Status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: r,
		Header: make(http.Header, len(in.Headers)), Body: http.NoBody, ContentLength: int64(len(in.Body)),
	}
	for name, value := range in.Headers {
		response.Header.Set(name, value)
	}
	if len(in.Body) > 0 {
		response.Body = io.NopCloser(bytes.NewReader(in.Body))
		// Redaction may have changed the length.
		response.Header.Set("Content-Length", strconv.Itoa(len(in.Body)))
	} else if r.Method == http.MethodHead {
		var err error
		if response.ContentLength, err = strconv.ParseInt(in.Headers["content-length"], 10, 64); err != nil {
			response.ContentLength = -1
		}
	}
	if in.Status/100 == 3 && in.Status != http.StatusNotModified {
		response.Status += " (the host did not follow it, as for any write or tool's request; use the address that it leads to)"
	}
	return response
}

// deadlineError is the host's error for a request whose deadline has passed.
type deadlineError struct{ error }

func (e deadlineError) Unwrap() []error { return []error{e.error, context.DeadlineExceeded} }
func (deadlineError) Timeout() bool     { return true }

// maxFailures is how many of a call's earlier failures are kept.
const maxFailures = 32

// callRecord is what net/http has met during one call.
type callRecord struct {
	// A goroutine inherits its parent's profiler labels, so a pointer to the record in their place says which call
	// started it. The runtime reads these words as an empty set of labels.
	_        [8]uintptr
	failures []*abi.Error
	// unanswered has the writes that may have arrived.
	unanswered []string
}

var thisCall *callRecord

//go:linkname setStartedBy runtime/pprof.runtime_setProfLabel
func setStartedBy(unsafe.Pointer)

//go:linkname startedBy runtime/pprof.runtime_getProfLabel
func startedBy() unsafe.Pointer

func init() {
	serve := serveCall
	serveCall = func(request []byte) []byte {
		thisCall = new(callRecord)
		setStartedBy(unsafe.Pointer(thisCall))
		return withHostsCode(serve(request), thisCall.failures)
	}
}

// withHostsCode gives a handler's plain error the code of the host's error that it quotes. Many libraries, and
// http.Client after its Timeout, keep only the text of an error, and the code decides whether a send is retried.
func withHostsCode(encoded []byte, failures []*abi.Error) []byte {
	var decoded abi.Reply
	if len(failures) == 0 || abi.Borrow(encoded, &decoded) != nil || decoded.Err == nil {
		return encoded
	}
	text := decoded.Err.Message
	for _, failure := range slices.Backward(failures) {
		if *decoded.Err == (abi.Error{Code: "failed", Message: text}) && strings.Contains(text, failure.Error()) {
			restored := *failure
			restored.Message = text
			encoded, _ = abi.Marshal(abi.Reply{Err: &restored}) // it holds only strings and numbers
			break
		}
	}
	return encoded
}
