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
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Invocation is a call of an operation.
type Invocation struct {
	ID           string          `json:"invocation_id,omitempty" jsonschema:"Leave this out, unless you are retrying a call whose answer was lost. An id runs at most once."`
	Route        string          `json:"route,omitempty" jsonschema:"The system's route. It may be left out if there is only one."`
	Tool         string          `json:"tool" jsonschema:"The operation's name."`
	Arguments    json.RawMessage `json:"arguments,omitempty" jsonschema:"What the operation's input_schema describes."`
	Conversation string          `json:"conversation_id,omitempty" jsonschema:"Leave this out."`
}

// Continuation names an earlier invocation.
type Continuation struct {
	ID string `json:"invocation_id"`
}

var idPattern = regexp.MustCompile(`^[A-Za-z0-9_.:-]{1,128}$`)

func (h *Hub) planCall(ctx context.Context, caller gate.Caller, in Invocation) (gate.Plan, error) {
	if in.ID != "" && !idPattern.MatchString(in.ID) {
		return gate.Plan{}, fault.Request("invocation_id", `"invocation_id" must be up to 128 letters, digits and "_.:-", such as a UUID`)
	}
	if in.Arguments == nil {
		in.Arguments = []byte("{}")
	}
	canonical, err := grant.DecodeObject(in.Arguments)
	if err != nil {
		return gate.Plan{}, fault.Request("arguments", `"arguments" must be an object`)
	}
	if in.Arguments, err = json.Marshal(canonical); err != nil {
		return gate.Plan{}, err
	}
	caller.Conversation = cmp.Or(caller.Conversation, in.Conversation)
	s, refusal := h.standing(ctx, caller)
	if refusal != nil && s.principal.ID == "" {
		return gate.Plan{}, refusal
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%q%q%s", in.Route, in.Tool, in.Arguments))
	earlier, err := h.earlier(ctx, s.owner(), in.ID, hash[:])
	switch {
	case err == nil && !bytes.Equal(earlier.Hash, hash[:]):
		return gate.Plan{}, fault.New(fault.Conflict, "invocation_conflict", "this invocation_id was used for a different call; use a new id").At("invocation_id")
	case err == nil:
		return h.planEarlier(ctx, s, refusal, earlier)
	case !errors.Is(err, sql.ErrNoRows):
		return gate.Plan{}, err
	case refusal != nil:
		return gate.Plan{}, refusal
	}
	return h.planOperation(ctx, s, &record{
		Owner: s.owner(), ID: cmp.Or(in.ID, strings.ToLower(rand.Text())), Hash: hash[:], Conversation: caller.Conversation,
		Route: in.Route, Tool: in.Tool, content: in.Arguments,
	})
}

func (h *Hub) planResume(ctx context.Context, caller gate.Caller, c Continuation) (gate.Plan, error) {
	s, refusal := h.standing(ctx, caller)
	if refusal != nil && s.principal.ID == "" {
		return gate.Plan{}, refusal
	}
	earlier, err := h.earlier(ctx, s.owner(), c.ID, nil)
	if errors.Is(err, sql.ErrNoRows) {
		return gate.Plan{}, fault.New(fault.NotFound, "not_found", "there is no such invocation of yours").At("invocation_id")
	} else if err != nil {
		return gate.Plan{}, err
	}
	return h.planEarlier(ctx, s, refusal, earlier)
}

// planEarlier goes on with a call that waited for approval, and answers any other as it went.
func (h *Hub) planEarlier(ctx context.Context, s standing, refusal error, r *record) (gate.Plan, error) {
	if r.State != AwaitingApproval {
		return gate.Plan{Audited: r.summary(), Do: func(ctx context.Context) (any, error) { return h.await(ctx, r) }}, refusal
	}
	plan, err := gate.Plan{}, refusal
	if refusal == nil {
		plan, err = h.planOperation(ctx, s, r)
	}
	// A call that a rule has refused stays refused, so that it cannot run much later, when nobody expects it.
	if f, ok := errors.AsType[*fault.Error](err); ok && f.Kind == fault.Forbidden {
		return gate.Plan{Audited: r.summary(), Do: func(ctx context.Context) (any, error) { return h.settle(ctx, r, Denied, f.Code, f.Message) }}, nil
	}
	return plan, err
}

func (h *Hub) planOperation(ctx context.Context, s standing, r *record) (gate.Plan, error) {
	route, err := h.route(ctx, s, r.Route)
	if err != nil {
		return gate.Plan{}, err
	}
	o, err := h.find(ctx, s, &route, r.Tool)
	if err != nil {
		return gate.Plan{}, err
	}
	schema, err := h.schemas.get(o)
	if err != nil {
		return gate.Plan{}, err
	}
	arguments, err := schema.fill(r.content, s.principal.ID)
	if err != nil {
		return gate.Plan{}, err
	}
	replica, err := h.config.Keeper.Replica(ctx)
	if err != nil {
		return gate.Plan{}, err
	}
	r.Route, r.Writes = route.Key, o.writes()
	plan := gate.Plan{
		Name: o.Name, Shown: masked(arguments), Audited: r.summary(),
		Commit: func(ctx context.Context, tx *sqlx.Tx) error { return h.start(ctx, tx, s, r, replica) },
		Do:     func(ctx context.Context) (any, error) { return h.send(ctx, s, r, o, arguments) },
	}
	// What was put to a person stays theirs to decide, even if the rule is lifted meanwhile.
	if o.needsApproval() || r.Approval != "" {
		plan.Ask = h.ask(s, r, o)
	}
	return plan, nil
}

func (h *Hub) ask(s standing, r *record, o offer) *gate.ApprovalRequest {
	notes := []string{fmt.Sprintf("%s %s on %s, as %s", o.Method, o.Path, o.route.Name, s.principal)}
	if summary, _, _ := strings.Cut(o.Description, "\n"); summary != "" {
		notes = append(notes, fmt.Sprintf("%.200s", summary))
	}
	return &gate.ApprovalRequest{Kind: approval.Tool, Authority: session.Manager, Notes: notes, Later: &gate.Deferred{
		Approval: r.Approval,
		Keep:     func(ctx context.Context, tx *sqlx.Tx, approval string) error { return h.keep(ctx, tx, s, r, approval) },
		Answer: func(ctx context.Context, a approval.Approval) (any, error) {
			switch a.Status {
			case approval.Pending:
				return r.result(), nil
			case approval.Denied:
				return h.settle(ctx, r, Denied, "approval_denied", "A person denied this call.")
			}
			return h.settle(ctx, r, Denied, "approval_expired", "The approval has expired, and nothing was sent.")
		},
	}}
}

// send finishes what it starts: a caller who leaves must not turn a write into an uncertain one.
func (h *Hub) send(ctx context.Context, s standing, r *record, o offer, arguments map[string]any) (Result, error) {
	h.sending.Add(1)
	defer h.sending.Add(-1)
	ctx = context.WithoutCancel(ctx)
	encoded, err := json.Marshal(arguments)
	var invoked driver.Invoked
	if err == nil {
		operation := *o.Operation
		operation.Writes = r.Writes
		invoked, err = h.config.Connections.Invoke(ctx, o.source.Provider, operation, string(encoded),
			grant.Identity{Subject: s.principal.ID, Tenant: s.principal.Tenant, Invocation: r.ID, SubjectField: o.source.SubjectField})
	}
	switch {
	case err != nil:
		return h.settle(ctx, r, Failed, string(driver.Unsent), "The provider is not running, so nothing was sent.")
	case invoked.Outcome == driver.Executed:
		return h.settle(ctx, r, Executed, "", invoked.Text)
	case invoked.Outcome == driver.Rejected:
		return h.settle(ctx, r, BusinessRejected, "", invoked.Text)
	case invoked.Outcome == driver.Uncertain && r.Writes:
		return h.settle(ctx, r, ReconciliationRequired, "", invoked.Text+" "+checkByHand)
	}
	return h.settle(ctx, r, Failed, string(invoked.Outcome), invoked.Text)
}

// summary is what the audit log keeps: the arguments are the business system's data.
func (r *record) summary() audit.Detail {
	return audit.Detail{"invocation_id": r.ID, "route": r.Route, "writes": r.Writes}
}
