// Package business lets local agents and the chat agent call the operations of
// business systems. An operation comes from a provider, which is a connection
// whose connector offers tools, and a route says who may call it.
//
// Agents get four fixed tools, however many operations there are. To follow a
// call, read call.go from the top: planCall, planOperation, invoke. On every
// call, rules.go reads who the agent is and what the route allows, and
// arguments.go validates the arguments and fills in the acting user. journal.go
// commits the call before it is sent, so that an invocation id runs at most once
// and a write with an unknown outcome is never retried. repeat.go recognizes a call
// that is made again, replay.go answers it, and withdraw.go ends an approval whose card is no longer true.
// activity.go lists the journal for operators, and uncertain.go lets them settle a write whose outcome is unknown.
// requests.go journals each request of a call, and try.go lets an operator make a call by hand.
package business

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Config holds a Hub's dependencies.
type Config struct {
	DB          *postgres.DB
	Vault       *vault.Vault
	Catalog     *catalog.Catalog
	Routes      *route.Store
	Sessions    *session.Store
	Approvals   *approval.Store
	Connections *supervisor.Supervisor
	Keeper      *lease.Keeper
	Log         *slog.Logger
}

// Hub provides the business tools and their journal. It is safe for concurrent use.
type Hub struct {
	config   Config
	schemas  cache[argumentSchema]
	subjects cache[subjectUse]
	inFlight atomic.Int32
}

// NewHub returns a Hub.
func NewHub(config Config) *Hub { return &Hub{config: config} }

// Busy reports whether this replica has a call in flight.
func (h *Hub) Busy() bool { return h.inFlight.Load() > 0 }

// The names of the tools.
const (
	ListSystems = "list_systems"
	SearchTools = "search_tools"
	CallTool    = "call_tool"
	Resume      = "resume"
)

// Tools returns the four tools through which every operation is found and called.
func (h *Hub) Tools() []gate.Tool {
	tool := func(name, description string) gate.Tool {
		t := gate.Tool{
			Name: name, Description: description, Local: true, ReadOnly: name == ListSystems || name == SearchTools,
			Offered: func(run *session.Run) bool { return run.Policy.Business },
		}
		if !t.ReadOnly {
			t.Ending = endingOf
		}
		return t
	}
	return []gate.Tool{
		gate.Define(tool(ListSystems, "List the business systems that you can use here, with what each is for and what it is not."),
			func(ctx context.Context, agent gate.Agent, _ struct{}) (gate.Plan, error) {
				systems, err := h.Systems(ctx, agent)
				return gate.Return(systems), err
			}),
		gate.Define(tool(SearchTools, "Find operations of a business system by keywords. Returns a few, each with the schema of its arguments."),
			func(ctx context.Context, agent gate.Agent, query Query) (gate.Plan, error) {
				found, err := h.Search(ctx, agent, query)
				return gate.Return(found), err
			}),
		gate.Define(tool(CallTool, "Call an operation that search_tools returned. If the state is awaiting_approval, tell the person, and call resume "+
			"once it has been decided. If it is reconciliation_required, the write may have happened: never repeat it, and ask the person to check. "+
			"The same write without an invocation_id returns the earlier call's result for a day, and sends nothing."), h.planCall),
		gate.Define(tool(Resume, "Continue a call that was awaiting approval, or read again how an earlier call went."), h.planResume),
	}
}
