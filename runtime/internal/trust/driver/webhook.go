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

// Webhook verifies and unpacks a request, calls the guest, commits the messages that the guest emitted, and
// only then returns the response that acknowledges the request. An error that is not a fault is
// temporary, and the sender should retry.
func (d *Driver) Webhook(ctx context.Context, r verify.Request) (abi.Response, error) {
	if limit := d.limits.WebhookKiB; int64(len(r.Body)) > limit<<10 {
		return abi.Response{}, fault.New(fault.TooLarge, "too_large", "this connection accepts bodies of up to %d KiB", limit)
	}
	if err := d.grant.Verify(&r); err != nil {
		// Anyone can cause this line, so it has its own rate limit and cannot crowd out the others.
		if !errors.Is(err, grant.ErrNoWebhook) && d.refusalLogLimiter.Allow() {
			d.log(slog.LevelWarn, "refused a webhook: %v", err)
		}
		return abi.Response{}, err
	}

	c := &call{driver: d, op: abi.OpWebhook}
	checked, err := c.run(ctx, d.WebhookForGuest(r))
	if err != nil {
		return abi.Response{}, d.hideGuestError(c.op, err)
	}
	// On an address without verification, anyone could join two conversations, or claim to be any sender.
	if len(checked.commit.Moves) > 0 && d.grant.Unverified(r) {
		d.log(slog.LevelError, "%s: the effect %s is not allowed on an address without verification", c.op, abi.OpMoved)
		return abi.Response{}, ErrGuestFailed
	}
	if len(checked.commit.Messages) > 0 && d.grant.Unverified(r) {
		for i := range checked.commit.Messages {
			checked.commit.Messages[i].SenderVerified = new(false)
		}
	}

	if !checked.commit.empty() {
		if err := d.store.Commit(ctx, checked.commit); err != nil {
			return abi.Response{}, err
		}
	}
	checked.response.Status = cmp.Or(checked.response.Status, http.StatusOK)
	return checked.response, nil
}

// WebhookForGuest returns what the guest may see of a request that has been verified.
func (d *Driver) WebhookForGuest(r verify.Request) abi.WebhookRequest {
	// The panel has the same origin, so a browser may have added an operator's credentials.
	headers := d.headerMap(r.Header, "cookie", "authorization", "proxy-authorization")
	// Tokens that the manifest says the body carries are replaced with handles, so the guest never sees them.
	body := d.grant.Echoes.Redact(d.grant.CaptureWebhook(r.Header.Get("Content-Type"), r.Body))
	return abi.WebhookRequest{Method: r.Method, Path: r.Path, Query: d.grant.Echoes.RedactString(r.Query), Headers: headers, Body: body}
}

// ErrGuestFailed replaces the guest's error text, which only the connection's log shows.
// ErrGuestFailed stands for any error of a guest, whose own text is only for the log.
var ErrGuestFailed = fault.New(fault.Upstream, "connector_failed", "the connector could not handle this; the connection's log has the cause")

// hideGuestError logs an error or crash of the guest, and returns ErrGuestFailed in its place. It
// returns other errors unchanged.
func (d *Driver) hideGuestError(op abi.Op, err error) error {
	if _, fromGuest := asABIError(err); !fromGuest && !isCrash(err) {
		return err
	}
	d.log(slog.LevelError, "%s: %v", op, err)
	return ErrGuestFailed
}

var safeContentTypes = []string{"application/json", "text/plain", "application/x-www-form-urlencoded", "application/xml", "text/xml"}

// setResponse records the guest's response to a webhook. It refuses redirects, and drops headers
// and content types that a browser or a proxy would act on.
func (checked *checkedEffects) setResponse(response abi.Response) error {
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
		if name == "content-type" && slices.Contains(safeContentTypes, mediaType) || name == "retry-after" || isPlatformHeader(name) {
			headers[name] = value
		}
	}
	checked.response = abi.Response{Status: response.Status, Headers: headers, Body: response.Body}
	return nil
}

// isPlatformHeader reports whether name is an X- header that proxies and browsers are not known to act on.
func isPlatformHeader(name string) bool {
	interpreted := []string{"x-accel-", "x-sendfile", "x-lighttpd-", "x-reproxy-", "x-frame-", "x-content-", "x-xss-"}
	return strings.HasPrefix(name, "x-") && !slices.ContainsFunc(interpreted, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
