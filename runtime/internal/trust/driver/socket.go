package driver

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

const (
	dialTimeout  = 30 * time.Second
	writeTimeout = 30 * time.Second
)

// wire is a socket's framing: lines, or a WebSocket.
type wire interface {
	// read returns up to limit+1 bytes of the next message, and drops the rest.
	read(ctx context.Context, limit int64) (data []byte, binary bool, err error)
	write(ctx context.Context, f frame) error
	// close takes a WebSocket close code, or 0 to drop the connection.
	close(code int)
}

// socket is an open wire with the policy for what is written to it.
type socket struct {
	policy *grant.Socket
	wire   wire
	closed atomic.Bool
}

// frame is what a socket.write puts on the wire, credentials included.
type frame struct {
	data   []byte
	binary bool
}

func (s *socket) close(code int) {
	s.closed.Store(true)
	s.wire.close(cmp.Or(code, 1000))
}

// serveSocket opens the socket and feeds the lane until it closes.
func (a *attempt) serveSocket(ctx context.Context, target abi.Target) {
	s, err := a.dial(ctx, target)
	if err != nil {
		a.post(ctx, abi.SocketEvent{Event: abi.SocketClosed, Error: a.d.forGuest(err)})
		return
	}
	defer s.wire.close(0)
	defer context.AfterFunc(ctx, func() { s.wire.close(0) })()
	a.socket.Store(s)

	limit := a.d.maxInput()
	for event := (abi.SocketEvent{Event: abi.SocketOpened}); a.post(ctx, event) && event.Event != abi.SocketClosed; {
		data, binary, err := s.wire.read(ctx, limit)
		tooLarge := int64(len(data)) > limit
		data = a.d.grant.CaptureFrom(target, data)
		event = abi.SocketEvent{Event: abi.SocketMessage, Data: data, Binary: binary}
		if err != nil {
			s.closed.Store(true)
			cause := abi.Errorf(abi.CodeUnreachable, "the socket closed: %v", err)
			event = abi.SocketEvent{Event: abi.SocketClosed, Code: closeCode(err), Error: a.d.forGuest(cause)}
		} else if tooLarge {
			cause := abi.Errorf(abi.CodeTooLarge, "a message on the socket is larger than %d KiB", limit>>10)
			a.d.log(slog.LevelWarn, "%v, and is skipped", cause)
			event = abi.SocketEvent{Event: abi.SocketSkipped, Data: a.d.head(data), Binary: binary, Error: cause}
		}
	}
}

func (a *attempt) dial(ctx context.Context, target abi.Target) (*socket, error) {
	if a.d.carriesSecret(abi.Request{Target: target}) {
		return nil, abi.Errorf(abi.CodeDenied, "the address holds one of this connection's secrets")
	}
	if !a.lease.await(ctx) {
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	policy, err := a.d.grant.Socket(ctx, target, a.d.scope)
	if err != nil {
		return nil, a.d.dialFailure(err)
	}
	s := &socket{policy: policy}
	if policy.Kind == abi.Lines {
		s.wire, err = dialLines(ctx, a.d.scope, policy.Origin)
	} else {
		s.wire, err = dialWebSocket(ctx, a.d.scope, policy.Handshake)
	}
	if err != nil {
		return nil, a.d.dialFailure(err)
	}
	return s, nil
}

var errNoSocket = errors.New("no socket is open")

func (c *call) encodeFrame(write abi.SocketWrite) (frame, error) {
	if c.attempt == nil || c.attempt.socket.Load() == nil {
		return frame{}, errNoSocket
	}
	data, err := c.attempt.socket.Load().policy.Encode(write)
	return frame{data: data, binary: write.Binary}, err
}

// write sends a frame. Only errNoSocket proves that nothing left.
func (a *attempt) write(ctx context.Context, f frame) error {
	s := a.socket.Load()
	if !a.lease.await(ctx) || s.closed.Load() {
		return errNoSocket
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := s.wire.write(ctx, f)
	if err != nil {
		s.wire.close(0)
	}
	return err
}
