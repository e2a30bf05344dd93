package egress

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
)

var loopback = netip.MustParseAddr("127.0.0.1")

// transport resolves every name to the next of the answers, and dials only loopback.
func transport(t *testing.T, allow netip.AddrPort, ca string, answers ...netip.Addr) *Transport {
	t.Helper()
	network, asked := LoopbackOnly(), 0
	network.Resolve = func(context.Context, string) ([]netip.Addr, error) {
		asked++
		return []netip.Addr{answers[min(asked, len(answers))-1]}, nil
	}
	dialer, err := New(Config{Network: network, AllowPrivate: []string{allow.String()}})
	if err != nil {
		t.Fatal(err)
	}
	s, err := dialer.Transport(nil, ca)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func addressOf(server *httptest.Server) netip.AddrPort {
	return netip.MustParseAddrPort(server.Listener.Addr().String())
}

func get(s *Transport, origin string, port uint16) error {
	r, err := http.NewRequest(http.MethodGet, fmt.Sprintf("%s:%d", origin, port), nil)
	if err != nil {
		return err
	}
	r.Close = true
	response, err := s.RoundTrip(r)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func TestANameIsResolvedOnceForEachConnection(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	at := addressOf(server)
	s := transport(t, at, "", netip.MustParseAddr("::ffff:127.0.0.1"), netip.MustParseAddr("127.0.0.2"))
	if err := get(s, "http://service.test", at.Port()); err != nil {
		t.Fatal(err)
	}
	refusal, ok := errors.AsType[*RefusedError](get(s, "http://service.test", at.Port()))
	if !ok || refusal.Address != fmt.Sprint("service.test:", at.Port()) {
		t.Errorf("after the name moved: %v", refusal)
	}
}

func TestTLSChecksTheAuthorityAndTheName(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	at, ca := addressOf(server), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	// The test server's certificate is for example.com, which here resolves to loopback.
	for _, test := range []struct{ ca, origin, want string }{
		{ca, "https://example.com", "<nil>"},
		{"", "https://example.com", "unknown authority"},
		{ca, "https://service.test", "not service.test"},
	} {
		if err := get(transport(t, at, test.ca, loopback), test.origin, at.Port()); !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%s: got %v, want %s", test.origin, err, test.want)
		}
	}
	for text, want := range map[string]string{
		strings.ReplaceAll(ca, "\n", "\r\n"): "<nil>", "MIIB": "PEM form", ca + "-----BEGIN PRIVATE KEY-----": "private key",
	} {
		if err := CheckCA(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestProxyVariablesAreIgnored(t *testing.T) {
	var direct atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the proxy was used") }))
	defer proxy.Close()
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { direct.Add(1) }))
	defer server.Close()
	t.Setenv("HTTP_PROXY", proxy.URL)
	s := transport(t, addressOf(server), "", loopback)
	// The variables are read once in a process, so an earlier test could hide a Proxy function.
	if err := get(s, "http://service.test", addressOf(server).Port()); err != nil || direct.Load() != 1 || s.pool.Proxy != nil {
		t.Errorf("%v after %d direct requests", err, direct.Load())
	}
}
