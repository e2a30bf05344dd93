package egress

import (
	"errors"
	"flag"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
func init() { _ = flag.Set("rapid.seed", "1") }

// verdict calls only the address check, so nothing is dialled.
func verdict(d *Dialer, allow []string, encrypted bool, addresses ...netip.Addr) string {
	refusal, refused := errors.AsType[*RefusedError](d.check(allow, "service.test", 443, addresses, encrypted))
	switch {
	case !refused:
		return "reached"
	case refusal.Allowable:
		return "private"
	}
	return "never"
}

var entry = []string{"service.test:443"}

func TestAddresses(t *testing.T) {
	for want, addresses := range map[string]string{
		"reached": "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::101:101",
		"private": "127.0.0.1 10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 198.18.0.1 192.0.2.1 ::1 fc00::1 fec0::1 2001:db8::1 2001::1 " +
			"::7f00:1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1::",
		"never": "0.0.0.0 169.254.169.254 100.100.100.200 168.63.129.16 224.0.0.1 255.255.255.255 :: fe80::1 fc00::1%eth0 ff02::1 " +
			"fd00:ec2::254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::",
	} {
		for text := range strings.FieldsSeq(addresses) {
			address := netip.MustParseAddr(text)
			if got := verdict(&Dialer{}, nil, true, address); got != want {
				t.Errorf("%s is %s, want %s", text, got, want)
			}
			if got := verdict(&Dialer{}, entry, true, address); (got == "never") != (want == "never") || got == "private" {
				t.Errorf("with an entry, %s is %s", text, got)
			}
		}
	}
}

func TestPlainTextNeedsAnEntryForThatPort(t *testing.T) {
	for allow, want := range map[string]string{"service.test:443": "reached", "1.1.1.1:443": "reached", "service.test:80": "private"} {
		if got := verdict(&Dialer{}, []string{allow}, false, netip.MustParseAddr("1.1.1.1")); got != want {
			t.Errorf("with %s: %s", allow, got)
		}
	}
}

func TestANameIsAsBadAsItsWorstAddress(t *testing.T) {
	rank := map[string]int{"reached": 0, "private": 1, "never": 2}
	addresses := rapid.Custom(func(t *rapid.T) netip.Addr {
		return netip.AddrFrom4([4]byte(rapid.SliceOfN(rapid.Byte(), 4, 4).Draw(t, "bytes")))
	})
	rapid.Check(t, func(t *rapid.T) {
		list, worst := rapid.SliceOfN(addresses, 1, 4).Draw(t, "addresses"), 0
		for _, address := range list {
			worst = max(worst, rank[verdict(&Dialer{}, nil, true, address)])
		}
		if got := verdict(&Dialer{}, nil, true, list...); rank[got] != worst {
			t.Fatal(got)
		}
	})
}

func TestTheHostsOwnAddressesCannotBeAllowed(t *testing.T) {
	for own, want := range map[string]string{
		"127.0.0.1:443": "never", "0.0.0.0:443": "never", "[::]:443": "never", "[::ffff:127.0.0.1]:443": "never", "127.0.0.1:444": "reached",
	} {
		if got := verdict(&Dialer{own: []netip.AddrPort{netip.MustParseAddrPort(own)}}, entry, true, loopback); got != want {
			t.Errorf("listening on %s: %s", own, got)
		}
	}
}

func TestEntries(t *testing.T) {
	for typed, want := range map[string]string{
		" Chat.Example.:6697 ": "chat.example:6697", "[::ffff:10.0.0.5]:80": "10.0.0.5:80", "[FC00::1]:080": "[fc00::1]:80",
		"bücher.example:1": "xn--bcher-kva.example:1", "chat.example": "", "http://chat.example:80": "", "*.example:80": "",
		"chat.example:0": "", "chat.example:65536": "", ":80": "", "169.254.169.254:80": "", "[::ffff:169.254.169.254]:80": "",
	} {
		if got, err := NormalizeEntry(typed); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", typed, got, err)
		}
	}
}
