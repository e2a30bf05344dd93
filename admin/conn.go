package admin

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// linger is how long a closed connection's input is still read and dropped.
const linger = 2 * time.Second

// lingeringListener makes sure that a client sees an early error response. Closing a socket with
// unread input resets it, and a client that is still sending its oversized
// body would see only that, and not the 413.
type lingeringListener struct{ net.Listener }

// halfCloser is a TCP or TLS connection.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

func (l lingeringListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if half, ok := conn.(halfCloser); ok {
		return lingeringConn{half, new(atomic.Bool)}, nil
	}
	return conn, err
}

type lingeringConn struct {
	halfCloser
	// ended is set once a read has found no more input.
	ended *atomic.Bool
}

// Read returns data without its error, which the next call gets again.
func (c lingeringConn) Read(p []byte) (int, error) {
	n, err := c.halfCloser.Read(p)
	if n > 0 {
		return n, nil
	} else if errors.Is(err, io.EOF) {
		c.ended.Store(true)
	}
	return 0, err
}

// hungUp reports whether reading has met the end of the client's input.
func hungUp(conn net.Conn) bool {
	c, ok := conn.(lingeringConn)
	return ok && c.ended.Load()
}

// Close returns at once. Its goroutine drains the input, and ends within linger.
func (c lingeringConn) Close() error {
	if err := c.CloseWrite(); err != nil {
		return c.halfCloser.Close()
	}
	timer := time.AfterFunc(linger, func() { c.halfCloser.Close() })
	go func() {
		_, _ = io.Copy(io.Discard, c.halfCloser) // The connection is closed whatever the error.
		timer.Stop()
		c.halfCloser.Close()
	}()
	return nil
}

// SetReadDeadline and SetWriteDeadline never fail, because fasthttp panics if they
// do, and its own shutdown can close a connection under a request. The next read or write reports that.
func (c lingeringConn) SetReadDeadline(t time.Time) error {
	_ = c.halfCloser.SetReadDeadline(t)
	return nil
}

func (c lingeringConn) SetWriteDeadline(t time.Time) error {
	_ = c.halfCloser.SetWriteDeadline(t)
	return nil
}

// untilHangUp returns a context for a request that may wait long, which ends if its client
// leaves or the server stops. A watched connection cannot be reused, so only a request that may wait is watched.
func (r *request) untilHangUp(mayWait bool) (_ context.Context, stop func()) {
	if !mayWait {
		return r.ctx, func() {}
	}
	r.Context().SetConnectionClose()
	ctx, cancel := context.WithCancel(r.server.stopping)
	unwatch := watchForHangUp(r.Context().Conn(), cancel)
	return ctx, func() {
		unwatch()
		cancel()
	}
}

// watchForHangUp calls left if the client closes its side, which fasthttp does
// not report. It takes over the connection's input, so the response must close it.
func watchForHangUp(conn net.Conn, left func()) (stop func()) {
	var reading sync.WaitGroup
	_ = conn.SetReadDeadline(time.Time{}) // On a closed connection the read ends at once.
	reading.Go(func() {
		_, _ = io.Copy(io.Discard, conn)
		left()
	})
	return func() {
		_ = conn.SetReadDeadline(time.Now())
		reading.Wait()
		_ = conn.SetReadDeadline(time.Time{})
	}
}
