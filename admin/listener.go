package admin

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	idleTimeout = 2 * time.Minute
	// parkAfter is how long an idle socket keeps its buffers, in case another request follows at once.
	parkAfter = 250 * time.Millisecond
)

// socketListener makes a socket of each TCP or TLS connection, and gives it to fasthttp only while it has a request.
//
// fasthttp holds a buffer for the largest headers for as long as it has a connection. Its option to free that buffer in
// between is not safe with streamed bodies. So a silent socket is parked here, with no buffer, and is accepted again
// when its next byte arrives.
type socketListener struct {
	net.Listener
	admission *admission
	woken     chan *socket

	// open ends with the error that Accept returns from then on.
	open context.Context
	end  context.CancelCauseFunc
	// mu keeps work from growing once open has ended.
	mu   sync.Mutex
	work sync.WaitGroup
}

func newSocketListener(listener net.Listener, admission *admission) *socketListener {
	l := &socketListener{Listener: listener, admission: admission, woken: make(chan *socket)}
	l.open, l.end = context.WithCancelCause(context.Background())
	l.work.Go(l.acceptAll)
	return l
}

func (l *socketListener) acceptAll() {
	for {
		conn, err := l.Listener.Accept()
		if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
			time.Sleep(50 * time.Millisecond) // Descriptors come free again.
			continue
		} else if err != nil {
			l.end(err)
			return
		}
		s := newSocket(conn, l.admission)
		s.listener = l
		l.park(s, true)
	}
}

// Accept returns a socket on which a request has begun.
func (l *socketListener) Accept() (net.Conn, error) {
	select {
	case s := <-l.woken:
		return s, nil
	case <-l.open.Done():
		return nil, context.Cause(l.open)
	}
}

// Close also closes the parked sockets.
func (l *socketListener) Close() error {
	l.mu.Lock()
	l.end(net.ErrClosed)
	l.mu.Unlock()
	err := l.Listener.Close()
	l.work.Wait()
	return err
}

// park waits in the background for a socket's next request, or for the first one if the socket is new.
func (l *socketListener) park(s *socket, isNew bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open.Err() != nil {
		_ = s.closeNow()
		return
	}
	timeout := idleTimeout
	if isNew {
		timeout = headerTimeout
	}
	l.work.Go(func() {
		stop := context.AfterFunc(l.open, s.evict)
		arrived := s.awaitByte(timeout)
		// The client of a new socket expects an answer, so if that is evicted it goes on to get its 503.
		if stop() && (arrived || isNew && s.evicted.Load()) {
			select {
			case l.woken <- s:
				return
			case <-l.open.Done():
			}
		}
		_ = s.closeNow()
	})
}
