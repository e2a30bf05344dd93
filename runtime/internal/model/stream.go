package model

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	maxErrorBytes  = 64 << 10
	maxStreamBytes = 128 << 20 // each token comes in some 300 bytes of framing
)

var (
	errStalled  = errors.New("the server fell silent")
	errEnormous = errors.New("the stream is longer than 128 MiB")
)

// wire is the HTTP client that both libraries are given. It turns every answer
// but a stream into a *failure, and limits a stream's silence and size.
type wire struct {
	client *http.Client
	stall  time.Duration
}

func (w wire) Do(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	watch := time.AfterFunc(w.stall, func() { cancel(errStalled) })
	response, err := w.client.Do(request.WithContext(ctx))
	watch.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, &failure{cause: errors.Join(context.Cause(ctx), err), unreachable: true}
	}
	response.Body = &watchedBody{body: response.Body, ctx: ctx, cancel: cancel, watch: watch, stall: w.stall}
	kind := response.Header.Get("Content-Type")
	if response.StatusCode == http.StatusOK && !strings.HasPrefix(kind, "text/html") && !strings.HasPrefix(kind, "application/json") {
		return response, nil
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status says enough
	return nil, &failure{
		status: response.StatusCode, said: said(string(body)),
		retryAfter: retryAfter(response.Header), shouldRetry: response.Header.Get("X-Should-Retry"),
	}
}

// retryAfter is the wait that the server asks for, or zero.
func retryAfter(header http.Header) time.Duration {
	wait := func(amount float64, unit time.Duration) time.Duration {
		return time.Duration(min(amount*float64(unit), float64(24*time.Hour)))
	}
	if ms, err := strconv.ParseFloat(header.Get("Retry-After-Ms"), 64); err == nil && ms > 0 {
		return wait(ms, time.Millisecond)
	}
	if seconds, err := strconv.ParseFloat(header.Get("Retry-After"), 64); err == nil && seconds > 0 {
		return wait(seconds, time.Second)
	}
	if at, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return max(time.Until(at), 0)
	}
	return 0
}

type watchedBody struct {
	body   io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	watch  *time.Timer
	stall  time.Duration
	read   int
}

// Read never returns io.EOF. A whole stream ends with an event of its own, and
// go-openai reports that event and the mere end of the body alike, as io.EOF.
func (b *watchedBody) Read(p []byte) (int, error) {
	b.watch.Reset(b.stall)
	n, err := b.body.Read(p)
	b.watch.Stop()
	b.read += n
	switch {
	case b.read > maxStreamBytes:
		b.cancel(errEnormous)
		err = errEnormous
	case err != nil && b.ctx.Err() != nil:
		err = context.Cause(b.ctx)
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// Close briefly waits for the end of the body, so that the connection can be used again.
func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	b.watch.Reset(50 * time.Millisecond)
	defer b.watch.Stop()
	_, _ = io.CopyN(io.Discard, b.body, 4096)
	return b.body.Close()
}
