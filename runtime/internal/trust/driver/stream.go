package driver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const (
	maxStreams = 8
	// reopenPause keeps a guest that reopens a stream whenever it closes from flooding a server that refuses it.
	reopenPause = time.Second
)

// stream is a response that is being read for the guest. Its goroutine runs stream_response.go, and the
// event loop runs this file.
type stream struct {
	abi.StreamOpen
	startAt time.Time
	cancel  context.CancelFunc
	// handled gets a token once the guest has had an event, and its effects are committed.
	handled chan struct{}
}

// streamEvent names the stream itself, since its id may have been given to another.
type streamEvent struct {
	from *stream
	abi.StreamEvent
}

// checkStreamOpen checks an effect, given the ids of the streams that would be open before it.
func checkStreamOpen(open abi.StreamOpen, ids map[string]bool) error {
	switch {
	case open.Format != abi.StreamLines && open.Format != abi.StreamEvents:
		return fmt.Errorf("a stream's format must be %q or %q", abi.StreamLines, abi.StreamEvents)
	case len(open.ID) > abi.MaxID:
		return fmt.Errorf("a stream's id is longer than %d bytes", abi.MaxID)
	case !ids[open.ID] && len(ids) == maxStreams:
		return fmt.Errorf("more than %d streams at once", maxStreams)
	}
	return nil
}

// openStream starts a stream, in place of any that has its id.
func (a *attempt) openStream(ctx context.Context, open abi.StreamOpen) {
	ctx, cancel := context.WithCancel(ctx)
	s := &stream{StreamOpen: open, startAt: time.Now(), cancel: cancel, handled: make(chan struct{}, 1)}
	if old := a.streams[open.ID]; old != nil {
		old.cancel()
		// A stream that has not started yet hands its turn on.
		if turn := old.startAt.Add(reopenPause); old.startAt.After(s.startAt) {
			s.startAt = old.startAt
		} else if turn.After(s.startAt) {
			s.startAt = turn
		}
	}
	a.streams[open.ID] = s
	a.background.Go(func() {
		defer cancel()
		if sleep(ctx, time.Until(s.startAt)) {
			a.postStreamEvent(ctx, s, a.readStream(ctx, s))
		}
	})
}

func (a *attempt) closeStream(id string) {
	if s := a.streams[id]; s != nil {
		s.cancel()
		delete(a.streams, id)
	}
}

// postStreamEvent hands an event to the event loop, and waits for its commit. It returns false if the stream
// was closed, or the attempt has ended.
func (a *attempt) postStreamEvent(ctx context.Context, s *stream, event abi.StreamEvent) bool {
	event.ID = s.ID
	if ctx.Err() != nil || !a.postEvent(ctx, streamEvent{s, event}) {
		return false
	}
	select {
	case <-s.handled:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

func (a *attempt) handleStreamEvent(ctx context.Context, posted streamEvent) (err error) {
	s, event := posted.from, posted.StreamEvent
	if a.streams[s.ID] != s {
		return nil // The guest closed or replaced the stream while this event waited.
	}
	if event.Event == abi.SocketMessage {
		err = a.retryOrSkip(ctx, abi.OpStream, event, func(poisoned *abi.Error) any {
			event.Event, event.Error, event.Data = abi.SocketSkipped, poisoned, a.driver.redactedHead(event.Data)
			return event
		})
	} else {
		_, err = a.callAndCommit(ctx, abi.OpStream, event)
	}
	if err != nil {
		return err
	}
	s.handled <- struct{}{}
	// Unless the guest has dealt with the stream's end, the connection would look healthy and receive nothing.
	if event.Event == abi.SocketClosed && a.streams[s.ID] == s {
		return event.Error
	}
	return nil
}

const useAStream = "a response that never ends must be opened as a stream (stream.open, or OpenStream in Go)"

// unfinishedBody returns the error for a body that fetch or http could not read to its end. If time ran out
// while the body was still arriving, the error and the log name streams as the remedy.
func (c *call) unfinishedBody(ctx context.Context, response *http.Response, received []byte, err error) *abi.Error {
	looksEndless := response.ContentLength < 0 && (len(received) > 0 || isEventStream(response))
	if c.endless = looksEndless && errors.Is(ctx.Err(), context.DeadlineExceeded); !c.endless {
		return abi.Errorf(abi.CodeUncertain, "the response did not arrive whole: %s", fault.Plain(err))
	}
	failure := abi.Errorf(abi.CodeUncertain, "the response began, and did not end in time; %s", useAStream)
	c.driver.log(slog.LevelWarn, "%s", failure.Message)
	return failure
}
