package driver

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

const (
	maxRedirects = 5
	// envelopeRoom is kept free in an envelope for what surrounds a body.
	envelopeRoom = 128 << 10
)

// exposure is what a call's writing requests may have done at the platform.
type exposure struct {
	left       bool // one of them may have arrived
	unanswered bool // the last one may have arrived, and its answer did not come
}

// http is the one path of every request, whether a host call or a fetch. Its
// errors are *abi.Error. With CodeTooLarge it also returns the body's start.
func (c *call) http(ctx context.Context, r abi.Request) (_ *abi.Response, head []byte, err error) {
	if c.d.carriesSecret(r) {
		return nil, nil, abi.Errorf(abi.CodeDenied, "the request holds one of this connection's secrets")
	}
	if r.Save && c.op != abi.OpAttachment {
		return nil, nil, abi.Errorf(abi.CodeDenied, "a response can be saved only during attachment")
	}
	request, response, err := c.exchange(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		c.d.grant.DropTokens()
	}

	save, limit := r.Save && response.StatusCode/100 == 2, c.d.maxInput()
	if save {
		limit = MaxFile
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, limit+1))
	if err != nil {
		return nil, nil, abi.Errorf(abi.CodeUncertain, "the response was cut off: %v", err)
	}
	// The guard cannot see into an encoding that the transport did not undo.
	encoding := response.Header.Values("Content-Encoding")
	if len(body) > 0 && len(encoding) > 0 && !slices.Equal(encoding, []string{"identity"}) {
		return nil, nil, abi.Errorf(abi.CodeUncertain, "the response has a content encoding that was not asked for")
	}
	tooLarge := int64(len(body)) > limit
	if body = c.d.grant.CaptureFrom(r.Target, body); tooLarge {
		return nil, c.d.head(body), abi.Errorf(abi.CodeTooLarge, "the response is larger than %d KiB", limit>>10)
	}
	if !reads(request) {
		c.unanswered = response.StatusCode == http.StatusGatewayTimeout
	}
	hidden := []string{"set-cookie"}
	if response.StatusCode/100 == 3 {
		hidden = append(hidden, "location")
	}
	result := &abi.Response{Status: response.StatusCode, Headers: c.d.headerMap(response.Header, hidden...), Body: body}
	if save {
		result.Body, result.File = nil, c.keep(body, result.Headers["content-type"])
	}
	return result, nil, nil
}

// exchange has the grant check and complete a request, and sends it.
func (c *call) exchange(ctx context.Context, r abi.Request) (request *http.Request, response *http.Response, err error) {
	r, who, err := c.identify(r)
	if err == nil {
		r, err = c.withBody(r)
	}
	if err != nil {
		return nil, nil, err
	}
	if request, err = c.d.grant.Request(ctx, r, who, c.d.scope); err != nil {
		return nil, nil, c.d.dialFailure(err)
	}
	if who != nil {
		response, err = c.sendOperation(request)
	} else {
		response, err = c.follow(request)
	}
	c.d.traceRequest(r, response)
	return request, response, err
}

// identify decides whether a request is the operation's own. Any other request
// of a tools or invoke call may only read, and states no identity.
func (c *call) identify(r abi.Request) (abi.Request, *grant.Identity, error) {
	if in := c.invocation; in != nil && !in.spent && c.d.grant.IsOperation(r, in.operation, in.who) {
		in.spent = true
		r, err := in.who.Apply(r)
		return r, &in.who, err
	}
	if in := c.invocation; in != nil && !in.spent && c.d.grant.IsOperation(r, in.operation, grant.Identity{}) {
		// It must not pass as a side request, which would read another subject's data.
		return r, nil, abi.Errorf(abi.CodeDenied, "the path names another subject than the caller")
	}
	method := strings.ToUpper(r.Method)
	if (c.op == abi.OpTools || c.op == abi.OpInvoke) && method != "" && method != http.MethodGet && method != http.MethodHead {
		return r, nil, abi.Errorf(abi.CodeDenied, "during %s, any request but the operation's own must be a GET or HEAD", c.op)
	}
	return r, nil, nil
}

// sendOperation sends the identified request. It follows no redirect, which would lose the identity.
func (c *call) sendOperation(request *http.Request) (*http.Response, error) {
	repeatable := reads(request) || request.Method == http.MethodOptions
	if c.invocation.operation.Writes && repeatable {
		// The transport repeats these methods by itself, unless it cannot rewind the body.
		if request.GetBody = nil; request.ContentLength == 0 {
			request.Body = io.NopCloser(strings.NewReader(""))
		}
	}
	response, err := c.roundTrip(request)
	own, _ := reported(err)
	if c.invocation.left = err == nil || own.Code == abi.CodeUncertain; err == nil {
		c.invocation.status = response.StatusCode
	}
	return response, err
}

// follow sends the request, and follows redirects if it only reads.
func (c *call) follow(request *http.Request) (*http.Response, error) {
	for range maxRedirects + 1 {
		response, err := c.roundTrip(request)
		if err != nil {
			return nil, err
		}
		location := response.Header.Get("Location")
		if !reads(request) || response.StatusCode/100 != 3 || location == "" {
			return response, nil
		}
		response.Body.Close()
		if request, err = c.d.grant.Redirect(request, location); err != nil {
			return nil, err
		}
	}
	return nil, abi.Errorf(abi.CodeDenied, "the server redirected more than %d times", maxRedirects)
}

func (c *call) roundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if err := c.d.requests.Wait(ctx); err != nil {
		return nil, abi.Errorf(abi.CodeUnreachable, "the connection is over its limit of %d requests a second", requestsPerSecond)
	}
	if c.attempt != nil && !c.attempt.lease.await(ctx) {
		return nil, abi.Errorf(abi.CodeUnreachable, "this replica's lease has lapsed")
	}
	if !reads(request) {
		hideIdempotencyKeys(request.Header)
	}
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	// A client would put the URL, and so a credential, into its errors.
	response, err := c.d.scope.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if connected.Load() && !reads(request) {
		c.left, c.unanswered = true, true
	}
	switch {
	case err == nil:
		return response, nil
	case connected.Load():
		return nil, abi.Errorf(abi.CodeUncertain, "no response came: %v", err)
	}
	return nil, c.d.dialFailure(err)
}

func reads(request *http.Request) bool {
	return request.Method == http.MethodGet || request.Method == http.MethodHead
}

// hideIdempotencyKeys respells the headers that let the transport repeat a write
// by itself. The server reads them as before, and may well not honour them.
func hideIdempotencyKeys(header http.Header) {
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := header[name]; ok {
			delete(header, name)
			header[strings.ToLower(name)] = values
		}
	}
}

// dialFailure words a failure to connect, and offers the operator an address that could be allowed.
func (d *Driver) dialFailure(err error) *abi.Error {
	if worded, ok := reported(err); ok {
		return &worded
	}
	refusal, ok := errors.AsType[*egress.RefusedError](err)
	if !ok {
		return abi.Errorf(abi.CodeUnreachable, "cannot connect: %v", err)
	}
	if refusal.Allowable {
		d.status.update(func(r *Report) { r.Refused = d.fitToShow(refusal.Address) })
	}
	return abi.Errorf(abi.CodeDenied, "%v", refusal)
}

// maxInput is the most bytes of a body, frame or line that fit an envelope.
func (d *Driver) maxInput() int64 {
	envelope := d.limits.EnvelopeKiB << 10
	return max(envelope-envelopeRoom, envelope/2)
}
