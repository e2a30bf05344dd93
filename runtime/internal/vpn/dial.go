package vpn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
)

const (
	// lookupTimeout ends before the stack gives up on a query, after which it might report only the other family's answer.
	lookupTimeout  = 8 * time.Second
	connectTimeout = 15 * time.Second
)

var errOff = errors.New("the VPN is off")

// DialFunc opens a TCP connection.
type DialFunc = func(ctx context.Context, host string, port uint16) (net.Conn, error)

// Dial opens a TCP connection. A destination with an address in the profile's routes is reached through the tunnel
// or not at all. Any other is passed to direct as an address, so that no second lookup can give another answer.
// If it cannot be told where a destination belongs, the connection is refused. Dial's own errors are safe to show.
func (t *Tunnel) Dial(ctx context.Context, host string, port uint16, direct DialFunc) (net.Conn, error) {
	if t == nil {
		return nil, errOff
	}
	addresses, err := t.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	if inside := slices.DeleteFunc(slices.Clone(addresses), func(a netip.Addr) bool { return !t.routesAddress(a) }); len(inside) > 0 {
		return t.dialInside(ctx, inside, port)
	} else if _, notAddress := netip.ParseAddr(host); notAddress != nil && t.ownsName(host) {
		return nil, fmt.Errorf("%s belongs to the VPN, but its address is outside the VPN's routes", host)
	}
	for _, address := range addresses {
		conn, dialErr := direct(ctx, address.String(), port)
		if dialErr == nil {
			return conn, nil
		}
		err = cmp.Or(err, dialErr)
	}
	return nil, err
}

// working returns an error if the tunnel has failed. One that is connecting queues what it is given.
func (t *Tunnel) working() error {
	if state, reason := t.State(); state == Failed {
		return errors.New("the VPN has failed. " + reason)
	}
	return nil
}

func (t *Tunnel) dialInside(ctx context.Context, addresses []netip.Addr, port uint16) (net.Conn, error) {
	ctx, done, err := t.beginWork(ctx, connectTimeout)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := t.working(); err != nil {
		return nil, err
	}
	for _, address := range addresses {
		conn, dialErr := t.stack.DialContextTCPAddrPort(ctx, netip.AddrPortFrom(address, port))
		if dialErr == nil {
			return conn, nil
		}
		err = fmt.Errorf("through the VPN: %w", dialErr)
	}
	return nil, err
}

// beginWork starts work that Close cancels and waits for.
func (t *Tunnel) beginWork(ctx context.Context, timeout time.Duration) (_ context.Context, done func(), _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return nil, nil, errOff
	}
	t.work.Add(1)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	release := context.AfterFunc(t.ctx, cancel)
	return ctx, func() {
		release()
		cancel()
		t.work.Done()
	}, nil
}

// routesAddress excludes metadata addresses even under a default route, since the peer may be a cloud machine too.
func (t *Tunnel) routesAddress(address netip.Addr) bool {
	return !address.IsLoopback() && !egress.Reserved(address) &&
		slices.ContainsFunc(t.profile.Routes(), func(route netip.Prefix) bool { return route.Contains(address) })
}

// ownsName reports whether a name belongs in the tunnel whatever its address: the profile
// has a default route for IPv4, or the name is in one of its search domains, or can only be found through them.
func (t *Tunnel) ownsName(host string) bool {
	name := normalizeName(host)
	return slices.ContainsFunc(t.profile.Routes(), func(route netip.Prefix) bool { return route.Addr().Is4() && route.Bits() <= 1 }) ||
		slices.ContainsFunc(t.profile.domains, func(domain string) bool { return strings.HasSuffix("."+name, "."+domain) }) ||
		t.hasDNS && !strings.Contains(name, ".")
}

// mayAskOutside reports whether a name that the tunnel's DNS server does not know may go to the machine's resolver.
// With no search domains that server is for every name, unless the tunnel lacks IPv4 and so never asks it for such addresses.
func (t *Tunnel) mayAskOutside(host string) bool {
	hasIPv4 := slices.ContainsFunc(t.profile.addresses, netip.Addr.Is4) &&
		slices.ContainsFunc(t.profile.Routes(), func(route netip.Prefix) bool { return route.Addr().Is4() })
	return !t.ownsName(host) && (len(t.profile.domains) > 0 || !hasIPv4)
}

// resolve returns at least one address. If the tunnel has a DNS server, no other sees a name before that one has answered.
func (t *Tunnel) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, done, err := t.beginWork(ctx, lookupTimeout)
	if err != nil {
		return nil, err
	}
	defer done()
	if _, notAddress := netip.ParseAddr(host); notAddress != nil && t.hasDNS {
		if err := t.working(); err != nil {
			return nil, err
		}
		addresses, err := lookUp(ctx, host, t.resolveInTunnel)
		switch {
		case err == nil:
			return addresses, nil
		case ctx.Err() != nil || !isUnknown(err):
			return nil, fmt.Errorf("the VPN's DNS server gave no answer for %s, so the request is refused", host)
		case !t.mayAskOutside(host):
			return nil, fmt.Errorf("the VPN's DNS server does not know %s", host)
		}
	}
	addresses, err := lookUp(ctx, host, t.options.Resolve)
	if err != nil {
		return nil, fmt.Errorf("%s could not be looked up", host)
	}
	return addresses, nil
}

// isUnknown reports whether a DNS server has answered that a name has no address.
func isUnknown(err error) bool {
	dnsErr, ok := errors.AsType[*net.DNSError](err)
	return ok && dnsErr.IsNotFound
}

func (t *Tunnel) resolveInTunnel(ctx context.Context, host string) (addresses []netip.Addr, err error) {
	names := []string{host}
	if !strings.Contains(host, ".") {
		for _, domain := range t.profile.domains {
			names = slices.Insert(names, len(names)-1, host+"."+domain)
		}
	}
	var found []string
	for _, name := range names {
		if found, err = t.stack.LookupContextHost(ctx, strings.TrimSuffix(name, ".")); !isUnknown(err) {
			break
		}
	}
	for _, text := range found {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses, err
}

// lookUp returns at least one address, or an error.
func lookUp(ctx context.Context, host string, resolve func(context.Context, string) ([]netip.Addr, error)) (addresses []netip.Addr, err error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address.WithZone("").Unmap()}, nil
	}
	found, err := resolve(ctx, host)
	if err == nil && len(found) == 0 {
		err = errors.New("the name has no address")
	}
	for _, address := range found {
		addresses = append(addresses, address.Unmap())
	}
	return addresses, err
}

func normalizeName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }
