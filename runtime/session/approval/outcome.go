package approval

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Settle gives a later outcome to a run's calls of a tool that had only queued or started its work. Their approvals get it too.
func Settle(ctx context.Context, db *postgres.DB, run, tool string, outcome session.CallOutcome) error {
	return db.Tx(ctx, func(tx *sqlx.Tx) error {
		var ids []string
		if err := tx.SelectContext(ctx, &ids, `
			SELECT id FROM approvals WHERE chat = (SELECT s.chat FROM runs r JOIN sessions s ON s.id = r.session WHERE r.id = $1)
				AND run = $1 AND tool = $2 AND outcome IN `+session.UnsettledSQL, run, tool); err != nil {
			return err
		}
		for _, id := range ids {
			if err := RecordOutcome(ctx, tx, id, session.CallEnding{CallOutcome: outcome}); err != nil {
				return err
			}
		}
		return session.SettleCalls(ctx, tx, run, tool, outcome)
	})
}

// RecordOutcome notes how the call of an approval ended. All who can list the approval are shown it.
func RecordOutcome(ctx context.Context, tx *sqlx.Tx, id string, ending session.CallEnding) error {
	_, err := update(ctx, tx, id, `outcome = $2, send = $3`, `outcome <> $2`, ending.CallOutcome, ending.Send)
	return err
}

// OnlyAskedSince reports whether a run has asked for a tool's approval since a time, and has got no further than asking.
func OnlyAskedSince(ctx context.Context, q sqlx.QueryerContext, run, tool string, since time.Time) (asked bool, err error) {
	err = sqlx.GetContext(ctx, q, &asked, `
		SELECT coalesce(bool_and(tool = $2 AND status IN ('pending', 'approved') AND NOT used AND NOT queued), false) FROM approvals
		WHERE chat = (SELECT s.chat FROM runs r JOIN sessions s ON s.id = r.session WHERE r.id = $1) AND run = $1 AND created_at >= $3`, run, tool, since)
	return asked, err
}
