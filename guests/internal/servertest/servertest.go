// Package servertest has what the connectors' test servers share. Serve runs a real server's process until the test
// ends, and Platform (platform.go) is the common part of the stand-ins.
package servertest

import (
	"bytes"
	"net"
	"os/exec"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// FreeAddress returns "127.0.0.1:port" for a port that is not in use.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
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
