package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/lib/pq"
)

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
