package admin

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// linger is how long a closed connection's input is still read and dropped.
	linger = 2 * time.Second
	// lastWords is how long an evicted socket has to take its 503.
	lastWords = time.Second
	// A transfer may take any time, as long as each step of this many bytes is within readTimeout or writeTimeout.
	transferStep = 64 << 10
	readTimeout  = time.Minute
	writeTimeout = 2 * time.Minute
)

func newSocket(conn net.Conn, admission *admission) *socket {
	s := &socket{halfCloser: conn.(halfCloser), peer: addressKey(conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())}
	s.waiting = share{budget: admission.sockets, evict: s.evict}
	s.asStranger = share{budget: admission.strangers, evict: s.interrupt}
	s.asCaller = share{budget: admission.callers, evict: s.interrupt}
	s.rest(silentSocket)
	return s
}

// halfCloser is a TCP or TLS connection.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// socket is a client's connection. It counts as waiting, except while its request counts as a stranger's or a caller's.
type socket struct {
	halfCloser
	peer                          string
	waiting, asStranger, asCaller share
	// ended is set once a read has found no more input.
	ended atomic.Bool
	// Reads fail once interrupted is set. If evicted is set too, the socket closes without lingering.
	interrupted, evicted atomic.Bool

	// listener, if set, parks the socket while it is silent.
	listener *socketListener
	// idle is set between requests, and silent once a read has timed out there.
	idle, silent atomic.Bool
	// first holds the byte that ended the parking, until it is read.
	first []byte
}

// awaitByte reports whether input arrived in time.
func (s *socket) awaitByte(timeout time.Duration) bool {
	_ = s.SetReadDeadline(time.Now().Add(timeout))
	first := make([]byte, 1)
	n, _ := s.halfCloser.Read(first)
	s.first = first[:n]
	s.idle.Store(false)
	return n > 0
}

// rest ends the count of the socket's request, and makes it the newest of the waiting sockets.
func (s *socket) rest(weight int) {
	s.asStranger.release()
	s.asCaller.release()
	if s.evicted.Load() || !s.waiting.take(s.peer, weight) {
		s.evict()
	}
	s.waiting.startWaiting(s.peer)
}

func (s *socket) interrupt() {
	s.interrupted.Store(true)
	_ = s.SetReadDeadline(time.Now())
}

func (s *socket) evict() {
	s.evicted.Store(true)
	s.interrupt()
	_ = s.SetWriteDeadline(time.Now())
}

// Read returns data without its error, which the next call gets again.
func (s *socket) Read(p []byte) (int, error) {
	if n := copy(p, s.first); n > 0 {
		s.first = nil
		return n, nil
	}
	n, err := s.halfCloser.Read(p)
	if n > 0 {
		return n, nil
	} else if errors.Is(err, io.EOF) {
		s.ended.Store(true)
	} else if errors.Is(err, os.ErrDeadlineExceeded) && s.idle.Load() && !s.interrupted.Load() {
		s.silent.Store(true)
	}
	return 0, err
}

// Write gives each step its own deadline, so that a slow client gets a large response whole, and one that stalls is dropped.
func (s *socket) Write(p []byte) (written int, _ error) {
	for step := range slices.Chunk(p, transferStep) {
		_ = s.SetWriteDeadline(time.Now().Add(writeTimeout))
		n, err := s.halfCloser.Write(step)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// Close makes sure that a client sees an early error response. Closing a socket with unread input resets it,
// and a client that is still sending its oversized body would see only that, and not the 413.
// Close returns at once. Its goroutine drains the input, and ends within linger.
//
// A socket that fasthttp gives up only for its silence stays open, and is parked.
func (s *socket) Close() error {
	if s.silent.Swap(false) && s.listener != nil {
		s.listener.park(s, false)
		return nil
	}
	_ = s.halfCloser.SetReadDeadline(time.Time{}) // This undoes an interruption.
	if s.rest(silentSocket); s.evicted.Load() || s.CloseWrite() != nil {
		return s.closeNow()
	}
	timer := time.AfterFunc(linger, func() { s.halfCloser.Close() })
	go func() {
		_, _ = io.Copy(io.Discard, s.halfCloser) // The connection is closed whatever the error.
		timer.Stop()
		_ = s.closeNow()
	}()
	return nil
}

func (s *socket) closeNow() error {
	s.waiting.release()
	return s.halfCloser.Close()
}

// SetReadDeadline and SetWriteDeadline never fail, because fasthttp panics if they
// do, and its own shutdown can close a connection under a request. The next read or write reports that.
// Each checks its flag last, so that it cannot undo an eviction that happens meanwhile.
func (s *socket) SetReadDeadline(t time.Time) error {
	if _ = s.halfCloser.SetReadDeadline(t); s.interrupted.Load() {
		_ = s.halfCloser.SetReadDeadline(time.Now())
	}
	return nil
}

func (s *socket) SetWriteDeadline(t time.Time) error {
	if _ = s.halfCloser.SetWriteDeadline(t); s.evicted.Load() {
		_ = s.halfCloser.SetWriteDeadline(time.Now().Add(lastWords))
	}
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
