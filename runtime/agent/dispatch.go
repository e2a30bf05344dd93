package agent

import (
	"context"
	"database/sql"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

const batchSize = 50

// followInbox handles each stored message once. The cursor moves in the transaction that queues the message's run,
// so a crash neither loses nor duplicates a run.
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

// dispatch handles the next batch of messages and moves the cursor. With no engine, it only moves the cursor.
func (a *Agent) dispatch(ctx context.Context) (engine Engine, more bool, err error) {
	err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		var after, newest int64
		if err := tx.QueryRowContext(ctx, `SELECT after, (SELECT coalesce(max(id), 0) FROM inbox) FROM agent_cursor`).Scan(&after, &newest); err != nil || newest <= after {
			return err
		}
		var restored sql.NullTime
		if err := tx.QueryRowContext(ctx, `SELECT after, restored_at FROM agent_cursor FOR UPDATE`).Scan(&after, &restored); err != nil {
			return err
		}
		_, view, err := a.currentModel(ctx, tx)
		if engine = view.Engine; err != nil {
			return err
		} else if engine == None {
			return skipInbox(ctx, tx)
		}
		if newest, more, err = a.handleBatch(ctx, tx, after, restored.Time); err == nil {
			_, err = tx.ExecContext(ctx, `UPDATE agent_cursor SET after = greatest(after, $1)`, newest)
		}
		return err
	})
	return engine, more, err
}

// skipInbox moves the cursor past the messages that came with no engine set. They get no answer, but a transcript takes them in.
func skipInbox(ctx context.Context, tx *sqlx.Tx) error {
	var after, newest int64
	if err := tx.QueryRowContext(ctx, `SELECT after, (SELECT coalesce(max(id), 0) FROM inbox) FROM agent_cursor FOR UPDATE`).Scan(&after, &newest); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `UPDATE agent_cursor SET after = greatest(after, $1)`, newest); err != nil {
		return err
	}
	return session.RecordAgentOff(ctx, tx, after, newest)
}

// handleBatch skips messages that were sent before the last restore, since they may have been answered after the backup.
func (a *Agent) handleBatch(ctx context.Context, tx *sqlx.Tx, after int64, restored time.Time) (last int64, more bool, err error) {
	batch, err := messages.After(ctx, tx, after, batchSize)
	if err != nil {
		return 0, false, err
	}
	limits, err := a.readLimits(ctx, tx)
	if err != nil {
		return 0, false, err
	}
	last, connections := after, map[string]*catalog.Connection{}
	for _, m := range batch {
		connection, seen := connections[m.Connection]
		if !seen {
			if connection, err = catalog.Get(ctx, tx, m.Connection); err != nil && fault.Code(err) == "" {
				return 0, false, err
			}
			connections[m.Connection] = connection
		}
		last = m.ID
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
			return 0, false, err
		}
	}
	return last, len(batch) > 0, nil
}
