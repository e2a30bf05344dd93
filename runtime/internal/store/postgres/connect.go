package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lib/pq"
)

// ioTimeout bounds each read from and write to the server. It is longer than the
// statement timeout, so only a frozen or unreachable server reaches it.
const ioTimeout = 35 * time.Second

// sessionDefaults make lock_timeout longer than the idle timeout, so that a transaction
// that waits for a frozen process's lock gets it when the server ends that process's session.
var sessionDefaults = map[string]string{
	"idle_in_transaction_session_timeout": "15s",
	// Compiling a query takes longer than any of the host's takes to run.
	"jit":               "off",
	"lock_timeout":      "20s",
	"statement_timeout": "30s",
}

// errBadURL does not quote the URL, since any part of a malformed one may be the password.
var errBadURL = errors.New("the database URL must look like postgres://user:password@host:5432/database, " +
	"with characters such as @ / ? # % in the password percent-encoded (%40 %2F %3F %23 %25)")

// parseURL adds the defaults, and returns the result both as a URL and as a pq.Config.
func parseURL(raw string) (string, pq.Config, error) {
	// Some readers of env files leave the quotes in the value.
	raw = strings.Trim(strings.TrimSpace(raw), `"'`)
	if !strings.HasPrefix(raw, "postgres://") && !strings.HasPrefix(raw, "postgresql://") {
		return "", pq.Config{}, errBadURL
	}
	address, err := url.Parse(raw)
	if err != nil || address.Fragment != "" || strings.Contains(address.EscapedPath(), "@") {
		return "", pq.Config{}, errBadURL
	}
	query, err := url.ParseQuery(address.RawQuery)
	if err != nil || (address.Path == "" && strings.Contains(address.RawQuery, "@")) {
		return "", pq.Config{}, errBadURL
	}
	given, err := pq.NewConfig(raw)
	if err != nil {
		return "", pq.Config{}, fmt.Errorf("the database URL cannot be used: %w", err)
	}
	if given.SSLMode == "" {
		// pq would require TLS by default, where psql only prefers it.
		query.Set("sslmode", "prefer")
	}
	if given.ConnectTimeout == 0 {
		query.Set("connect_timeout", "10")
	}
	query.Set("fallback_application_name", "bulkhead")
	for name, value := range sessionDefaults {
		if !query.Has(name) {
			query.Set(name, value)
		}
	}
	base, _, _ := strings.Cut(raw, "?")
	dsn := base + "?" + query.Encode()
	config, err := pq.NewConfig(dsn)
	return dsn, config, err
}

// Addresses returns where the URL's servers are reached by TCP, so that the dialer can keep connectors away from them.
func (db *DB) Addresses(ctx context.Context) (addresses []netip.AddrPort) {
	first := pq.ConfigMultihost{Host: db.config.Host, Hostaddr: db.config.Hostaddr, Port: db.config.Port}
	for _, server := range append([]pq.ConfigMultihost{first}, db.config.Multi...) {
		var resolved []netip.Addr
		if server.Hostaddr.IsValid() {
			resolved = []netip.Addr{server.Hostaddr}
		} else if !strings.HasPrefix(server.Host, "/") {
			resolved, _ = net.DefaultResolver.LookupNetIP(ctx, "ip", server.Host) // A connector cannot reach a name that does not resolve.
		}
		for _, address := range resolved {
			if address.IsLoopback() {
				address = netip.IPv4Unspecified() // a local server may listen on every local address
			}
			addresses = append(addresses, netip.AddrPortFrom(address, server.Port))
		}
	}
	return addresses
}

// dialer makes connections that time out on an unresponsive server. A context is not
// enough: when it ends, pq only asks the server to cancel, and keeps waiting for the answer.
type dialer struct {
	timeout time.Duration // zero means none
	writes  *atomic.Int64 // counts the writes on all of this dialer's connections
}

func (d dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

func (d dialer) DialTimeout(network, address string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return d.DialContext(ctx, network, address)
}

func (d dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &deadlineConn{Conn: conn, dialer: d, keepDeadline: d.timeout == 0}, nil
}

// deadlineConn sets a new deadline before each read and write.
type deadlineConn struct {
	net.Conn
	dialer
	keepDeadline bool // set if there is no timeout, or while pq has its own deadline for the handshake
	askedForTLS  bool // set from pq's request for TLS until the server's answer
}

// tlsRequest is the protocol's SSLRequest message, which the server answers with the byte S or N.
const tlsRequest = "\x00\x00\x00\x08\x04\xd2\x16\x2f"

func (c *deadlineConn) SetDeadline(t time.Time) error {
	c.keepDeadline = !t.IsZero() || c.timeout == 0
	return c.Conn.SetDeadline(t)
}

func (c *deadlineConn) Read(p []byte) (int, error) {
	if !c.keepDeadline {
		_ = c.SetReadDeadline(time.Now().Add(c.timeout)) // On a closed connection the read fails too.
	}
	n, err := c.Conn.Read(p)
	// With sslmode=prefer, pq dials again after a refusal, and never closes this connection.
	// The server would keep a process for it, and wait for that process when it stops.
	if c.askedForTLS {
		if c.askedForTLS = false; n == 0 || p[0] != 'S' {
			c.Close()
		}
	}
	return n, err
}

func (c *deadlineConn) Write(p []byte) (int, error) {
	if !c.keepDeadline {
		_ = c.SetWriteDeadline(time.Now().Add(c.timeout))
	}
	c.writes.Add(1)
	if string(p) == tlsRequest {
		c.askedForTLS = true
	}
	return c.Conn.Write(p)
}

// pqConn lists the driver interfaces that pq's connections implement and conn passes on.
type pqConn interface {
	driver.Conn
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

// connector opens pq connections, tags them with the pool's id, and wraps them in conn.
type connector struct {
	config  pq.Config
	timeout time.Duration
	poolID  PoolID      // zero for none
	check   *writeCheck // nil for none
}

func (connector) Driver() driver.Driver { return pq.Driver{} }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := pq.NewConnectorConfig(c.config)
	if err != nil {
		return nil, err
	}
	writes := new(atomic.Int64)
	inner.Dialer(dialer{timeout: c.timeout, writes: writes})
	opened, err := inner.Connect(ctx)
	if err != nil {
		c.check.observe(ctx, err)
		return nil, err
	}
	session := conn{opened.(pqConn), writes, c.check, new(atomic.Bool)}
	if err := c.poolID.tag(ctx, session); err != nil {
		session.Close()
		return nil, err
	}
	return session, nil
}

// conn corrects how pq reports a disconnect, and how it begins a transaction.
type conn struct {
	pqConn
	writes *atomic.Int64
	check  *writeCheck
	// readOnly is set if the session began so, or the server has refused a write.
	readOnly *atomic.Bool
}

// IsValid keeps a read-only session out of the pool. It would stay so after a failover, or after the setting is undone.
func (c conn) IsValid() bool { return !c.readOnly.Load() && c.pqConn.IsValid() }

var errAnswerLost = fmt.Errorf("the database hung up before it answered: %w", io.ErrUnexpectedEOF)

// atMostOnce stops database/sql from retrying a statement that may have run. It retries on
// ErrBadConn, which pq returns for any disconnect. A statement with parameters takes two writes,
// one to parse and one to execute, so a retry is safe only if the second has not happened.
// A statement without parameters takes one write, and must be safe to retry.
func atMostOnce[T any](ctx context.Context, c conn, run func() (T, error)) (T, error) {
	before := c.writes.Load()
	result, err := run()
	if errors.Is(err, driver.ErrBadConn) && c.writes.Load()-before > 1 {
		err = errAnswerLost
	} else if ReadOnly(err) {
		c.readOnly.Store(true)
	}
	c.check.observe(ctx, err)
	return result, err
}

func (c conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return atMostOnce(ctx, c, func() (driver.Result, error) { return c.pqConn.ExecContext(ctx, query, args) })
}

func (c conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return atMostOnce(ctx, c, func() (driver.Rows, error) { return c.pqConn.QueryContext(ctx, query, args) })
}

func (c conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	statement, err := c.pqConn.PrepareContext(ctx, query)
	c.check.observe(ctx, err)
	return statement, err
}

// BeginTx stops pq from adding READ WRITE, which would override an operator's read-only setting.
// It never calls pq's BeginTx, which leaves state behind that breaks a later Begin.
func (c conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	tx, err := c.Begin() //nolint:staticcheck // Only this form leaves the access mode to the server.
	if err != nil || options == (driver.TxOptions{}) {
		return tx, err
	}
	modes := "SET TRANSACTION"
	if level := sql.IsolationLevel(options.Isolation); level != sql.LevelDefault {
		modes += " ISOLATION LEVEL " + level.String()
	}
	if options.ReadOnly {
		modes += " READ ONLY"
	}
	if _, err := c.ExecContext(ctx, modes, nil); err != nil {
		return nil, errors.Join(err, tx.Rollback())
	}
	return tx, nil
}
