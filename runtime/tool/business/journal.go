package business

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// sameRouteSQL selects the name of an entry's route, unless that route has been deleted.
const sameRouteSQL = `(SELECT route_key FROM routes WHERE route_key = route AND routes.id <= route_id)`

// abandonedSQL matches a running call whose replica has died, or that is older than any call's timeout.
const abandonedSQL = `(state = 'running' AND (replica NOT IN ` + lease.LiveReplicasSQL + ` OR started_at < now() - interval '15 minutes'))`

// Result is what call_tool and resume return.
type Result struct {
	ID      string  `json:"invocation_id"`
	State   State   `json:"state"`
	Outcome Outcome `json:"outcome"`
	Text    string  `json:"text"`
	// Reason is a code for why it was denied or failed.
	Reason   string `json:"reason,omitempty"`
	Approval string `json:"approval_id,omitempty"`
	// Withheld is the code of the rule that keeps an earlier call's answer from the agent now. Text then explains it.
	Withheld string `json:"withheld,omitempty"`
	// Note is set if a write without an id was taken for a retry of an earlier call.
	Note string `json:"note,omitempty"`
	// Report is the connector's own account of a call that has just failed or become uncertain. Only an operator who called by hand gets it.
	Report string `json:"report,omitempty"`

	// entry is the call's row in the journal.
	entry int64
}

// journalEntry is a row of the table invocations.
type journalEntry struct {
	Seq   int64  `db:"seq"`
	Owner string `db:"owner"`
	ID    string `db:"id"`
	Hash  []byte `db:"request_hash"`
	// ValueHash is like Hash, but the same for equal numbers. It is empty in an entry from before it was recorded.
	ValueHash    []byte `db:"value_hash"`
	Conversation string `db:"conversation"`
	Subject      string `db:"subject"`
	Route        string `db:"route"`
	Tool         string `db:"tool"`
	Writes       bool   `db:"writes"`
	State        State  `db:"state"`
	Reason       string `db:"reason"`
	Approval     string `db:"approval"`
	Sealed       []byte `db:"sealed"`
	Abandoned    bool   `db:"abandoned"`
	// AgentSession or Run is the agent that made the call.
	AgentSession int64  `db:"agent_session"`
	Run          string `db:"run"`
	Device       string `db:"device"`
	ClientKey    int64  `db:"client_key"`
	// TriedBy is set in their place if an operator made the call by hand.
	TriedBy postgres.JSON[*session.Author] `db:"tried_by"`
	// Provider and Scope are empty in an entry from before they were recorded. RouteID and ProviderKey are then
	// upper bounds, which tell a later route or connection of the same name just as well.
	RouteID     int64  `db:"route_id"`
	Provider    string `db:"provider"`
	ProviderKey int64  `db:"provider_key"`
	Scope       string `db:"scope"`
	// AddressDigest and ProviderGeneration are the provider's when the call was made. Like Provider, they may be empty.
	AddressDigest      []byte `db:"address_digest"`
	ProviderGeneration int64  `db:"provider_generation"`
	// OperationDigest is set for a call that needs approval.
	OperationDigest []byte `db:"operation_digest"`
	// unnamed is set on a new entry whose agent gave no id, to what would make it a retry.
	unnamed *sameCall
	// content is Sealed decrypted: the arguments until the call ends, and then the result's text.
	content []byte
	// unreadable is true if Sealed cannot be decrypted.
	unreadable bool
	// answer is what the business system sent back to a write that is uncertain. Only operators see it.
	answer string
	// requests are set once the connector has run.
	requests []driver.SentRequest
}

func (entry *journalEntry) result() Result {
	text := string(entry.content)
	if entry.State == AwaitingApproval {
		text = "A person must approve this call. Nothing has been sent yet."
	} else if text == "" && entry.State == ReconciliationRequired {
		text = uncertainWriteText
	}
	result := Result{ID: entry.ID, State: entry.State, Outcome: outcomeOf(entry.State, entry.Reason), Text: text, Reason: entry.Reason, Approval: entry.Approval, entry: entry.Seq}
	if entry.unreadable {
		result.withhold(errUnreadable)
	}
	return result
}

// withhold replaces the business system's answer with the reason why the agent does not get it.
func (r *Result) withhold(cause *fault.Error) {
	r.Withheld, r.Text = cause.Code, fmt.Sprintf("The call's answer is withheld: %s.", cause.Message)
	if r.State == ReconciliationRequired {
		r.Text += " " + uncertainWriteText
	}
}

// reference identifies the call in the audit log. It leaves out the arguments, which are the business system's data.
func (entry *journalEntry) reference(writes bool) audit.Detail {
	return audit.Detail{"invocation_id": entry.ID, "route": entry.Route, "writes": writes}
}

func (h *Hub) seal(entry *journalEntry, plain []byte) []byte {
	return h.config.Vault.Seal(plain, "invocation", entry.Owner, entry.ID)
}

var errUnreadable = fault.New(fault.Forbidden, "record_unreadable", "the call's record in the journal is damaged, and cannot be decrypted")

// unseal decrypts a part of an entry, which may be absent. A damaged part is logged and is no error, since the
// entry's state must still keep the call from running twice.
func (h *Hub) unseal(owner, id string, sealed []byte) (plain []byte, readable bool) {
	if sealed == nil {
		return nil, true
	}
	plain, err := h.config.Vault.Unseal(sealed, "invocation", owner, id)
	if err != nil {
		h.config.Log.Error("a call in the journal cannot be decrypted", "invocation_id", id, "error", err)
	}
	return plain, err == nil
}

// selectEntry returns the first entry that the clauses select, or sql.ErrNoRows.
func (h *Hub) selectEntry(ctx context.Context, q sqlx.QueryerContext, clauses string, args ...any) (*journalEntry, error) {
	entry := &journalEntry{}
	err := sqlx.GetContext(ctx, q, entry, `
		SELECT seq, owner, id, request_hash, conversation, subject, device, route, tool, writes, state, reason, approval, sealed, `+abandonedSQL+` AS abandoned,
			coalesce(agent_session, 0) AS agent_session, coalesce(run, '') AS run, coalesce(client_key, 0) AS client_key,
			route_id, provider, provider_key, scope, operation_digest, address_digest, provider_generation, value_hash, tried_by
		FROM invocations `+clauses, args...)
	content, readable := h.unseal(entry.Owner, entry.ID, entry.Sealed)
	entry.content, entry.unreadable = content, !readable
	return entry, err
}

// findEntry returns the owner's call with the id, or sql.ErrNoRows.
func (h *Hub) findEntry(ctx context.Context, owner, id string) (*journalEntry, error) {
	return h.selectEntry(ctx, h.config.DB, `WHERE owner = $1 AND id = $2`, owner, postgres.Text(id))
}

// saveEntry inserts a call, or moves one from awaiting approval to running. For any other duplicate it returns gate.ErrSuperseded.
func (h *Hub) saveEntry(ctx context.Context, tx *sqlx.Tx, auth authorization, entry *journalEntry, replica string) error {
	if entry.unnamed != nil && (entry.Writes || entry.State == AwaitingApproval) {
		if err := h.requireFirst(ctx, tx, *entry.unnamed); err != nil {
			return err
		}
	}
	run := ""
	if auth.Run != nil {
		run = auth.Run.ID
	}
	var triedBy any
	if auth.Operator != nil {
		triedBy = postgres.AsJSON(session.OperatorAuthor(*auth.Operator))
	}
	err := tx.GetContext(ctx, &entry.Seq, `
		INSERT INTO invocations AS i (owner, id, request_hash, client, agent_session, run, conversation, subject, route, tool, writes, state, approval, replica, sealed,
			client_key, route_id, provider, provider_key, scope, operation_digest, address_digest, provider_generation, value_hash, device, tried_by)
		VALUES ($1, $2, $3, $4, nullif($5, 0), nullif($6, ''), $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26)
		ON CONFLICT (owner, id) DO UPDATE SET state = $12, writes = $11, replica = $14, agent_session = nullif($5, 0), started_at = now()
		WHERE i.state = 'awaiting_approval' AND $12 = 'running' AND i.approval = $13 RETURNING seq`,
		entry.Owner, entry.ID, entry.Hash, auth.client, auth.AgentSession, run, postgres.Text(entry.Conversation), postgres.Text(auth.principal.ID), entry.Route, postgres.Text(entry.Tool),
		entry.Writes, entry.State, entry.Approval, replica, h.seal(entry, entry.content),
		auth.clientKey, entry.RouteID, entry.Provider, entry.ProviderKey, postgres.Text(entry.Scope), entry.OperationDigest, entry.AddressDigest,
		entry.ProviderGeneration, entry.ValueHash, auth.device, triedBy)
	return postgres.IfNoRows(err, gate.ErrSuperseded)
}

// finish gives a call its final state and result, unless a duplicate has changed its state since it was read.
func (h *Hub) finish(ctx context.Context, entry *journalEntry, state State, reason, text string) (Result, error) {
	wasRunning := entry.State == Running
	result, err := h.finishIn(ctx, h.config.DB, entry, state, reason, text)
	// The journal comes first and alone, so that nothing else can keep an outcome from being stored.
	if err == nil && wasRunning && (entry.Approval != "" || state == ReconciliationRequired) {
		postgres.LogUnexpected(ctx, h.config.Log.Error, "announcing a call's outcome",
			h.config.DB.Tx(ctx, func(tx *sqlx.Tx) error { return entry.announce(ctx, tx) }))
	}
	return result, err
}

// announce tells a call's approval, if it has one, and the open pages what has become of the call.
func (entry *journalEntry) announce(ctx context.Context, tx *sqlx.Tx) error {
	if err := approval.RecordOutcome(ctx, tx, entry.Approval, session.CallEnding{CallOutcome: session.CallOutcome(outcomeOf(entry.State, entry.Reason))}); err != nil {
		return err
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Call, Subject: strconv.FormatInt(entry.Seq, 10), Route: entry.Route})
}

func (h *Hub) finishIn(ctx context.Context, q sqlx.QueryerContext, entry *journalEntry, state State, reason, text string) (Result, error) {
	previous := entry.State
	entry.State, entry.Reason, entry.content, entry.unreadable = state, reason, []byte(text), false
	var answer any
	if entry.answer != "" {
		answer = h.seal(entry, []byte(entry.answer))
	}
	// A call that is given up keeps the requests that its replica recorded.
	var requests, paths any
	if entry.requests != nil {
		requests, paths = h.encodeRequests(entry, entry.requests)
	}
	err := sqlx.GetContext(ctx, q, new(string), `
		UPDATE invocations SET state = $4, reason = $5, ended_at = now(),
			sealed = CASE WHEN NOT erased OR $4 = 'reconciliation_required' THEN $6::bytea END, answer = CASE WHEN NOT erased THEN $7::bytea END,
			arguments = CASE WHEN $4 = 'reconciliation_required' THEN sealed END,
			requests = coalesce($8, requests), paths = CASE WHEN NOT erased THEN coalesce($9, paths) END
		WHERE owner = $1 AND id = $2 AND state = $3 RETURNING id`,
		entry.Owner, entry.ID, previous, state, reason, h.seal(entry, entry.content), answer, requests, paths)
	if previous == Running && !entry.Abandoned {
		// The agent gets the business system's response even if the update failed. A retry then finds the call abandoned.
		if err != nil {
			h.config.Log.Error("a call's outcome could not be written to the journal", "invocation_id", entry.ID, "state", state, "error", err)
		}
		return entry.result(), nil
	}
	return entry.result(), postgres.IfNoRows(err, gate.ErrSuperseded)
}

// awaitResult returns a call's result, and polls the journal for as long as the call is running.
func (h *Hub) awaitResult(ctx context.Context, entry *journalEntry) (_ Result, err error) {
	for pause := 5 * time.Millisecond; entry.State == Running; pause = min(2*pause, time.Second) {
		if entry.Abandoned && entry.Writes {
			return h.finish(ctx, entry, ReconciliationRequired, "", abandonedText+" "+uncertainWriteText)
		} else if entry.Abandoned {
			return h.finish(ctx, entry, Failed, "interrupted", abandonedText)
		}
		if !postgres.Sleep(ctx, pause) {
			return Result{}, ctx.Err()
		}
		if entry, err = h.findEntry(ctx, entry.Owner, entry.ID); err != nil {
			return Result{}, err
		}
	}
	return entry.result(), nil
}
