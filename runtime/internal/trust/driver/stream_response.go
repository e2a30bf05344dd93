package driver

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const (
	defaultIdle = 5 * time.Minute
	maxIdle     = 24 * time.Hour
	// refusalTimeout is how long the body of a response that refuses a stream may take.
	refusalTimeout = 10 * time.Second

	eventStreamType = "text/event-stream"
)

var errSilent = errors.New("the server is silent")

// watchedBody ends a request whose server stays silent. Time counts only while the host waits to read,
// and not while the guest or the database holds the stream up.
type watchedBody struct {
	body     io.Reader
	idle     time.Duration
	watchdog *time.Timer
}

func (w watchedBody) Read(into []byte) (int, error) {
	w.watchdog.Reset(w.idle)
	defer w.watchdog.Stop()
	return w.body.Read(into)
}

// readStream makes a stream's request and posts its events, all but the closing one, which it returns.
func (a *attempt) readStream(ctx context.Context, s *stream) abi.StreamEvent {
	d, idle := a.driver, cmp.Or(milliseconds(s.IdleMS, maxIdle), defaultIdle)
	requestCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(idle, func() { cancel(errSilent) })
	defer watchdog.Stop()
	closed := func(err error) abi.StreamEvent {
		if errors.Is(context.Cause(requestCtx), errSilent) {
			// A request that got no response keeps its code, which says whether it may have arrived.
			cause, _ := asABIError(err)
			err = abi.Errorf(cmp.Or(cause.Code, abi.CodeUnreachable), "the stream was silent for %v", idle)
		}
		return abi.StreamEvent{Event: abi.SocketClosed, Error: d.errorForGuest(err)}
	}

	target, response, err := a.requestStream(requestCtx, s.StreamOpen)
	if err != nil {
		return closed(err)
	}
	defer response.Body.Close()
	described := &abi.Response{Status: response.StatusCode, Headers: d.responseHeaders(response)}
	if refusal := checkStreamResponse(s.Format, response); refusal != nil {
		watchdog.Reset(min(idle, refusalTimeout))
		described.Body = d.refusalBody(target, response)
		return abi.StreamEvent{Event: abi.SocketClosed, Response: described, Error: d.errorForGuest(refusal)}
	}
	watchdog.Stop()

	reader := &streamReader{
		body: bufio.NewReader(watchedBody{response.Body, idle, watchdog}), limit: int(d.maxInput()),
		framed: response.ContentLength >= 0 || response.Uncompressed || slices.Contains(response.TransferEncoding, "chunked"),
	}
	next := reader.nextLine
	if s.Format == abi.StreamEvents {
		next = reader.nextEvent
		reader.lastID, _ = headerOf(s.Request, "Last-Event-ID")
	}
	capturesFromLines := s.Format == abi.StreamLines && d.grant.CapturesFrom(target)
	for event := (abi.StreamEvent{Event: abi.SocketOpened, Response: described}); a.postStreamEvent(ctx, s, event); {
		message, err := next()
		switch {
		case errors.Is(err, io.EOF):
			return closed(abi.Errorf(abi.CodeEnded, "the server ended the stream"))
		case err != nil:
			return closed(abi.Errorf(abi.CodeUnreachable, "the stream broke off: %s", fault.Plain(err)))
		case capturesFromLines && !isWholeJSON(message):
			// The next lines could be the inside of one document, in which no capture's pointer would match.
			return closed(abi.Errorf(abi.CodeDenied, "the manifest captures values from this stream, so each line must be whole JSON of at most %d KiB", reader.limit>>10))
		}
		event = d.eventForGuest(target, message)
	}
	return abi.StreamEvent{}
}

// requestStream sends a stream's request, under the rules for any other. It also returns the request's target.
func (a *attempt) requestStream(ctx context.Context, open abi.StreamOpen) (abi.Target, *http.Response, error) {
	switch {
	case a.driver.carriesSecret(open.Request):
		return abi.Target{}, nil, abi.Errorf(abi.CodeDenied, "the request holds one of this connection's secrets")
	case open.Request.Save:
		return abi.Target{}, nil, abi.Errorf(abi.CodeDenied, "a stream cannot be saved")
	}
	r, err := a.driver.grant.Resolve(open.Request)
	if err != nil {
		return abi.Target{}, nil, err
	}
	if _, set := headerOf(r, "Accept"); !set && open.Format == abi.StreamEvents {
		headers := map[string]string{"Accept": eventStreamType}
		maps.Copy(headers, r.Headers)
		r.Headers = headers
	}
	_, response, err := (&call{driver: a.driver, op: abi.OpStreamOpen, attempt: a}).authorizeAndSend(ctx, r)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		a.driver.grant.DropTokens()
	}
	return r.Target, response, err
}

func headerOf(r abi.Request, name string) (string, bool) {
	for given, value := range r.Headers {
		if strings.EqualFold(given, name) {
			return value, true
		}
	}
	return "", false
}

// responseHeaders returns the headers that a guest may see.
func (d *Driver) responseHeaders(response *http.Response) map[string]string {
	if response.StatusCode/100 == 3 {
		return d.headerMap(response.Header, "set-cookie", "location")
	}
	return d.headerMap(response.Header, "set-cookie")
}

// checkStreamResponse says why a response cannot be read as a stream of the format, if it cannot.
func checkStreamResponse(format abi.StreamFormat, response *http.Response) *abi.Error {
	switch {
	case response.StatusCode/100 != 2:
		refusal := abi.Errorf(abi.CodeUnreachable, "the server refused the stream with HTTP %d", response.StatusCode)
		if response.StatusCode == http.StatusUnauthorized {
			refusal.Code = abi.CodeUnauthorized
		}
		refusal.RetryAfterMS = retryAfterHeader(response).Milliseconds()
		return refusal
	case isEncoded(response):
		return abi.Errorf(abi.CodeInvalid, "the stream has a content encoding that was not asked for")
	case format == abi.StreamEvents && !isEventStream(response):
		return abi.Errorf(abi.CodeInvalid, "the response's Content-Type is not %s, so it holds no server-sent events", eventStreamType)
	case format == abi.StreamLines && isEventStream(response):
		// Line by line, the guard would miss a secret that spans two data lines.
		return abi.Errorf(abi.CodeInvalid, "the response holds server-sent events; open it with the format %q", abi.StreamEvents)
	}
	return nil
}

// retryAfterHeader returns the delay that a response asks for, in seconds or as a date, or 0.
func retryAfterHeader(response *http.Response) time.Duration {
	value := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(time.Until(at), 0)
	}
	return 0
}

func isEventStream(response *http.Response) bool {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return mediaType == eventStreamType
}

// isEncoded reports whether the transport has left the body compressed, so that the guard cannot search it.
func isEncoded(response *http.Response) bool {
	encoding := response.Header.Values("Content-Encoding")
	return len(encoding) > 0 && !slices.Equal(encoding, []string{"identity"})
}

// refusalBody returns the redacted start of an error's body.
func (d *Driver) refusalBody(target abi.Target, response *http.Response) []byte {
	if response.StatusCode/100 == 2 || isEncoded(response) || isEventStream(response) {
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, d.maxInput()+1))
	truncated := err != nil || int64(len(body)) > d.maxInput()
	return d.grant.Guard.RedactStart(d.redactStreamed(target, body), headSize, truncated)
}

// redactStreamed replaces the captured values and the secrets in data. Long secrets go before short ones: once a
// short one inside a long one is replaced, the rest would no longer be found.
func (d *Driver) redactStreamed(target abi.Target, data []byte) []byte {
	return d.grant.Echoes.RedactAcrossLines(d.grant.Guard.RedactAcrossLines(d.grant.CaptureFrom(target, data)))
}

func isWholeJSON(line streamMessage) bool {
	return !line.tooLarge && (len(bytes.TrimSpace(line.data)) == 0 || json.Valid(line.data))
}

// eventForGuest redacts a message, and turns one that is too large into a notice.
func (d *Driver) eventForGuest(target abi.Target, message streamMessage) abi.StreamEvent {
	data := d.redactStreamed(target, message.data)
	event := abi.StreamEvent{Event: abi.SocketMessage, Data: data, Type: d.redactText(message.kind), LastID: d.redactText(message.lastID)}
	if message.tooLarge {
		event.Event, event.Data = abi.SocketSkipped, d.grant.Guard.RedactStart(data, headSize, int64(len(message.data)) > d.maxInput())
		event.Error = abi.Errorf(abi.CodeTooLarge, "a message on a stream is larger than %d KiB, or has a type or an id of more than %d bytes",
			d.maxInput()>>10, maxEventField)
		d.log(slog.LevelWarn, "%v, and is skipped", event.Error)
	}
	return event
}
