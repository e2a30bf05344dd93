// Package gate runs every tool call, from any caller, through one function:
// who is asking, may they, is approval needed, check again, audit it, do it.
//
// A tool only plans: it checks its arguments and returns what it would do. So
// the gate can plan again after a person has decided, and nothing happens
// unless the audit record of it has been committed.
package gate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// MaxArguments is the most bytes of JSON in a call.
const MaxArguments = 1 << 20

// maxAudited is how much of a call's arguments the audit log keeps.
const maxAudited = 2000

// Config is what a Gate is made of.
type Config struct {
	DB        *postgres.DB
	Sessions  *session.Store
	Approvals *approval.Store
	Catalog   *catalog.Catalog
	Registry  *registry.Registry
	Log       *slog.Logger
}

// Gate is safe for concurrent use.
type Gate struct {
	config Config
	tools  []Tool
}

// New returns a gate to the tools.
func New(config Config, tools ...[]Tool) *Gate {
	return &Gate{config: config, tools: slices.Concat(tools...)}
}

func (t Tool) offeredTo(caller Caller) bool {
	if caller.Run == nil {
		return t.Local
	}
	return caller.Run.Terms.Rank.AtLeast(cmp.Or(t.Needs, session.Participant)) && (t.Offered == nil || t.Offered(caller.Run))
}

// Tools returns what the caller may call.
func (g *Gate) Tools(caller Caller) []Tool {
	return slices.DeleteFunc(slices.Clone(g.tools), func(t Tool) bool { return !t.offeredTo(caller) })
}

// ErrSuperseded, from a plan's Commit or Keep, means that the same call came twice and the other was first. The gate plans again.
var ErrSuperseded = fault.New(fault.Conflict, "conflict", "the same call is being made elsewhere; ask again")

// Call runs a tool, and returns its result as JSON.
func (g *Gate) Call(ctx context.Context, caller Caller, name string, arguments json.RawMessage) (json.RawMessage, error) {
	if caller.Run != nil {
		var stop func()
		ctx, stop = g.config.Sessions.KeepAlive(ctx, caller.Run.ID)
		defer stop()
	}
	result, err := g.call(ctx, caller, name, arguments)
	for try := 0; try < 2 && errors.Is(err, ErrSuperseded); try++ {
		result, err = g.call(ctx, caller, name, arguments)
	}
	if err := audit.Refusal(ctx, g.config.DB, caller.By(), "tool.refuse", name, err); err != nil {
		g.config.Log.Warn("could not record a refused tool call", "error", err)
	}
	if err != nil && errors.Is(context.Cause(ctx), session.ErrRunEnded) {
		return nil, session.ErrRunEnded
	}
	return g.release(ctx, caller, result, err)
}

func (g *Gate) call(ctx context.Context, caller Caller, name string, arguments json.RawMessage) (any, error) {
	plan, err := g.plan(ctx, caller, name, arguments)
	if err != nil {
		return nil, err
	}
	var granted approval.Approval
	if ask := plan.Ask; ask != nil {
		switch granted, err = g.decision(ctx, caller, plan); {
		case err != nil:
			return nil, err
		case granted.Status != approval.Approved && ask.Later != nil:
			return ask.Later.Answer(ctx, granted)
		case granted.Status != approval.Approved:
			return nil, notApproved(granted)
		}
		// Much may have changed while the person thought.
		if plan, err = g.plan(ctx, caller, name, arguments); err != nil {
			return nil, err
		} else if plan.Ask != nil && plan.Ask.Later == nil && !sameCard(granted, plan) {
			return nil, fault.New(fault.Conflict, "approval_outdated", "what this call would do has changed since it was approved; ask again")
		}
	}
	if err := g.config.DB.Tx(ctx, func(tx *sqlx.Tx) error { return commit(ctx, tx, caller, plan, granted) }); err != nil {
		return nil, err
	}
	return plan.Do(ctx)
}

func (g *Gate) plan(ctx context.Context, caller Caller, name string, arguments json.RawMessage) (Plan, error) {
	index := slices.IndexFunc(g.tools, func(t Tool) bool { return t.Name == name })
	if index < 0 || !g.tools[index].offeredTo(caller) {
		return Plan{}, fault.New(fault.Forbidden, "forbidden", "the tool %.80q is not available here; use only the tools that are listed", name)
	}
	tool := g.tools[index]
	if len(arguments) > MaxArguments {
		return Plan{}, fault.New(fault.TooLarge, "too_large", "the arguments may have %d MiB of JSON, nested %d deep", MaxArguments>>20, strictjson.MaxDepth)
	}
	if needs := cmp.Or(tool.Needs, session.Participant); caller.Run != nil {
		if rank, err := g.config.Sessions.RunRank(ctx, g.config.DB, caller.Run); err != nil {
			return Plan{}, err
		} else if !rank.AtLeast(needs) {
			return Plan{}, fault.New(fault.Forbidden, "forbidden", "the author of this turn is no longer this conversation's %s", needs)
		}
	}
	if len(arguments) == 0 {
		arguments = []byte("{}")
	}
	plan, err := tool.plan(ctx, caller, arguments)
	plan.Name = cmp.Or(plan.Name, name)
	return plan, err
}

func commit(ctx context.Context, tx *sqlx.Tx, caller Caller, plan Plan, granted approval.Approval) error {
	detail := audit.Detail{"arguments": audited(plan)}
	if caller.Run != nil {
		if err := session.LockRun(ctx, tx, caller.Run.ID); err != nil {
			return err
		}
		detail["run"], detail["session"] = caller.Run.ID, caller.Run.SessionID
	}
	if plan.Ask != nil {
		switch spent, err := approval.Consume(ctx, tx, granted.ID); {
		case err != nil:
			return err
		case !spent && plan.Ask.Later != nil:
			return ErrSuperseded
		case !spent:
			return notApproved(approval.Approval{Status: approval.Expired})
		}
		detail["approval"], detail["approved_by"] = granted.ID, granted.DecidedBy
	}
	if plan.Commit != nil {
		if err := plan.Commit(ctx, tx); err != nil {
			return err
		}
	}
	return audit.Record(ctx, tx, caller.By(), "tool.call", plan.Name, detail)
}

func audited(plan Plan) any {
	if plan.Audited != nil {
		return plan.Audited
	}
	if encoded, _ := json.Marshal(plan.Shown); len(encoded) > maxAudited {
		return fmt.Sprintf("%.*s… (%d bytes)", maxAudited, encoded, len(encoded))
	}
	return plan.Shown
}

// release encodes a result, and keeps from a run any result or fault that holds a connection's secret.
func (g *Gate) release(ctx context.Context, caller Caller, result any, failure error) (encoded json.RawMessage, err error) {
	if failure != nil && fault.Code(failure) == "" {
		return nil, failure
	} else if failure == nil {
		if encoded, err = json.Marshal(result); err != nil {
			return nil, err
		}
	}
	if caller.Run == nil {
		return encoded, failure
	}
	secrets, err := g.config.Catalog.Guard(ctx)
	if err != nil {
		return nil, err
	}
	if secrets.Contains(encoded) || failure != nil && secrets.Contains([]byte(failure.Error())) {
		return nil, fault.New(fault.Invalid, "withheld", "the call was handled, but its answer is withheld, because it holds a saved credential")
	}
	return encoded, failure
}
