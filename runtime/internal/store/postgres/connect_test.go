package postgres_test

import (
	"io"
	"net"
	"net/url"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestARefusedRequestForTLSLeavesNoConnectionOpen(t *testing.T) {
	// The garbage collector would close a forgotten socket in the end.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	address := testenv.Must(url.Parse(postgrestest.URL(t)))(t)
	socket := filepath.Join(address.Query().Get("host"), ".s.PGSQL.5432")
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	var carrying sync.WaitGroup
	defer carrying.Wait()
	defer listener.Close()
	var accepted, open atomic.Int64
	carrying.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server := testenv.Fixture(net.Dial("unix", socket))
			accepted.Add(1)
			open.Add(1)
			// Only the client's hang-up counts, and not the server's timeout.
			carrying.Go(func() { _, _ = io.Copy(client, server) })
			go func() {
				_, _ = io.Copy(server, client)
				server.Close()
				client.Close()
				open.Add(-1)
			}()
		}
	})

	db := testenv.Must(postgres.Open(t.Context(), "postgres://bulkhead@"+listener.Addr().String()+address.Path))(t)
	testenv.Check(t, db.Close())
	if accepted.Load() != 4 {
		t.Errorf("the pool and the listener dialled %d times, want each to ask for TLS and then do without", accepted.Load())
	}
	testenv.Eventually(t, "every connection is closed", func() bool { return open.Load() == 0 })
}
