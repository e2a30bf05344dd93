package vpn_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/vpntest"
)

func start(t *testing.T, text string, keys vpn.Keys, connectTimeout time.Duration) *vpn.Tunnel {
	t.Helper()
	profile, err := vpn.ParseProfile(text, keys)
	testenv.Check(t, err)
	tunnel, err := vpn.Start(profile, vpn.Options{Resolve: egress.LoopbackOnly().Resolve, ConnectTimeout: connectTimeout})
	testenv.Check(t, err)
	t.Cleanup(tunnel.Close)
	return tunnel
}

func waitForState(t *testing.T, tunnel *vpn.Tunnel, want vpn.State) (reason string) {
	t.Helper()
	testenv.Eventually(t, "the tunnel is "+string(want), func() bool {
		var state vpn.State
		state, reason = tunnel.State()
		return state == want
	})
	return reason
}

// errDirect is what a dial gets that the tunnel has sent around itself.
var errDirect = errors.New("sent directly")

func direct(_ context.Context, host string, _ uint16) (net.Conn, error) {
	return nil, fmt.Errorf("%w to %s", errDirect, host)
}

func fetch(t *testing.T, tunnel *vpn.Tunnel, host string) (string, error) {
	conn, err := tunnel.Dial(t.Context(), host, 80, direct)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

func TestATunnelConnectsServesAndCloses(t *testing.T) {
	server := vpntest.Start(t)
	byName := strings.Replace(server.WithoutKeys(), "127.0.0.1", "localhost", 1)
	tunnel := start(t, byName, vpn.Keys{PrivateKey: server.PrivateKey, PresharedKey: server.PresharedKey}, time.Hour)
	waitForState(t, tunnel, vpn.Connected)
	for _, host := range []string{vpntest.Address, vpntest.Name, "wiki"} {
		if page, err := fetch(t, tunnel, host); !strings.HasSuffix(page, vpntest.Page) {
			t.Errorf("%s: %q, %v", host, page, err)
		}
	}
	if _, err := fetch(t, tunnel, "10.78.0.1"); !errors.Is(err, errDirect) {
		t.Error(err)
	}
	open, err := tunnel.Dial(t.Context(), vpntest.Address, 80, direct)
	testenv.Check(t, err)
	tunnel.Close()
	if _, err := open.Read(make([]byte, 1)); err == nil {
		t.Error("a connection outlived the tunnel")
	}
	for _, off := range []*vpn.Tunnel{tunnel, nil} {
		waitForState(t, off, vpn.Off)
		if _, err := fetch(t, off, vpntest.Address); err == nil || errors.Is(err, errDirect) {
			t.Error("a tunnel that is off is in use")
		}
	}
}

func TestWithoutAHandshakeItIsNeverConnected(t *testing.T) {
	server := vpntest.Start(t)
	if state, _ := start(t, server.Failing(), vpn.Keys{}, time.Hour).State(); state != vpn.Connecting {
		t.Error(state)
	}
	const want = "does not answer"
	wrongSecret := strings.Replace(server.Profile, server.PresharedKey, server.PrivateKey, 1)
	for _, profile := range []string{server.Failing(), wrongSecret} {
		tunnel := start(t, profile, vpn.Keys{}, 300*time.Millisecond)
		reason := waitForState(t, tunnel, vpn.Failed)
		if _, err := fetch(t, tunnel, vpntest.Address); !strings.Contains(reason, want) || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q, %v", reason, err)
		}
	}
}

func TestAnEndpointIsLookedUpUntilItIsFound(t *testing.T) {
	profile, err := vpn.ParseProfile(strings.Replace(vpntest.Start(t).Profile, "127.0.0.1", "localhost", 1), vpn.Keys{})
	testenv.Check(t, err)
	var repaired atomic.Bool
	tunnel, err := vpn.Start(profile, vpn.Options{ConnectTimeout: 100 * time.Millisecond, Resolve: func(ctx context.Context, host string) ([]netip.Addr, error) {
		if !repaired.Load() {
			return nil, errors.New("no answer")
		}
		return egress.LoopbackOnly().Resolve(ctx, host)
	}})
	testenv.Check(t, err)
	defer tunnel.Close()
	testenv.Eventually(t, "the reason names the lookup", func() bool { return strings.Contains(waitForState(t, tunnel, vpn.Failed), "looked up") })
	repaired.Store(true)
	waitForState(t, tunnel, vpn.Connected)
}

func TestClosingUnderLoadEndsEveryRequest(t *testing.T) {
	for range 10 {
		tunnel := start(t, vpntest.Start(t).Profile, vpn.Keys{}, time.Hour)
		waitForState(t, tunnel, vpn.Connected)
		var clients sync.WaitGroup
		var pages atomic.Int32
		for range 4 {
			clients.Go(func() {
				for range 500 {
					if _, err := fetch(t, tunnel, vpntest.Name); err == nil {
						pages.Add(1)
					}
				}
			})
		}
		testenv.Eventually(t, "pages arrive", func() bool { return pages.Load() > 0 })
		tunnel.Close()
		clients.Wait()
	}
}
