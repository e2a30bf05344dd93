// Package egress is the one dialer. Every byte that a guest sends passes here.
//
// It resolves a name once, refuses unless every address may be reached, and
// dials the address that it checked, so a name cannot change in between.
// Private addresses and plain text need an operator's entry. Link-local and
// metadata addresses, and the host's own listener and database, are never reached.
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

// Network is the way out. The zero value is the machine's own.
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

// Dialer is safe for concurrent use.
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
	d.allow, err = normalEntries(config.AllowPrivate)
	return d, err
}

// RefusedError is an address that policy does not let a connection reach.
type RefusedError struct {
	// Address is host:port, as it was asked for.
	Address string
	// Allowable says that an entry for Address would lift the refusal.
	Allowable bool
	reason    string
}

func (e *RefusedError) Error() string {
	if e.Allowable {
		return fmt.Sprintf("%s %s; an operator can allow it in the connection's allow_private", e.Address, e.reason)
	}
	return e.Address + " " + e.reason
}

// connect opens a TCP connection. encrypted says whether the caller will put TLS on it.
func (d *Dialer) connect(ctx context.Context, allow []string, host string, port uint16, encrypted bool) (net.Conn, error) {
	addresses, err := d.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	if err := d.check(allow, host, port, addresses, encrypted); err != nil {
		return nil, err
	}
	return dialFirst(ctx, addresses, port, d.open)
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

func (d *Dialer) check(allow []string, host string, port uint16, addresses []netip.Addr, encrypted bool) error {
	name := net.JoinHostPort(host, strconv.Itoa(int(port)))
	var refusal error
	for _, address := range addresses {
		at := netip.AddrPortFrom(address, port)
		switch {
		case forbidden(address):
			return &RefusedError{Address: name, reason: "is a link-local, metadata or reserved address, which is never reachable"}
		case d.isOwn(at):
			return &RefusedError{Address: name, reason: "is this host's own listener or database, which is never reachable"}
		case slices.Contains(allow, name) || slices.Contains(allow, at.String()):
		case !public(address):
			refusal = &RefusedError{Address: name, Allowable: true, reason: "is a private address"}
		case !encrypted:
			refusal = &RefusedError{Address: name, Allowable: true, reason: "would be reached without TLS"}
		}
	}
	return refusal
}

func (d *Dialer) isOwn(at netip.AddrPort) bool {
	return slices.ContainsFunc(d.own, func(own netip.AddrPort) bool {
		return own.Port() == at.Port() && (own.Addr().Unmap() == at.Addr() || own.Addr().IsUnspecified() && local(at.Addr()))
	})
}

type dialFunc = func(context.Context, netip.AddrPort) (net.Conn, error)

// dialFirst returns a connection to the first address that answers.
func dialFirst(ctx context.Context, addresses []netip.Addr, port uint16, dial dialFunc) (net.Conn, error) {
	var first error
	for _, address := range addresses {
		bounded, cancel := context.WithTimeout(ctx, connectTimeout)
		conn, err := dial(bounded, netip.AddrPortFrom(address, port))
		cancel()
		if err == nil {
			return conn, nil
		} else if first == nil {
			first = err
		}
	}
	return nil, first
}

// DialPublic opens a TCP connection to a public address, whether or not TLS
// will follow. It is for commands that an agent wrote, so no entry lets it reach a private one.
func (d *Dialer) DialPublic(ctx context.Context, host string, port uint16) (net.Conn, error) {
	conn, err := d.connect(ctx, nil, host, port, true)
	if refusal, refused := errors.AsType[*RefusedError](err); refused {
		refusal.Allowable = false
	}
	return conn, err
}

// OperatorTransport is for an address that an operator gave the host itself, such as a model's, which may be private.
func (d *Dialer) OperatorTransport() *http.Transport {
	return &http.Transport{
		DialContext:       func(ctx context.Context, _, name string) (net.Conn, error) { return d.dialNamed(ctx, name, d.open) },
		ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: connectTimeout,
	}
}

// dialNamed connects to a host:port with no check.
func (d *Dialer) dialNamed(ctx context.Context, name string, dial dialFunc) (net.Conn, error) {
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
