package business

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Invocation holds the arguments of call_tool.
type Invocation struct {
	ID           string          `json:"invocation_id,omitempty" jsonschema:"Leave this out, unless you are retrying a call whose answer was lost. An id runs at most once."`
	Route        string          `json:"route,omitempty" jsonschema:"The system's route. It may be left out if there is only one."`
	Tool         string          `json:"tool" jsonschema:"The operation's name."`
	Arguments    json.RawMessage `json:"arguments,omitempty" jsonschema:"What the operation's input_schema describes."`
	Conversation string          `json:"conversation_id,omitempty" jsonschema:"Leave this out."`
}

var idPattern = regexp.MustCompile(`^[A-Za-z0-9_.:-]{1,128}$`)

// planCall is where the gate enters for call_tool. A new call goes on to
// planOperation, and one that the journal already has to planExisting.
func (h *Hub) planCall(ctx context.Context, agent gate.Agent, in Invocation) (gate.Plan, error) {
	if in.ID != "" && !idPattern.MatchString(in.ID) {
		return gate.Plan{}, fault.Request("invocation_id", `"invocation_id" must be up to 128 letters, digits and "_.:-", such as a UUID`)
	}
	if in.Arguments == nil {
		in.Arguments = []byte("{}")
	}
	// Encoding the arguments again sorts their keys, so that a duplicate call has the same hash.
	canonical, err := grant.DecodeObject(in.Arguments)
	if err != nil {
		return gate.Plan{}, fault.Request("arguments", `"arguments" must be an object`)
	}
	if in.Arguments, err = json.Marshal(canonical); err != nil {
		return gate.Plan{}, err
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%q%q%s", in.Route, in.Tool, in.Arguments))

	// If the agent is known but refused, the refusal is kept for later, since it must also end a call that awaits approval.
	agent.Conversation = cmp.Or(agent.Conversation, in.Conversation)
	auth, refusal := h.authorizationOf(ctx, agent)
	if refusal != nil && auth.principal.ID == "" {
		return gate.Plan{}, refusal
	}
	existing, err := h.findEntry(ctx, auth.owner(), in.ID, hash[:])
	switch {
	case err == nil && !bytes.Equal(existing.Hash, hash[:]):
		return gate.Plan{}, fault.New(fault.Conflict, "invocation_conflict", "this invocation_id was used for a different call; use a new id").At("invocation_id")
	case err == nil:
		return h.planExisting(ctx, auth, refusal, existing)
	case !errors.Is(err, sql.ErrNoRows):
		return gate.Plan{}, err
	case refusal != nil:
		return gate.Plan{}, refusal
	}
	return h.planOperation(ctx, auth, &journalEntry{
		Owner: auth.owner(), ID: cmp.Or(in.ID, strings.ToLower(rand.Text())), Hash: hash[:], Conversation: agent.Conversation,
		Route: in.Route, Tool: in.Tool, content: in.Arguments,
	})
}

// planOperation checks a call against the route's rules and the operation's schema. The gate then gets
// the plan's approval if it needs one, runs Commit, which journals the call, and runs Do, which is invoke.
func (h *Hub) planOperation(ctx context.Context, auth authorization, entry *journalEntry) (gate.Plan, error) {
	r, err := h.resolveRoute(ctx, auth, entry.Route)
	if err != nil {
		return gate.Plan{}, err
	}
	op, err := h.findOperation(ctx, auth, &r, entry.Tool)
	if err != nil {
		return gate.Plan{}, err
	}
	arguments, err := h.prepareArguments(ctx, op, entry.content, auth.principal.ID)
	if err != nil {
		return gate.Plan{}, err
	}
	replica, err := h.config.Keeper.Replica(ctx)
	if err != nil {
		return gate.Plan{}, err
	}
	entry.Route, entry.Writes = r.Key, op.writes()
	plan := gate.Plan{
		Name: op.Name, Shown: maskSecrets(arguments), Audited: entry.auditDetail(),
		Commit: func(ctx context.Context, tx *sqlx.Tx) error {
			entry.State = Running
			return h.saveEntry(ctx, tx, auth, entry, replica)
		},
		Do: func(ctx context.Context) (any, error) { return h.invoke(ctx, auth, entry, op, arguments) },
	}
	// A call that has asked for approval still needs it, even if the route's rule has been removed since.
	if op.needsApproval() || entry.Approval != "" {
		plan.Approval = h.approvalRequest(auth, entry, op)
	}
	return plan, nil
}

// invoke calls the operation in the provider's connector, and journals the outcome.
// It ignores cancellation, so that an agent that disconnects does not make a write's outcome uncertain.
func (h *Hub) invoke(ctx context.Context, auth authorization, entry *journalEntry, op routeOperation, arguments map[string]any) (Result, error) {
	h.inFlight.Add(1)
	defer h.inFlight.Add(-1)
	ctx = context.WithoutCancel(ctx)
	encoded, err := json.Marshal(arguments)
	var invoked driver.Invoked
	if err == nil {
		operation := *op.Operation
		operation.Writes = entry.Writes
		identity := grant.Identity{Subject: auth.principal.ID, Tenant: auth.principal.Tenant, Invocation: entry.ID, SubjectField: op.source.SubjectField}
		invoked, err = h.config.Connections.Invoke(ctx, op.source.Provider, operation, string(encoded), identity)
	}
	switch {
	case err != nil:
		return h.finish(ctx, entry, Failed, string(driver.Unsent), "The provider is not running, so nothing was sent.")
	case invoked.Outcome == driver.Executed:
		return h.finish(ctx, entry, Executed, "", invoked.Text)
	case invoked.Outcome == driver.Rejected:
		return h.finish(ctx, entry, BusinessRejected, "", invoked.Text)
	case invoked.Outcome == driver.Uncertain && entry.Writes:
		return h.finish(ctx, entry, ReconciliationRequired, "", invoked.Text+" "+uncertainWriteText)
	}
	return h.finish(ctx, entry, Failed, string(invoked.Outcome), invoked.Text)
}

// approvalRequest asks for a deferred approval: the call returns awaiting_approval, and the agent resumes it later.
func (h *Hub) approvalRequest(auth authorization, entry *journalEntry, op routeOperation) *gate.ApprovalRequest {
	notes := []string{fmt.Sprintf("%s %s on %s, as %s", op.Method, op.Path, op.route.Name, auth.principal)}
	if summary, _, _ := strings.Cut(op.Description, "\n"); summary != "" {
		notes = append(notes, fmt.Sprintf("%.200s", summary))
	}
	return &gate.ApprovalRequest{Kind: approval.Tool, Authority: session.Manager, Notes: notes, Deferred: &gate.Deferred{
		ApprovalID: entry.Approval,
		Save: func(ctx context.Context, tx *sqlx.Tx, approvalID string) error {
			entry.State, entry.Approval = AwaitingApproval, approvalID
			return h.saveEntry(ctx, tx, auth, entry, "")
		},
		Result: func(ctx context.Context, a approval.Approval) (any, error) {
			switch a.Status {
			case approval.Pending:
				return entry.result(), nil
			case approval.Denied:
				return h.finish(ctx, entry, Denied, "approval_denied", "A person denied this call.")
			}
			return h.finish(ctx, entry, Denied, "approval_expired", "The approval has expired, and nothing was sent.")
		},
	}}
}

// ResumeRequest holds the arguments of resume.
type ResumeRequest struct {
	ID string `json:"invocation_id"`
}

func (h *Hub) planResume(ctx context.Context, agent gate.Agent, c ResumeRequest) (gate.Plan, error) {
	auth, refusal := h.authorizationOf(ctx, agent)
	if refusal != nil && auth.principal.ID == "" {
		return gate.Plan{}, refusal
	}
	existing, err := h.findEntry(ctx, auth.owner(), c.ID, nil)
	if err != nil {
		return gate.Plan{}, postgres.IfNoRows(err, fault.NoSuch("invocation of yours").At("invocation_id"))
	}
	return h.planExisting(ctx, auth, refusal, existing)
}

// planExisting plans a call that is in the journal. One that awaits approval continues, and any other returns its recorded result.
func (h *Hub) planExisting(ctx context.Context, auth authorization, refusal error, entry *journalEntry) (gate.Plan, error) {
	if entry.State != AwaitingApproval {
		return gate.Plan{Audited: entry.auditDetail(), Do: func(ctx context.Context) (any, error) { return h.awaitResult(ctx, entry) }}, refusal
	}
	plan, err := gate.Plan{}, refusal
	if refusal == nil {
		plan, err = h.planOperation(ctx, auth, entry)
	}
	// A refusal ends the call for good. Otherwise it could run much later, when the rule is relaxed and nobody expects it.
	if f, ok := errors.AsType[*fault.Error](err); ok && f.Kind == fault.Forbidden {
		return gate.Plan{Audited: entry.auditDetail(), Do: func(ctx context.Context) (any, error) { return h.finish(ctx, entry, Denied, f.Code, f.Message) }}, nil
	}
	return plan, err
}
