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

// silenceLimit is how long a server may say nothing. It is above the statement
// timeout, so only a frozen or unreachable server meets it.
const silenceLimit = 35 * time.Second

// sessionDefaults let a waiter outlast a frozen process that holds its lock.
var sessionDefaults = map[string]string{
	"idle_in_transaction_session_timeout": "15s",
	"lock_timeout":                        "20s",
	"statement_timeout":                   "30s",
}

// errBadURL quotes nothing, since any part of a broken URL may be the password.
var errBadURL = errors.New("the database URL must look like postgres://user:password@host:5432/database, " +
	"with characters such as @ / ? # % in the password percent-encoded (%40 %2F %3F %23 %25)")

// parseURL adds the defaults, and returns the result in both of pq's forms.
func parseURL(raw string) (string, pq.Config, error) {
	// Quotes survive in some env files.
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
		// pq would insist on TLS, where psql and every other client only prefer it.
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
			resolved, _ = net.DefaultResolver.LookupNetIP(ctx, "ip", server.Host) // A name that does not resolve leads nowhere.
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

// dialer makes connections that give up on a silent server. When a context
// ends, pq only asks the server to cancel, and goes on waiting for its answer.
type dialer struct {
	silence time.Duration // zero waits for ever
	writes  *atomic.Int64 // counts those of all its connections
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
	return &impatientConn{Conn: conn, dialer: d, fixed: d.silence == 0}, nil
}

type impatientConn struct {
	net.Conn
	dialer
	fixed bool // there is to be no deadline, or pq has set one of its own for the handshake
}

func (c *impatientConn) SetDeadline(t time.Time) error {
	c.fixed = !t.IsZero() || c.silence == 0
	return c.Conn.SetDeadline(t)
}

func (c *impatientConn) Read(p []byte) (int, error) {
	if !c.fixed {
		_ = c.SetReadDeadline(time.Now().Add(c.silence)) // On a closed connection the read fails too.
	}
	return c.Conn.Read(p)
}

func (c *impatientConn) Write(p []byte) (int, error) {
	if !c.fixed {
		_ = c.SetWriteDeadline(time.Now().Add(c.silence))
	}
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// pqConn is all that pq's connections can do.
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

// connector makes pq's connections, and corrects two things that they do.
type connector struct {
	config  pq.Config
	silence time.Duration
	mark    PoolID // zero for none
}

func (connector) Driver() driver.Driver { return pq.Driver{} }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := pq.NewConnectorConfig(c.config)
	if err != nil {
		return nil, err
	}
	writes := new(atomic.Int64)
	inner.Dialer(dialer{silence: c.silence, writes: writes})
	opened, err := inner.Connect(ctx)
	if err != nil {
		return nil, err
	}
	session := conn{opened.(pqConn), writes}
	if err := c.mark.putOn(ctx, session); err != nil {
		session.Close()
		return nil, err
	}
	return session, nil
}

type conn struct {
	pqConn
	writes *atomic.Int64
}

var errAnswerLost = fmt.Errorf("the database hung up before it answered: %w", io.ErrUnexpectedEOF)

// once keeps database/sql from repeating a statement that may have run, as it
// does at ErrBadConn, which pq returns for any hang-up. A statement with
// parameters runs at its second write: the first only has it parsed, and finds
// out a connection that was dead already. One without parameters must be safe to repeat.
func once[T any](c conn, run func() (T, error)) (T, error) {
	before := c.writes.Load()
	result, err := run()
	if errors.Is(err, driver.ErrBadConn) && c.writes.Load()-before > 1 {
		err = errAnswerLost
	}
	return result, err
}

func (c conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return once(c, func() (driver.Result, error) { return c.pqConn.ExecContext(ctx, query, args) })
}

func (c conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return once(c, func() (driver.Rows, error) { return c.pqConn.QueryContext(ctx, query, args) })
}

// BeginTx keeps pq from adding READ WRITE, which would write to a database that its operator has
// set to read-only. It never calls pq's own, which leaves state behind that a later Begin trips over.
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
