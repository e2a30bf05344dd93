package egress

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
)

func TestTheProxyIsAskedOnlyAfterTheChecks(t *testing.T) {
	asked := make(chan string, 8)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.Method + " " + r.Host + " " + r.Header.Get("Proxy-Authorization")
		if strings.HasSuffix(r.Host, ":25") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\nthe server speaks first")
	}))
	defer proxy.Close()
	network := LoopbackOnly()
	network.Resolve = func(_ context.Context, host string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr(map[string]string{"public.test": "93.184.215.14", "private.test": "10.0.0.1"}[host])}, nil
	}
	d, err := New(Config{Network: network, Proxy: " http://me:s%40cret@" + proxy.Listener.Addr().(*net.TCPAddr).String() + "/ "})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := d.DialPublic(t.Context(), "private.test", 443); err == nil || len(asked) > 0 {
		t.Fatalf("a private address: %v", err)
	}
	conn, err := d.DialPublic(t.Context(), "public.test", 443)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if greeting, _ := io.ReadAll(conn); string(greeting) != "the server speaks first" {
		t.Errorf("read %q", greeting)
	}
	if got := <-asked; got != "CONNECT 93.184.215.14:443 Basic bWU6c0BjcmV0" {
		t.Errorf("the proxy was asked %q", got)
	}
	if _, err := d.DialPublic(t.Context(), "public.test", 25); err == nil || !strings.Contains(err.Error(), "403") || strings.Contains(err.Error(), "cret") {
		t.Errorf("a refusal: %v", err)
	}
	if _, err := New(Config{Proxy: "socks5://me:secret@proxy"}); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("a bad address: %v", err)
	}
}
