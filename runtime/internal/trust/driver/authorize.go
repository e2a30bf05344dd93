package driver

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// authorizeAndSend has the grant check a request and add its credentials, and then sends it.
func (c *call) authorizeAndSend(ctx context.Context, r abi.Request) (request *http.Request, response *http.Response, err error) {
	start := time.Now()
	switch {
	case c.invocation != nil:
		request, response, err = c.sendForCaller(ctx, r)
	case (c.op == abi.OpTools || c.op == abi.OpHistory) && !isReadMethod(r.Method):
		err = abi.Errorf(abi.CodeDenied, "during %s, a request must be a GET or HEAD", c.op)
	default:
		if request, err = c.authorize(ctx, r, nil); err == nil {
			response, err = c.sendFollowingRedirects(request)
		}
	}
	c.traceRequest(r, start, response, err)
	return request, response, err
}

func (c *call) authorize(ctx context.Context, r abi.Request, identity *grant.Identity) (*http.Request, error) {
	r, err := c.withBody(r)
	if err != nil {
		return nil, err
	}
	request, err := c.driver.grant.Request(ctx, r, identity, c.driver.transport)
	if err != nil {
		return nil, c.driver.dialFailure(err)
	}
	return request, nil
}

func isReadMethod(method string) bool {
	return method == "" || strings.EqualFold(method, http.MethodGet) || strings.EqualFold(method, http.MethodHead)
}

// sendForCaller sends a request of a tool call. Every one has the caller's identity, whether or not it is declared.
func (c *call) sendForCaller(ctx context.Context, r abi.Request) (request *http.Request, response *http.Response, err error) {
	in, g := c.invocation, c.driver.grant
	step, writes, err := in.match(g, r)
	if err == nil && step == nil {
		r, err = g.ConfineRead(r, &in.identity)
	}
	if err == nil {
		r, err = in.identity.Apply(r)
	}
	if err == nil {
		request, err = c.authorize(ctx, r, &in.identity)
	}
	switch {
	case err != nil:
	case step != nil:
		// A declared request follows no redirect: the operator has accepted this path, and no other.
		response, err = c.sendRecorded(request, r.Path, step, writes)
	default:
		response, err = c.followRedirects(request, func(hop *http.Request) (_ *http.Response, err error) {
			path := r.Path
			if hop != request {
				if path, err = g.IdentifyRedirect(hop, &in.identity); err != nil {
					return nil, err
				}
				if err := in.checkUndeclared(g, abi.Request{Method: hop.Method, Target: abi.Target{Path: path}}); err != nil {
					return nil, err
				}
			}
			return c.sendRecorded(hop, path, nil, false)
		})
	}
	if !mayHaveLeft(err) {
		in.stop(err, writes)
	}
	return request, response, err
}

// noteRefusal tells a tool call of a request that was refused before authorizeAndSend saw it.
func (c *call) noteRefusal(r abi.Request, err error) {
	if c.invocation != nil {
		c.invocation.stop(err, !isReadMethod(r.Method))
	}
}

func mayHaveLeft(err error) bool {
	abiErr, _ := asABIError(err)
	return err == nil || abiErr.Code == abi.CodeUncertain
}

// sendRecorded records one request of a tool call, sends it, and notes what became of it. step is nil if it is not declared.
func (c *call) sendRecorded(request *http.Request, path string, step *declaredStep, writes bool) (*http.Response, error) {
	in := c.invocation
	if len(in.sent) == maxCallRequests {
		return nil, errTooMany
	}
	entry := SentRequest{Method: request.Method, Writes: writes, Path: truncate(c.driver.sanitize(cmp.Or(path, "/")), maxRecordedPath)}
	if step != nil {
		entry.Declared = truncate(cmp.Or(step.Path, "/"), maxRecordedPath)
	}
	sent := append(in.sent, entry) //nolint:gocritic // in.sent grows only if the request leaves
	if in.record != nil && in.record(request.Context(), sent) != nil {
		return nil, errNotRecorded
	}
	if writes && (isRead(request) || request.Method == http.MethodOptions) {
		// http.Transport retries these methods by itself, unless it cannot rewind the body.
		request.GetBody = nil
		if request.ContentLength == 0 {
			request.Body = io.NopCloser(strings.NewReader(""))
		}
	}
	response, err := c.roundTrip(request)
	if !mayHaveLeft(err) {
		return nil, err
	}
	in.sent, in.stopped = sent, nil
	if step != nil {
		step.used = true
	}
	if writes {
		in.stoppedWrite = nil
	}
	if err == nil {
		index := len(sent) - 1
		in.sent[index].Status = response.StatusCode
		response.Body = &measuredBody{ReadCloser: response.Body, room: c.driver.maxInput(), overflow: func() { in.sent[index].tooLarge = true }}
	}
	return response, err
}

// measuredBody calls overflow once more has been read than a guest can be given.
type measuredBody struct {
	io.ReadCloser
	room     int64
	overflow func()
}

func (b *measuredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.room -= int64(n); b.room < 0 {
		b.overflow()
	}
	return n, err
}

// sendFollowingRedirects sends a request that is no part of a tool call.
func (c *call) sendFollowingRedirects(request *http.Request) (*http.Response, error) {
	return c.followRedirects(request, c.roundTrip)
}

// followRedirects passes a request to send, and then each that it is redirected to. Only a GET or HEAD follows redirects.
func (c *call) followRedirects(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	for range maxRedirects + 1 {
		response, err := send(request)
		if err != nil {
			return nil, err
		}
		location := response.Header.Get("Location")
		if !isRead(request) || response.StatusCode/100 != 3 || location == "" {
			return response, nil
		}
		response.Body.Close()
		if request, err = c.driver.grant.Redirect(request, location); err != nil {
			return nil, err
		}
	}
	return nil, abi.Errorf(abi.CodeDenied, "the server redirected more than %d times", maxRedirects)
}
