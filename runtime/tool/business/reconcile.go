package business

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// Reconciliation is what an operator saw in the business system.
type Reconciliation struct {
	TookEffect bool `json:"took_effect"`
}

// Reconcile ends an uncertain write as an operator found it. Nothing is sent, and its id stays used.
func (h *Hub) Reconcile(ctx context.Context, by access.Caller, entry int64, f Reconciliation) error {
	state, text := Failed, "An operator checked in the business system: the write did not take effect."
	if f.TookEffect {
		state, text = Executed, "An operator checked in the business system: the write took effect."
	}
	return h.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		r := &record{content: []byte(text)}
		switch err := tx.GetContext(ctx, r, `SELECT owner, id, route, tool, `+currentState+` AS state FROM invocations WHERE seq = $1 FOR UPDATE`, entry); {
		case errors.Is(err, sql.ErrNoRows) || err == nil && !by.Scope.Routes.Contains(r.Route):
			return fault.New(fault.NotFound, "not_found", "the journal has no such entry")
		case err != nil:
			return err
		case r.State != ReconciliationRequired:
			return fault.New(fault.Conflict, "not_uncertain", "this call is %s, so there is nothing to reconcile", r.State)
		}
		if _, err := tx.ExecContext(ctx, `UPDATE invocations SET state = $2, reason = 'reconciled', sealed = $3 WHERE seq = $1`, entry, state, h.seal(r)); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "invocation.reconcile", r.Tool, audit.Detail{"invocation_id": r.ID, "route": r.Route, "took_effect": f.TookEffect})
	})
}
