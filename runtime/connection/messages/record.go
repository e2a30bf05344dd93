package messages

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// record stores the delivery as it stands. It waits out a database that is away,
// since what it knows of a part that has left is known nowhere else.
func (s *sender) record(ctx context.Context, d *delivery) error {
	for {
		err := s.db.Tx(ctx, func(tx *sqlx.Tx) error { return s.write(ctx, tx, d) })
		if err == nil {
			d.newParts, d.moves = nil, nil
		}
		if !postgres.Unavailable(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(250 * time.Millisecond):
		}
	}
}

func (s *sender) write(ctx context.Context, tx *sqlx.Tx, d *delivery) error {
	if epochs, err := lease.Epochs(ctx, tx, []int64{s.key}); err != nil {
		return err
	} else if epochs[s.key] != s.epoch {
		return driver.ErrFenced
	}
	if d.Status != Queued {
		if err := lockQueue(ctx, tx, s.key, d.Queue); err != nil {
			return err
		}
	}
	if err := recordMoves(ctx, tx, s.key, d.moves); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		WITH settled AS (
			UPDATE outbox SET status = $2, reason = $3, message_ids = $4, tries = $5, in_doubt = $6,
				parts = CASE WHEN $2 = 'queued' THEN coalesce($7, parts) END,
				due_at = CASE WHEN $2 = 'queued' THEN clock_timestamp() + $8 * interval '1 second' END
			WHERE id = $1 AND status = 'queued' RETURNING status
		)
		UPDATE outbox SET due_at = now() WHERE EXISTS (SELECT FROM settled WHERE status <> 'queued') AND id = (
			SELECT id FROM outbox WHERE connection_key = $9 AND queue = $10 AND status = 'queued' AND id > $1 ORDER BY id LIMIT 1)`,
		d.ID, d.Status, postgres.Text(d.Reason), d.MessageIDs, d.Tries, d.InDoubt, d.newParts, d.retryIn.Seconds(), s.key, d.Queue); err != nil {
		return err
	}
	if d.Status == Queued && d.retryIn == 0 {
		return nil
	}
	return postgres.Notify(ctx, tx, OutboxTopic, "")
}
