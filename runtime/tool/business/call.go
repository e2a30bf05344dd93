package business

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Invocation holds the arguments of call_tool.
type Invocation struct {
	ID           string          `json:"invocation_id,omitempty" jsonschema:"Leave this out, also when you retry. Give a new id only to make the same write a second time on purpose. An id runs at most once."`
	Route        string          `json:"route,omitempty" jsonschema:"The system's route. It may be left out if there is only one."`
	Tool         string          `json:"tool" jsonschema:"The operation's name."`
	Arguments    json.RawMessage `json:"arguments,omitempty" jsonschema:"What the operation's input_schema describes."`
	Conversation string          `json:"conversation_id,omitempty" jsonschema:"Leave this out."`
}

var idPattern = regexp.MustCompile(`^[A-Za-z0-9_.:-]{1,128}$`)

// planCall is where the gate enters for call_tool. A new call goes on to planOperation, one
// that the journal already has to planExisting, and one without an id to planUnnamed, which decides.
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

	values, err := json.Marshal(respellNumbers(canonical))
	if err != nil {
		return gate.Plan{}, err
	}
	// If the agent is known but refused, the refusal is kept for later, since it may still learn the state of an earlier call.
	agent.Conversation = cmp.Or(agent.Conversation, in.Conversation)
	auth, refusal := h.authorizationOf(ctx, agent)
	if refusal != nil && auth.principal.ID == "" {
		return gate.Plan{}, refusal
	}
	entry := &journalEntry{
		Owner: auth.owner(), ID: in.ID, Hash: requestHash(in.Route, in.Tool, in.Arguments), ValueHash: requestHash(in.Route, in.Tool, values),
		Conversation: agent.Conversation, Route: in.Route, Tool: in.Tool, content: in.Arguments,
	}
	var plan gate.Plan
	if in.ID == "" {
		plan, err = h.planUnnamed(ctx, auth, refusal, entry, values)
	} else {
		plan, err = h.planNamed(ctx, auth, refusal, entry)
	}
	return plan, gate.About(err, entry.Tool, auth.facts(entry.Route))
}

// planNamed plans a call that has an id.
func (h *Hub) planNamed(ctx context.Context, auth authorization, refusal error, entry *journalEntry) (gate.Plan, error) {
	existing, err := h.findEntry(ctx, entry.Owner, entry.ID)
	switch {
	case err == nil && !bytes.Equal(existing.Hash, entry.Hash) && !bytes.Equal(existing.ValueHash, entry.ValueHash):
		return gate.Plan{}, fault.New(fault.Conflict, "invocation_conflict", "this invocation_id was used for a different call; use a new id").At("invocation_id")
	case err == nil:
		return h.planExisting(ctx, auth, refusal, existing)
	case !errors.Is(err, sql.ErrNoRows):
		return gate.Plan{}, err
	case refusal != nil:
		return gate.Plan{}, refusal
	}
	return h.planOperation(ctx, auth, entry)
}

// planOperation checks a call against the route's rules and the operation's schema. The gate then gets
// the plan's approval if it needs one, runs Commit, which journals the call, and runs Do, which is invoke.
func (h *Hub) planOperation(ctx context.Context, auth authorization, entry *journalEntry) (gate.Plan, error) {
	r, err := h.resolveRoute(ctx, auth, entry.Route)
	if err != nil {
		return gate.Plan{}, err
	}
	entry.Route = r.Key
	op, err := h.findCallable(ctx, auth, &r, entry.Tool)
	if entry.Approval != "" && fault.Code(err) == errWithheld.Code {
		return gate.Plan{}, gate.ErrSuperseded // The operation has gone since the review, so the next one withdraws the approval.
	} else if err != nil {
		return gate.Plan{}, err
	}
	provider, err := h.provider(ctx, op.source.Provider)
	if err != nil {
		return gate.Plan{}, err
	}
	if entry.Approval != "" {
		// The approval was reviewed a moment ago. This compares it with the very operation and address that would be used.
		if err := cmp.Or(entry.checkProvider(provider), entry.checkOperation(op), entry.checkAccount(provider)); err != nil {
			return gate.Plan{}, gate.ErrSuperseded
		}
	}
	arguments, err := h.prepareArguments(ctx, op, entry.content, auth.principal.ID)
	if err != nil {
		return gate.Plan{}, err
	}
	replica, err := h.config.Keeper.Replica(ctx)
	if err != nil {
		return gate.Plan{}, err
	}
	entry.RouteID, entry.Writes, entry.Scope = r.ID, op.writes(), op.Scope
	entry.Provider, entry.ProviderKey = op.source.Provider, provider.Key
	entry.AddressDigest, entry.ProviderGeneration = provider.AddressDigest, provider.Generation
	plan := gate.Plan{
		Name: op.Name, Shown: maskSecrets(arguments), Reference: entry.reference(entry.Writes), Facts: auth.facts(r.Key), ReadOnly: !entry.Writes,
		Commit: func(ctx context.Context, tx *sqlx.Tx) error {
			entry.State = Running
			return h.saveEntry(ctx, tx, auth, entry, replica)
		},
		Do: func(ctx context.Context) (any, error) { return h.invoke(ctx, auth, entry, provider, op, arguments) },
	}
	// A call that has asked for approval still needs it, even if the route's rule has been removed since.
	if op.needsApproval() || entry.Approval != "" {
		entry.OperationDigest = op.digest()
		plan.Approval = h.approvalRequest(auth, entry, provider, op)
	}
	return plan, nil
}

// destination is where a call goes, and what is known of the account that it signs in to.
type destination struct {
	supervisor.Provider
	catalog.AccountState
}

// provider returns a connection's address and account as of one save. If another save comes between the two reads, it starts again.
func (h *Hub) provider(ctx context.Context, id string) (d destination, err error) {
	const attempts = 3
	for range attempts {
		if d.Provider, err = h.config.Connections.Provider(ctx, id); fault.Code(err) != "" {
			return d, errProvider
		} else if err != nil {
			return d, err
		}
		err = h.config.DB.GetContext(ctx, &d.AccountState,
			`SELECT account, unconfirmed_from, account_from FROM connections WHERE key = $1 AND generation = $2`, d.Key, d.Generation)
		if !errors.Is(err, sql.ErrNoRows) {
			return d, err
		}
	}
	return d, errProvider
}

// invoke calls the operation in the provider's connector, and journals the outcome.
// It ignores cancellation, so that an agent that disconnects does not make a write's outcome uncertain.
func (h *Hub) invoke(ctx context.Context, auth authorization, entry *journalEntry, provider destination, op routeOperation, arguments map[string]any) (Result, error) {
	h.inFlight.Add(1)
	defer h.inFlight.Add(-1)
	ctx = context.WithoutCancel(ctx)
	if auth.Run != nil && entry.Writes {
		defer h.reportIfStopped(ctx, auth.Run.ID, entry)
	}
	encoded, err := json.Marshal(arguments)
	var invoked driver.Invoked
	if err == nil {
		operation := *op.Operation
		operation.Writes = entry.Writes
		identity := grant.Identity{Subject: auth.principal.ID, Tenant: auth.principal.Tenant, Invocation: entry.ID, SubjectField: op.source.SubjectField, SubjectPaths: op.subject.paths}
		invoked, err = provider.Invoke(ctx, operation, string(encoded), identity, h.recorder(entry))
	}
	if err != nil {
		invoked = driver.Invoked{Outcome: driver.Unsent, Text: "The provider is not running, so nothing was sent."}
	}
	entry.requests = append([]driver.SentRequest{}, invoked.Requests...)
	result, err := h.finishInvoked(ctx, auth, entry, invoked)
	if auth.Operator != nil {
		result.Report = invoked.Answer
	}
	return result, err
}

// finishInvoked gives a call the state that follows from its outcome in the connector.
func (h *Hub) finishInvoked(ctx context.Context, auth authorization, entry *journalEntry, invoked driver.Invoked) (Result, error) {
	switch {
	case invoked.Outcome == driver.Executed:
		return h.finish(ctx, entry, Executed, "", invoked.Text)
	case invoked.Outcome == driver.Rejected:
		return h.finish(ctx, entry, BusinessRejected, "", invoked.Text)
	case invoked.Outcome == driver.Uncertain && entry.Writes:
		entry.answer = invoked.Answer
		return h.finish(ctx, entry, ReconciliationRequired, "", invoked.Text+" "+uncertainWriteText)
	case invoked.Outcome == driver.Uncertain:
		return h.finish(ctx, entry, Failed, "no_result", invoked.Text)
	case entry.Writes:
		// The audit log has the write already, so it must say that none left.
		facts := auth.facts(entry.Route)
		facts["invocation_id"], facts["reason"] = entry.ID, invoked.Outcome
		err := audit.Record(ctx, h.config.DB, auth.Caller(), "tool.unsent", entry.Tool, facts)
		postgres.LogUnexpected(ctx, h.config.Log.Error, "recording that a write was not sent", err)
	}
	return h.finish(ctx, entry, Failed, string(invoked.Outcome), invoked.Text)
}

// lateEndings say how a write ended, to a chat that has stopped its turn. A whole group may read them.
var lateEndings = map[State]string{
	Executed:               "had already been sent when the turn was stopped, and it **went through**.",
	BusinessRejected:       "had already been sent when the turn was stopped. The business system rejected it.",
	ReconciliationRequired: "had already been sent when the turn was stopped, and it **may have gone through**. Please check before you ask again.",
}

// reportIfStopped tells a chat how a write ended if its turn was stopped meanwhile, since no model will.
func (h *Hub) reportIfStopped(ctx context.Context, runID string, entry *journalEntry) {
	ending, wasSent := lateEndings[entry.State]
	if !wasSent {
		return
	}
	run, err := h.config.Sessions.Run(ctx, h.config.DB, runID)
	if err == nil && run.Status == session.Cancelled {
		err = h.config.Sessions.Report(ctx, runID, fmt.Sprintf("The call `%s` %s", strings.ReplaceAll(entry.Tool, "`", "'"), ending))
	}
	// A fault means that the chat has been erased.
	if fault.Code(err) == "" {
		postgres.LogUnexpected(ctx, h.config.Log.Error, "telling a chat of a write that it stopped too late", err)
	}
}

// endings has the reason and the text of a call whose approval has ended unused.
var endings = map[approval.Status]struct{ reason, text string }{
	approval.Denied:    {"approval_denied", "A person denied this call."},
	approval.Withdrawn: {"approval_withdrawn", "A person took the approval back, and nothing was sent."},
	approval.Stopped:   {errTurnStopped.Code, "The turn that asked for this call was stopped, and nothing was sent."},
	approval.Expired:   {"approval_expired", "The approval has expired, and nothing was sent."},
}

// approvalRequest asks for a deferred approval: the call returns awaiting_approval, and the agent resumes it later.
func (h *Hub) approvalRequest(auth authorization, entry *journalEntry, provider destination, op routeOperation) *gate.ApprovalRequest {
	steps := op.Steps()
	notes := []string{fmt.Sprintf("%s %s on %s, as %s", steps[0].Method, steps[0].Path, op.route.Name, auth.principal)}
	if len(steps) > 1 {
		notes = []string{fmt.Sprintf("%d requests on %s, as %s", len(steps), op.route.Name, auth.principal)}
		for _, step := range steps {
			notes = append(notes, step.String())
		}
	}
	if summary, _, _ := strings.Cut(op.Description, "\n"); summary != "" {
		notes = append(notes, fmt.Sprintf("%.200s", summary))
	}
	destination := fmt.Sprintf("Sent through %s to %s", op.source.Provider, provider.Origin)
	return &gate.ApprovalRequest{Kind: approval.Tool, Authority: session.Manager, Notes: notes, PanelNotes: []string{destination}, Deferred: &gate.Deferred{
		ApprovalID: entry.Approval,
		Save: func(ctx context.Context, tx *sqlx.Tx, approvalID string) error {
			entry.State, entry.Approval = AwaitingApproval, approvalID
			return h.saveEntry(ctx, tx, auth, entry, "")
		},
		Result: func(ctx context.Context, a approval.Approval) (any, error) {
			if a.Status == approval.Pending {
				return entry.result(), nil
			}
			ended := cmp.Or(endings[a.Status], endings[approval.Expired])
			var result Result
			err := h.config.DB.Tx(ctx, func(tx *sqlx.Tx) (err error) {
				if result, err = h.finishIn(ctx, tx, entry, Denied, ended.reason, ended.text); err != nil {
					return err
				}
				facts := auth.facts(entry.Route)
				facts["arguments"] = entry.reference(false)
				return audit.Record(ctx, tx, auth.Caller(), gate.ActionReplay, entry.Tool, facts)
			})
			return result, err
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
	existing, err := h.findEntry(ctx, auth.owner(), c.ID)
	if err != nil {
		return gate.Plan{}, postgres.IfNoRows(err, fault.NoSuch("invocation of yours").At("invocation_id"))
	}
	plan, err := h.planExisting(ctx, auth, refusal, existing)
	return plan, gate.About(err, existing.Tool, auth.facts(existing.Route))
}

var errOtherDevice = fault.New(fault.Forbidden, "other_device", "nothing was sent: this call was asked for on another device, and only that device can continue it")

// planExisting plans a call that is in the journal. One that awaits approval continues, and any other returns its recorded result.
func (h *Hub) planExisting(ctx context.Context, auth authorization, refusal error, entry *journalEntry) (gate.Plan, error) {
	if entry.State != AwaitingApproval {
		return h.planReplay(auth, entry, nil), nil
	}
	// The review is of the agent that asked, so nothing about the one that resumes can end the approval.
	asker, err := h.review(ctx, entry)
	switch stale, err := splitRefusal(err); {
	case err != nil:
		return gate.Plan{}, err
	case stale != nil:
		plan := h.planReplay(auth, entry, nil)
		plan.Do = func(ctx context.Context) (any, error) { return h.withdraw(ctx, entry, stale, false) }
		return plan, nil //nolint:nilerr // The refusal becomes the call's result.
	case refusal != nil:
		return gate.Plan{}, refusal
	case asker.device != auth.device:
		return gate.Plan{}, errOtherDevice
	}
	return h.planOperation(ctx, auth, entry)
}
