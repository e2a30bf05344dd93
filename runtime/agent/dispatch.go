package agent

import (
	"context"
	"database/sql"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// One transaction takes up to intakeSize messages into the backlog, and handles up to batchSize of the backlog.
const (
	intakeSize = 10_000
	batchSize  = 25
)

// followInbox handles each stored message once. A message leaves the backlog in the transaction that queues its
// run, so a crash neither loses nor duplicates a run.
func (a *Agent) followInbox(ctx context.Context) {
	wake, cancel := a.config.DB.WatchAll(messages.InboxTopic, settings.Topic)
	defer cancel()
	settingsChanged, cancelSettings := a.config.DB.Watch(settings.Topic)
	defer cancelSettings()
	for ctx.Err() == nil {
		engine, more, err := a.dispatch(ctx)
		postgres.LogUnexpected(ctx, a.config.Log.Error, "reading the inbox for the agent", err)
		if err != nil || engine == None {
			// Back off after an error. Do the same with no engine, so that a busy inbox does not move the cursor at every message.
			settingsChanged.WaitAtMost(ctx, time.Second)
		}
		if err == nil && !more {
			wake.WaitAtMost(ctx, time.Minute)
		}
	}
}

// dispatch moves the cursor, and handles the next batch of messages. With no engine, it only moves the cursor.
func (a *Agent) dispatch(ctx context.Context) (engine Engine, more bool, err error) {
	err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := tx.GetContext(ctx, &more, `SELECT after < (SELECT coalesce(max(id), 0) FROM inbox) OR EXISTS (SELECT FROM backlog) FROM agent_cursor`); err != nil || !more {
			return err
		}
		var after int64
		var restored sql.NullTime
		if err := tx.QueryRowContext(ctx, `SELECT after, restored_at FROM agent_cursor FOR UPDATE`).Scan(&after, &restored); err != nil {
			return err
		}
		var err error
		if engine, err = a.engine(ctx, tx); err != nil {
			return err
		} else if engine == None {
			more = false
			return skipInbox(ctx, tx)
		}
		if err := takeIn(ctx, tx, after); err != nil {
			return err
		}
		batch, err := nextBatch(ctx, tx)
		if err != nil {
			return err
		}
		return a.handleBatch(ctx, tx, batch, restored.Time)
	})
	return engine, more, err
}

// takeIn moves the cursor, and puts the messages that it passes into the backlog. Those of a connection whose agent is
// switched off are marked at once, so that they take no place in a batch.
func takeIn(ctx context.Context, tx *sqlx.Tx, after int64) error {
	_, err := tx.ExecContext(ctx, `
		WITH taken AS (
			SELECT id, connection_key, EXISTS (SELECT FROM connections WHERE key = connection_key AND NOT agent) AS agent_off
			FROM inbox WHERE id > $1 ORDER BY id LIMIT $2 FOR KEY SHARE
		), waiting AS (
			INSERT INTO backlog SELECT id, connection_key FROM taken WHERE NOT agent_off
		), marked AS (
			INSERT INTO inputs SELECT id, $3 FROM taken WHERE agent_off ON CONFLICT DO NOTHING
		)
		UPDATE agent_cursor SET after = greatest(after, (SELECT max(id) FROM taken))`, after, intakeSize, session.SkippedAgentOff)
	return err
}

// skipInbox moves the cursor past the messages that came with no engine set. They get no answer, but a transcript takes them in.
func skipInbox(ctx context.Context, tx *sqlx.Tx) error {
	var after, newest int64
	if err := tx.QueryRowContext(ctx, `SELECT after, (SELECT coalesce(max(id), 0) FROM inbox) FROM agent_cursor FOR UPDATE`).Scan(&after, &newest); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `WITH skipped AS (DELETE FROM backlog) UPDATE agent_cursor SET after = greatest(after, $1)`, newest); err != nil {
		return err
	}
	return session.RecordAgentOff(ctx, tx, after, newest)
}

// nextBatch takes messages off the backlog, oldest first. Each connection's first comes before any connection's second.
func nextBatch(ctx context.Context, tx *sqlx.Tx) ([]messages.Message, error) {
	var ids []int64
	// The recursion steps from one connection to the next in the index, so a long backlog costs no more than a short one.
	if err := tx.SelectContext(ctx, &ids, `
		WITH RECURSIVE waiting AS (
			SELECT min(connection_key) AS key FROM backlog
			UNION ALL SELECT (SELECT min(connection_key) FROM backlog WHERE connection_key > key) FROM waiting WHERE key IS NOT NULL
		)
		SELECT message FROM waiting, LATERAL (SELECT message FROM backlog WHERE connection_key = key ORDER BY message LIMIT $1) oldest
		ORDER BY row_number() OVER (PARTITION BY key ORDER BY message), message LIMIT $1`, batchSize); err != nil {
		return nil, err
	}
	batch, err := messages.GetMany(ctx, tx, ids)
	if err != nil || len(batch) == 0 {
		return nil, err
	}
	// Large messages end a batch early.
	_, err = tx.ExecContext(ctx, `DELETE FROM backlog WHERE message = ANY($1) AND message <= $2`, pq.Array(ids), batch[len(batch)-1].ID)
	return batch, err
}

// handleBatch skips messages that were sent before the last restore, since they may have been answered after the backup.
func (a *Agent) handleBatch(ctx context.Context, tx *sqlx.Tx, batch []messages.Message, restored time.Time) error {
	limits, err := a.readLimits(ctx, tx)
	if err != nil {
		return err
	}
	connections := map[string]*catalog.Connection{}
	for _, m := range batch {
		connection, seen := connections[m.Connection]
		if !seen {
			if connection, err = catalog.Get(ctx, tx, m.Connection); err != nil && fault.Code(err) == "" {
				return err
			}
			connections[m.Connection] = connection
		}
		in := &incoming{Agent: a, tx: tx, m: m, connection: connection, limits: limits.Limits, record: session.Input{Message: m.ID}}
		switch {
		case connection == nil || connection.Key != m.ConnectionKey || connection.Agent && !connection.Enabled:
			err = in.skip(ctx, session.SkippedDisabled)
		case !connection.Agent:
			err = session.RecordAgentOff(ctx, tx, m.ID-1, m.ID)
		case m.SentAt != nil && m.SentAt.Before(restored):
			err = in.skip(ctx, session.SkippedReplayed)
		default:
			err = in.handleAlone(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
