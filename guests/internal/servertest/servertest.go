// Package servertest has what the connectors' test servers need alike: an address,
// and an owner for their processes and sockets that ends them with the test.
package servertest

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"os/exec"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// FreeAddress returns "127.0.0.1:port" for a port that is not in use.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// Serve starts a process that was made with the test's context, and waits until
// it answers. A failed test prints the end of its output.
func Serve(t testing.TB, process *exec.Cmd, answers func() bool) {
	t.Helper()
	var output bytes.Buffer
	process.Stdout, process.Stderr = &output, &output
	expect.NoError(t, process.Start())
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
		return answers()
	})
}

// Sockets owns the handlers that take their connection over, for which an httptest.Server does not wait.
type Sockets struct {
	// Context is for their reads and writes.
	Context context.Context

	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewSockets returns an owner, to be closed after the server.
func NewSockets() *Sockets {
	ctx, cancel := context.WithCancel(context.Background())
	return &Sockets{Context: ctx, cancel: cancel}
}

// Own returns the handler as one that Close waits for.
func (s *Sockets) Own(handler http.HandlerFunc) http.HandlerFunc {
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
