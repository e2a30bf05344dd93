package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"
)

// The injected dialer opens nothing, so only the address check is at work.
func TestDialPublicRefusesWhatIsNotPublicWhateverIsAllowed(t *testing.T) {
	for address, reachable := range map[string]bool{
		"1.2.3.4": true, "10.0.0.5": false, "127.0.0.1": false, "::ffff:10.0.0.5": false, "fd00::1": false, "169.254.169.254": false,
	} {
		dialled := errors.New("dialled")
		dialer, err := New(Config{AllowPrivate: []string{"inside.test:80", "10.0.0.5:80"}, Network: Network{
			Resolve: func(context.Context, string) ([]netip.Addr, error) {
				return []netip.Addr{netip.MustParseAddr(address)}, nil
			},
			Dial: func(context.Context, netip.AddrPort) (net.Conn, error) { return nil, dialled },
		}})
		if err != nil {
			t.Fatal(err)
		}
		for _, host := range []string{"inside.test", address} {
			_, err := dialer.DialPublic(t.Context(), host, 80)
			if errors.Is(err, dialled) != reachable || strings.Contains(err.Error(), "an operator can") {
				t.Errorf("%s at %s: %v", host, address, err)
			}
		}
	}
}
