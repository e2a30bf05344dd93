package business

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// State is the state of a call in the journal.
type State string

// The states. All but the first two are final.
const (
	AwaitingApproval       State = "awaiting_approval"
	Running                State = "running" // never returned: a duplicate waits for the first call's result
	Executed               State = "executed"
	BusinessRejected       State = "business_rejected"
	Denied                 State = "denied"
	Failed                 State = "failed" // nothing was changed, so it is safe to retry with a new id
	ReconciliationRequired State = "reconciliation_required"
)

const uncertainWriteText = "The write may have taken effect. Check in the business system; it will not be repeated."

// abandonedSQL matches a running call whose replica has died, or that is older than any call's timeout.
const abandonedSQL = `(state = 'running' AND (replica NOT IN ` + lease.LiveReplicasSQL + ` OR started_at < now() - interval '15 minutes'))`

// Result is what call_tool and resume return.
type Result struct {
	ID    string `json:"invocation_id"`
	State State  `json:"state"`
	Text  string `json:"text"`
	// Reason is a code for why it was denied or failed.
	Reason   string `json:"reason,omitempty"`
	Approval string `json:"approval_id,omitempty"`
}

// journalEntry is a row of the table invocations.
type journalEntry struct {
	Owner        string `db:"owner"`
	ID           string `db:"id"`
	Hash         []byte `db:"request_hash"`
	Conversation string `db:"conversation"`
	Route        string `db:"route"`
	Tool         string `db:"tool"`
	Writes       bool   `db:"writes"`
	State        State  `db:"state"`
	Reason       string `db:"reason"`
	Approval     string `db:"approval"`
	Sealed       []byte `db:"sealed"`
	Abandoned    bool   `db:"abandoned"`
	// content is Sealed decrypted: the arguments until the call ends, and then the result's text.
	content []byte
}

func (entry *journalEntry) result() Result {
	text := string(entry.content)
	if entry.State == AwaitingApproval {
		text = "A person must approve this call. Nothing has been sent yet."
	} else if text == "" && entry.State == ReconciliationRequired {
		text = uncertainWriteText
	}
	return Result{ID: entry.ID, State: entry.State, Text: text, Reason: entry.Reason, Approval: entry.Approval}
}

// auditDetail leaves out the arguments, which are the business system's data.
func (entry *journalEntry) auditDetail() audit.Detail {
	return audit.Detail{"invocation_id": entry.ID, "route": entry.Route, "writes": entry.Writes}
}

func (h *Hub) seal(entry *journalEntry) []byte {
	return h.config.Vault.Seal(entry.content, "invocation", entry.Owner, entry.ID)
}

// findEntry returns the owner's call with the id, or sql.ErrNoRows.
// Without an id, it looks for a call with the same hash that still awaits approval.
func (h *Hub) findEntry(ctx context.Context, owner, id string, hash []byte) (*journalEntry, error) {
	condition, arg := `id = $2`, any(postgres.Text(id))
	if id == "" {
		condition, arg = `request_hash = $2 AND state = 'awaiting_approval' ORDER BY seq LIMIT 1`, hash
	}
	entry := &journalEntry{}
	err := h.config.DB.GetContext(ctx, entry, `
		SELECT owner, id, request_hash, conversation, route, tool, writes, state, reason, approval, sealed, `+abandonedSQL+` AS abandoned
		FROM invocations WHERE owner = $1 AND `+condition, owner, arg)
	if err == nil && entry.Sealed != nil {
		entry.content, err = h.config.Vault.Unseal(entry.Sealed, "invocation", entry.Owner, entry.ID)
	}
	return entry, err
}

// saveEntry inserts a call, or moves one from awaiting approval to running. For any other duplicate it returns gate.ErrSuperseded.
func (h *Hub) saveEntry(ctx context.Context, tx *sqlx.Tx, auth authorization, entry *journalEntry, replica string) error {
	run := ""
	if auth.Run != nil {
		run = auth.Run.ID
	}
	err := tx.GetContext(ctx, new(string), `
		INSERT INTO invocations AS i (owner, id, request_hash, client, agent_session, run, conversation, subject, route, tool, writes, state, approval, replica, sealed)
		VALUES ($1, $2, $3, $4, nullif($5, 0), nullif($6, ''), $7, $8, $9, $10, $11, $12, $13, $14, $15)
		ON CONFLICT (owner, id) DO UPDATE SET state = $12, writes = $11, replica = $14, started_at = now()
		WHERE i.state = 'awaiting_approval' AND $12 = 'running' AND i.approval = $13 RETURNING id`,
		entry.Owner, entry.ID, entry.Hash, auth.client, auth.AgentSession, run, postgres.Text(entry.Conversation), postgres.Text(auth.principal.ID), entry.Route, postgres.Text(entry.Tool),
		entry.Writes, entry.State, entry.Approval, replica, h.seal(entry))
	return postgres.IfNoRows(err, gate.ErrSuperseded)
}

// finish gives a call its final state and result, unless a duplicate has changed its state since it was read.
func (h *Hub) finish(ctx context.Context, entry *journalEntry, state State, reason, text string) (Result, error) {
	previous := entry.State
	entry.State, entry.Reason, entry.content = state, reason, []byte(text)
	err := h.config.DB.GetContext(ctx, new(string), `
		UPDATE invocations SET state = $4, reason = $5, sealed = $6 WHERE owner = $1 AND id = $2 AND state = $3 RETURNING id`,
		entry.Owner, entry.ID, previous, state, reason, h.seal(entry))
	if previous == Running && !entry.Abandoned {
		// The agent gets the business system's response even if the update failed. A retry then finds the call abandoned.
		return entry.result(), nil
	}
	return entry.result(), postgres.IfNoRows(err, gate.ErrSuperseded)
}

// awaitResult returns a call's result, and polls the journal for as long as the call is running.
func (h *Hub) awaitResult(ctx context.Context, entry *journalEntry) (_ Result, err error) {
	for pause := 5 * time.Millisecond; entry.State == Running; pause = min(2*pause, time.Second) {
		if entry.Abandoned && entry.Writes {
			return h.finish(ctx, entry, ReconciliationRequired, "", "The host stopped while this call was on its way. "+uncertainWriteText)
		} else if entry.Abandoned {
			return h.finish(ctx, entry, Failed, "interrupted", "The host stopped while this call was on its way.")
		}
		if !postgres.Sleep(ctx, pause) {
			return Result{}, ctx.Err()
		}
		if entry, err = h.findEntry(ctx, entry.Owner, entry.ID, nil); err != nil {
			return Result{}, err
		}
	}
	return entry.result(), nil
}

// currentStateSQL is a call's effective state. The row of an abandoned call,
// or of one whose approval was denied or has expired, is only updated when the call is retried.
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
}

// Calls is a page of the journal, newest first.
type Calls struct {
	Calls []Call `json:"calls"`
	Next  string `json:"next"`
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
				`+currentStateSQL+` AS state
			FROM invocations WHERE seq < $1 AND $2 IN ('', client) AND `+access.InScopeSQL("route", 5)+`
		) calls WHERE concat_ws(' ', id, subject, route, tool, state) ILIKE $4 ORDER BY seq DESC LIMIT $3`,
		before, client, request.Limit+1, request.Pattern(), by.Scope.Routes)
	list.Calls, list.Next = page.Cut(request, list.Calls, func(c Call) int64 { return c.Entry })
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
		switch err := tx.GetContext(ctx, entry, `SELECT owner, id, route, tool, `+currentStateSQL+` AS state FROM invocations WHERE seq = $1 FOR UPDATE`, seq); {
		case errors.Is(err, sql.ErrNoRows) || err == nil && !by.Scope.Routes.Contains(entry.Route):
			return fault.New(fault.NotFound, "not_found", "the journal has no such entry")
		case err != nil:
			return err
		case entry.State != ReconciliationRequired:
			return fault.New(fault.Conflict, "not_uncertain", "this call is %s, so there is nothing to reconcile", entry.State)
		}
		if _, err := tx.ExecContext(ctx, `UPDATE invocations SET state = $2, reason = 'reconciled', sealed = $3 WHERE seq = $1`, seq, state, h.seal(entry)); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "invocation.reconcile", entry.Tool, audit.Detail{"invocation_id": entry.ID, "route": entry.Route, "took_effect": found.TookEffect})
	})
}
