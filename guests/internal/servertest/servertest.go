// Package servertest has what the connectors' test servers share: a free address, and owners for processes and
// sockets that end them with the test.
package servertest

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"os/exec"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// FreeAddress returns "127.0.0.1:port" for a port that is not in use.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// Serve starts a process that was made with the test's context, and waits until ready reports true. If the test
// fails, it logs the end of the process's output.
func Serve(t testing.TB, process *exec.Cmd, ready func() bool) {
	t.Helper()
	var output bytes.Buffer
	process.Stdout, process.Stderr = &output, &output
	testenv.Check(t, process.Start())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = process.Wait() // the end of the test kills it
	}()
	t.Cleanup(func() {
		if <-ended; t.Failed() {
			t.Logf("the output of %s ends:\n%s", process.Path, output.Bytes()[max(output.Len()-4000, 0):])
		}
	})
	testenv.Eventually(t, process.Path+" answers", func() bool {
		select {
		case <-ended:
			t.Fatalf("%s stopped", process.Path)
		default:
		}
		return ready()
	})
}

// Sockets tracks handlers that hijack their connection, which an httptest.Server does not wait for.
type Sockets struct {
	// Context is for their reads and writes.
	Context context.Context

	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewSockets returns a Sockets. Close it after the server.
func NewSockets() *Sockets {
	ctx, cancel := context.WithCancel(context.Background())
	return &Sockets{Context: ctx, cancel: cancel}
}

// Track wraps a handler so that Close waits for it.
func (s *Sockets) Track(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.running.Add(1)
		defer s.running.Done()
		handler(w, r)
	}
}

// Close ends the handlers, and waits for them.
func (s *Sockets) Close() {
	s.cancel()
	s.running.Wait()
}
