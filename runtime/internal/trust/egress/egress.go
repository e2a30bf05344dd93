// Package egress makes the network connections of guests, and decides which addresses they may reach.
//
// Dialer.connect resolves a name once, refuses it unless all of its addresses are allowed, and
// dials an address that it checked, so DNS cannot change the answer in between. Private addresses
// and connections without TLS need an allow_private entry. Link-local and metadata addresses, and
// the host's own listener and database, are always refused.
//
// Each connection dials through a Transport of its own. Start at Transport.RoundTrip.
package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"time"
)

const connectTimeout = 10 * time.Second

// Network resolves names and dials addresses. The zero value uses the machine's network.
type Network struct {
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
}

// LoopbackOnly is a network for tests: it knows only the name localhost, and reaches nothing but loopback.
func LoopbackOnly() Network {
	return Network{
		Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
			if host != "localhost" {
				return nil, &net.DNSError{Name: host, Err: "tests reach only loopback", IsNotFound: true}
			}
			return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
		},
		Dial: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			if !address.Addr().IsLoopback() {
				return nil, errors.New("tests reach only loopback")
			}
			return dial(ctx, address)
		},
	}
}

func dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}

// Config sets up a Dialer.
type Config struct {
	Network Network
	// AllowPrivate holds host:port entries for every connection.
	AllowPrivate []string
	// Own holds the host's listener and database. An unspecified address stands for all of this machine's.
	Own []netip.AddrPort
	// Proxy, if set, is the URL of an HTTP proxy for public addresses.
	Proxy string
}

// Dialer holds the host-wide network policy. It is safe for concurrent use.
type Dialer struct {
	network Network
	allow   []string
	own     []netip.AddrPort
	proxy   *url.URL
}

// New checks the configuration and returns a dialer.
func New(config Config) (*Dialer, error) {
	d := &Dialer{network: config.Network, own: config.Own}
	if d.network.Resolve == nil {
		d.network.Resolve = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	if d.network.Dial == nil {
		d.network.Dial = dial
	}
	var err error
	if config.Proxy != "" {
		if d.proxy, err = parseProxy(config.Proxy); err != nil {
			return nil, err
		}
	}
	d.allow, err = normalizeEntries(config.AllowPrivate)
	return d, err
}

// RefusedError reports an address that the policy does not allow.
type RefusedError struct {
	// Address is host:port, as it was asked for.
	Address string
	// Allowable is set if an allow_private entry for Address would allow it.
	Allowable bool
	reason    string
}

func (e *RefusedError) Error() string {
	if e.Allowable {
		return fmt.Sprintf("%s %s; an operator can list it under the connection's Private addresses", e.Address, e.reason)
	}
	return e.Address + " " + e.reason
}

// connect resolves and checks a host, and opens a TCP connection to it. encrypted says whether the
// caller will use TLS.
func (d *Dialer) connect(ctx context.Context, allow []string, host string, port uint16, encrypted bool) (net.Conn, error) {
	addresses, err := d.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	if err := d.check(allow, host, port, addresses, encrypted); err != nil {
		return nil, err
	}
	return dialFirst(ctx, addresses, port, d.dialViaProxy)
}

func (d *Dialer) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address.Unmap()}, nil
	}
	resolved, err := d.network.Resolve(ctx, host)
	if err == nil && len(resolved) == 0 {
		err = fmt.Errorf("%s has no address", host)
	}
	var addresses []netip.Addr
	for _, address := range resolved {
		addresses = append(addresses, address.Unmap())
	}
	return addresses, err
}

// check returns a *RefusedError unless every address is allowed. A refusal that no entry can lift
// takes precedence.
func (d *Dialer) check(allow []string, host string, port uint16, addresses []netip.Addr, encrypted bool) error {
	name := net.JoinHostPort(host, strconv.Itoa(int(port)))
	var refusal error
	for _, address := range addresses {
		at := netip.AddrPortFrom(address, port)
		switch {
		case isForbidden(address):
			return &RefusedError{Address: name, reason: "is a link-local, metadata or reserved address, which is never reachable"}
		case d.isOwn(at):
			return &RefusedError{Address: name, reason: "is this host's own listener or database, which is never reachable"}
		case slices.Contains(allow, name) || slices.Contains(allow, at.String()):
		case !isPublic(address):
			refusal = &RefusedError{Address: name, Allowable: true, reason: "is a private address"}
		case !encrypted:
			refusal = &RefusedError{Address: name, Allowable: true, reason: "would be reached without TLS"}
		}
	}
	return refusal
}

func (d *Dialer) isOwn(at netip.AddrPort) bool {
	return slices.ContainsFunc(d.own, func(own netip.AddrPort) bool {
		return own.Port() == at.Port() && (own.Addr().Unmap() == at.Addr() || own.Addr().IsUnspecified() && isLocal(at.Addr()))
	})
}

type dialFunc = func(context.Context, netip.AddrPort) (net.Conn, error)

// dialFirst returns a connection to the first address that answers.
func dialFirst(ctx context.Context, addresses []netip.Addr, port uint16, dial dialFunc) (net.Conn, error) {
	var first error
	for _, address := range addresses {
		timeoutCtx, cancel := context.WithTimeout(ctx, connectTimeout)
		conn, err := dial(timeoutCtx, netip.AddrPortFrom(address, port))
		cancel()
		if err == nil {
			return conn, nil
		} else if first == nil {
			first = err
		}
	}
	return nil, first
}

// DialPublic opens a TCP connection to a public address, with or without TLS. It is for an agent's
// shell commands, so it ignores allow_private entries.
func (d *Dialer) DialPublic(ctx context.Context, host string, port uint16) (net.Conn, error) {
	conn, err := d.connect(ctx, nil, host, port, true)
	if refusal, refused := errors.AsType[*RefusedError](err); refused {
		refusal.Allowable = false
	}
	return conn, err
}

// OperatorTransport returns a transport that uses the proxy but checks no addresses. It is for URLs
// that an operator configured for the host itself, such as a model's, which may be private.
func (d *Dialer) OperatorTransport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, name string) (net.Conn, error) {
			return d.dialUnchecked(ctx, name, d.dialViaProxy)
		},
		ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: connectTimeout,
	}
}

// dialUnchecked connects to a host:port without applying the policy.
func (d *Dialer) dialUnchecked(ctx context.Context, name string, dial dialFunc) (net.Conn, error) {
	host, portText, _ := net.SplitHostPort(name)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	addresses, err := d.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	return dialFirst(ctx, addresses, uint16(port), dial)
}
