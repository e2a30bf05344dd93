package chaos

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/bulkhead-host/bulkhead/admin"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// cache lets every replica share built and compiled connectors.
var cache string

func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == "replica" {
		serve(os.Args[2], os.Args[3], os.Args[4])
		return
	}
	host.RunChild()
	temporary := testenv.Fixture(os.MkdirTemp("", "bulkhead-chaos-"))
	defer os.RemoveAll(temporary)
	cache = testenv.CacheDir(temporary)
	m.Run()
}

// serve runs a host that can reach only loopback, on an inherited listening socket.
func serve(data, cache, database string) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	socket := os.NewFile(3, "listener")
	listener := testenv.Fixture(net.FileListener(socket))
	socket.Close()
	h := testenv.Fixture(host.Open(ctx, host.Config{
		DataDir: data, CacheDir: cache, DatabaseURL: database, AdminToken: hosttest.AdminToken, MasterKey: "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
		Listener: listener.Addr().(*net.TCPAddr).AddrPort(), Network: egress.LoopbackOnly(),
	}))
	defer h.Close()
	context.AfterFunc(ctx, h.Drain)
	_ = testenv.Fixture(admin.New(h, "chaos")).Serve(ctx, listener)
}

type replica struct {
	*hosttest.Client
	port  int
	cmd   *exec.Cmd
	wait  func()
	proxy *proxy
}

// startReplica starts a host process, through the wrapper if there is one. With no database it runs a private cluster in data.
func startReplica(t *testing.T, data, database string, wrapper ...string) *replica {
	listener := testenv.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	defer listener.Close()
	r := &replica{port: listener.Addr().(*net.TCPAddr).Port, Client: hosttest.NewClient(t, "http://"+listener.Addr().String(), hosttest.AdminToken)}
	if database != "" {
		r.proxy = startProxy(t, filepath.Join(testenv.Must(url.Parse(database))(t).Query().Get("host"), ".s.PGSQL.5432"))
		database = fmt.Sprintf("postgres://bulkhead@%s/postgres?sslmode=disable&application_name=%d", r.proxy.Addr(), r.port)
	}
	log, socket := testenv.Must(os.Create(filepath.Join(t.TempDir(), "log")))(t), testenv.Must(listener.File())(t)
	defer log.Close()
	defer socket.Close()
	args := append(wrapper, testenv.Must(os.Executable())(t), "replica", data, cache, database)
	r.cmd = exec.Command(args[0], args[1:]...)
	r.cmd.Stderr, r.cmd.ExtraFiles = log, []*os.File{socket}
	if err := r.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	// With only the replica holding the socket, a request to one that has died fails instead of hanging.
	listener.Close()
	socket.Close()
	r.wait = sync.OnceFunc(func() { _ = r.cmd.Wait() })
	t.Cleanup(func() {
		r.signal(syscall.SIGCONT)
		r.signal(syscall.SIGTERM)
		if r.wait(); t.Failed() {
			t.Logf("the replica on %d logged:\n%.3000s", r.port, testenv.Must(os.ReadFile(log.Name()))(t))
		}
	})
	testenv.Eventually(t, "the replica is ready", func() bool {
		reply, _ := r.Try("GET", "/readyz", nil)
		return reply.Status == 200
	})
	return r
}

func (r *replica) signal(s syscall.Signal) { _ = r.cmd.Process.Signal(s) }

// proxy carries one replica's database connections. Locking it stalls them.
type proxy struct {
	net.Listener
	sync.RWMutex
}

func startProxy(t *testing.T, socket string) *proxy {
	p := &proxy{Listener: testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)}
	t.Cleanup(func() { p.Close() })
	go func() {
		for {
			client, err := p.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("unix", socket); err != nil {
				client.Close()
			} else {
				go p.copy(client, server)
				go p.copy(server, client)
			}
		}
	}()
	return p
}

func (p *proxy) copy(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(pausableWriter{to, p}, struct{ io.Reader }{from})
}

type pausableWriter struct {
	to    io.Writer
	proxy *proxy
}

func (w pausableWriter) Write(data []byte) (int, error) {
	w.proxy.RLock()
	w.proxy.RUnlock() //nolint:staticcheck // The lock is taken only to wait while the proxy is stalled.
	return w.to.Write(data)
}
