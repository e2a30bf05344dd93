package driver

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
)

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
