package maintenance

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

const (
	// pagesAtOnce is how much of a table one statement searches: 2 MiB.
	pagesAtOnce = 256
	// A transaction deletes at most this many rows, so that it holds no lock for long.
	sweepBatch, heavyBatch = 5000, 250
)

// Sweep is the result of one pass over every table.
type Sweep struct {
	BeganAt time.Time `db:"began_at" json:"began_at"`
	EndedAt time.Time `db:"ended_at" json:"ended_at"`
	// Tables has those that lost rows, or failed.
	Tables []SweptTable `db:"-" json:"tables"`
}

// SweptTable is what a sweep did to one kind of record. It may have removed some before it failed.
type SweptTable struct {
	Table   string `json:"table"`
	What    string `json:"what"`
	Removed int    `json:"removed"`
	Error   string `json:"error,omitempty"`
}

// Cleanup is how the deletion of data stands.
type Cleanup struct {
	// Last is absent until a sweep has ended.
	Last    *Sweep `json:"last,omitempty"`
	Running bool   `json:"running"`
	// RemainingFolders has the oldest 100.
	RemainingFolders []RemainingFolder `json:"remaining_folders"`
}

// Cleanup returns the last sweep of any replica, and the erased folders that are still there.
func (s *Service) Cleanup(ctx context.Context) (c Cleanup, err error) {
	if c.Running, err = s.config.Keeper.Claimed(ctx, "retention"); err != nil {
		return c, err
	}
	var row struct {
		Sweep
		Stored postgres.JSON[[]SweptTable] `db:"tables"`
	}
	if err := s.config.DB.GetContext(ctx, &row, `SELECT began_at, ended_at, tables FROM last_sweep`); err == nil {
		row.Tables, c.Last = row.Stored.V, &row.Sweep
	} else if !errors.Is(err, sql.ErrNoRows) {
		return c, err
	}
	c.RemainingFolders = []RemainingFolder{}
	err = s.config.DB.SelectContext(ctx, &c.RemainingFolders, `SELECT chat_id, erased_at, error FROM erased_chats WHERE error <> '' ORDER BY erased_at LIMIT 100`)
	return c, err
}

// errRetentionChanged ends a sweep, since what it would delete may be wanted again.
var errRetentionChanged = errors.New("the retention has changed")

// sweepIfDue sweeps, on one replica at a time, after a change of the retention, an hour after the last sweep, and five minutes after one that failed.
func (s *Service) sweepIfDue(ctx context.Context) error {
	release, err := s.config.Keeper.Claim(ctx, "retention")
	if errors.Is(err, lease.ErrClaimed) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	r, err := s.Retention(ctx)
	if err != nil {
		return err
	}
	var began time.Time
	if err := s.config.DB.GetContext(ctx, &began, `
		SELECT now() WHERE NOT EXISTS (SELECT FROM last_sweep
			WHERE revision = $1 AND ended_at > now() - CASE WHEN failed THEN interval '5 minutes' ELSE interval '1 hour' END)`, r.Revision); err != nil {
		return postgres.IfNoRows(err, nil)
	}
	tables, failed := []SweptTable{}, false
	for _, e := range r.expiries() {
		if e.days == 0 {
			continue
		}
		removed, err := s.sweepTable(ctx, e, began.AddDate(0, 0, -int(e.days)), r.Revision)
		swept := SweptTable{Table: e.table, What: e.what, Removed: removed}
		if errors.Is(err, errRetentionChanged) || ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			s.config.Log.Warn("retention failed for one table, and goes on with the others", "table", e.table, "error", err)
			swept.Error, failed = sweepFailure(err), true
		}
		if removed > 0 || err != nil {
			tables = append(tables, swept)
		}
	}
	if _, err := s.config.DB.ExecContext(ctx, `
		INSERT INTO last_sweep (revision, began_at, failed, tables) VALUES ($1, $2, $3, $4)
		ON CONFLICT (only_row) DO UPDATE SET revision = $1, began_at = $2, ended_at = now(), failed = $3, tables = $4`,
		r.Revision, began, failed, postgres.AsJSON(tables)); err != nil {
		return err
	}
	return event.Publish(ctx, s.config.DB, event.Event{Kind: event.Setting, Subject: "retention/sweep"})
}

// sweepFailure words an error for the Host page.
func sweepFailure(err error) string {
	refusal, refused := errors.AsType[*pq.Error](err)
	switch {
	case !refused:
		return "the database did not answer; the host's log has the cause"
	case refusal.Code == "55P03":
		return "something else holds a lock on this table, or on one that is needed with it"
	case refusal.Code == "57014":
		return "the database took too long"
	}
	return "the database refused: " + refusal.Message
}

func (s *Service) sweepTable(ctx context.Context, e expiry, cutoff time.Time, revision string) (removed int, err error) {
	size := sweepBatch
	if e.heavy {
		size = heavyBatch
	}
	for rows, err := range s.expired(ctx, e, cutoff) {
		if err != nil {
			return removed, err
		}
		for batch := range slices.Chunk(rows, size) {
			var deleted int
			if err := s.sweepTx(ctx, func(tx *sqlx.Tx) error {
				r, err := s.retention.In(ctx, tx, "")
				if err != nil || inForce(r).Revision != revision {
					return cmp.Or(err, errRetentionChanged)
				}
				deleted, err = e.delete(ctx, tx, cutoff, batch)
				return err
			}); err != nil {
				return removed, err
			}
			removed += deleted
		}
	}
	return removed, nil
}

// sweepTx gives up soon on a lock. It also makes every lookup use its index, since a table's statistics may be
// from when it was small. The cost that this puts on a plan would set off the compiler, so that is off.
func (s *Service) sweepTx(ctx context.Context, fn func(*sqlx.Tx) error) error {
	return s.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if _, err := tx.ExecContext(ctx, `SET LOCAL lock_timeout = '2s'; SET LOCAL enable_seqscan = off; SET LOCAL jit = off`); err != nil {
			return err
		}
		return fn(tx)
	})
}

// selectExpired selects the addresses of the expired rows among those at the given addresses. It reads no other rows of the table.
func (e expiry) selectExpired(addresses string) string {
	return `SELECT address FROM (SELECT ctid AS address, * FROM ` + e.table + ` WHERE ` + addresses + ` OFFSET 0) old
		WHERE ` + e.timeColumn + ` < $1::timestamptz AND NOT (` + e.keep + `)`
}

// expired yields the addresses of a table's expired rows. It goes through the table's pages once, a few at a time,
// so a row that is kept is judged once. A row that is written meanwhile may wait for the next sweep.
func (s *Service) expired(ctx context.Context, e expiry, cutoff time.Time) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		var pages int64
		if err := s.sweepTx(ctx, func(tx *sqlx.Tx) error {
			return tx.GetContext(ctx, &pages, `SELECT pg_relation_size($1::regclass) / current_setting('block_size')::int`, e.table)
		}); err != nil {
			yield(nil, err)
			return
		}
		for page := int64(0); page < pages; page += pagesAtOnce {
			var rows []string
			err := s.sweepTx(ctx, func(tx *sqlx.Tx) error {
				return tx.SelectContext(ctx, &rows, e.selectExpired(`ctid >= $2::tid AND ctid < $3::tid`),
					cutoff, fmt.Sprintf("(%d,0)", page), fmt.Sprintf("(%d,0)", page+pagesAtOnce))
			})
			if !yield(rows, err) || err != nil {
				return
			}
		}
	}
}

// delete removes those of the rows that are not in use, and audits their number in the same transaction.
func (e expiry) delete(ctx context.Context, tx *sqlx.Tx, cutoff time.Time, rows pq.StringArray) (deleted int, err error) {
	var locked pq.StringArray
	if err := tx.GetContext(ctx, &locked, `SELECT ARRAY(SELECT ctid FROM `+e.table+` WHERE ctid = ANY($1::tid[]) FOR UPDATE SKIP LOCKED)`, rows); err != nil {
		return 0, err
	}
	statement := `DELETE FROM ` + e.table
	if e.blank != "" {
		statement = `UPDATE ` + e.table + ` SET ` + e.blank
	}
	// The rows are judged again under the locks, since a session may have got a new run just before them.
	if err := tx.GetContext(ctx, &deleted, `
		WITH gone AS (`+statement+` WHERE ctid = ANY(ARRAY(`+e.selectExpired(`ctid = ANY($2::tid[])`)+`)) RETURNING 1)
		SELECT count(*) FROM gone`, cutoff, locked); err != nil || deleted == 0 {
		return 0, err
	}
	return deleted, audit.Record(ctx, tx, access.Host, "retention.sweep", e.table, audit.Detail{"deleted": deleted, "older_than_days": e.days})
}
