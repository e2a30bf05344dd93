package postgres

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/jmoiron/sqlx"
)

// PoolID tells one DB's sessions from all others on the server. Each of them holds
// it as a shared advisory lock, which leaves application_name to the operator.
type PoolID int64

func newMark() PoolID { return 1 + rand.N[PoolID](math.MaxInt64) }

// PoolID returns the mark of db's pools.
func (db *DB) PoolID() PoolID { return db.mark }

func (m PoolID) putOn(ctx context.Context, session conn) error {
	if m == 0 {
		return nil
	}
	_, err := session.ExecContext(ctx, fmt.Sprintf(`SELECT pg_advisory_lock_shared(%d)`, m), nil)
	return err
}

// EndTransactions ends the marked sessions that are still in a transaction from before a time on the
// database's clock. It leaves those of another role, since the server would refuse to end them.
func (m PoolID) EndTransactions(ctx context.Context, e sqlx.ExecerContext, before time.Time) error {
	// pg_locks shows a bigint key as two halves, with objsubid 1.
	_, err := e.ExecContext(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = $1
			AND datname = current_database() AND usename = current_user AND xact_start < $2`, m, before)
	return err
}
