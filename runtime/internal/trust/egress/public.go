package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
)

// DialPublic opens a TCP connection to a public address, whether or not TLS
// will follow. It is for commands that an agent wrote, so no entry lets it reach a private one.
func (d *Dialer) DialPublic(ctx context.Context, host string, port uint16) (net.Conn, error) {
	conn, err := d.connect(ctx, nil, host, port, true)
	if refusal, refused := errors.AsType[*RefusedError](err); refused {
		refusal.Allowable = false
	}
	return conn, err
}

// Reserved reports whether the address is link-local, a cloud's metadata
// service or otherwise never to be reached, by any way out.
func Reserved(address netip.Addr) bool { return forbidden(address.Unmap()) }
