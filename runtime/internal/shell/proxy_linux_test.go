package shell_test

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// setupWithNetwork gives the shell a network where example.com looks public, and every dial leads to the server.
func setupWithNetwork(t *testing.T, limits shell.Limits, server *httptest.Server) *fixture {
	testenv.Program(t, "curl")
	t.Cleanup(server.Close)
	dialer, err := egress.New(egress.Config{Network: egress.Network{
		Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
			if host != "example.com" {
				return nil, errors.New("no such host")
			}
			return []netip.Addr{netip.MustParseAddr("1.2.3.4")}, nil
		},
		Dial: func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
		},
	}})
	testenv.Check(t, err)
	f := setup(t, limits)
	f.job.Dial = dialer.DialPublic
	return f
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s%s %s\n", r.Method, r.Host, r.RequestURI, body)
}

func TestPlainRequestsPassUnchanged(t *testing.T) {
	f := setupWithNetwork(t, shell.Limits{}, httptest.NewServer(http.HandlerFunc(echo)))
	f.checkOutput(`curl -sS -d hello 'http://example.com/a%2Fb?x=1;y=%zz'`, "POST example.com/a%2Fb?x=1;y=%zz hello")
}

func TestTLSPassesThrough(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(echo))
	f := setupWithNetwork(t, shell.Limits{}, server)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	f.checkOutput(fmt.Sprintf("echo '%s' >ca; curl -sS --cacert ca https://example.com/", certificate), "GET example.com/")
}

func TestWithTheNetworkOffTheServerIsNotReached(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the server was reached") }))
	f := setupWithNetwork(t, shell.Limits{}, server)
	f.job.Dial = nil
	f.checkOutput("curl -s -w '%{http_code}' http://example.com/", "the network is off\n403")
	f.checkOutput("curl -s --noproxy '*' "+server.URL+"; echo $?", "7")
	if got := f.run("curl -s -w '%{http_connect}' https://example.com/"); got.Output != "403" || !slices.Equal(got.Refused, []string{"the network is off"}) {
		t.Errorf("%+v", got)
	}
}

func TestASwitchAppliesToTheNextRequestOnOneConnection(t *testing.T) {
	var off atomic.Bool
	f := setupWithNetwork(t, shell.Limits{}, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		off.Store(true)
		fmt.Fprintln(w, "page")
	})))
	dial := f.job.Dial
	f.job.Dial = func(ctx context.Context, host string, port uint16) (net.Conn, error) {
		if off.Load() {
			return nil, errors.New("switched off")
		}
		return dial(ctx, host, port)
	}
	f.checkOutput(`curl -s -w '%{http_code} %{num_connects}\n' http://example.com/ http://example.com/`, "page\n200 1\nswitched off\n403 0")
}

func TestConnectionsAreBoundedAndEndWithTheRun(t *testing.T) {
	var open atomic.Int32
	f := setupWithNetwork(t, shell.Limits{Connections: 2}, httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		open.Add(1)
		defer open.Add(-1)
		<-r.Context().Done()
	})))
	end := f.background(strings.Join([]string{
		"curl -s http://example.com/ &", "curl -s --proxytunnel http://example.com/ &",
		"until [ -e go ]; do touch ready; sleep 0.05; done", "curl -s -m 1 http://example.com/", "touch tried; wait",
	}, "\n"))
	testenv.Eventually(t, "two requests are open", func() bool { return open.Load() == 2 })
	f.run("touch go")
	testenv.Eventually(t, "a third has given up", func() bool {
		if open.Load() > 2 {
			t.Fatal("a third request got through")
		}
		return f.exists("workspace/tried")
	})
	_ = end()
	testenv.Eventually(t, "the server's connections end", func() bool { return open.Load() == 0 })
}
