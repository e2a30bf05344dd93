package vpn_test

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/vpntest"
)

// Nothing here opens a socket except to the peer: the resolver and the direct dialer only record what they are asked.
func TestOnlyWhatIsKnownToBeOutsideGoesDirectly(t *testing.T) {
	const (
		tunnel  = "through the tunnel"
		refused = "refused"
		around  = "directly"
		// asked is added if the machine's resolver saw the name.
		asked  = ", asked outside"
		public = "shop.example.test"
	)
	type outcomes map[string]string
	cases := map[string]struct {
		state vpn.State
		edits []string
		want  outcomes
	}{
		"connected": {vpn.Connected, nil, outcomes{
			vpntest.Name: tunnel, "WIKI.corp.test.": tunnel, "::ffff:10.77.0.1": tunnel, "typo.corp.test": refused, "printer": refused,
			public: around + asked, "10.78.0.1": around,
		}},
		"no search domain": {vpn.Connected, []string{", corp.test", ""}, outcomes{vpntest.Name: tunnel, "typo.corp.test": refused}},
		"silent DNS":       {vpn.Connected, []string{"DNS = 10.77.0.1", "DNS = 10.77.0.53"}, outcomes{public: refused, vpntest.Address: tunnel}},
		"connecting":       {vpn.Connecting, nil, outcomes{public: refused, vpntest.Address: refused, "10.78.0.1": around}},
		"failed":           {vpn.Failed, nil, outcomes{public: refused, "wiki": refused, "10.77.0.9": refused, "10.78.0.1": around}},
		"closed":           {vpn.Off, nil, outcomes{public: refused, vpntest.Name: refused, vpntest.Address: refused, "10.78.0.1": refused}},
		"no inner DNS":     {vpn.Connected, []string{"DNS =", "#"}, outcomes{"inside.example.test": tunnel + asked, public: around + asked, "absent.test": refused + asked}},
		"all of IPv4":      {vpn.Failed, []string{"10.77.0.0/24", "0.0.0.0/0"}, outcomes{public: refused, "10.78.0.1": refused, "127.0.0.1": around, "169.254.169.254": around}},
		"all of IPv6": {vpn.Failed, []string{"10.77.0.0/24", "::/0"}, outcomes{
			public: around + asked, "six.example.test": refused + asked, "fd77::1": refused, "fd77::1%eth0": refused,
		}},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := vpntest.Start(t)
			text, options := server.Profile, vpn.Options{ConnectTimeout: time.Hour}
			if c.state == vpn.Connecting || c.state == vpn.Failed {
				text = server.Failing()
			}
			if c.state == vpn.Failed {
				options.ConnectTimeout = 100 * time.Millisecond
			}
			var wasAsked bool
			options.Resolve = func(_ context.Context, host string) ([]netip.Addr, error) {
				wasAsked = true
				address, err := netip.ParseAddr(outcomes{public: "192.0.2.7", "inside.example.test": vpntest.Address, "six.example.test": "fd77::1"}[host])
				return []netip.Addr{address}, err
			}
			profile := testenv.Must(vpn.ParseProfile(strings.NewReplacer(c.edits...).Replace(text), vpn.Keys{}))(t)
			tun := testenv.Must(vpn.Start(profile, options))(t)
			defer tun.Close()
			if c.state == vpn.Off {
				tun.Close()
			}
			waitForState(t, tun, c.state)
			for host, want := range c.want {
				// Only silence takes time, and no deadline may turn it into a direct connection.
				limit := time.Minute
				if want == refused && (name == "silent DNS" || name == "connecting") {
					limit = 200 * time.Millisecond
				}
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				wasAsked = false
				conn, err := tun.Dial(ctx, host, 80, direct)
				cancel()
				got := refused
				if err == nil {
					got = tunnel
					conn.Close()
				} else if errors.Is(err, errDirect) {
					got = around
				}
				if wasAsked {
					got += asked
				}
				if got != want {
					t.Errorf("%s: %s (%v), want %s", host, got, err, want)
				}
			}
		})
	}
}
