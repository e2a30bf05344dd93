package gate

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// Agent is the agent that calls a tool: a run of the host's agent, a local agent's session, or an operator by hand.
// It comes from authentication, so no argument of a call can change it.
type Agent struct {
	Run *session.Run
	// Operator is set if no agent is involved. They have the tools of a local agent.
	Operator *access.Caller
	// AgentSession is 0 for a run. Conversation is set if a local agent names one in its request's header.
	AgentSession int64
	Conversation string
	// Person and Device are whom a local agent acts for, and the label of its login.
	Person, Device string
}

// Caller returns the agent as the stores and the audit log know it.
func (a Agent) Caller() access.Caller {
	if a.Run != nil {
		return a.Run.Caller()
	} else if a.Operator != nil {
		return *a.Operator
	}
	return access.AgentSession(a.AgentSession).OnDevice(a.Person, a.Device)
}

// String names the agent on an approval, which outlives its login.
func (a Agent) String() string {
	name := a.Caller().Name
	switch {
	case a.Run != nil && a.Run.Author.Operator == "" && a.Run.Author.Name != "" && a.Run.Author.Name != a.Run.Author.SenderID:
		return fmt.Sprintf("%.80s (%s)", a.Run.Author.Name, name) // A sender chooses their name, so the id stays.
	case a.Person == "":
		return name
	case a.Device == "":
		return fmt.Sprintf("%s (%s)", a.Person, name)
	}
	return fmt.Sprintf("%s on %s (%s)", a.Person, a.Device, name)
}

// Tool is something that an agent can call.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Schema      json.RawMessage `json:"input_schema"`
	// MinRank is the rank that a run's author must have at the run's start and at each call. The default is participant.
	MinRank session.Rank `json:"-"`
	// Offered, if set, selects the runs that have the tool. It must read only what is fixed when a run starts.
	Offered func(*session.Run) bool `json:"-"`
	// Local offers the tool to local agents too.
	Local bool `json:"-"`
	// ReadOnly says that no call of the tool changes anything. An MCP client then need not ask its user first.
	ReadOnly bool `json:"-"`
	// Ending, if set, says what a result means, since a tool that answers has not always done what it was asked to.
	Ending func(result any) session.CallEnding `json:"-"`

	// plan checks a call and returns what it would do. It must have no effect, since it can run several times for one call.
	plan func(context.Context, Agent, json.RawMessage) (Plan, error)
}

// Define returns the tool with its plan function, whose arguments are decoded strictly into the struct A.
// Unless tool.Schema is set, the schema comes from A's json and jsonschema tags.
func Define[A any](tool Tool, plan func(context.Context, Agent, A) (Plan, error)) Tool {
	if tool.Schema == nil {
		options := strictjson.SchemaOptions{Raw: strictjson.Schema{Type: "object"}}
		tool.Schema, _ = json.Marshal(options.Describe(reflect.TypeFor[A]())) // A Schema always encodes.
	}
	tool.plan = func(ctx context.Context, agent Agent, raw json.RawMessage) (Plan, error) {
		var arguments A
		if err := strictjson.Complete(raw, &arguments); err != nil {
			return Plan{}, err
		}
		p, err := plan(ctx, agent, arguments)
		if p.Shown == nil {
			p.Shown = arguments
		}
		return p, err
	}
	return tool
}

// Mask replaces a secret on an approval card.
const Mask = "••••••••"

// Plan is a checked call that has not run yet.
type Plan struct {
	// Name is the call's name on its approval card and in the audit log. The default is the tool's name.
	Name string
	// Shown is what the card shows, and must hold no secret. The default is the arguments.
	Shown any
	// Audited is what the audit log may keep of the arguments, unless the call is made in a web root. The log,
	// unlike a card, is not encrypted.
	Audited any
	// Reference, if set, tells where the call is recorded. The audit log keeps it in place of the arguments.
	Reference any
	// Action is how the audit log files the call. The default is ActionCall. Facts are added to that record.
	Action string
	Facts  audit.Detail
	// ReadOnly says that this call changes nothing, though others of its tool may. Any other call marks its run as
	// having acted, so that the run is not started again after a crash.
	ReadOnly bool
	// Approval is nil if no approval is needed.
	Approval *ApprovalRequest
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
	// PanelNotes follow the Notes in the panel, and are not posted to a chat. Only a deferred call may have them.
	PanelNotes []string
	// Deferred, if set, makes the call return at once instead of waiting for the decision.
	Deferred *Deferred
}

// Deferred describes a call that its agent makes again after a person has decided.
type Deferred struct {
	// ApprovalID is empty the first time. The gate then creates an approval, and calls Save in the same transaction.
	ApprovalID string
	Save       func(ctx context.Context, tx *sqlx.Tx, approvalID string) error
	// Result returns the call's result if the approval is not approved.
	Result func(context.Context, approval.Approval) (any, error)
}

// Return makes a plan that only returns the given result.
func Return(result any) Plan {
	return Plan{Do: func(context.Context) (any, error) { return result, nil }}
}
