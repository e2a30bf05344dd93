package driver

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"mime"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

// Webhook verifies a request, gives it to the guest, and returns the response
// once what the guest emitted is stored. An error that is not a fault means
// that nothing could be stored for now.
func (d *Driver) Webhook(ctx context.Context, r verify.Request) (abi.Response, error) {
	if limit := d.limits.WebhookKiB; int64(len(r.Body)) > limit<<10 {
		return abi.Response{}, fault.New(fault.TooLarge, "too_large", "this connection takes bodies of up to %d KiB", limit)
	}
	if err := d.grant.Verify(&r); err != nil {
		// Anyone can cause this line, so it must not crowd out the others.
		if !errors.Is(err, grant.ErrNoWebhook) && d.strangers.Allow() {
			d.log(slog.LevelWarn, "refused a webhook: %v", err)
		}
		return abi.Response{}, err
	}
	// The panel shares this origin, so an operator's own credentials may ride along.
	headers := d.headerMap(r.Header, "cookie", "authorization", "proxy-authorization")
	body := d.grant.CaptureWebhook(r.Header.Get("Content-Type"), r.Body)
	c := &call{d: d, op: abi.OpWebhook}
	p, err := c.run(ctx, abi.WebhookRequest{Method: r.Method, Path: r.Path, Query: r.Query, Headers: headers, Body: body})
	if err != nil {
		return abi.Response{}, d.blame(c.op, err)
	}
	// Anyone can write to an address that asks for no proof, and claim to be anyone.
	for i := 0; i < len(p.commit.Messages) && d.grant.Unverified(r); i++ {
		p.commit.Messages[i].SenderVerified = new(false)
	}
	if !p.commit.empty() {
		if err := d.store.Commit(ctx, p.commit); err != nil {
			return abi.Response{}, err
		}
	}
	p.response.Status = cmp.Or(p.response.Status, http.StatusOK)
	return p.response, nil
}

// The guest's own words stay in the operator's log.
var errGuestFailed = fault.New(fault.Upstream, "connector_failed", "the connector could not handle this; the connection's log has the cause")

// blame logs a failure of the guest's and hides its text. Other errors pass.
func (d *Driver) blame(op abi.Op, err error) error {
	if _, own := reported(err); !own && !crashed(err) {
		return err
	}
	d.log(slog.LevelError, "%s: %v", op, err)
	return errGuestFailed
}

var inertTypes = []string{"application/json", "text/plain", "application/x-www-form-urlencoded", "application/xml", "text/xml"}

// respond keeps only what cannot act on a browser, a proxy or the panel.
func (p *plan) respond(response abi.Response) error {
	if s := response.Status; s != 0 && (s < 200 || s > 599 || s/100 == 3) {
		return errors.New("the status must be 2xx, 4xx or 5xx")
	}
	headers := map[string]string{"content-type": "text/plain; charset=utf-8"}
	for name, value := range response.Headers {
		name = strings.ToLower(name)
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || len(name)+len(value) > maxRef {
			return errors.New("a header is too long, or holds a character that headers cannot")
		}
		mediaType, _, _ := mime.ParseMediaType(value)
		if name == "content-type" && slices.Contains(inertTypes, mediaType) || name == "retry-after" || platformHeader(name) {
			headers[name] = value
		}
	}
	p.response = abi.Response{Status: response.Status, Headers: headers, Body: response.Body}
	return nil
}

func platformHeader(name string) bool {
	active := []string{"x-accel-", "x-sendfile", "x-lighttpd-", "x-reproxy-", "x-frame-", "x-content-", "x-xss-"}
	return strings.HasPrefix(name, "x-") && !slices.ContainsFunc(active, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
