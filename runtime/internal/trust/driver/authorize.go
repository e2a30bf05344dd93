package driver

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// authorizeAndSend has the grant check a request and add its credentials, and then sends it.
func (c *call) authorizeAndSend(ctx context.Context, r abi.Request) (request *http.Request, response *http.Response, err error) {
	r, identity, err := c.identify(r)
	if err == nil {
		r, err = c.withBody(r)
	}
	if err != nil {
		return nil, nil, err
	}
	if request, err = c.driver.grant.Request(ctx, r, identity, c.driver.transport); err != nil {
		return nil, nil, c.driver.dialFailure(err)
	}
	if identity != nil {
		response, err = c.sendOperation(request)
	} else {
		response, err = c.sendFollowingRedirects(request)
	}
	c.driver.traceRequest(r, response)
	return request, response, err
}

// identify returns the caller's identity if r is the operation's own request, which it can be once
// in a call. Any other request in a tools or invoke call must be a read, and carries no identity.
func (c *call) identify(r abi.Request) (abi.Request, *grant.Identity, error) {
	if in := c.invocation; in != nil && !in.requested && c.driver.grant.IsOperation(r, in.operation, in.identity) {
		in.requested = true
		r, err := in.identity.Apply(r)
		return r, &in.identity, err
	}
	if in := c.invocation; in != nil && !in.requested && c.driver.grant.IsOperation(r, in.operation, grant.Identity{}) {
		// This is the operation's path with another subject in it. Allowing it as an ordinary read
		// would expose that subject's data.
		return r, nil, abi.Errorf(abi.CodeDenied, "the path names another subject than the caller")
	}
	method := strings.ToUpper(r.Method)
	if (c.op == abi.OpTools || c.op == abi.OpInvoke) && method != "" && method != http.MethodGet && method != http.MethodHead {
		return r, nil, abi.Errorf(abi.CodeDenied, "during %s, any request but the operation's own must be a GET or HEAD", c.op)
	}
	return r, nil, nil
}

// sendOperation sends the operation's own request, and keeps the transport from retrying one that
// writes. It follows no redirect, since a redirect would drop the identity.
func (c *call) sendOperation(request *http.Request) (*http.Response, error) {
	retryable := isRead(request) || request.Method == http.MethodOptions
	if c.invocation.operation.Writes && retryable {
		// http.Transport retries these methods by itself, unless it cannot rewind the body.
		request.GetBody = nil
		if request.ContentLength == 0 {
			request.Body = io.NopCloser(strings.NewReader(""))
		}
	}
	response, err := c.roundTrip(request)
	abiErr, _ := asABIError(err)
	c.invocation.sent = err == nil || abiErr.Code == abi.CodeUncertain
	if err == nil {
		c.invocation.status = response.StatusCode
	}
	return response, err
}

// sendFollowingRedirects sends a request. Only a GET or HEAD follows redirects.
func (c *call) sendFollowingRedirects(request *http.Request) (*http.Response, error) {
	for range maxRedirects + 1 {
		response, err := c.roundTrip(request)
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
