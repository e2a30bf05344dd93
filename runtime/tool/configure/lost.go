package configure

import (
	"context"
	"fmt"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// A request's settings die with its replica. Its row in configuration_requests lets another replica tell the chat.

func (q *Queue) insertRow(ctx context.Context, r *request) error {
	replica, err := q.config.Keeper.Replica(ctx)
	if err == nil {
		_, err = q.config.DB.ExecContext(ctx, `INSERT INTO configuration_requests (id, replica, run, connection) VALUES ($1, $2, $3, $4)`,
			r.RequestID, replica, r.run.ID, r.ConnectionID)
	}
	return err
}

// markSaving returns sql.ErrNoRows if this replica was taken for dead, and the chat was told that nothing was saved.
func (q *Queue) markSaving(ctx context.Context, r *request) error {
	return q.config.DB.GetContext(ctx, new(string), `UPDATE configuration_requests SET saving = true WHERE id = $1 RETURNING id`, r.RequestID)
}

// deleteRow reports whether the chat has been told that the request was lost.
func (q *Queue) deleteRow(ctx context.Context, r *request) (told bool) {
	var deleted []string
	err := q.config.DB.SelectContext(ctx, &deleted, `DELETE FROM configuration_requests WHERE id = $1 RETURNING id`, r.RequestID)
	postgres.LogUnexpected(ctx, q.config.Log.Warn, "ending a configuration request", err)
	return err == nil && len(deleted) == 0
}

// reportLost tells each chat whose request was held by a replica that has died.
func (q *Queue) reportLost(ctx context.Context) {
	var lost []struct {
		Run, Connection string
		Saving          bool
	}
	postgres.LogUnexpected(ctx, q.config.Log.Warn, "looking for lost configuration requests", q.config.DB.SelectContext(ctx, &lost,
		`DELETE FROM configuration_requests WHERE replica NOT IN `+lease.LiveReplicasSQL+` RETURNING run, connection, saving`))
	ctx = context.WithoutCancel(ctx)
	for _, r := range lost {
		q.config.Log.Warn("a configuration request was lost with its replica", "connection", r.Connection, "may_be_saved", r.Saving)
		by := access.Host
		if run, err := q.config.Sessions.Run(ctx, q.config.DB, r.Run); err == nil {
			by = run.Caller()
		}
		status, outcome, text := Cancelled, session.CallOutcome("not_saved"), "was **not saved**, because the host stopped unexpectedly. Ask for it again"
		if r.Saving {
			status, outcome, text = "UNKNOWN", "may_be_saved", "**may not have been saved**, because the host stopped unexpectedly. Its page under Connections shows its settings"
		}
		q.record(ctx, by, r.Connection, status, "HOST_DIED")
		q.tell(ctx, r.Run, outcome, fmt.Sprintf("The connection `%s` %s.", r.Connection, text))
	}
}
