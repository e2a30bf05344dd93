// Package vpntest is the far end of a VPN for tests: a WireGuard device on
// loopback, with a web server and a DNS server that exist only inside its tunnel.
// A test that fetches Page has therefore shown that its traffic used the tunnel.
package vpntest

import (
	"crypto/ecdh"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun/netstack"

	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn/udp"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Page is served on port 80 of Address, which the tunnel's DNS server calls Name.
const (
	Address = "10.77.0.1"
	Name    = "wiki.corp.test"
	Page    = "This page exists only inside the tunnel."
)

const clientAddress = "10.77.0.2"

// Server is a running peer. It serves one tunnel at a time, as WireGuard does for one key.
type Server struct {
	// Profile connects to the server, and holds both keys.
	Profile                  string
	PrivateKey, PresharedKey string

	publicKey string
}

// Start runs a peer until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	address := netip.MustParseAddr(Address)
	link, stack, err := netstack.CreateNetTUN([]netip.Addr{address}, nil, 1420)
	testenv.Check(t, err)
	bind := &udp.Bind{Local: netip.MustParseAddr("127.0.0.1")}
	peer := device.NewDevice(link, bind, device.NewLogger(device.LogLevelSilent, ""))
	t.Cleanup(peer.Close)
	own, client, shared := newKey(), newKey(), newKey().Bytes()
	testenv.Check(t, peer.IpcSet(fmt.Sprintf("private_key=%x\npublic_key=%x\npreshared_key=%x\nallowed_ip=%s/32\n",
		own.Bytes(), client.PublicKey().Bytes(), shared, clientAddress)))
	testenv.Check(t, peer.Up())

	web := testenv.Must(stack.ListenTCPAddrPort(netip.AddrPortFrom(address, 80)))(t)
	dns := testenv.Must(stack.ListenUDPAddrPort(netip.AddrPortFrom(address, 53)))(t)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, Page) })}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(web) })
	serving.Go(func() { serveDNS(dns, address) })
	t.Cleanup(func() {
		_ = peer.Down()
		server.Close()
		dns.Close()
		serving.Wait()
	})

	s := &Server{PrivateKey: encode(client.Bytes()), PresharedKey: encode(shared), publicKey: encode(own.PublicKey().Bytes())}
	s.Profile = fmt.Sprintf("[Interface]\nPrivateKey = %s\nAddress = %s/32\nDNS = %s, corp.test\n\n"+
		"[Peer]\nPublicKey = %s\nPresharedKey = %s\nAllowedIPs = 10.77.0.0/24\nEndpoint = %s\n",
		s.PrivateKey, clientAddress, Address, s.publicKey, s.PresharedKey, bind.Address())
	return s
}

// Failing returns a profile that the server never answers, as it names the wrong public key.
func (s *Server) Failing() string {
	return strings.Replace(s.Profile, s.publicKey, encode(newKey().PublicKey().Bytes()), 1)
}

// WithoutKeys returns the profile with placeholders for both secrets.
func (s *Server) WithoutKeys() string {
	return strings.NewReplacer(s.PrivateKey, "<private key>", s.PresharedKey, "<preshared key>").Replace(s.Profile)
}

func newKey() *ecdh.PrivateKey {
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		panic(err)
	}
	return key
}

func encode(key []byte) string { return base64.StdEncoding.EncodeToString(key) }

func serveDNS(socket net.PacketConn, address netip.Addr) {
	for packet := make([]byte, 1500); ; {
		n, from, err := socket.ReadFrom(packet)
		if err != nil {
			return
		}
		var m dnsmessage.Message
		if m.Unpack(packet[:n]) != nil || len(m.Questions) != 1 {
			continue
		}
		m.Response, m.Authoritative = true, true
		if question := m.Questions[0]; !strings.EqualFold(question.Name.String(), Name+".") {
			m.RCode = dnsmessage.RCodeNameError
		} else if question.Type == dnsmessage.TypeA {
			header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
			m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: address.As4()}}}
		}
		if answer, err := m.Pack(); err == nil {
			_, _ = socket.WriteTo(answer, from)
		}
	}
}
