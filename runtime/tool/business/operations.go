package business

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/spelling"
	"github.com/bulkhead-host/bulkhead/runtime/route"
)

// routeOperation is a provider's operation, with the route and the tool source whose rules apply to it.
type routeOperation struct {
	*abi.Operation
	*providerTools
}

func (op routeOperation) writes() bool {
	return op.Writes && !slices.Contains(op.source.ReadOnly, op.Name)
}

func (op routeOperation) inScope() bool { return route.ScopeCovered(op.source.Allow, op.Scope) }

func callSettings(r *route.Route) route.AgentDirect {
	return *cmp.Or(r.AgentDirect, &route.AgentDirect{})
}

// needsApproval reports whether a call must be approved. A route can add this requirement, but cannot remove the provider's.
func (op routeOperation) needsApproval() bool {
	return op.Approval || slices.Contains(callSettings(op.route).ForceApprovalTools, op.Name) || op.strays.cover(op)
}

// refusal returns a fault for the first rule that denies the operation to an agent with these scopes, or nil.
func (op routeOperation) refusal(scopes []string) *fault.Error {
	switch {
	case !op.inScope():
		return fault.New(fault.Forbidden, "scope_not_allowed_by_route", "the route does not allow the scope %q", op.Scope)
	case !route.ScopeCovered(scopes, op.Scope):
		return fault.New(fault.Forbidden, "scope_not_allowed_by_session", "the scope %q was not authorized for this session", op.Scope)
	case op.writes() && op.route.Permission != route.ReadWrite:
		return fault.New(fault.Forbidden, "route_read_only", "the route is read-only, and %q writes", op.Name)
	case op.writes() && !slices.Contains(callSettings(op.route).WriteTools, op.Name):
		return fault.New(fault.Forbidden, "write_not_allowed", "%q is not among the route's allowed write operations", op.Name)
	}
	return nil
}

// providerTools holds the operations of one of a route's providers, or the error from reading them.
type providerTools struct {
	route       *route.Route
	source      *route.Source
	tools       *supervisor.Toolset
	subject     *subjectUse
	strays      *strayApprovals
	unknownKeys []route.UnknownKey
	err         error
}

func (p *providerTools) operations() (operations []routeOperation) {
	for i := 0; p.err == nil && i < len(p.tools.Operations); i++ {
		operations = append(operations, routeOperation{&p.tools.Operations[i], p})
	}
	return operations
}

// knows reports whether the provider has an operation of this name, even if it is withheld.
func (p *providerTools) knows(name string) bool {
	if p.err != nil {
		return false
	}
	_, withheld := p.tools.Withheld[name]
	return withheld || p.tools.ByName[name] != nil
}

// readProviders returns the operations of each of a route's providers. Without reload, they may be the stored ones.
func (h *Hub) readProviders(ctx context.Context, r *route.Route, reload bool) (providers []*providerTools) {
	strays := &strayApprovals{certain: true}
	for i, source := range r.Sources() {
		p := &providerTools{route: r, source: &source, strays: strays, unknownKeys: r.ToolSources[i].UnknownKeys()}
		if p.tools, p.err = h.config.Connections.Tools(ctx, source.Provider, reload); p.err == nil {
			p.subject = h.subjectUseOf(p.tools.Set, source.SubjectField)
		}
		providers, strays.certain = append(providers, p), strays.certain && p.err == nil
	}
	for _, name := range callSettings(r).ForceApprovalTools {
		if !slices.ContainsFunc(providers, func(p *providerTools) bool { return p.knows(name) }) {
			strays.names = append(strays.names, name)
		}
	}
	return providers
}

// strayApprovals are a route's additional approvals that name no operation. Each was meant to guard something.
type strayApprovals struct {
	names []string
	// certain is false if they may belong to a provider that cannot be read.
	certain bool
}

// maxStrays is how many are compared with each name. If there are more, every operation needs approval.
const maxStrays = 100

// cover reports whether an operation may be the one that was meant: any write, and a read of a similar name.
func (s *strayApprovals) cover(op routeOperation) bool {
	if len(s.names) > maxStrays || s.certain && len(s.names) > 0 && op.writes() {
		return true
	}
	return slices.ContainsFunc(s.names, func(name string) bool { return spelling.Near(name, op.Name) })
}

var (
	errToolsOff = fault.New(fault.Forbidden, "tool_calls_disabled", "tool calls are off for this route; an operator can turn them on in step 3 of Configure Connection")
	// These leave out the connector's own text, which is for operators only.
	errProvider = fault.New(fault.Upstream, "provider_unavailable", "the business system's operations cannot be read now; an operator can see why in Read Tool Catalog")
	errWithheld = fault.New(fault.NotFound, "tool_not_found", "the route does not offer this operation at present; an operator can see why in Read Tool Catalog").At("tool")
	errStale    = fault.New(fault.Unavailable, "catalog_stale",
		"the business system's rules cannot be read at present, so no write is sent; try again shortly. An operator can see why in Read Tool Catalog")
)

// findOperation returns the route's operation of that name, if the agent may call it.
func (h *Hub) findOperation(ctx context.Context, auth authorization, r *route.Route, name string) (routeOperation, error) {
	if !r.ToolsOn() {
		return routeOperation{}, errToolsOff
	}
	var found []routeOperation
	missing := fault.New(fault.NotFound, "tool_not_found", "the route has no operation %.80q; search for it first", name).At("tool")
	for _, p := range h.readProviders(ctx, r, false) {
		if p.err != nil {
			missing = errProvider
		} else if op := (routeOperation{p.tools.ByName[name], p}); op.Operation != nil && op.inScope() {
			found = append(found, op)
		} else if op.Operation != nil {
			missing = op.refusal(auth.scopes)
		} else if p.knows(name) && missing != errProvider {
			missing = errWithheld
		}
	}
	if len(found) == 0 {
		return routeOperation{}, missing
	} else if len(found) > 1 {
		return routeOperation{}, fault.New(fault.Conflict, "ambiguous_tool", "two of the route's providers now offer %q; an operator must narrow their scopes", name)
	}
	op := found[0]
	if refusal := cmp.Or(op.refusal(auth.scopes), op.setupRefusal()); refusal != nil {
		return routeOperation{}, refusal
	}
	return op, nil
}

// findCallable is findOperation for a call that is about to be made. A write is held to the provider's present rules.
func (h *Hub) findCallable(ctx context.Context, auth authorization, r *route.Route, name string) (routeOperation, error) {
	op, err := h.findOperation(ctx, auth, r, name)
	if err != nil || !op.writes() {
		return op, err
	}
	switch tools, err := h.config.Connections.ToolsForWrite(ctx, op.source.Provider); {
	case errors.Is(err, supervisor.ErrUnconfirmed):
		return op, errStale
	case fault.Code(err) != "":
		return op, errProvider
	case err != nil || tools.Revision == op.tools.Revision:
		return op, err
	}
	return h.findOperation(ctx, auth, r, name)
}

// setupRefusal returns a fault if a mistake in the tool source would leave the operation less protected than was meant, or nil.
func (op routeOperation) setupRefusal() *fault.Error {
	for _, key := range op.unknownKeys {
		if key.Protective {
			return fault.New(fault.Forbidden, "source_key_unknown",
				"the route's tool source has the key %.80q, which looks like a rule but has no effect; an operator must correct it in step 3 of Configure Connection", key.Name)
		}
	}
	return op.subjectRefusal()
}
