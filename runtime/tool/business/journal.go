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

// State is where an invocation stands.
type State string

// The states. All but the first two are final.
const (
	AwaitingApproval       State = "awaiting_approval"
	Running                State = "running" // never a result: a repeat waits for the first
	Executed               State = "executed"
	BusinessRejected       State = "business_rejected"
	Denied                 State = "denied"
	Failed                 State = "failed" // nothing was changed, so a new id may try again
	ReconciliationRequired State = "reconciliation_required"
)

const checkByHand = "The write may have taken effect. Check in the business system; it will not be repeated."

// cutOff is SQL for a call that nobody is making any more. No call may take as long as this interval.
const cutOff = `(state = 'running' AND (replica NOT IN ` + lease.LiveReplicasSQL + ` OR started_at < now() - interval '15 minutes'))`

// Result is the answer to a call.
type Result struct {
	ID    string `json:"invocation_id"`
	State State  `json:"state"`
	Text  string `json:"text"`
	// Reason is a code for why it was denied or failed.
	Reason   string `json:"reason,omitempty"`
	Approval string `json:"approval_id,omitempty"`
}

// record is a row of the journal.
type record struct {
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
	CutOff       bool   `db:"cut_off"`
	// content is the arguments until the call has run, and then its answer.
	content []byte
}

func (r *record) result() Result {
	text := string(r.content)
	if r.State == AwaitingApproval {
		text = "A person must approve this call. Nothing has been sent yet."
	} else if text == "" && r.State == ReconciliationRequired {
		text = checkByHand
	}
	return Result{ID: r.ID, State: r.State, Text: text, Reason: r.Reason, Approval: r.Approval}
}

func (h *Hub) seal(r *record) []byte {
	return h.config.Vault.Seal(r.content, "invocation", r.Owner, r.ID)
}

// earlier returns the call with the id, or with none the same call if it still awaits approval. Otherwise it returns sql.ErrNoRows.
func (h *Hub) earlier(ctx context.Context, owner, id string, hash []byte) (*record, error) {
	condition, arg := `id = $2`, any(postgres.Text(id))
	if id == "" {
		condition, arg = `request_hash = $2 AND state = 'awaiting_approval' ORDER BY seq LIMIT 1`, hash
	}
	r := &record{}
	err := h.config.DB.GetContext(ctx, r, `
		SELECT owner, id, request_hash, conversation, route, tool, writes, state, reason, approval, sealed, `+cutOff+` AS cut_off
		FROM invocations WHERE owner = $1 AND `+condition, owner, arg)
	if err == nil && r.Sealed != nil {
		r.content, err = h.config.Vault.Unseal(r.Sealed, "invocation", r.Owner, r.ID)
	}
	return r, err
}

func overtaken(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return gate.ErrSuperseded
	}
	return err
}

// insert adds the call in its present state, or starts one that awaited approval.
func (h *Hub) insert(ctx context.Context, tx *sqlx.Tx, s standing, r *record, replica string) error {
	run := ""
	if s.Run != nil {
		run = s.Run.ID
	}
	return overtaken(tx.GetContext(ctx, new(string), `
		INSERT INTO invocations AS i (owner, id, request_hash, client, agent_session, run, conversation, subject, route, tool, writes, state, approval, replica, sealed)
		VALUES ($1, $2, $3, $4, nullif($5, 0), nullif($6, ''), $7, $8, $9, $10, $11, $12, $13, $14, $15)
		ON CONFLICT (owner, id) DO UPDATE SET state = $12, writes = $11, replica = $14, started_at = now()
		WHERE i.state = 'awaiting_approval' AND $12 = 'running' AND i.approval = $13 RETURNING id`,
		r.Owner, r.ID, r.Hash, s.client, s.AgentSession, run, postgres.Text(r.Conversation), postgres.Text(s.principal.ID), r.Route, postgres.Text(r.Tool),
		r.Writes, r.State, r.Approval, replica, h.seal(r)))
}

func (h *Hub) keep(ctx context.Context, tx *sqlx.Tx, s standing, r *record, approval string) error {
	r.State, r.Approval = AwaitingApproval, approval
	return h.insert(ctx, tx, s, r, "")
}

func (h *Hub) start(ctx context.Context, tx *sqlx.Tx, s standing, r *record, replica string) error {
	r.State = Running
	return h.insert(ctx, tx, s, r, replica)
}

// settle ends a call that is still in the state in which it was read.
func (h *Hub) settle(ctx context.Context, r *record, state State, reason, text string) (Result, error) {
	was := r.State
	r.State, r.Reason, r.content = state, reason, []byte(text)
	err := h.config.DB.GetContext(ctx, new(string), `
		UPDATE invocations SET state = $4, reason = $5, sealed = $6 WHERE owner = $1 AND id = $2 AND state = $3 RETURNING id`,
		r.Owner, r.ID, was, state, reason, h.seal(r))
	if was == Running && !r.CutOff {
		// The caller must learn what the business system answered. Unrecorded, a repeat is told to reconcile.
		return r.result(), nil
	}
	return r.result(), overtaken(err)
}

// await returns how a call went, once it has.
func (h *Hub) await(ctx context.Context, r *record) (_ Result, err error) {
	for pause := 5 * time.Millisecond; r.State == Running; pause = min(2*pause, time.Second) {
		if r.CutOff && r.Writes {
			return h.settle(ctx, r, ReconciliationRequired, "", "The host stopped while this call was on its way. "+checkByHand)
		} else if r.CutOff {
			return h.settle(ctx, r, Failed, "interrupted", "The host stopped while this call was on its way.")
		}
		select {
		case <-ctx.Done():
			return Result{}, ctx.Err()
		case <-time.After(pause):
		}
		if r, err = h.earlier(ctx, r.Owner, r.ID, nil); err != nil {
			return Result{}, err
		}
	}
	return r.result(), nil
}

// currentState is SQL for the state that a call's next repeat would find, though its row may not say so yet.
const currentState = `CASE
	WHEN ` + cutOff + ` THEN CASE WHEN writes THEN 'reconciliation_required' ELSE 'failed' END
	WHEN state = 'awaiting_approval' AND NOT EXISTS (
		SELECT FROM approvals a WHERE a.id = approval AND a.status IN ('pending', 'approved') AND a.expires_at > now()) THEN 'denied'
	ELSE state END`

// Call is a line of the journal, without arguments or answer.
type Call struct {
	// Entry is unique, where ID is so only among one caller's calls.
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

// Calls lists the calls of one client, or of everyone.
func (h *Hub) Calls(ctx context.Context, by access.Caller, client string, r page.Request) (list Calls, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	err = h.config.DB.SelectContext(ctx, &list.Calls, `
		SELECT * FROM (
			SELECT seq, id, client, coalesce(agent_session::text, '') AS agent_session, coalesce(run, '') AS run, subject, route, tool, writes, reason, created_at,
				`+currentState+` AS state
			FROM invocations WHERE seq < $1 AND $2 IN ('', client) AND `+access.InScopeSQL("route", 5)+`
		) calls WHERE concat_ws(' ', id, subject, route, tool, state) ILIKE $4 ORDER BY seq DESC LIMIT $3`,
		before, client, r.Limit+1, r.Pattern(), by.Scope.Routes)
	list.Calls, list.Next = page.Cut(r, list.Calls, func(c Call) int64 { return c.Entry })
	return list, err
}

// Usage counts the calls that the journal still holds.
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
func (h *Hub) Devices(ctx context.Context, client string, r page.Request) (Devices, error) {
	sessions, next, err := h.config.Routes.Sessions(ctx, client, r)
	if err != nil {
		return Devices{}, err
	}
	list, ids, places := Devices{Devices: []Device{}, Next: next}, []int64{}, map[int64]int{}
	for i, session := range sessions {
		list.Devices, ids, places[session.ID] = append(list.Devices, Device{AgentSession: session}), append(ids, session.ID), i
	}
	var usages []Usage
	err = h.config.DB.SelectContext(ctx, &usages, `
		SELECT agent_session, count(*) AS calls, count(*) FILTER (WHERE writes) AS writes, max(created_at) AS last_call_at
		FROM invocations WHERE agent_session = ANY($1) GROUP BY agent_session`, pq.Array(ids))
	for _, usage := range usages {
		list.Devices[places[usage.Session]].Usage = usage
	}
	return list, err
}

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
