package driver

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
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

// lineWire carries lines over TCP or TLS. The dialer's TCP keep-alive is its ping.
type lineWire struct {
	conn   net.Conn
	reader *bufio.Reader
}

func dialLines(ctx context.Context, scope *egress.Scope, origin manifest.Origin) (wire, error) {
	conn, err := scope.Dial(ctx, origin.Host, origin.Port, origin.Secure())
	if err != nil {
		return nil, err
	}
	return &lineWire{conn: conn, reader: bufio.NewReader(conn)}, nil
}

// read drops a last line that has no ending, since it may have been cut short.
func (w *lineWire) read(_ context.Context, limit int64) ([]byte, bool, error) {
	var line []byte
	for {
		piece, err := w.reader.ReadSlice('\n')
		if int64(len(line)) <= limit+2 {
			line = append(line, piece...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), false, err
		}
	}
}

func (w *lineWire) write(ctx context.Context, f frame) error {
	deadline, _ := ctx.Deadline()
	if err := w.conn.SetWriteDeadline(deadline); err != nil {
		return err
	}
	_, err := w.conn.Write(f.data)
	return err
}

func (w *lineWire) close(int) { w.conn.Close() }

// quiet is how long a WebSocket may be silent before a ping, and then before its answer.
const quiet = 30 * time.Second

type webSocketWire struct{ conn *websocket.Conn }

func dialWebSocket(ctx context.Context, scope *egress.Scope, handshake *http.Request) (wire, error) {
	client := &http.Client{
		Transport:     scope,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	//nolint:bodyclose // the library owns the handshake's body
	conn, _, err := websocket.Dial(ctx, handshake.URL.String(), &websocket.DialOptions{HTTPClient: client, HTTPHeader: handshake.Header})
	if quoted, ok := errors.AsType[*url.Error](err); ok {
		return nil, quoted.Err // the URL may hold a credential
	} else if err != nil {
		return nil, err
	}
	conn.SetReadLimit(-1) // read has its own, which does not end the connection
	return webSocketWire{conn}, nil
}

func (w webSocketWire) read(ctx context.Context, limit int64) ([]byte, bool, error) {
	// Pongs are seen only while reading, so a lane that is held up sends no ping.
	reading := make(chan struct{})
	var pinger sync.WaitGroup
	pinger.Go(func() { w.pingUntil(ctx, reading) })
	defer pinger.Wait()
	defer close(reading)

	kind, message, err := w.conn.Reader(ctx)
	if err != nil {
		return nil, false, err
	}
	data, err := io.ReadAll(io.LimitReader(message, limit+1))
	if err == nil && int64(len(data)) > limit {
		_, err = io.Copy(io.Discard, message)
	}
	return data, kind == websocket.MessageBinary, err
}

func (w webSocketWire) pingUntil(ctx context.Context, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(quiet):
		}
		if !w.answersPing(ctx, done) {
			w.close(0)
			return
		}
	}
}

// answersPing also takes a message for an answer.
func (w webSocketWire) answersPing(ctx context.Context, message <-chan struct{}) bool {
	ctx, cancel := context.WithTimeout(ctx, quiet)
	defer cancel()
	pong := make(chan error, 1)
	go func() { pong <- w.conn.Ping(ctx) }()
	select {
	case err := <-pong:
		return err == nil
	case <-message:
		cancel()
		<-pong
		return true
	}
}

func (w webSocketWire) write(ctx context.Context, f frame) error {
	if f.binary {
		return w.conn.Write(ctx, websocket.MessageBinary, f.data)
	}
	return w.conn.Write(ctx, websocket.MessageText, f.data)
}

func (w webSocketWire) close(code int) {
	if code != 0 {
		w.conn.Close(websocket.StatusCode(code), "")
	}
	_ = w.conn.CloseNow() // it fails only when already closed
}

// closeCode is the code that the peer closed a WebSocket with, or 0.
func closeCode(err error) int {
	if code := websocket.CloseStatus(err); code > 0 && code != websocket.StatusNoStatusRcvd {
		return int(code)
	}
	return 0
}
