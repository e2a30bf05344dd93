package business

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/route"
)

// currentStateSQL is a call's effective state. The row of an abandoned call,
// or of one whose approval was denied, taken back or has expired, is only updated when the call is retried.
const currentStateSQL = `CASE
	WHEN ` + abandonedSQL + ` THEN CASE WHEN writes THEN 'reconciliation_required' ELSE 'failed' END
	WHEN state = 'awaiting_approval' AND NOT EXISTS (
		SELECT FROM approvals a WHERE a.id = approval AND a.status IN ('pending', 'approved') AND a.expires_at > now()) THEN 'denied'
	ELSE state END`

// Call is a journal entry as an operator sees it, without arguments or result.
type Call struct {
	// Entry is unique in the journal. ID is unique only among one agent's calls.
	Entry        int64     `db:"seq" json:"entry,string"`
	ID           string    `db:"id" json:"invocation_id"`
	Client       string    `db:"client" json:"client_app_id"`
	AgentSession string    `db:"agent_session" json:"agent_session"`
	Run          string    `db:"run" json:"run_id"`
	Subject      string    `db:"subject" json:"subject"`
	Route        string    `db:"route" json:"route"`
	Tool         string    `db:"tool" json:"tool"`
	Writes       bool      `db:"writes" json:"writes"`
	State        State     `db:"state" json:"state"`
	Reason       string    `db:"reason" json:"reason"`
	CreatedAt    time.Time `db:"created_at" json:"created_at"`
	// These are true if the client or route of the call is gone. Another may have its name.
	ClientDeleted bool `db:"client_deleted" json:"client_deleted"`
	RouteDeleted  bool `db:"route_deleted" json:"route_deleted"`
}

// Calls is a page of the journal, newest first.
type Calls struct {
	Calls []Call `json:"calls"`
	Next  string `json:"next"`
	// Uncertain counts all the uncertain writes in the caller's scope, whatever the page or the filter.
	Uncertain int64 `json:"uncertain"`
}

// uncertainSQL matches a write whose outcome is unknown, and that no operator has settled.
const uncertainSQL = `(state = 'reconciliation_required' OR writes AND ` + abandonedSQL + `)`

// UncertainSQL selects the run of each uncertain write on the routes in the numbered parameter. A local agent's write has NULL.
func UncertainSQL(parameter int) string {
	return `(SELECT run FROM invocations WHERE ` + uncertainSQL + ` AND ` + access.InScopeSQL(sameRouteSQL, parameter) + `)`
}

// CountUncertain counts the uncertain writes on routes in the caller's scope.
func (h *Hub) CountUncertain(ctx context.Context, by access.Caller) (count int64, err error) {
	err = h.config.DB.GetContext(ctx, &count, `SELECT count(*) FROM `+UncertainSQL(1)+` uncertain`, by.Scope.Routes)
	return count, err
}

// Calls lists the calls on routes in the caller's scope. An empty client stands for all clients.
func (h *Hub) Calls(ctx context.Context, by access.Caller, client string, request page.Request) (list Calls, err error) {
	before, err := request.Descending()
	if err != nil {
		return list, err
	}
	err = h.config.DB.SelectContext(ctx, &list.Calls, `
		SELECT * FROM (
			SELECT seq, id, client, coalesce(agent_session::text, '') AS agent_session, coalesce(run, '') AS run, subject, route, tool, writes, reason, created_at,
				`+currentStateSQL+` AS state,
				client <> '' AND NOT EXISTS (SELECT FROM clients WHERE app_id = client AND key = coalesce(client_key, key)) AS client_deleted,
				NOT EXISTS `+sameRouteSQL+` AS route_deleted
			FROM invocations WHERE seq < $1 AND `+access.InScopeSQL(sameRouteSQL, 5)+`
				AND ($2 = '' OR client = $2 AND NOT EXISTS (SELECT FROM clients WHERE app_id = $2 AND key <> client_key))
		) calls WHERE concat_ws(' ', id, subject, route, tool, state) ILIKE $4 ORDER BY seq DESC LIMIT $3`,
		before, client, request.Limit+1, request.Pattern(), by.Scope.Routes)
	if err != nil {
		return list, err
	}
	list.Calls, list.Next = page.Cut(request, list.Calls, func(c Call) int64 { return c.Entry })
	list.Uncertain, err = h.CountUncertain(ctx, by)
	return list, err
}

// Usage counts an agent session's calls that are still in the journal.
type Usage struct {
	Session    int64      `db:"agent_session" json:"-"`
	Calls      int64      `db:"calls" json:"calls"`
	Writes     int64      `db:"writes" json:"writes"`
	LastCallAt *time.Time `db:"last_call_at" json:"last_call_at"`
}

// Device is an agent session with its usage.
type Device struct {
	route.AgentSession
	Usage Usage `json:"usage"`
}

// Devices is a page of agent sessions, newest first.
type Devices struct {
	Devices []Device `json:"agent_sessions"`
	Next    string   `json:"next"`
}

// Devices lists the agent sessions of one client, or of all.
func (h *Hub) Devices(ctx context.Context, by access.Caller, client string, request page.Request) (Devices, error) {
	sessions, next, err := h.config.Routes.Sessions(ctx, by, client, request)
	if err != nil {
		return Devices{}, err
	}
	list, ids, indexes := Devices{Devices: []Device{}, Next: next}, []int64{}, map[int64]int{}
	for i, session := range sessions {
		list.Devices, ids, indexes[session.ID] = append(list.Devices, Device{AgentSession: session}), append(ids, session.ID), i
	}
	var usages []Usage
	err = h.config.DB.SelectContext(ctx, &usages, `
		SELECT agent_session, count(*) AS calls, count(*) FILTER (WHERE writes) AS writes, max(created_at) AS last_call_at
		FROM invocations WHERE agent_session = ANY($1) GROUP BY agent_session`, pq.Array(ids))
	for _, usage := range usages {
		list.Devices[indexes[usage.Session]].Usage = usage
	}
	return list, err
}

// Reconciliation is what an operator found when checking an uncertain write in the business system.
type Reconciliation struct {
	TookEffect bool `json:"took_effect"`
}

// Reconcile records the outcome of an uncertain write. Nothing is sent, and the invocation id stays used.
func (h *Hub) Reconcile(ctx context.Context, by access.Caller, seq int64, found Reconciliation) error {
	state, text := Failed, "An operator checked in the business system: the write did not take effect."
	if found.TookEffect {
		state, text = Executed, "An operator checked in the business system: the write took effect."
	}
	return h.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		entry := &journalEntry{content: []byte(text)}
		switch err := tx.GetContext(ctx, entry, `
			SELECT owner, id, route, tool, `+currentStateSQL+` AS state FROM invocations WHERE seq = $1 AND `+access.InScopeSQL(sameRouteSQL, 2)+` FOR UPDATE`,
			seq, by.Scope.Routes); {
		case errors.Is(err, sql.ErrNoRows):
			return fault.New(fault.NotFound, "not_found", "the journal has no such entry")
		case err != nil:
			return err
		case entry.State != ReconciliationRequired:
			return fault.New(fault.Conflict, "not_uncertain", "this call is %s, so there is nothing to reconcile", entry.State)
		}
		if _, err := tx.ExecContext(ctx, `UPDATE invocations SET state = $2, reason = 'reconciled', sealed = $3, ended_at = now() WHERE seq = $1`, seq, state, h.seal(entry)); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "invocation.reconcile", entry.Tool, audit.Detail{"invocation_id": entry.ID, "route": entry.Route, "took_effect": found.TookEffect})
	})
}
