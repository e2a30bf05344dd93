package business

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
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
