package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const (
	// checkTimeout bounds each wait for the server in a check of writes.
	checkTimeout = 3 * time.Second
	// A lock that is held for less than these is ordinary work, such as a vacuum or a short migration.
	tableLockPatience = time.Second
	rowLockPatience   = 3 * time.Second
)

const (
	codeReadOnly    = "25006"
	codeDiskFull    = "53100"
	codeLockTimeout = "55P03"
	codeCancelled   = "57014"
)

// ErrDiskFull is the fault for a database that has no room.
var ErrDiskFull = unavailable("the database's disk is full; free some space on it, or make it larger")

func serverCode(err error) string {
	if serverErr, ok := errors.AsType[*pq.Error](err); ok {
		return string(serverErr.Code)
	}
	return ""
}

// Outage returns the fault for an error for which Unavailable holds. Anyone may see it, since it names no address or role.
func Outage(err error) *fault.Error {
	cause := "the database cannot be reached, or does not answer in time"
	switch serverCode(err) {
	case codeReadOnly:
		cause = "the database is read-only"
	case codeDiskFull:
		cause = "the database's disk is full"
	case codeLockTimeout, codeCancelled:
		cause = "the database did not finish in time, as when a table is locked"
	}
	return unavailable("%s; try again shortly", cause).Because(err)
}

func unavailable(format string, args ...any) *fault.Error {
	return fault.New(fault.Unavailable, "unavailable", format, args...)
}

// writeCheck finds out whether the database takes writes. It needs no traffic, so it also sees them recover.
type writeCheck struct {
	// session is apart from the pool, all of which may be waiting for a lock.
	session *sqlx.DB
	// doubted is set from a write that a full disk or a read-only server refused, until a thorough check passes.
	doubted atomic.Bool
	failed  chan error
	// Anyone can ask for a check, so callers share one, and there are at most 20 a second.
	running singleflight.Group
	pace    *rate.Limiter
}

func newWriteCheck(config pq.Config, id PoolID) *writeCheck {
	config.ConnectTimeout = checkTimeout
	session := newPool(connector{config: config, timeout: checkTimeout, poolID: id}, 1)
	return &writeCheck{session: session, failed: make(chan error, 1), pace: rate.NewLimiter(20, 1)}
}

// observe takes note of a statement's result. A nil check ignores it.
func (w *writeCheck) observe(ctx context.Context, err error) {
	if w == nil || err == nil || !Unavailable(err) || errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	if code := serverCode(err); code == codeDiskFull || code == codeReadOnly {
		w.doubted.Store(true)
	}
	select {
	case w.failed <- err:
	default:
	}
}

// Failures yields the errors of statements that found the database unavailable. It drops those that its one reader is too slow for.
func (db *DB) Failures() <-chan error { return db.writes.failed }

// CheckWrites returns a fault that names the cause if the database is unreachable, read-only or locked by another program.
// It tries the disk only if thorough is set, or the pool has met a full disk since it was last tried.
func (db *DB) CheckWrites(ctx context.Context, thorough bool) error {
	w := db.writes
	_, err, _ := w.running.Do("", func() (any, error) {
		time.Sleep(w.pace.Reserve().Delay())
		thorough := w.doubted.Swap(false) || thorough
		// The session's own timeouts bound the check, which others may be waiting for.
		err := w.check(context.WithoutCancel(ctx), thorough)
		if err != nil && thorough {
			w.doubted.Store(true)
		}
		return nil, err
	})
	if err != nil && fault.Code(err) == "" {
		return Outage(err)
	}
	return err
}

func (w *writeCheck) check(ctx context.Context, thorough bool) error {
	// A session keeps the settings that it started with, so only a new one sees whether the database is read-only by now.
	if thorough {
		w.session.SetMaxIdleConns(0)
		defer w.session.SetMaxIdleConns(1)
	}
	tx, err := w.session.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // A check keeps nothing.
	var readOnly bool
	if err := tx.GetContext(ctx, &readOnly, `SELECT current_setting('transaction_read_only')::boolean`); err != nil {
		return err
	} else if readOnly {
		return unavailable("the database is read-only; use the primary server, with default_transaction_read_only off")
	}
	if err := checkTableLocks(ctx, tx); err != nil {
		return err
	}
	if err := checkRowLocks(ctx, tx); err != nil || !thorough {
		return err
	}
	return checkDisk(ctx, tx)
}

// checkTableLocks waits briefly for one of our tables, if a session holds or awaits a lock on it that excludes writers.
func checkTableLocks(ctx context.Context, tx *sqlx.Tx) error {
	var table string
	var process int
	err := tx.QueryRowContext(ctx, `
		SELECT relname, coalesce(pid, 0) FROM pg_locks, `+inSchemaSQL+` AND relation = pg_class.oid
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
			AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock') AND locktype = 'relation'
			AND relkind = 'r' AND relname = ANY($1)
		ORDER BY granted DESC, relname LIMIT 1`, ownTables()).Scan(&table, &process)
	if err != nil {
		return IfNoRows(err, nil)
	}
	_, err = tx.ExecContext(ctx, fmt.Sprintf(`SET LOCAL lock_timeout = %d; LOCK TABLE %s IN ROW EXCLUSIVE MODE`, tableLockPatience.Milliseconds(), pq.QuoteIdentifier(table)))
	if serverCode(err) == codeLockTimeout {
		return unavailable("the database's table %s is locked by PostgreSQL process %d; let that process finish, or end it", table, process)
	}
	return err
}

// checkRowLocks looks for a host's statement that another program keeps waiting. Hosts' sessions are
// known by their PoolID's lock. They are left out as the cause, since the server ends them if they stall.
func checkRowLocks(ctx context.Context, tx *sqlx.Tx) error {
	var process int
	err := tx.GetContext(ctx, &process, `
		WITH locks AS MATERIALIZED (SELECT * FROM pg_locks), hosts AS (
			SELECT pid FROM locks WHERE locktype = 'advisory' AND mode = 'ShareLock' AND granted
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		), waiting AS MATERIALIZED (
			SELECT pid FROM locks WHERE waitstart < clock_timestamp() - $1 * interval '1 second' AND pid IN (SELECT pid FROM hosts)
		)
		SELECT blocker FROM waiting, unnest(pg_blocking_pids(pid)) AS blocker WHERE blocker NOT IN (SELECT pid FROM hosts) LIMIT 1`, rowLockPatience.Seconds())
	if err != nil {
		return IfNoRows(err, nil)
	}
	return unavailable("rows in the database are locked by PostgreSQL process %d; let that process finish, or end it", process)
}

// checkDisk writes 1 MiB to a table that lasts only as long as tx. An existing table may have free pages even on a full disk.
func checkDisk(ctx context.Context, tx *sqlx.Tx) error {
	_, err := tx.ExecContext(ctx, `CREATE UNLOGGED TABLE write_check_`+rand.Text()+` AS SELECT repeat('x', 1000) FROM generate_series(1, 1024)`)
	if serverCode(err) == codeDiskFull {
		return ErrDiskFull.Because(err)
	} else if !Unavailable(err) {
		return nil // A role that may not create tables cannot try the disk.
	}
	return err
}
