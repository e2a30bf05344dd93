package model

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	maxErrorBytes  = 64 << 10
	maxStreamBytes = 128 << 20 // each token comes in some 300 bytes of framing
	// maxEventBytes lets a server send the longest answer as one event.
	maxEventBytes = 2 * maxAnswerBytes
)

var (
	errStalled       = errors.New("the server fell silent")
	errStreamTooLong = fmt.Errorf("%w: its stream has more than %d MiB", errTooLong, maxStreamBytes>>20)
	errEventTooLong  = fmt.Errorf("%w: one of its events has more than %d MiB", errTooLong, maxEventBytes>>20)
)

// post sends a JSON request and returns the stream that answers it, which the
// caller must close. Any other response becomes a *failure.
func (c *Client) post(ctx context.Context, url string, header http.Header, encoded []byte) (*eventStream, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(encoded))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	request.Header = header
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "text/event-stream")
	timer := time.AfterFunc(c.Stall, func() { cancel(errStalled) })
	response, err := c.http.Do(request) //nolint:bodyclose // eventStream.close closes it.
	timer.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, &failure{cause: cmp.Or(context.Cause(ctx), err), unreachable: true}
	}
	stream := &eventStream{body: response.Body, ctx: ctx, cancel: cancel, timer: timer, stall: c.Stall, lastData: time.Now()}
	stream.lines = bufio.NewReader(stream)
	kind := response.Header.Get("Content-Type")
	if response.StatusCode == http.StatusOK && !strings.HasPrefix(kind, "text/html") && !strings.HasPrefix(kind, "application/json") {
		return stream, nil
	}
	defer stream.close()
	body, _ := io.ReadAll(io.LimitReader(stream, maxErrorBytes)) // the status is enough if the body cannot be read
	return nil, failureOf(response, body)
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

// eventStream reads server-sent events from a response, and limits its silence and its size.
type eventStream struct {
	body      io.ReadCloser
	lines     *bufio.Reader // reads the body through Read
	ctx       context.Context
	cancel    context.CancelCauseFunc
	timer     *time.Timer // cancels the request when it fires
	stall     time.Duration
	bytesRead int
	// lastData is when the server last sent more than a keep-alive.
	lastData time.Time
	// line and data are used again for each event.
	line, data []byte
}

// nextLine returns the next line, which is valid until the next call.
func (s *eventStream) nextLine() ([]byte, error) {
	for s.line = s.line[:0]; len(s.line) <= maxEventBytes; {
		part, err := s.lines.ReadSlice('\n')
		if s.line = append(s.line, part...); !errors.Is(err, bufio.ErrBufferFull) {
			return s.line, err
		}
	}
	return nil, errEventTooLong
}

// nextEvent returns the next event, which ends at a blank line. Its data is valid until the next call.
func (s *eventStream) nextEvent() (name string, data []byte, err error) {
	for s.data = s.data[:0]; len(s.data) <= maxEventBytes; {
		line, err := s.nextLine()
		if line = bytes.TrimSpace(line); err != nil || len(line) == 0 {
			if name != "ping" && len(s.data) > 0 {
				s.lastData = time.Now()
			}
			return name, bytes.TrimSpace(s.data), err
		}
		switch field, value, _ := bytes.Cut(line, []byte(":")); string(field) {
		case "event":
			name = string(bytes.TrimSpace(value))
		case "data":
			s.data = append(append(s.data, value...), '\n')
		}
	}
	return "", nil, errEventTooLong
}

// nextData returns the next data line, for servers that may not put blank lines
// between events. If a JSON error comes in place of events, it returns a *failure.
func (s *eventStream) nextData() ([]byte, error) {
	var skipped []byte
	for {
		line, err := s.nextLine()
		if err != nil {
			var body struct{ Error any }
			if json.Unmarshal(skipped, &body) == nil && body.Error != nil {
				return nil, streamFailure(skipped)
			}
			return nil, err
		}
		if data, ok := bytes.CutPrefix(bytes.TrimSpace(line), []byte("data:")); ok {
			s.lastData = time.Now()
			return bytes.TrimSpace(data), nil
		}
		skipped = append(skipped, line[:min(len(line), maxErrorBytes-len(skipped))]...)
	}
}

// Read never returns io.EOF, because a complete stream ends with an event that says so.
func (s *eventStream) Read(p []byte) (int, error) {
	if time.Since(s.lastData) > 2*s.stall {
		return 0, errStalled
	}
	s.timer.Reset(s.stall)
	n, err := s.body.Read(p)
	s.timer.Stop()
	s.bytesRead += n
	switch {
	case s.bytesRead > maxStreamBytes:
		s.cancel(errStreamTooLong)
		err = errStreamTooLong
	case err != nil && s.ctx.Err() != nil:
		err = context.Cause(s.ctx)
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// close waits briefly for the end of the body, so that the connection can be reused.
func (s *eventStream) close() {
	s.timer.Reset(50 * time.Millisecond)
	_, _ = io.CopyN(io.Discard, s.body, 4096)
	s.body.Close()
	s.timer.Stop()
	s.cancel(nil)
}

// unmarshalLeniently leaves a field empty if it has another type, since servers add kinds of event that reuse the names.
func unmarshalLeniently(data []byte, into any) error {
	err := json.Unmarshal(data, into)
	if _, otherType := errors.AsType[*json.UnmarshalTypeError](err); otherType {
		return nil
	}
	return err
}
