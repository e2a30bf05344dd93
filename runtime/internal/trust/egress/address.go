package egress

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

// These ranges come from IANA's special-purpose address registries and the cloud providers' documentation.
var (
	forbiddenRanges = prefixes("0.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", "::/128", "fe80::/10", "ff00::/8",
		"100.100.100.200/32", "192.0.0.192/32", "168.63.129.16/32", "fd00:ec2::/32", "fd20:ce::254/128")
	specialRanges = prefixes("100.64.0.0/10", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15",
		"198.51.100.0/24", "203.0.113.0/24", "2001::/23", "2001:db8::/32", "3fff::/20")
	globalV6  = netip.MustParsePrefix("2000::/3")
	nat64     = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour = netip.MustParsePrefix("2002::/16")
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func inRanges(list []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Contains(address) })
}

// embeddedIPv4 returns the IPv4 address inside a NAT64 or 6to4 address, and any other address unchanged.
func embeddedIPv4(address netip.Addr) netip.Addr {
	bytes := address.As16()
	switch {
	case nat64.Contains(address):
		return netip.AddrFrom4([4]byte(bytes[12:]))
	case sixToFour.Contains(address):
		return netip.AddrFrom4([4]byte(bytes[2:6]))
	}
	return address
}

// Reserved reports whether the address is link-local, a cloud's metadata service, or in another
// range that can never be allowed.
func Reserved(address netip.Addr) bool { return isForbidden(address.Unmap()) }

func isForbidden(address netip.Addr) bool {
	return address.Zone() != "" || inRanges(forbiddenRanges, embeddedIPv4(address))
}

func isPublic(address netip.Addr) bool {
	address = embeddedIPv4(address)
	return address.IsGlobalUnicast() && !address.IsPrivate() && !inRanges(specialRanges, address) &&
		(address.Is4() || globalV6.Contains(address))
}

// isLocal reports whether the address is this machine's. It returns true if it cannot tell.
func isLocal(address netip.Addr) bool {
	own, err := net.InterfaceAddrs()
	return err != nil || address.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == address
	})
}

// NormalizeEntry validates an allow_private entry, and returns its canonical form.
func NormalizeEntry(entry string) (string, error) {
	malformed := fmt.Errorf("%.100q must be host:port, such as 10.0.0.5:8443, with no scheme or path", entry)
	host, portText, err := net.SplitHostPort(strings.TrimSpace(entry))
	if err != nil {
		return "", malformed
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return "", malformed
	}
	if address, err := netip.ParseAddr(host); err == nil {
		if isForbidden(address.Unmap()) {
			return "", fmt.Errorf("%.100q is a link-local, metadata or reserved address, which cannot be allowed", entry)
		}
		return netip.AddrPortFrom(address.Unmap(), uint16(port)).String(), nil
	}
	if host, err = idna.ToASCII(strings.ToLower(strings.TrimSuffix(host, "."))); err != nil || host == "" || strings.ContainsAny(host, "*/@ \x00") {
		return "", malformed
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

func normalizeEntries(entries []string) (normalized []string, err error) {
	for _, entry := range entries {
		if entry, err = NormalizeEntry(entry); err != nil {
			return nil, err
		}
		normalized = append(normalized, entry)
	}
	return normalized, nil
}
