package business

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

var everything = []string{route.All}

// standing is who a caller is to business systems, and the limits on them, at this moment.
type standing struct {
	gate.Caller
	principal catalog.Principal
	client    string
	// A route must be in all three lists: the client's, the caller's own, and the conversation's.
	clientRoutes, routes, targets []string
	scopes                        []string
}

// owner is the same for all who may repeat or resume each other's calls.
func (s standing) owner() string {
	session := ""
	if s.Run != nil {
		session = s.Run.SessionID
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%q%q%q", s.client, session, s.principal.Tenant, s.principal.ID)))
}

func (h *Hub) standing(ctx context.Context, caller gate.Caller) (standing, error) {
	if caller.Run != nil {
		return h.runStanding(ctx, h.config.DB, caller.Run)
	}
	session, err := h.config.Routes.Session(ctx, caller.AgentSession)
	if err != nil {
		return standing{}, err
	}
	s := standing{
		Caller: caller, principal: session.Principal, client: session.Client,
		clientRoutes: session.ClientRoutes, routes: session.Routes, targets: everything, scopes: session.Scopes,
	}
	if !session.ClientEnabled {
		return s, route.ErrClientDisabled
	}
	if caller.Conversation != "" {
		s.targets, err = h.config.Routes.UseConversation(ctx, session.ID, caller.Conversation)
	}
	return s, err
}

func (h *Hub) runStanding(ctx context.Context, q sqlx.QueryerContext, run *session.Run) (standing, error) {
	s := standing{Caller: gate.Caller{Run: run}, clientRoutes: everything, targets: everything, scopes: everything}
	author := run.Author
	if author.Operator != "" {
		operator, err := h.config.Sessions.AsOperator(ctx, q, author)
		if err != nil {
			return s, err
		}
		s.principal = OperatorPrincipal(operator)
		if run.Trusted && operator.IsAdmin() {
			s.routes = everything
		}
	}
	if !run.OnPlatform() {
		return s, nil
	}
	connection, err := run.Channel(ctx, q)
	if err != nil {
		return s, err
	}
	s.routes = connection.Routes
	switch mapped, isMapped := connection.Principals.V[author.SenderID]; {
	case author.Operator != "":
	case isMapped && author.Verified:
		s.principal = mapped
	default:
		s.principal = catalog.Principal{ID: connection.ID + ":" + author.SenderID}
	}
	return s, nil
}

// OperatorPrincipal is an operator as business systems see them.
func OperatorPrincipal(operator access.Caller) catalog.Principal {
	return catalog.Principal{ID: "operator:" + operator.Name, Roles: []string{string(operator.Role)}}
}

// admit returns the first rule that keeps the caller from a route.
func (s standing) admit(r route.Route) error {
	refuse := func(code, format string) error { return fault.New(fault.Forbidden, code, format, r.Key) }
	switch {
	case !route.RouteListed(s.clientRoutes, r.Key):
		return route.RouteNotForClient(r.Key)
	case !route.RouteListed(s.routes, r.Key):
		return refuse("route_not_allowed_by_session", "the route %.80q was not authorized for this session")
	case !route.RouteListed(s.targets, r.Key):
		return refuse("target_not_in_conversation", "this account on the route %.80q is not among the conversation's targets; open a new conversation")
	case r.Revision == "":
		return route.ErrNoRoute
	case !r.Enabled:
		return refuse("route_disabled", "the route %q is disabled; an operator can enable it in its advanced settings")
	case !r.AgentOn():
		return refuse("local_agent_disabled", "the local agent is off for the route %q; an operator can turn it on in step 2 of Configure Connection")
	case len(r.Audience) > 0 && !slices.ContainsFunc(s.principal.Roles, func(role string) bool { return slices.Contains(r.Audience, role) }):
		return refuse("audience_mismatch", "the route %q is only for roles that this user does not have")
	}
	return nil
}

// usable returns the routes that admit the caller.
func (s standing) usable(ctx context.Context, q sqlx.QueryerContext) ([]route.Route, error) {
	if len(s.routes) == 0 {
		return nil, nil
	}
	routes, err := route.RoutesByKey(ctx, q, s.routes)
	return slices.DeleteFunc(routes, func(route route.Route) bool { return s.admit(route) != nil }), err
}

// route returns a route that admits the caller. With no key, it is their only one.
func (h *Hub) route(ctx context.Context, s standing, key string) (route.Route, error) {
	if key == "" && len(s.routes) == 1 && s.routes[0] != route.All {
		key = s.routes[0]
	}
	if key == "" {
		routes, err := s.usable(ctx, h.config.DB)
		if err != nil {
			return route.Route{}, err
		} else if len(routes) != 1 {
			return route.Route{}, fault.Request("route", `"route" is required, since there are %d systems to choose from; list them first`, len(routes))
		}
		return routes[0], nil
	}
	route, err := h.config.Routes.Route(ctx, access.Host, key)
	if err != nil && fault.Code(err) == "" {
		return route, err
	}
	// Whether a route exists is told only to one who could use it.
	route.Key = key
	return route, s.admit(route)
}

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
