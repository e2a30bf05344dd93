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
)

const batchSize = 50

// followInbox looks at each stored message once. The cursor moves in the
// transaction that queues the message's run, so a crash neither loses nor repeats one.
func (a *Agent) followInbox(ctx context.Context) {
	stored, cancel := a.watch(messages.InboxTopic, settings.Topic)
	defer cancel()
	chosen, cancelChosen := a.config.DB.Watch(settings.Topic)
	defer cancelChosen()
	for ctx.Err() == nil {
		engine, more, err := a.dispatch(ctx)
		if a.complain(ctx, "reading the inbox for the agent", err); err != nil || engine == None {
			// Nothing waits for this, so a busy inbox need not pay for it at each message.
			pause(ctx, chosen, time.Second)
		}
		if err == nil && !more {
			pause(ctx, stored, time.Minute)
		}
	}
}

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
		_, view, err := a.current(ctx, tx)
		if engine = view.Engine; err == nil && engine != None {
			newest, more, err = a.handleBatch(ctx, tx, after, restored.Time)
		}
		if err == nil {
			_, err = tx.ExecContext(ctx, `UPDATE agent_cursor SET after = greatest(after, $1)`, newest)
		}
		return err
	})
	return engine, more, err
}

// handleBatch leaves out what was sent before a restore, which may have been answered since the backup.
func (a *Agent) handleBatch(ctx context.Context, tx *sqlx.Tx, after int64, restored time.Time) (last int64, more bool, err error) {
	batch, err := messages.After(ctx, tx, after, batchSize)
	if err != nil {
		return 0, false, err
	}
	limits, err := a.limitsIn(ctx, tx)
	if err != nil {
		return 0, false, err
	}
	last, known := after, map[string]*catalog.Connection{}
	for _, m := range batch {
		connection, seen := known[m.Connection]
		if !seen {
			if connection, err = catalog.Get(ctx, tx, m.Connection); err != nil && fault.Code(err) == "" {
				return 0, false, err
			}
			known[m.Connection] = connection
		}
		replayed := m.SentAt != nil && m.SentAt.Before(restored)
		if last = m.ID; !replayed && connection != nil && connection.Key == m.ConnectionKey && connection.Agent && connection.Enabled {
			if err := a.handleAlone(ctx, &arrival{Agent: a, tx: tx, m: m, connection: connection, limits: limits.Limits}); err != nil {
				return 0, false, err
			}
		}
	}
	return last, len(batch) > 0, nil
}

// handleAlone keeps one message that cannot be handled from holding up all later ones.
func (a *Agent) handleAlone(ctx context.Context, in *arrival) error {
	if _, err := in.tx.ExecContext(ctx, `SAVEPOINT message`); err != nil {
		return err
	}
	err := in.handle(ctx)
	if err == nil || ctx.Err() != nil || postgres.Unavailable(err) {
		return err
	}
	a.config.Log.Error("the agent skips a message that it cannot handle", "message", in.m.ID, "error", err)
	_, err = in.tx.ExecContext(ctx, `ROLLBACK TO SAVEPOINT message`)
	return err
}
