package egress

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// ErrBadProxy does not quote the address, which may hold a password.
var ErrBadProxy = errors.New("the proxy must look like http://proxy.example.com:3128, with user:password@ if it needs them")

func parseProxy(address string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(address), "/"))
	if err != nil || u.Scheme != "http" || u.Hostname() == "" || u.Path != "" {
		return nil, ErrBadProxy
	}
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80"))
	return u, nil
}

// dialViaProxy connects to an address, through the proxy if there is one and the address is public.
// The proxy is given the IP address, so that it does no lookup of its own.
func (d *Dialer) dialViaProxy(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	if d.proxy == nil || !isPublic(address.Addr()) {
		return d.network.Dial(ctx, address)
	}
	conn, err := d.dialUnchecked(ctx, d.proxy.Host, d.network.Dial)
	if err != nil {
		return nil, fmt.Errorf("the egress proxy: %w", err)
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address.String()}, Host: address.String(), Header: http.Header{}}
	if user := d.proxy.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	tunnel := &tunnelConn{conn, bufio.NewReader(conn)}
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(tunnel.reader, request) //nolint:bodyclose // The body is the tunnel.
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answered %d", response.StatusCode)
	}
	if err != nil {
		conn.Close()
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("the egress proxy did not connect to %s: %w", address, err)}
	}
	return tunnel, nil
}

// tunnelConn keeps the bytes that were buffered after the proxy's response, for servers that speak first.
type tunnelConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *tunnelConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
