package messages

import (
	"context"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// failingStrikes is how many strikes, with no success between them, make a destination failing.
const failingStrikes = 3

// SendsFailingSQL selects (connection_key, generation) for each connection whose sends are failing under that generation of its settings.
var SendsFailingSQL = `(SELECT connection_key, generation FROM send_failures WHERE strikes >= ` + strconv.Itoa(failingStrikes) + `)`

// SendFailure says why a destination's sends are failing.
type SendFailure struct {
	Key int64 `db:"connection_key"`
	// Reason is the latest attempt's. It may quote the connector.
	Reason string    `db:"reason"`
	Since  time.Time `db:"since"`
}

// SendFailures returns, by key, those of the listed connections whose sends are failing under their present settings.
func SendFailures(ctx context.Context, q sqlx.QueryerContext, keys []int64) (map[int64]SendFailure, error) {
	var rows []SendFailure
	err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT connection_key, reason, since FROM send_failures f JOIN connections c ON key = connection_key AND c.generation = f.generation
		WHERE key = ANY($1) AND strikes >= $2`, pq.Array(keys), failingStrikes)
	failures := make(map[int64]SendFailure, len(rows))
	for _, row := range rows {
		failures[row.Key] = row
	}
	return failures, err
}

// strikes weighs what a failed attempt says about its destination. A platform's permanent refusal may concern one
// recipient, who has blocked the bot, say. But some platforms refuse a revoked token in just the same way.
func strikes(result driver.Result) int {
	switch {
	case result.Outcome != driver.Failed || result.Unauthorized:
		return failingStrikes
	case result.Answered:
		return 1
	}
	return 0
}

// recordHealth applies an attempt's result to the destination's health, and tells the pages if that has changed.
func (s *sender) recordHealth(ctx context.Context, tx *sqlx.Tx, result driver.Result) error {
	var changed bool
	var err error
	if result.Outcome == driver.Sent {
		// This runs for every part, and a statement without parameters takes one round trip.
		err = tx.GetContext(ctx, &changed, `DELETE FROM send_failures WHERE connection_key = `+strconv.FormatInt(s.Key, 10)+` RETURNING true`)
	} else if weight := strikes(result); weight > 0 {
		err = tx.GetContext(ctx, &changed, `
			INSERT INTO send_failures AS f (connection_key, generation, reason, strikes) VALUES ($1, $2, $3, $4)
			ON CONFLICT (connection_key) DO UPDATE SET generation = $2, reason = $3, strikes = least(f.strikes + $4, $5)
			WHERE f.strikes < $5 OR f.reason <> $3 OR f.generation <> $2
			RETURNING true`, s.Key, s.Generation, postgres.Text(result.Reason), weight, failingStrikes)
	}
	if !changed {
		return postgres.IfNoRows(err, nil)
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Status, ConnectionKey: s.Key})
}

// forgetEarlierSettings clears a failure from before the latest save, which may have mended it, and ends the waits that it caused.
func (s *sender) forgetEarlierSettings(ctx context.Context) error {
	_, err := s.db.ExecContext(ctx, `
		WITH forgotten AS (DELETE FROM send_failures WHERE connection_key = $1 AND generation < $2 RETURNING true)
		UPDATE outbox SET due_at = now() WHERE connection_key = $1 AND due_at > now() AND EXISTS (SELECT FROM forgotten)`, s.Key, s.Generation)
	return err
}

func forgetFormerFailures(ctx context.Context, db *postgres.DB) error {
	_, err := db.ExecContext(ctx, `DELETE FROM send_failures WHERE NOT EXISTS (SELECT FROM connections WHERE key = connection_key)`)
	return err
}
