// Package hosttest starts a whole host for a test: real PostgreSQL, the real
// sandbox and the HTTP server, on loopback, with a dialer that reaches nothing else.
//
// A package that uses it needs:
//
//	func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }
package hosttest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net"
	"os"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/admin"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// AdminToken is every test host's BULKHEAD_ADMIN_TOKEN.
const AdminToken = "test-admin-token"

var requestLines = regexp.MustCompile(`.* msg=request .*\n`)

// A test binary's hosts share built and compiled connectors, on disk and in memory.
var (
	cacheDir string
	programs sandbox.Programs
)

// CacheDir returns their directory, for a host in another process.
func CacheDir() string { return testenv.CacheDir(cacheDir) }

// Main runs the tests and returns the exit code.
func Main(m *testing.M) int {
	host.RunChild()
	var err error
	if cacheDir, err = os.MkdirTemp("", "bulkhead-cache-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(cacheDir)
	return postgrestest.Main(m)
}

// Host is a running host. As a Client it calls the API as an admin.
type Host struct {
	*Client
	Runtime *host.Host
	Config  host.Config
	// Stop stops the host cleanly, before the test ends.
	Stop func()
	log  *lockedBuffer
}

// Start starts a host on a fresh database, unless an option names one.
func Start(t testing.TB, options ...func(*host.Config)) *Host {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	h := &Host{log: &lockedBuffer{}, Config: host.Config{
		DataDir: t.TempDir(), CacheDir: CacheDir(), AdminToken: AdminToken, Network: egress.LoopbackOnly(),
		MasterKey: base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{7}, 32)), Version: "test",
		Timeouts: host.Timeouts{Turns: time.Millisecond, Steady: time.Millisecond}, Programs: &programs,
	}}
	for _, option := range options {
		option(&h.Config)
	}
	if h.Config.DatabaseURL == "" {
		h.Config.DatabaseURL = postgrestest.URL(t)
	}
	h.Config.Listener = listener.Addr().(*net.TCPAddr).AddrPort()
	h.Config.Log = slog.New(slog.NewTextHandler(h.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	h.Runtime, err = host.Open(t.Context(), h.Config)
	testenv.Check(t, err)
	server, err := admin.New(h.Runtime, "test")
	testenv.Check(t, err)

	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx, listener) }()
	h.Stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			t.Error(err)
		}
		h.Runtime.Close()
	})
	t.Cleanup(func() {
		if h.Stop(); t.Failed() {
			t.Logf("the host's log:\n%s", cmp.Or(requestLines.ReplaceAllString(h.Log(), ""), "(empty)"))
		}
	})
	h.Client = NewClient(t, "http://"+listener.Addr().String(), AdminToken)
	return h
}

// Database returns the address of an empty database, for a host in another process.
func Database(t testing.TB) string { return postgrestest.EmptyURL(t) }

// Replica starts another host on the same database.
func (h *Host) Replica(options ...func(*host.Config)) *Host {
	h.t.Helper()
	return Start(h.t, append([]func(*host.Config){func(c *host.Config) {
		dir := c.DataDir
		*c = h.Config
		c.DataDir = dir
	}}, options...)...)
}

// Restart stops the host, and returns a new one with the same data.
func (h *Host) Restart() *Host {
	h.t.Helper()
	h.Stop()
	return Start(h.t, func(c *host.Config) { *c = h.Config })
}

// Log returns all that the host has logged.
func (h *Host) Log() string {
	h.log.mu.Lock()
	defer h.log.mu.Unlock()
	return h.log.data.String()
}

type lockedBuffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}
