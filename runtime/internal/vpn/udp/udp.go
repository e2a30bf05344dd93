// Package udp carries WireGuard's packets over one socket. The library's own
// transport always listens on every interface, and holds 16 MiB of buffers for each device.
package udp

import (
	"net"
	"net/netip"
	"sync/atomic"

	"golang.zx2c4.com/wireguard/conn"
)

// Bind implements conn.Bind.
type Bind struct {
	// Local is the address to listen on. The zero value stands for all of them.
	Local  netip.Addr
	socket atomic.Pointer[net.UDPConn]
}

// Open starts listening. Port 0 picks a free one.
func (b *Bind) Open(port uint16) ([]conn.ReceiveFunc, uint16, error) {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: b.Local.AsSlice(), Port: int(port)})
	if err != nil {
		return nil, 0, err
	}
	b.socket.Store(socket)
	receive := func(packets [][]byte, sizes []int, senders []conn.Endpoint) (int, error) {
		n, from, err := socket.ReadFromUDPAddrPort(packets[0])
		if err != nil {
			return 0, err
		}
		sizes[0], senders[0] = n, &conn.StdNetEndpoint{AddrPort: netip.AddrPortFrom(from.Addr().Unmap(), from.Port())}
		return 1, nil
	}
	return []conn.ReceiveFunc{receive}, b.Address().Port(), nil
}

// Address is where an open Bind listens.
func (b *Bind) Address() netip.AddrPort { return b.socket.Load().LocalAddr().(*net.UDPAddr).AddrPort() }

// Close stops listening.
func (b *Bind) Close() error {
	if socket := b.socket.Swap(nil); socket != nil {
		return socket.Close()
	}
	return nil
}

// Send sends each packet as a datagram.
func (b *Bind) Send(packets [][]byte, to conn.Endpoint) error {
	socket := b.socket.Load()
	if socket == nil {
		return net.ErrClosed
	}
	for _, packet := range packets {
		if _, err := socket.WriteToUDPAddrPort(packet, to.(*conn.StdNetEndpoint).AddrPort); err != nil {
			return err
		}
	}
	return nil
}

// ParseEndpoint reads an address and a port.
func (*Bind) ParseEndpoint(text string) (conn.Endpoint, error) {
	address, err := netip.ParseAddrPort(text)
	return &conn.StdNetEndpoint{AddrPort: address}, err
}

// SetMark does nothing, since no routing table is involved.
func (*Bind) SetMark(uint32) error { return nil }

// BatchSize is how many packets are read at once.
func (*Bind) BatchSize() int { return 1 }
