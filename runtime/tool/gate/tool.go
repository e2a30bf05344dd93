package gate

import (
	"context"
	"encoding/json"
	"reflect"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// Caller is who is asking: a run of the agent, or a local agent's session. No argument can change it.
type Caller struct {
	Run *session.Run
	// AgentSession is 0 for a run. Conversation is the local agent's, if it names one for every call.
	AgentSession int64
	Conversation string
}

// By returns the agent as the stores and the audit log know it.
func (c Caller) By() access.Caller {
	if c.Run != nil {
		return c.Run.Caller()
	}
	return access.AgentSession(c.AgentSession)
}

// Tool is something that an agent can call.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Schema      json.RawMessage `json:"input_schema"`
	// Needs is the rank that a run's author must have at its start, and still have at each call. The default is a participant.
	Needs session.Rank `json:"-"`
	// Offered narrows which runs have the tool. It looks only at what is fixed for a run.
	Offered func(*session.Run) bool `json:"-"`
	// Local offers it to local agents too.
	Local bool `json:"-"`
	// ReadOnly tells an MCP client that it need not ask its user first.
	ReadOnly bool `json:"-"`
	// plan checks a call and says what it would do. It changes nothing, and may be asked twice.
	plan func(context.Context, Caller, json.RawMessage) (Plan, error)
}

// Define completes a tool whose arguments are the struct A. Unless it is given, their schema comes from its json and jsonschema tags.
func Define[A any](tool Tool, plan func(context.Context, Caller, A) (Plan, error)) Tool {
	if tool.Schema == nil {
		options := strictjson.SchemaOptions{Raw: strictjson.Schema{Type: "object"}}
		tool.Schema, _ = json.Marshal(options.Describe(reflect.TypeFor[A]())) // A Schema always encodes.
	}
	tool.plan = func(ctx context.Context, caller Caller, raw json.RawMessage) (Plan, error) {
		var arguments A
		if err := strictjson.Complete(raw, &arguments); err != nil {
			return Plan{}, err
		}
		p, err := plan(ctx, caller, arguments)
		if p.Shown == nil {
			p.Shown = arguments
		}
		return p, err
	}
	return tool
}

// Mask stands for a secret on a card.
const Mask = "••••••••"

// Plan is a call that has been checked.
type Plan struct {
	// Name is what cards and the audit log call it. The default is the tool's name.
	Name string
	// Shown is what a card shows, without secrets. The default is the arguments.
	Shown any
	// Audited takes the place of Shown in the audit log, which is not sealed.
	Audited any
	// Ask is nil if no approval is needed.
	Ask *ApprovalRequest
	// Commit, if set, runs in the transaction that audits the call and spends its approval.
	Commit func(context.Context, *sqlx.Tx) error
	// Do runs after that commit, and returns the result.
	Do func(context.Context) (any, error)
}

// ApprovalRequest says whose approval a call needs.
type ApprovalRequest struct {
	Kind      approval.Kind
	Authority session.Rank
	Notes     []string
	// Later, if set, has the call wait in the queue instead of in its run.
	Later *Deferred
}

// Deferred is how a call that does not wait keeps its place.
type Deferred struct {
	// Approval is what an earlier call left in the queue, if one did. Otherwise Keep stores the call with a new one.
	Approval string
	Keep     func(ctx context.Context, tx *sqlx.Tx, approval string) error
	// Answer is the result while it is pending, and once it is denied or has expired.
	Answer func(context.Context, approval.Approval) (any, error)
}

// Answer returns the plan of a call whose result is known already.
func Answer(result any) Plan {
	return Plan{Do: func(context.Context) (any, error) { return result, nil }}
}
