package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Transport is one connection's dialer, with its own allowed addresses, trusted certificates and pool
// of HTTP connections. It ignores HTTP_PROXY and similar variables.
type Transport struct {
	dialer *Dialer
	allow  []string
	roots  *x509.CertPool
	pool   *http.Transport
}

// Transport returns a transport that may also reach the host:port entries, and also trusts the certificates in caPEM.
func (d *Dialer) Transport(allow []string, caPEM string) (*Transport, error) {
	allow, err := normalizeEntries(allow)
	if err != nil {
		return nil, err
	}
	t := &Transport{dialer: d, allow: append(allow, d.allow...)}
	if caPEM != "" {
		if t.roots, err = x509.SystemCertPool(); err != nil {
			return nil, err
		}
		if !t.roots.AppendCertsFromPEM([]byte(caPEM)) {
			return nil, errNoCertificate
		}
	}
	t.pool = &http.Transport{
		DialContext:            t.dialAddress(false),
		DialTLSContext:         t.dialAddress(true),
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: 64 << 10,
	}
	return t, nil
}

// RoundTrip sends one request, and follows no redirect.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) { return t.pool.RoundTrip(r) }

func (t *Transport) dialAddress(secure bool) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		host, portText, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		port, err := strconv.ParseUint(portText, 10, 16)
		if err != nil {
			return nil, err
		}
		return t.Dial(ctx, strings.ToLower(host), uint16(port), secure)
	}
}

// Dial opens a connection, with TLS if secure. A refusal by policy is a *RefusedError.
func (t *Transport) Dial(ctx context.Context, host string, port uint16, secure bool) (net.Conn, error) {
	conn, err := t.dialer.connect(ctx, t.allow, host, port, secure)
	if err != nil || !secure {
		return conn, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	encrypted := tls.Client(conn, &tls.Config{ServerName: host, RootCAs: t.roots})
	if err := encrypted.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return encrypted, nil
}

// Close closes idle connections.
func (t *Transport) Close() { t.pool.CloseIdleConnections() }

var errNoCertificate = errors.New("it must be a certificate in PEM form, from -----BEGIN CERTIFICATE----- to its END line")

// CheckCA validates the PEM certificates that a connection is to trust.
func CheckCA(caPEM string) error {
	switch {
	case strings.Contains(caPEM, "PRIVATE KEY-----"):
		return errors.New("it holds a private key; paste only the certificate")
	case caPEM != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(caPEM)):
		return errNoCertificate
	}
	return nil
}
