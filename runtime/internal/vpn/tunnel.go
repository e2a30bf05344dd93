// Package vpn runs WireGuard tunnels in user space.
//
// A tunnel has its own TCP/IP stack, so its addresses exist nowhere on the
// machine: it needs no privilege, and only a caller of its Dial can reach them.
package vpn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun/netstack"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn/udp"
)

// State is how a tunnel is doing.
type State string

// The states. A failed tunnel keeps trying, and may become connected.
const (
	Off        State = "off"
	Connecting State = "connecting"
	Connected  State = "connected"
	Failed     State = "failed"
)

// Options adjust a tunnel.
type Options struct {
	// Resolve looks up endpoints, and other names if the profile has no DNS
	// server inside the tunnel. The default is the machine's resolver.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	// ConnectTimeout is how long the tunnel may be connecting before it has failed. The default is 20 seconds.
	ConnectTimeout time.Duration
}

// Tunnel is safe for concurrent use. A nil one is off and routes nothing.
type Tunnel struct {
	profile *Profile
	options Options
	started time.Time
	device  *device.Device
	stack   *netstack.Net
	// hasDNS says that the profile names a DNS server within its routes.
	hasDNS bool

	alive context.Context
	stop  context.CancelFunc
	work  sync.WaitGroup

	mu      sync.Mutex
	problem string
}

// Start returns at once, with a tunnel that is connecting.
func Start(profile *Profile, options Options) (*Tunnel, error) {
	options.ConnectTimeout = cmp.Or(options.ConnectTimeout, 20*time.Second)
	if options.Resolve == nil {
		options.Resolve = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	t := &Tunnel{profile: profile, options: options, started: time.Now()}
	dns := slices.DeleteFunc(slices.Clone(profile.dns), func(server netip.Addr) bool { return !t.carries(server) })
	link, stack, err := netstack.CreateNetTUN(profile.addresses, dns, profile.mtu)
	if err != nil {
		return nil, invalid("The profile's Address cannot be given to an interface.")
	}
	t.stack, t.hasDNS = stack, len(dns) > 0
	t.device = device.NewDevice(link, &udp.Bind{Local: profile.local()}, device.NewLogger(device.LogLevelSilent, ""))
	if t.device.IpcSet(fmt.Sprintf("private_key=%x\n", profile.privateKey.key)) != nil || t.device.Up() != nil {
		t.device.Close()
		return nil, errors.New("the VPN could not open a UDP socket")
	}
	t.alive, t.stop = context.WithCancel(context.Background())
	t.work.Go(t.maintain)
	return t, nil
}

// local keeps the socket on loopback when that is where every peer is.
func (p *Profile) local() netip.Addr {
	for _, peer := range p.peers {
		if address, _ := netip.ParseAddr(peer.host); peer.host != "localhost" && (!address.Is4() || !address.IsLoopback()) {
			return netip.Addr{}
		}
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// maintain looks the endpoints up again while there is no handshake, since a server's address may change.
func (t *Tunnel) maintain() {
	for {
		if !t.shookHands() {
			problem := ""
			for _, peer := range t.profile.peers {
				problem = cmp.Or(t.aim(peer), problem)
			}
			t.mu.Lock()
			t.problem = problem
			t.mu.Unlock()
		}
		select {
		case <-t.alive.Done():
			return
		case <-time.After(t.options.ConnectTimeout):
		}
	}
}

// aim sets a peer up, and says what prevents it. Turning on its keepalive begins the handshake.
func (t *Tunnel) aim(p *peer) (problem string) {
	ctx, cancel := context.WithTimeout(t.alive, lookupTimeout)
	defer cancel()
	addresses, err := lookUp(ctx, p.host, t.options.Resolve)
	if err != nil {
		return "The name in the profile's Endpoint could not be looked up."
	}
	// Many machines have no route for IPv6.
	address := addresses[max(0, slices.IndexFunc(addresses, netip.Addr.Is4))]
	if egress.Reserved(address) {
		return "The profile's Endpoint is a link-local, metadata or reserved address."
	}
	settings := fmt.Sprintf("public_key=%x\nendpoint=%s\npersistent_keepalive_interval=%d\n",
		p.publicKey, netip.AddrPortFrom(address, p.port), p.keepalive)
	if p.presharedKey.key != nil {
		settings += fmt.Sprintf("preshared_key=%x\n", p.presharedKey.key)
	}
	for _, route := range p.routes {
		settings += fmt.Sprintf("allowed_ip=%s\n", route)
	}
	if t.device.IpcSet(settings) != nil {
		return "WireGuard did not accept the profile's [Peer]."
	}
	return ""
}

var lastHandshake = regexp.MustCompile(`(?m)^last_handshake_time_sec=(\d+)$`)

// shookHands reports whether some peer has a session that has not expired.
func (t *Tunnel) shookHands() bool {
	report, _ := t.device.IpcGet()
	return slices.ContainsFunc(lastHandshake.FindAllStringSubmatch(report, -1), func(match []string) bool {
		seconds, _ := strconv.ParseInt(match[1], 10, 64)
		return time.Since(time.Unix(seconds, 0)) < device.RejectAfterTime
	})
}

// State returns the state and, if that is Failed, a reason with nothing of the
// profile in it. A peer that goes away is noticed within three minutes.
func (t *Tunnel) State() (state State, reason string) {
	if t == nil || t.alive.Err() != nil {
		return Off, ""
	}
	if t.shookHands() {
		return Connected, ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.problem == "" && time.Since(t.started) < t.options.ConnectTimeout {
		return Connecting, ""
	}
	return Failed, cmp.Or(t.problem, "The VPN server does not answer. Check the Endpoint, the keys, and that UDP can reach it.")
}

// Close ends the tunnel and every connection through it. It may be called again.
func (t *Tunnel) Close() {
	if t == nil {
		return
	}
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	// The stack panics if it sends while it closes, so dials and arriving packets stop first.
	t.work.Wait()
	_ = t.device.Down()
	t.device.Close()
}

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
