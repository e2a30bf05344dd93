// Package servertest has what the connectors' test servers need alike: an address,
// and an owner for their processes and sockets that ends them with the test.
package servertest

import (
	"bytes"
	"net"
	"os/exec"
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
