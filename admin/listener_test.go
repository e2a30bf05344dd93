package admin

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/gofiber/fiber/v2"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// echoServer is the host's HTTP server with one route, which answers with the request's method and X-Name.
type echoServer struct {
	app       *fiber.App
	admission *admission
	dial      func() (net.Conn, error)
}

func startEcho(t *testing.T, secure bool) *echoServer {
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	address := listener.Addr().String()
	s := &echoServer{newApp(fiber.DefaultErrorHandler), testenv.Must(newAdmission())(t), func() (net.Conn, error) { return net.Dial("tcp", address) }}
	if secure {
		// This server is only for its certificate.
		source := httptest.NewTLSServer(nil)
		source.Close()
		listener = tls.NewListener(listener, source.TLS)
		s.dial = func() (net.Conn, error) {
			return tls.Dial("tcp", address, source.Client().Transport.(*http.Transport).TLSClientConfig)
		}
	}
	s.app.Get("/", func(c *fiber.Ctx) error { return c.SendString(c.Method() + " " + c.Get("X-Name")) })
	sockets, served := newSocketListener(listener, s.admission), make(chan error, 1)
	go func() { served <- s.app.Listener(sockets) }()
	t.Cleanup(func() {
		testenv.Check(t, s.app.Shutdown(), <-served)
		testenv.Eventually(t, "every socket is closed", func() bool { return s.waiting() == 0 })
	})
	return s
}

func (s *echoServer) waiting() int {
	s.admission.sockets.mu.Lock()
	defer s.admission.sockets.mu.Unlock()
	return s.admission.sockets.held
}

func (s *echoServer) awaitParked(t *testing.T, sockets int) {
	t.Helper()
	testenv.Eventually(t, "the sockets are parked", func() bool { return s.app.Server().GetCurrentConcurrency() == 0 && s.waiting() == sockets })
}

// ask sends the requests in one write, and checks each answer.
func ask(t *testing.T, conn net.Conn, names ...string) {
	t.Helper()
	var requests strings.Builder
	for _, name := range names {
		fmt.Fprintf(&requests, "GET / HTTP/1.1\r\nHost: a\r\nCookie: %s\r\nX-Name: %s\r\n\r\n", strings.Repeat("a", 24<<10), name)
	}
	testenv.Must(io.WriteString(conn, requests.String()))(t)
	answers := bufio.NewReader(conn)
	for _, name := range names {
		response := testenv.Must(http.ReadResponse(answers, nil))(t) //nolint:bodyclose // It is closed below.
		got := testenv.Must(io.ReadAll(response.Body))(t)
		if response.Body.Close(); string(got) != "GET "+name {
			t.Errorf("the request %s got %d %q", name, response.StatusCode, got)
		}
	}
}

func TestAParkedSocketServesItsNextRequests(t *testing.T) {
	for _, secure := range []bool{false, true} {
		s := startEcho(t, secure)
		conn := testenv.Must(s.dial())(t)
		for range 2 {
			ask(t, conn, "first", "second")
			ask(t, conn, "third")
			s.awaitParked(t, 1)
		}
		conn.Close()
		s.awaitParked(t, 0)
	}
}

func TestIdleSocketsHoldNoReadBuffer(t *testing.T) {
	const sockets = 200
	heap := func() int {
		// The second collection empties the pools.
		runtime.GC()
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	var conns []net.Conn
	// They stay open until the server has stopped, which must close the parked ones.
	t.Cleanup(func() {
		for _, conn := range conns {
			conn.Close()
		}
	})
	s, before := startEcho(t, false), heap()
	for i := range sockets {
		if conns = append(conns, testenv.Must(s.dial())(t)); i%2 == 0 {
			ask(t, conns[i], "once")
		}
	}
	s.awaitParked(t, sockets)
	each := (heap() - before) / sockets
	if t.Logf("an idle socket holds %d bytes of heap, with its client's end", each); each > readBuffer/8 {
		t.Error("that is too much")
	}

	fmt.Fprint(conns[0], "GET / HTTP/1.1\r\nX-")
	testenv.Eventually(t, "a socket with unfinished headers counts as several", func() bool { return s.waiting() == sockets-silentSocket+bufferedSocket })
	conns[0].Close()
}
