package business

import (
	"context"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/route"
)

// offer is an operation as one route takes it from one provider.
type offer struct {
	*abi.Operation
	route  *route.Route
	source *route.Source
}

func (o offer) writes() bool { return o.Writes && !slices.Contains(o.source.ReadOnly, o.Name) }

func (o offer) inScope() bool { return route.ScopeCovered(o.source.Allow, o.Scope) }

func (o offer) direct() route.AgentDirect {
	if o.route.AgentDirect == nil {
		return route.AgentDirect{}
	}
	return *o.route.AgentDirect
}

// needsApproval only ever adds to what the business system declared.
func (o offer) needsApproval() bool {
	return o.Approval || slices.Contains(o.direct().ForceApprovalTools, o.Name)
}

// refusal returns the first rule that stands between an operation and a caller who has these scopes.
func (o offer) refusal(scopes []string) *fault.Error {
	switch {
	case !o.inScope():
		return fault.New(fault.Forbidden, "scope_not_allowed_by_route", "the route does not allow the scope %q", o.Scope)
	case !route.ScopeCovered(scopes, o.Scope):
		return fault.New(fault.Forbidden, "scope_not_allowed_by_session", "the scope %q was not authorized for this session", o.Scope)
	case o.writes() && o.route.Permission != route.ReadWrite:
		return fault.New(fault.Forbidden, "route_read_only", "the route is read-only, and %q writes", o.Name)
	case o.writes() && !slices.Contains(o.direct().WriteTools, o.Name):
		return fault.New(fault.Forbidden, "write_not_allowed", "%q is not among the route's allowed write operations", o.Name)
	}
	return nil
}

// shelf is a provider's operations for a route, or why they cannot be read.
type shelf struct {
	route  *route.Route
	source route.Source
	tools  *supervisor.Toolset
	err    error
}

func (s *shelf) offer(operation *abi.Operation) offer { return offer{operation, s.route, &s.source} }

func (s *shelf) offers() (offers []offer) {
	for i := 0; s.err == nil && i < len(s.tools.Operations); i++ {
		offers = append(offers, s.offer(&s.tools.Operations[i]))
	}
	return offers
}

func (h *Hub) shelves(ctx context.Context, route *route.Route, again bool) []*shelf {
	var shelves []*shelf
	for _, source := range route.Sources() {
		tools, err := h.config.Connections.Tools(ctx, source.Provider, again)
		shelves = append(shelves, &shelf{route, source, tools, err})
	}
	return shelves
}

var (
	errToolsOff = fault.New(fault.Forbidden, "tool_calls_disabled", "tool calls are off for this route; an operator can turn them on in step 3 of Configure Connection")
	// errProvider has none of the connector's own words.
	errProvider = fault.New(fault.Upstream, "provider_unavailable", "the business system's operations cannot be read now; an operator can see why in Read Tool Catalog")
)

// find returns the operation that a name stands for, if the caller may call it.
func (h *Hub) find(ctx context.Context, s standing, route *route.Route, name string) (offer, error) {
	if !route.ToolsOn() {
		return offer{}, errToolsOff
	}
	var found []offer
	missing := fault.New(fault.NotFound, "tool_not_found", "the route has no operation %.80q; search for it first", name).At("tool")
	for _, shelf := range h.shelves(ctx, route, false) {
		if shelf.err != nil {
			missing = errProvider
		} else if operation := shelf.tools.ByName[name]; operation != nil && shelf.offer(operation).inScope() {
			found = append(found, shelf.offer(operation))
		} else if operation != nil {
			missing = shelf.offer(operation).refusal(s.scopes)
		}
	}
	if len(found) == 0 {
		return offer{}, missing
	} else if len(found) > 1 {
		return offer{}, fault.New(fault.Conflict, "ambiguous_tool", "two of the route's providers now offer %q; an operator must narrow their scopes", name)
	} else if refusal := found[0].refusal(s.scopes); refusal != nil {
		return offer{}, refusal
	}
	return found[0], nil
}
