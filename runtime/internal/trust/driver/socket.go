package driver

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

const (
	dialTimeout  = 30 * time.Second
	writeTimeout = 30 * time.Second
)

// socketConn reads and writes a socket's messages, as lines or as WebSocket frames.
type socketConn interface {
	// read returns up to limit+1 bytes of the next message, and drops the rest.
	read(ctx context.Context, limit int64) (data []byte, binary bool, err error)
	write(ctx context.Context, f frame) error
	// close takes a WebSocket close code, or 0 to drop the connection.
	close(code int)
}

// socket is an open transport, with the grant's rules for what may be written to it.
type socket struct {
	policy    *grant.Socket
	transport socketConn
	closed    atomic.Bool
}

// frame is the bytes that a socket.write effect sends, credentials included.
type frame struct {
	data   []byte
	binary bool
}

func (s *socket) close(code int) {
	s.closed.Store(true)
	s.transport.close(cmp.Or(code, 1000))
}

// serveSocket opens the socket, and posts its messages to the event loop until it closes.
func (a *attempt) serveSocket(ctx context.Context, target abi.Target) {
	s, err := a.dial(ctx, target)
	if err != nil {
		a.postEvent(ctx, abi.SocketEvent{Event: abi.SocketClosed, Error: a.driver.errorForGuest(err)})
		return
	}
	defer s.transport.close(0)
	defer context.AfterFunc(ctx, func() { s.transport.close(0) })()
	a.socket.Store(s)

	limit := a.driver.maxInput()
	event := abi.SocketEvent{Event: abi.SocketOpened}
	for a.postEvent(ctx, event) && event.Event != abi.SocketClosed {
		data, binary, err := s.transport.read(ctx, limit)
		tooLarge := int64(len(data)) > limit
		data = a.driver.grant.Echoes.Redact(a.driver.grant.CaptureFrom(target, data))
		event = abi.SocketEvent{Event: abi.SocketMessage, Data: data, Binary: binary}
		if err != nil {
			s.closed.Store(true)
			cause := abi.Errorf(abi.CodeUnreachable, "the socket closed: %s", closeReason(err))
			event = abi.SocketEvent{Event: abi.SocketClosed, Code: closeCode(err), Error: a.driver.errorForGuest(cause)}
		} else if tooLarge {
			cause := abi.Errorf(abi.CodeTooLarge, "a message on the socket is larger than %d KiB", limit>>10)
			a.driver.log(slog.LevelWarn, "%v, and is skipped", cause)
			event = abi.SocketEvent{Event: abi.SocketSkipped, Data: a.driver.redactedHead(data), Binary: binary, Error: cause}
		}
	}
}

func (a *attempt) dial(ctx context.Context, target abi.Target) (*socket, error) {
	if a.driver.carriesSecret(abi.Request{Target: target}) {
		return nil, abi.Errorf(abi.CodeDenied, "the address holds one of this connection's secrets")
	}
	if !a.lease.waitValid(ctx) {
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	policy, err := a.driver.grant.Socket(ctx, target, a.driver.transport)
	if err != nil {
		return nil, a.driver.dialFailure(err)
	}
	s := &socket{policy: policy}
	if policy.Kind == abi.Lines {
		s.transport, err = dialLines(ctx, a.driver.transport, policy.Origin)
	} else {
		s.transport, err = dialWebSocket(ctx, a.driver.transport, policy.Handshake)
	}
	if err != nil {
		return nil, a.driver.dialFailure(err)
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

// writeFrame sends a frame. After any error but errNoSocket, the frame may have arrived.
func (a *attempt) writeFrame(ctx context.Context, f frame) error {
	s := a.socket.Load()
	if !a.lease.waitValid(ctx) || s.closed.Load() {
		return errNoSocket
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := s.transport.write(ctx, f)
	if err != nil {
		s.transport.close(0)
	}
	return err
}

// lineTransport carries lines over TCP or TLS. It relies on TCP keep-alive to detect a dead peer.
type lineTransport struct {
	conn   net.Conn
	reader *bufio.Reader
}

func dialLines(ctx context.Context, transport *egress.Transport, origin manifest.Origin) (socketConn, error) {
	conn, err := transport.Dial(ctx, origin.Host, origin.Port, origin.Secure())
	if err != nil {
		return nil, err
	}
	return &lineTransport{conn: conn, reader: bufio.NewReader(conn)}, nil
}

// read drops a last line that has no ending, since it may have been cut short.
func (w *lineTransport) read(_ context.Context, limit int64) ([]byte, bool, error) {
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

func (w *lineTransport) write(ctx context.Context, f frame) error {
	deadline, _ := ctx.Deadline()
	if err := w.conn.SetWriteDeadline(deadline); err != nil {
		return err
	}
	_, err := w.conn.Write(f.data)
	return err
}

func (w *lineTransport) close(int) { w.conn.Close() }

// pingInterval is how long a WebSocket may be silent before it is pinged, and how long the pong may take.
const pingInterval = 30 * time.Second

type webSocketTransport struct{ conn *websocket.Conn }

func dialWebSocket(ctx context.Context, transport *egress.Transport, handshake *http.Request) (socketConn, error) {
	client := &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	//nolint:bodyclose // the library owns the handshake's body
	conn, _, err := websocket.Dial(ctx, handshake.URL.String(), &websocket.DialOptions{HTTPClient: client, HTTPHeader: handshake.Header})
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, urlErr.Err // the URL may hold a credential
	} else if err != nil {
		return nil, err
	}
	conn.SetReadLimit(-1) // read applies its own limit, which does not close the connection
	return webSocketTransport{conn}, nil
}

func (w webSocketTransport) read(ctx context.Context, limit int64) ([]byte, bool, error) {
	// The library sees pongs only during a read, so no ping is sent while the event loop is blocked.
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

func (w webSocketTransport) pingUntil(ctx context.Context, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(pingInterval):
		}
		if !w.answersPing(ctx, done) {
			w.close(0)
			return
		}
	}
}

// answersPing sends a ping, and reports whether a pong or any message arrives in time.
func (w webSocketTransport) answersPing(ctx context.Context, message <-chan struct{}) bool {
	ctx, cancel := context.WithTimeout(ctx, pingInterval)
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

func (w webSocketTransport) write(ctx context.Context, f frame) error {
	if f.binary {
		return w.conn.Write(ctx, websocket.MessageBinary, f.data)
	}
	return w.conn.Write(ctx, websocket.MessageText, f.data)
}

func (w webSocketTransport) close(code int) {
	if code != 0 {
		w.conn.Close(websocket.StatusCode(code), "")
	}
	_ = w.conn.CloseNow() // it fails only when already closed
}

// closeReason says why a socket's read failed, without the WebSocket library's account of its own steps.
func closeReason(err error) string {
	if closed, ok := errors.AsType[websocket.CloseError](err); ok {
		return strings.TrimSpace(fmt.Sprintf("the server sent the code %d %s", closed.Code, closed.Reason))
	}
	for strings.HasPrefix(err.Error(), "failed to ") && errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fault.Plain(err)
}

// closeCode is the code that the peer closed a WebSocket with, or 0.
func closeCode(err error) int {
	if code := websocket.CloseStatus(err); code > 0 && code != websocket.StatusNoStatusRcvd {
		return int(code)
	}
	return 0
}
