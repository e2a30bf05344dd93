package driver

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
)

const (
	maxRedirects = 5
	// envelopeRoom is kept free in an envelope for what surrounds a body.
	envelopeRoom = 128 << 10
)

// writeProgress records how far a call's write requests got, which decides whether a retry is safe.
type writeProgress struct {
	sent       bool // some write may have reached the platform
	unanswered bool // the last write may have reached it, and no response came
}

// doHTTP makes a request for the guest, as a host call or a fetch effect, and reads the response.
// Its errors are *abi.Error. With CodeTooLarge it also returns the redacted start of the body. The
// response is redacted later, as it is passed to the guest.
func (c *call) doHTTP(ctx context.Context, r abi.Request) (_ *abi.Response, head []byte, err error) {
	if r, err = c.resolve(r); err != nil {
		c.noteRefusal(r, err)
		return nil, nil, err
	}
	if r.TimeoutMS > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, milliseconds(r.TimeoutMS, time.Hour))
		defer cancel()
	}
	request, response, err := c.authorizeAndSend(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	if c.unauthorized = response.StatusCode == http.StatusUnauthorized; c.unauthorized {
		c.driver.grant.DropTokens()
	}

	save, limit := r.Save && response.StatusCode/100 == 2, c.driver.maxInput()
	if save {
		limit = MaxFile
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, limit+1))
	if err != nil {
		return nil, nil, c.unfinishedBody(ctx, response, body, err)
	}
	if len(body) > 0 && isEncoded(response) {
		return nil, nil, abi.Errorf(abi.CodeUncertain, "the response has a content encoding that was not asked for")
	}
	tooLarge := int64(len(body)) > limit
	body = c.driver.grant.CaptureFrom(r.Target, body)
	if c.op == abi.OpTools && response.StatusCode/100 == 2 {
		body = c.driver.grant.Echoes.RedactDocument(body)
	} else if !save || tooLarge {
		body = c.driver.grant.Echoes.Redact(body)
	}
	if tooLarge {
		remedy := ""
		if !save && c.op != abi.OpFetch {
			remedy = "; ask for less, or raise limits.envelope_kib in the manifest"
		}
		return nil, c.driver.redactedHead(body), abi.Errorf(abi.CodeTooLarge, "the response is larger than %d KiB%s", limit>>10, remedy)
	}
	if !isRead(request) {
		c.unanswered = response.StatusCode == http.StatusGatewayTimeout
	}
	result := &abi.Response{Status: response.StatusCode, Headers: c.driver.responseHeaders(response), Body: body}
	if save {
		result.Body, result.File = nil, c.saveFile(body, result.Headers["content-type"])
	}
	return result, nil, nil
}

// resolve makes the checks that come before the grant's, and gives a request that has a URL its target.
func (c *call) resolve(r abi.Request) (abi.Request, error) {
	if c.driver.carriesSecret(r) {
		return r, abi.Errorf(abi.CodeDenied, "the request holds one of this connection's secrets")
	}
	if r.Save && c.op != abi.OpAttachment {
		return r, abi.Errorf(abi.CodeDenied, "a response can be saved only during attachment")
	}
	return c.driver.grant.Resolve(r)
}

// roundTrip sends one request through the egress transport, and records whether it may have arrived.
func (c *call) roundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if err := c.driver.requestLimiter.Wait(ctx); err != nil {
		return nil, abi.Errorf(abi.CodeUnreachable, "the connection is over its limit of %d requests a second", requestsPerSecond)
	}
	if c.attempt != nil && !c.attempt.lease.waitValid(ctx) {
		return nil, abi.Errorf(abi.CodeUnreachable, "this replica's lease has expired")
	}
	if !isRead(request) {
		hideIdempotencyKeys(request.Header)
	}
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	// An http.Client would put the URL, which may hold a credential, into its errors.
	response, err := c.driver.transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if connected.Load() && !isRead(request) {
		c.sent, c.unanswered = true, true
	}
	switch {
	case err == nil:
		return response, nil
	case connected.Load():
		return nil, abi.Errorf(abi.CodeUncertain, "no response came: %s", fault.Plain(err))
	}
	return nil, c.driver.dialFailure(err)
}

func isRead(request *http.Request) bool {
	return request.Method == http.MethodGet || request.Method == http.MethodHead
}

// hideIdempotencyKeys lowercases the headers that make http.Transport retry a write by itself,
// since the server may not honour them. The server still receives them.
func hideIdempotencyKeys(header http.Header) {
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := header[name]; ok {
			delete(header, name)
			header[strings.ToLower(name)] = values
		}
	}
}

// dialFailure converts a failure to connect into an error for the guest. If an operator could allow
// the address, the connection's status shows it.
func (d *Driver) dialFailure(err error) *abi.Error {
	if abiErr, ok := asABIError(err); ok {
		return &abiErr
	}
	refusal, ok := errors.AsType[*egress.RefusedError](err)
	if !ok {
		return abi.Errorf(abi.CodeUnreachable, "cannot connect: %s", fault.Plain(err))
	}
	if refusal.Allowable {
		d.status.update(func(r *Report) { r.Refused = d.sanitize(refusal.Address) })
	}
	return abi.Errorf(abi.CodeDenied, "%v", refusal)
}

// maxInput is the size of the largest body, frame or line that fits in an envelope.
func (d *Driver) maxInput() int64 {
	envelope := d.limits.EnvelopeKiB << 10
	return max(envelope-envelopeRoom, envelope/2)
}
