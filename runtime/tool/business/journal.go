package business

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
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

// sameRouteSQL selects the name of an entry's route, unless that route has been deleted.
const sameRouteSQL = `(SELECT route_key FROM routes WHERE route_key = route AND routes.id <= route_id)`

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
	// Withheld is the code of the rule that keeps an earlier call's answer from the agent now. Text then explains it.
	Withheld string `json:"withheld,omitempty"`
	// Note is set if a write without an id was taken for a retry of an earlier call.
	Note string `json:"note,omitempty"`
}

// journalEntry is a row of the table invocations.
type journalEntry struct {
	Owner string `db:"owner"`
	ID    string `db:"id"`
	Hash  []byte `db:"request_hash"`
	// ValueHash is like Hash, but the same for equal numbers. It is empty in an entry from before it was recorded.
	ValueHash    []byte `db:"value_hash"`
	Conversation string `db:"conversation"`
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
	ClientKey    int64  `db:"client_key"`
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

// reference identifies the call in the audit log. It leaves out the arguments, which are the business system's data.
func (entry *journalEntry) reference() audit.Detail {
	return audit.Detail{"invocation_id": entry.ID, "route": entry.Route, "writes": entry.Writes}
}

func (h *Hub) seal(entry *journalEntry) []byte {
	return h.config.Vault.Seal(entry.content, "invocation", entry.Owner, entry.ID)
}

// selectEntry returns the first entry that the clauses select, or sql.ErrNoRows.
func (h *Hub) selectEntry(ctx context.Context, q sqlx.QueryerContext, clauses string, args ...any) (*journalEntry, error) {
	entry := &journalEntry{}
	err := sqlx.GetContext(ctx, q, entry, `
		SELECT owner, id, request_hash, conversation, route, tool, writes, state, reason, approval, sealed, `+abandonedSQL+` AS abandoned,
			coalesce(agent_session, 0) AS agent_session, coalesce(run, '') AS run, coalesce(client_key, 0) AS client_key,
			route_id, provider, provider_key, scope, operation_digest, address_digest, provider_generation, value_hash
		FROM invocations `+clauses, args...)
	if err == nil && entry.Sealed != nil {
		entry.content, err = h.config.Vault.Unseal(entry.Sealed, "invocation", entry.Owner, entry.ID)
	}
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
	err := tx.GetContext(ctx, new(string), `
		INSERT INTO invocations AS i (owner, id, request_hash, client, agent_session, run, conversation, subject, route, tool, writes, state, approval, replica, sealed,
			client_key, route_id, provider, provider_key, scope, operation_digest, address_digest, provider_generation, value_hash)
		VALUES ($1, $2, $3, $4, nullif($5, 0), nullif($6, ''), $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24)
		ON CONFLICT (owner, id) DO UPDATE SET state = $12, writes = $11, replica = $14, started_at = now()
		WHERE i.state = 'awaiting_approval' AND $12 = 'running' AND i.approval = $13 RETURNING id`,
		entry.Owner, entry.ID, entry.Hash, auth.client, auth.AgentSession, run, postgres.Text(entry.Conversation), postgres.Text(auth.principal.ID), entry.Route, postgres.Text(entry.Tool),
		entry.Writes, entry.State, entry.Approval, replica, h.seal(entry),
		auth.clientKey, entry.RouteID, entry.Provider, entry.ProviderKey, postgres.Text(entry.Scope), entry.OperationDigest, entry.AddressDigest,
		entry.ProviderGeneration, entry.ValueHash)
	return postgres.IfNoRows(err, gate.ErrSuperseded)
}

// finish gives a call its final state and result, unless a duplicate has changed its state since it was read.
func (h *Hub) finish(ctx context.Context, entry *journalEntry, state State, reason, text string) (Result, error) {
	return h.finishIn(ctx, h.config.DB, entry, state, reason, text)
}

func (h *Hub) finishIn(ctx context.Context, q sqlx.QueryerContext, entry *journalEntry, state State, reason, text string) (Result, error) {
	previous := entry.State
	entry.State, entry.Reason, entry.content = state, reason, []byte(text)
	err := sqlx.GetContext(ctx, q, new(string), `
		UPDATE invocations SET state = $4, reason = $5, sealed = $6, ended_at = now() WHERE owner = $1 AND id = $2 AND state = $3 RETURNING id`,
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
		if entry, err = h.findEntry(ctx, entry.Owner, entry.ID); err != nil {
			return Result{}, err
		}
	}
	return entry.result(), nil
}
