// Package gate authorizes, audits and runs every tool call, whether it comes
// from the built-in engine, an outside engine or a local agent.
//
// Calling a tool has no effect by itself: the tool checks its arguments and
// returns a Plan. If the plan needs approval, the gate asks a person and then
// plans again, so that every rule is checked at the moment of use. One
// transaction spends the approval and writes the audit record, and the plan runs
// only after it has committed.
//
// Start at Gate.Call. tool.go has the types that a tool is defined with, and
// approval.go says who is asked for an approval. decide.go says who may decide
// it or take it back, audit.go what the audit log keeps of a call, and outcome.go how it ended.
package gate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// MaxArguments limits a call's arguments, in bytes of JSON.
const MaxArguments = 1 << 20

// Config holds a Gate's dependencies.
type Config struct {
	DB        *postgres.DB
	Sessions  *session.Store
	Approvals *approval.Store
	Catalog   *catalog.Catalog
	Registry  *registry.Registry
	Log       *slog.Logger
	// Review withdraws a deferred approval if what its card showed has stopped being true.
	Review func(ctx context.Context, approvalID string) error
	// HasPrivateResults reports whether a run may know data that the rest of its chat was not shown.
	HasPrivateResults func(context.Context, sqlx.QueryerContext, *session.Run) (bool, error)
}

// Gate runs tool calls. It is safe for concurrent use.
type Gate struct {
	config Config
	tools  []Tool
}

// New returns a gate to the tools.
func New(config Config, tools ...[]Tool) *Gate {
	return &Gate{config: config, tools: slices.Concat(tools...)}
}

func (t Tool) offeredTo(agent Agent) bool {
	if agent.Run == nil {
		return t.Local
	}
	return agent.Run.Policy.Rank.AtLeast(cmp.Or(t.MinRank, session.Participant)) && (t.Offered == nil || t.Offered(agent.Run))
}

// Tools returns the tools that are offered to the agent.
func (g *Gate) Tools(agent Agent) []Tool {
	return slices.DeleteFunc(slices.Clone(g.tools), func(t Tool) bool { return !t.offeredTo(agent) })
}

// ErrSuperseded means that a duplicate of the call, made at the same time, committed first.
// When a plan returns it, the gate plans the call again, so that the tool can return the duplicate's result.
var ErrSuperseded = fault.New(fault.Conflict, "conflict", "the same call is being made elsewhere; ask again")

// Call runs a tool, and returns its result as JSON.
func (g *Gate) Call(ctx context.Context, agent Agent, name string, arguments json.RawMessage) (json.RawMessage, error) {
	answer, err := g.Answer(ctx, agent, name, arguments)
	return answer.Result, err
}

// Answer is Call, and also says how the call ended. A call that has a result returns it even if its run has ended meanwhile.
func (g *Gate) Answer(ctx context.Context, agent Agent, name string, arguments json.RawMessage) (answer Answer, err error) {
	if agent.Run != nil {
		var stop func()
		ctx, stop = g.config.Sessions.KeepAlive(ctx, agent.Run.ID)
		defer stop()
	}
	var p progress
	result, err := g.callOnce(ctx, agent, name, arguments, &p)
	for retries := 0; retries < 2 && errors.Is(err, ErrSuperseded); retries++ {
		result, err = g.callOnce(ctx, agent, name, arguments, &p)
	}
	g.auditRefusal(ctx, agent, name, err)
	if err != nil && errors.Is(context.Cause(ctx), session.ErrRunEnded) {
		err = session.ErrRunEnded
	}
	answer.CallEnding = g.tool(name).endingOf(result, err, p.began, ctx.Err() != nil || errors.Is(err, session.ErrRunEnded))
	ctx = context.WithoutCancel(ctx)
	if p.approval != "" {
		postgres.LogUnexpected(ctx, g.config.Log.Error, "recording an approved call's outcome", g.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
			return approval.RecordOutcome(ctx, tx, p.approval, answer.CallEnding)
		}))
	}
	answer.Result, err = g.encodeResult(ctx, agent, result, err)
	return answer, err
}

// tool returns the tool with the name, or one that has no name.
func (g *Gate) tool(name string) Tool {
	if index := slices.IndexFunc(g.tools, func(t Tool) bool { return t.Name == name }); index >= 0 {
		return g.tools[index]
	}
	return Tool{}
}

// progress is how far a call has come.
type progress struct {
	began bool
	// approval is the one that the call has spent, unless it is deferred. A deferred call's tool records the outcome.
	approval string
}

// callOnce takes a call through its steps: plan, get approval, plan again, commit, run. It notes in p how far it got.
func (g *Gate) callOnce(ctx context.Context, agent Agent, name string, arguments json.RawMessage, p *progress) (any, error) {
	plan, err := g.plan(ctx, agent, name, arguments)
	if err != nil {
		return nil, err
	}
	var decision approval.Approval
	if request := plan.Approval; request != nil {
		switch decision, err = g.getApproval(ctx, agent, plan); {
		case err != nil:
			return nil, err
		case decision.Status != approval.Approved && request.Deferred != nil:
			return request.Deferred.Result(ctx, decision)
		case (decision.Status == approval.Expired || decision.Status == approval.Stopped) && agent.Run != nil:
			// An approval also ends with its run, which may be seen here before ctx ends.
			ended := g.config.DB.Tx(ctx, func(tx *sqlx.Tx) error { return session.LockRun(ctx, tx, agent.Run.ID) })
			return nil, cmp.Or(ended, notApproved(decision))
		case decision.Status != approval.Approved:
			return nil, notApproved(decision)
		}
		if plan, err = g.planApproved(ctx, agent, name, arguments, decision); err != nil {
			return nil, err
		}
	}
	audited, err := g.auditedArguments(ctx, agent, plan)
	if err != nil {
		return nil, err
	}
	if err := g.config.DB.Tx(ctx, func(tx *sqlx.Tx) error { return commit(ctx, tx, agent, plan, decision, audited) }); err != nil {
		return nil, err
	}
	if p.began = true; plan.Approval != nil && !decision.Queued {
		p.approval = decision.ID
	}
	return plan.Do(ctx)
}

// planApproved plans a call again, since ranks, rules and the call's effect may have changed while its approval was pending.
func (g *Gate) planApproved(ctx context.Context, agent Agent, name string, arguments json.RawMessage, decision approval.Approval) (Plan, error) {
	plan, err := g.plan(ctx, agent, name, arguments)
	if err == nil && plan.Approval != nil {
		// A deferred call's own tool checks it against its card.
		if deferred := plan.Approval.Deferred; deferred != nil && deferred.ApprovalID != decision.ID {
			return Plan{}, ErrSuperseded
		} else if deferred == nil && !sameCard(decision, plan) {
			err = fault.New(fault.Conflict, "approval_outdated", "what this call would do has changed since it was approved; ask again")
		} else if err = approval.CheckApprover(ctx, g.config.DB, g.config.Sessions, decision); deferred != nil && fault.Code(err) != "" {
			return Plan{}, ErrSuperseded // Its tool withdraws it, and ends the call, when it is planned again.
		}
	}
	if fault.Code(err) == "" || decision.Queued {
		return plan, err
	}
	// The fault's message may quote an argument, so only its code becomes the reason.
	reason := fmt.Sprintf("what the call would do, or who may make it, changed before it ran (%s)", fault.Code(err))
	if fault.Code(err) == approval.ApproverNotAllowed {
		reason = err.Error()
	}
	return Plan{}, cmp.Or(g.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		_, err := approval.Withdraw(ctx, tx, &decision, access.Host, reason)
		return err
	}), err)
}

// plan checks that the agent may use the tool now, and asks the tool for its plan.
func (g *Gate) plan(ctx context.Context, agent Agent, name string, arguments json.RawMessage) (Plan, error) {
	tool := g.tool(name)
	if tool.Name == "" || !tool.offeredTo(agent) {
		return Plan{}, fault.New(fault.Forbidden, "forbidden", "the tool %.80q is not available here; use only the tools that are listed", name)
	}
	if len(arguments) > MaxArguments {
		return Plan{}, fault.New(fault.TooLarge, "too_large", "the arguments may have %d MiB of JSON, nested %d deep", MaxArguments>>20, strictjson.MaxDepth)
	}
	if minRank := cmp.Or(tool.MinRank, session.Participant); agent.Run != nil {
		if rank, err := g.config.Sessions.RunRank(ctx, g.config.DB, agent.Run); err != nil {
			return Plan{}, err
		} else if !rank.AtLeast(minRank) {
			return Plan{}, fault.New(fault.Forbidden, "forbidden", "the author of this turn is no longer this conversation's %s", minRank)
		}
	}
	if len(arguments) == 0 {
		arguments = []byte("{}")
	}
	plan, err := tool.plan(ctx, agent, arguments)
	plan.Name, plan.ReadOnly = cmp.Or(plan.Name, name), plan.ReadOnly || tool.ReadOnly
	return plan, err
}

// commit spends the approval, makes the plan's own writes and records the call, all in one transaction.
func commit(ctx context.Context, tx *sqlx.Tx, agent Agent, plan Plan, decision approval.Approval, audited any) error {
	detail := audit.Detail{"arguments": audited}
	maps.Copy(detail, plan.Facts)
	if agent.Run != nil {
		if err := session.LockRun(ctx, tx, agent.Run.ID); err != nil {
			return err
		}
		if !plan.ReadOnly {
			if err := session.MarkActed(ctx, tx, agent.Run.ID); err != nil {
				return err
			}
		}
		detail["run"], detail["session"] = agent.Run.ID, agent.Run.SessionID
	}
	if plan.Approval != nil {
		switch spent, err := approval.Consume(ctx, tx, decision.ID); {
		case err != nil:
			return err
		case !spent && plan.Approval.Deferred != nil:
			return ErrSuperseded
		case !spent:
			return unapproved("not_approved", "the approval expired or was taken back before the call ran")
		}
		detail["approval"], detail["approved_by"] = decision.ID, decision.DecidedBy
	}
	if plan.Commit != nil {
		if err := plan.Commit(ctx, tx); err != nil {
			return err
		}
	}
	return audit.Record(ctx, tx, agent.Caller(), cmp.Or(plan.Action, ActionCall), plan.Name, detail)
}

// encodeResult returns a call's result as JSON. A run is given no result or fault that contains a connection's secret.
func (g *Gate) encodeResult(ctx context.Context, agent Agent, result any, callErr error) (encoded json.RawMessage, err error) {
	if callErr != nil && fault.Code(callErr) == "" {
		return nil, callErr
	} else if callErr == nil {
		if encoded, err = json.Marshal(result); err != nil {
			return nil, err
		}
	}
	if agent.Run == nil {
		return encoded, callErr
	}
	secrets, err := g.config.Catalog.Guard(ctx)
	if err != nil {
		return nil, err
	}
	if secrets.Contains(encoded) || callErr != nil && secrets.Contains([]byte(callErr.Error())) {
		return nil, fault.New(fault.Invalid, "withheld", "the call was handled, but its answer is withheld, because it holds a saved credential")
	}
	return encoded, callErr
}
