// Package postgres is the host's one piece of shared state: a pool with
// timeouts, migrations, notices between replicas, and a private cluster for
// hosts that are given no server. It holds no SQL about any other subject.
//
// Every wait is bounded. The server ends slow statements, long waits for locks
// and abandoned transactions, so that a frozen replica blocks nobody; the
// client gives up on a server that has gone silent.
package postgres

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
)

const poolSize = 20

// DB is a pool of connections to one database. A statement outside a transaction
// is sent again if the server hangs up before its answer, so one that must not run twice needs Tx.
type DB struct {
	*sqlx.DB
	config  pq.Config
	mark    PoolID
	notices *notices
}

// Open connects to the database at a postgres:// URL. The URL may set its own
// connect_timeout, lock_timeout and idle_in_transaction_session_timeout.
// Errors never hold the password.
func Open(ctx context.Context, url string) (*DB, error) {
	dsn, config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	mark := newMark()
	pool := newPool(connector{config, silenceLimit, mark}, poolSize)
	db := &DB{DB: pool, config: config, mark: mark}
	if err = db.checkServer(ctx); err == nil {
		db.notices, err = listen(ctx, dsn)
	}
	if err != nil {
		pool.Close()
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
	db.notices.close()
	return db.DB.Close()
}

// Tx runs fn in a transaction, and commits unless fn fails or panics. While it
// runs, fn must use only tx: waiting for a second connection can drain the pool.
func (db *DB) Tx(ctx context.Context, fn func(*sqlx.Tx) error) error {
	return transact(ctx, db.DB, nil, fn)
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
	return newPool(connector{db.config, silenceLimit, db.mark}, 1)
}

func newPool(c connector, size int) *sqlx.DB {
	pool := sqlx.NewDb(sql.OpenDB(c), "postgres")
	pool.SetMaxOpenConns(size)
	pool.SetMaxIdleConns(size)
	pool.SetConnMaxIdleTime(5 * time.Minute)
	return pool
}

// Lock makes transactions that name the same thing take turns, across replicas.
func Lock(ctx context.Context, tx *sqlx.Tx, name ...any) error {
	// A statement without parameters takes one round trip instead of two.
	_, err := tx.ExecContext(ctx, `SELECT `+LockSQL(name...))
	return err
}

// LockSQL is Lock as an expression, for a statement that cannot spare the round trip.
func LockSQL(name ...any) string {
	return `pg_advisory_xact_lock(hashtextextended(` + pq.QuoteLiteral(Text(fmt.Sprintln(name...))) + `, 0))`
}

// KeysSQL writes keys as an array, for a statement that then needs no parameter.
func KeysSQL(keys []int64) string {
	literal, _ := pq.Int64Array(append([]int64{}, keys...)).Value() // numbers cannot fail
	return fmt.Sprintf(`'%s'::bigint[]`, literal)
}

// NewRevision returns a revision: 64 hex characters, derived from nothing.
func NewRevision() string {
	var random [32]byte
	rand.Read(random[:])
	return hex.EncodeToString(random[:])
}
