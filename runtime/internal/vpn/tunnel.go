// Package vpn runs WireGuard tunnels in user space.
//
// A tunnel has its own TCP/IP stack, so its addresses exist nowhere on the
// machine: it needs no privilege, and only a caller of its Dial can reach them.
// ParseProfile (profile.go) reads a wg-quick profile, and Start brings it up.
// Dial (dial.go) decides for each connection whether it belongs in the tunnel. It
// goes around the tunnel only for an address that is known to lie outside.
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
	"sync"
	"time"

	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun/netstack"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn/udp"
)

// State is a tunnel's connection state.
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
	// Resolve looks up endpoints, and the names that are not for a DNS
	// server inside the tunnel. The default is the machine's resolver.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	// ConnectTimeout is how long the tunnel may be connecting before it has failed. The default is 20 seconds.
	ConnectTimeout time.Duration
}

// Tunnel is safe for concurrent use. A nil one is off, and refuses every connection.
type Tunnel struct {
	profile *Profile
	options Options
	started time.Time
	device  *device.Device
	stack   *netstack.Net
	// hasDNS says that the profile names a DNS server within its routes.
	hasDNS bool

	ctx  context.Context
	stop context.CancelFunc
	work sync.WaitGroup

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
	dns := slices.DeleteFunc(slices.Clone(profile.dns), func(server netip.Addr) bool { return !t.routesAddress(server) })
	link, stack, err := netstack.CreateNetTUN(profile.addresses, dns, profile.mtu)
	if err != nil {
		return nil, invalidProfile("The profile's Address cannot be given to an interface.")
	}
	t.stack, t.hasDNS = stack, len(dns) > 0
	t.device = device.NewDevice(link, &udp.Bind{Local: profile.bindAddress()}, device.NewLogger(device.LogLevelSilent, ""))
	if t.device.IpcSet(fmt.Sprintf("private_key=%x\n", profile.privateKey.key)) != nil || t.device.Up() != nil {
		t.device.Close()
		return nil, errors.New("the VPN could not open a UDP socket")
	}
	t.ctx, t.stop = context.WithCancel(context.Background())
	t.work.Go(t.maintainPeers)
	return t, nil
}

// bindAddress is loopback if every peer is on loopback. Otherwise it is zero, for all interfaces.
func (p *Profile) bindAddress() netip.Addr {
	for _, peer := range p.peers {
		if address, _ := netip.ParseAddr(peer.host); peer.host != "localhost" && (!address.Is4() || !address.IsLoopback()) {
			return netip.Addr{}
		}
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// maintainPeers looks the endpoints up again while there is no handshake, since a server's address may change.
func (t *Tunnel) maintainPeers() {
	for {
		if !t.hasHandshake() {
			problem := ""
			for _, peer := range t.profile.peers {
				problem = cmp.Or(t.configurePeer(peer), problem)
			}
			t.mu.Lock()
			t.problem = problem
			t.mu.Unlock()
		}
		select {
		case <-t.ctx.Done():
			return
		case <-time.After(t.options.ConnectTimeout):
		}
	}
}

// configurePeer returns a message for the user if it fails. Setting the keepalive starts the handshake.
func (t *Tunnel) configurePeer(p *peer) (problem string) {
	ctx, cancel := context.WithTimeout(t.ctx, lookupTimeout)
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

// hasHandshake reports whether some peer has a session that has not expired.
func (t *Tunnel) hasHandshake() bool {
	report, _ := t.device.IpcGet()
	return slices.ContainsFunc(lastHandshake.FindAllStringSubmatch(report, -1), func(match []string) bool {
		seconds, _ := strconv.ParseInt(match[1], 10, 64)
		return time.Since(time.Unix(seconds, 0)) < device.RejectAfterTime
	})
}

// State returns the state and, if that is Failed, a reason that never quotes the
// profile. A peer that goes away is noticed within three minutes.
func (t *Tunnel) State() (state State, reason string) {
	if t == nil || t.ctx.Err() != nil {
		return Off, ""
	}
	if t.hasHandshake() {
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
	// The stack panics if it sends while it closes, so stop dials and incoming packets first.
	t.work.Wait()
	_ = t.device.Down()
	t.device.Close()
}
