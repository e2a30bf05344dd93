package vpn

import (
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
	lookupTimeout  = 10 * time.Second
	connectTimeout = 15 * time.Second
)

var errOff = errors.New("the VPN is off")

// Routes reports whether a connection to the address or name belongs in the
// tunnel. What does belong there must not go another way, whatever the state.
// It may look the name up, which tells a DNS server of it.
func (t *Tunnel) Routes(ctx context.Context, host string) bool {
	if t == nil {
		return false
	}
	ctx, done, err := t.begin(ctx, lookupTimeout)
	if err != nil {
		return false
	}
	defer done()
	if address, err := netip.ParseAddr(host); err == nil {
		return t.carries(address.Unmap())
	}
	if t.claims(normalName(host)) {
		return true
	}
	addresses, _ := t.resolve(ctx, host)
	return slices.ContainsFunc(addresses, t.carries)
}

// Dial opens a TCP connection through the tunnel, and never around it. Its errors are safe to show.
func (t *Tunnel) Dial(ctx context.Context, host string, port uint16) (net.Conn, error) {
	if t == nil {
		return nil, errOff
	}
	ctx, done, err := t.begin(ctx, connectTimeout)
	if err != nil {
		return nil, err
	}
	defer done()
	if state, reason := t.State(); state == Failed {
		return nil, errors.New("the VPN has failed. " + reason)
	}
	addresses, err := t.resolve(ctx, host)
	if err != nil {
		return nil, fmt.Errorf("the VPN could not look up %s", host)
	}
	failure := fmt.Errorf("%s is outside the VPN's routes", host)
	for _, address := range addresses {
		if !t.carries(address) {
			continue
		}
		conn, err := t.stack.DialContextTCPAddrPort(ctx, netip.AddrPortFrom(address, port))
		if err == nil {
			return conn, nil
		}
		failure = fmt.Errorf("through the VPN: %w", err)
	}
	return nil, failure
}

// begin starts work that Close cancels and waits for.
func (t *Tunnel) begin(ctx context.Context, timeout time.Duration) (_ context.Context, done func(), _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.alive.Err() != nil {
		return nil, nil, errOff
	}
	t.work.Add(1)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	release := context.AfterFunc(t.alive, cancel)
	return ctx, func() {
		release()
		cancel()
		t.work.Done()
	}, nil
}

// carries leaves out metadata addresses even under a default route: the far end may be a cloud machine too.
func (t *Tunnel) carries(address netip.Addr) bool {
	return !address.IsLoopback() && !egress.Reserved(address) &&
		slices.ContainsFunc(t.profile.Routes(), func(route netip.Prefix) bool { return route.Contains(address) })
}

// claims reports whether a name is the tunnel's even if it cannot be looked up.
func (t *Tunnel) claims(name string) bool {
	return slices.ContainsFunc(t.profile.Routes(), func(route netip.Prefix) bool { return route.Bits() <= 1 }) ||
		slices.ContainsFunc(t.profile.domains, func(domain string) bool { return strings.HasSuffix("."+name, "."+domain) })
}

// resolve asks the tunnel's DNS server. While that is out of reach, names that the tunnel does not claim still work.
func (t *Tunnel) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if t.hasDNS && (t.shookHands() || t.claims(normalName(host))) {
		return lookUp(ctx, host, t.resolveInside)
	}
	return lookUp(ctx, host, t.options.Resolve)
}

func (t *Tunnel) resolveInside(ctx context.Context, host string) (addresses []netip.Addr, err error) {
	names := []string{host}
	if !strings.Contains(host, ".") {
		for _, domain := range t.profile.domains {
			names = slices.Insert(names, len(names)-1, host+"."+domain)
		}
	}
	var found []string
	for _, name := range names {
		if found, err = t.stack.LookupContextHost(ctx, name); err == nil {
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
		return []netip.Addr{address.Unmap()}, nil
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

func normalName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }
