package servertest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Platform is the part that the stand-ins for chat platforms have in common, and each embeds it. It serves HTTP,
// records requests, holds scripted failures and the bot's messages, and owns the current WebSocket.
// Requests and failures are grouped by a kind that the stand-in chooses, such as the name of an API method.
type Platform[Request, Failure, Message any] struct {
	URL string
	T   testing.TB
	// Context is for reads and writes on a WebSocket. It ends after the server has closed.
	Context context.Context

	// Mu guards the fields below, and those of the stand-in. Methods whose names end in Locked need it held.
	Mu       sync.Mutex
	Socket   *websocket.Conn
	requests map[string][]Request
	failures map[string][]Failure
	sent     []Message
}

// Listen serves on loopback until the test ends.
func (p *Platform[R, F, M]) Listen(t testing.TB, handler http.Handler) {
	ctx, cancel := context.WithCancel(context.Background())
	p.T, p.Context, p.requests, p.failures = t, ctx, map[string][]R{}, map[string][]F{}
	// An httptest.Server does not wait for a handler that has hijacked its connection.
	var handlers sync.WaitGroup
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handlers.Add(1)
		defer handlers.Done()
		handler.ServeHTTP(w, r)
	}))
	p.URL = server.URL
	t.Cleanup(func() {
		server.Close()
		cancel()
		handlers.Wait()
	})
}

// Fail scripts the answers to the next requests of a kind, one each.
func (p *Platform[R, F, M]) Fail(kind string, failures ...F) {
	p.Mu.Lock()
	defer p.Mu.Unlock()
	p.failures[kind] = append(p.failures[kind], failures...)
}

// NextFailureLocked removes and returns the next scripted failure of a kind, or the zero value.
func (p *Platform[R, F, M]) NextFailureLocked(kind string) (failure F) {
	if script := p.failures[kind]; len(script) > 0 {
		failure, p.failures[kind] = script[0], script[1:]
	}
	return failure
}

// RecordLocked adds to Requests.
func (p *Platform[R, F, M]) RecordLocked(kind string, request R) {
	p.requests[kind] = append(p.requests[kind], request)
}

// Requests returns the requests of a kind so far, including refused ones.
func (p *Platform[R, F, M]) Requests(kind string) []R {
	p.Mu.Lock()
	defer p.Mu.Unlock()
	return slices.Clone(p.requests[kind])
}

// AddSentLocked adds to Sent.
func (p *Platform[R, F, M]) AddSentLocked(message M) { p.sent = append(p.sent, message) }

// Sent returns what the bot has shown in chats, in order.
func (p *Platform[R, F, M]) Sent() []M {
	p.Mu.Lock()
	defer p.Mu.Unlock()
	return slices.Clone(p.sent)
}

// WaitSent returns Sent, once it has at least count entries.
func (p *Platform[R, F, M]) WaitSent(count int) []M {
	p.T.Helper()
	p.Await("the bot has sent enough", func() bool { return len(p.sent) >= count })
	return p.Sent()
}

// Await waits for a condition, which it checks with Mu held.
func (p *Platform[R, F, M]) Await(what string, condition func() bool) {
	p.T.Helper()
	testenv.Eventually(p.T, what, func() bool {
		p.Mu.Lock()
		defer p.Mu.Unlock()
		return condition()
	})
}

// Write sends a text frame, if a socket is open.
func (p *Platform[R, F, M]) Write(frame string) {
	p.Mu.Lock()
	defer p.Mu.Unlock()
	p.WriteLocked([]byte(frame))
}

// WriteLocked is Write for a caller that holds Mu.
func (p *Platform[R, F, M]) WriteLocked(frame []byte) {
	if p.Socket != nil {
		_ = p.Socket.Write(p.Context, websocket.MessageText, frame) // the reader sees a broken socket
	}
}

// CloseSocket closes the socket with a code. With 0 it cuts the connection, and sends no close frame.
func (p *Platform[R, F, M]) CloseSocket(code int) {
	p.Mu.Lock()
	conn := p.Socket
	p.Socket = nil
	p.Mu.Unlock()
	if conn != nil && code != 0 {
		conn.Close(websocket.StatusCode(code), "")
	} else if conn != nil {
		_ = conn.CloseNow() // it fails only when already closed
	}
}
