// Package postgres is the host's access to PostgreSQL: a connection pool (postgres.go,
// connect.go), migrations, notifications between replicas (notify.go), a check that writes work (writes.go), and a private
// server for hosts that are given no database URL (start with cluster.go). Queries
// on the application's tables belong to the packages that own them.
//
// Every wait has a timeout, except in migrations and maintenance commands. The server
// ends slow statements, long lock waits and abandoned transactions, so that a frozen
// replica blocks no other. The client gives up on a server that stops answering.
package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	mathrand "math/rand/v2"
	"net"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const poolSize = 20

// DB is a pool of connections to one database. Outside a transaction, a statement without parameters
// is retried if the server disconnects before it answers. Use Tx for one that must not run twice.
type DB struct {
	*sqlx.DB
	config   pq.Config
	poolID   PoolID
	notifier *notifier
	writes   *writeCheck
}

// Open connects to the database at a postgres:// URL. The URL may set its own
// connect_timeout, lock_timeout and idle_in_transaction_session_timeout.
// Errors never contain the password.
func Open(ctx context.Context, url string) (*DB, error) {
	dsn, config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	poolID := newPoolID()
	writes := newWriteCheck(config, poolID)
	pool := newPool(connector{config, ioTimeout, poolID, writes}, poolSize)
	db := &DB{DB: pool, config: config, poolID: poolID, writes: writes}
	if err = db.checkServer(ctx); err == nil {
		db.notifier, err = listen(ctx, dsn)
	}
	if err != nil {
		pool.Close()
		writes.session.Close()
		return nil, fmt.Errorf("cannot use the PostgreSQL server at %s: %w", config.Host, err)
	}
	return db, nil
}

func (db *DB) checkServer(ctx context.Context) error {
	var version int
	var encoding string
	err := db.QueryRowContext(ctx, `SELECT current_setting('server_version_num')::int / 10000,
		current_setting('server_encoding')`).Scan(&version, &encoding)
	switch {
	case err != nil:
		return err
	case version < oldestMajor:
		return fmt.Errorf("it is version %d, and Bulkhead needs %d or later", version, oldestMajor)
	case encoding != "UTF8":
		return fmt.Errorf("the database's encoding is %s; create it with ENCODING 'UTF8'", encoding)
	}
	return nil
}

// Close ends every subscription and closes the pool.
func (db *DB) Close() error {
	db.notifier.close()
	return errors.Join(db.writes.session.Close(), db.DB.Close())
}

// Tx runs fn in a transaction, and commits unless fn fails or panics. fn must use
// only tx: waiting for a second connection can exhaust the pool and deadlock.
func (db *DB) Tx(ctx context.Context, fn func(*sqlx.Tx) error) error {
	err := transact(ctx, db.DB, nil, fn)
	db.writes.observe(ctx, err) // conn sees neither a prepared statement run nor the commit.
	return err
}

func transact(ctx context.Context, pool *sqlx.DB, options *sql.TxOptions, fn func(*sqlx.Tx) error) error {
	tx, err := pool.BeginTxx(ctx, options)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // After a commit there is nothing to roll back.
	if err = fn(tx); err == nil {
		err = tx.Commit()
	}
	if errors.Is(err, sql.ErrTxDone) && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// Dedicated returns a pool of one connection, for work that must not queue
// behind anything else. The caller closes it.
func (db *DB) Dedicated() *sqlx.DB {
	return newPool(connector{db.config, ioTimeout, db.poolID, db.writes}, 1)
}

func newPool(c connector, size int) *sqlx.DB {
	pool := sqlx.NewDb(sql.OpenDB(c), "postgres")
	pool.SetMaxOpenConns(size)
	pool.SetMaxIdleConns(size)
	pool.SetConnMaxIdleTime(5 * time.Minute)
	return pool
}

// Lock takes an advisory lock on the name until tx ends. It works across replicas.
func Lock(ctx context.Context, tx *sqlx.Tx, name ...any) error {
	// A statement without parameters takes one round trip instead of two.
	_, err := tx.ExecContext(ctx, `SELECT `+LockSQL(name...))
	return err
}

// LockSQL is Lock as an SQL expression, which saves a round trip as part of another statement.
func LockSQL(name ...any) string {
	return `pg_advisory_xact_lock(hashtextextended(` + pq.QuoteLiteral(Text(fmt.Sprintln(name...))) + `, 0))`
}

// KeysSQL returns the keys as an SQL array literal, so that a statement needs no parameter.
func KeysSQL(keys []int64) string {
	literal, _ := pq.Int64Array(append([]int64{}, keys...)).Value() // Encoding numbers cannot fail.
	return fmt.Sprintf(`'%s'::bigint[]`, literal)
}

// NewRevision returns a random revision of 64 hex characters.
func NewRevision() string {
	var random [32]byte
	rand.Read(random[:])
	return hex.EncodeToString(random[:])
}

// PoolID identifies one DB's sessions among all those on the server. Each session holds
// it as a shared advisory lock, so that application_name stays free for the operator to set.
type PoolID int64

func newPoolID() PoolID { return 1 + mathrand.N[PoolID](math.MaxInt64) }

// PoolID returns the id of db's sessions, including those of Dedicated.
func (db *DB) PoolID() PoolID { return db.poolID }

// tag marks a new session as the pool's and, in the same round trip, notes whether it is read-only.
func (id PoolID) tag(ctx context.Context, session conn) error {
	if id == 0 {
		return nil
	}
	readOnly, err := Changed(session.ExecContext(ctx, fmt.Sprintf(
		`SELECT pg_advisory_lock_shared(%d); SELECT WHERE current_setting('transaction_read_only')::boolean`, id), nil))
	session.readOnly.Store(readOnly)
	return err
}

// EndTransactions ends this pool's sessions whose open transaction began before the given time, on the
// database's clock. It skips sessions of another role, since the server would refuse to end them.
func (id PoolID) EndTransactions(ctx context.Context, e sqlx.ExecerContext, before time.Time) error {
	// pg_locks shows a bigint key as two halves, with objsubid 1.
	_, err := e.ExecContext(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = $1
			AND datname = current_database() AND usename = current_user AND xact_start < $2`, id, before)
	return err
}

// Unavailable reports whether an error means that the database is unreachable,
// read-only, full or too slow, so that the same request may succeed later.
func Unavailable(err error) bool {
	if serverErr, ok := errors.AsType[*pq.Error](err); ok {
		switch serverErr.Code.Class() {
		case "08", "40", "53", "57", "58": // connection, deadlock, resources, shutdown or timeout, I/O
			return true
		}
		switch serverErr.Code {
		case codeReadOnly, codeLockTimeout, "25P03": // The last is a transaction that was idle for too long.
			return true
		}
		return false
	}
	_, network := errors.AsType[*net.OpError](err)
	return network ||
		errors.Is(err, driver.ErrBadConn) ||
		errors.Is(err, sql.ErrConnDone) ||
		errors.Is(err, io.EOF) ||
		errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, context.DeadlineExceeded)
}

// LogUnexpected passes an error to a logger's method, for background work that retries by itself.
// It leaves out only what fails because ctx was cancelled, as at a stop. A timeout or an outage is logged, and the host's log folds the repeats.
func LogUnexpected(ctx context.Context, log func(string, ...any), doing string, err error) {
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		log(doing, "error", fault.Cause(err))
	}
}

// IfNoRows replaces sql.ErrNoRows with another error, or with nil. Any other error is returned unchanged.
func IfNoRows(err, replacement error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return replacement
	}
	return err
}

// First takes a query's results, and returns its first row, or missing if it found none.
func First[T any](rows []T, err, missing error) (first T, _ error) {
	if err != nil || len(rows) == 0 {
		return first, cmp.Or(err, missing)
	}
	return rows[0], nil
}

// Changed takes a statement's results, and reports whether it changed any row.
func Changed(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

// ReadOnly reports whether a write failed because the database is read-only.
func ReadOnly(err error) bool { return serverCode(err) == codeReadOnly }

// Text replaces what a text column cannot hold, NUL and invalid UTF-8, with U+FFFD.
func Text(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}

// JSON is a value in a json column.
type JSON[T any] struct{ V T }

// Value encodes it for the database.
func (j JSON[T]) Value() (driver.Value, error) {
	encoded, err := json.Marshal(j.V)
	return string(encoded), err
}

// Scan decodes a column. NULL is the zero value.
func (j *JSON[T]) Scan(column any) error {
	*j = JSON[T]{}
	switch column := column.(type) {
	case nil:
		return nil
	case []byte:
		return json.Unmarshal(column, &j.V)
	case string:
		return json.Unmarshal([]byte(column), &j.V)
	}
	return fmt.Errorf("a %T is not JSON", column)
}

// AsJSON wraps a value for a json column.
func AsJSON[T any](value T) JSON[T] { return JSON[T]{value} }
