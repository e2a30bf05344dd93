package business

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

var unrestricted = []string{route.All}

// authorization is an agent's identity in business systems, and the routes and scopes that it may use now.
type authorization struct {
	gate.Agent
	principal catalog.Principal
	client    string
	clientKey int64
	// device is the label of a local agent's login.
	device string
	// ownerKeys are the keys of the client and the operator. Each is 0 if there is none, or if the journal knows it by name.
	ownerKeys [2]int64
	// A route must be in all three lists: the client's, the agent's own, and the conversation's.
	clientRoutes, routes, targets access.Names
	scopes                        []string
}

// owner identifies the agent in the journal. Agents with the same owner can retry and resume each other's calls.
func (auth authorization) owner() string {
	sessionID := ""
	if auth.Run != nil {
		sessionID = auth.Run.SessionID
	}
	identity := fmt.Appendf(nil, "%q%q%q%q", auth.client, sessionID, auth.principal.Tenant, auth.principal.ID)
	if auth.ownerKeys != [2]int64{} {
		identity = fmt.Appendf(identity, "%d", auth.ownerKeys)
	}
	return fmt.Sprintf("%x", sha256.Sum256(identity))
}

// setOperator makes an operator's account part of the owner, so that a later account of the same name owns none of its calls.
func (auth *authorization) setOperator(ctx context.Context, q sqlx.QueryerContext, key int64) error {
	if key == 0 {
		return nil
	}
	return sqlx.GetContext(ctx, q, &auth.ownerKeys[1], `
		SELECT CASE WHEN EXISTS (SELECT FROM operators WHERE key = $1 AND journal_by_name) THEN 0 ELSE $1 END`, key)
}

var errRole = fault.New(fault.Forbidden, "role_not_allowed", "the operator who authorized this agent no longer has a role that may use one; an admin can change the role")

// authorizationOf reads an agent's current authorization. If it refuses an agent that it has
// identified, it returns the authorization with the error, so that their journal entries can be found.
func (h *Hub) authorizationOf(ctx context.Context, agent gate.Agent) (authorization, error) {
	if agent.Run != nil {
		return h.runAuthorization(ctx, h.config.DB, agent.Run)
	} else if agent.Operator != nil {
		return h.operatorAuthorization(ctx, *agent.Operator)
	}
	agentSession, err := h.config.Routes.Session(ctx, agent.AgentSession)
	if err != nil {
		return authorization{}, err
	}
	auth := authorization{
		Agent: agent, principal: agentSession.Principal, client: agentSession.Client, clientKey: agentSession.ClientKey, device: agentSession.DeviceLabel,
		clientRoutes: access.Names(agentSession.ClientRoutes), routes: access.Names(agentSession.Routes), targets: unrestricted, scopes: agentSession.Scopes,
	}
	if !agentSession.ClientByName {
		auth.ownerKeys[0] = agentSession.ClientKey
	}
	if err := auth.setOperator(ctx, h.config.DB, agentSession.OperatorKey); err != nil {
		return authorization{}, err
	}
	if !agentSession.ClientEnabled {
		return auth, route.ErrClientDisabled
	}
	// Authorizing an agent takes this permission, and so does each use of it.
	if agentSession.OperatorKey != 0 && !slices.Contains(agentSession.OperatorRole.Permissions(), access.ClientsWrite) {
		return auth, errRole
	}
	if agent.Conversation != "" {
		auth.targets, auth.scopes, err = h.config.Routes.UseConversation(ctx, agentSession, agent.Conversation)
	}
	return auth, err
}

// runAuthorization gives a run its author's identity, and its connection's routes. An admin in a trusted web root has every route.
func (h *Hub) runAuthorization(ctx context.Context, q sqlx.QueryerContext, run *session.Run) (authorization, error) {
	auth := authorization{Agent: gate.Agent{Run: run}, clientRoutes: unrestricted, targets: unrestricted, scopes: unrestricted}
	author := run.Author
	if author.Operator != "" {
		operator, err := h.config.Sessions.AsOperator(ctx, q, author)
		if err != nil {
			return auth, err
		}
		if err := auth.setOperator(ctx, q, author.OperatorKey); err != nil {
			return auth, err
		}
		auth.principal = OperatorPrincipal(operator)
		if run.Trusted && operator.IsAdmin() {
			auth.routes = unrestricted
		}
	}
	if !run.OnPlatform() {
		return auth, nil
	}
	connection, err := run.Channel(ctx, q)
	if err != nil {
		return auth, err
	}
	auth.routes = access.Names(connection.Routes)
	switch mapped, isMapped := connection.PrincipalOf(author.SenderID); {
	case author.Operator != "": // The principal is already set.
	case isMapped && author.Verified:
		auth.principal = mapped
	default:
		auth.principal = catalog.Principal{ID: connection.ID + ":" + author.SenderID}
	}
	return auth, nil
}

// OperatorPrincipal returns an operator's identity in business systems.
func OperatorPrincipal(operator access.Caller) catalog.Principal {
	return catalog.Principal{ID: "operator:" + operator.Name, Roles: []string{string(operator.Role)}}
}

// checkRoute returns a fault for the first rule that denies the agent the route, or nil.
func (auth authorization) checkRoute(r route.Route) error {
	refuse := func(code, format string) error { return fault.New(fault.Forbidden, code, format, r.Key) }
	switch {
	case !auth.clientRoutes.Contains(r.Key):
		return route.NotAllowedForClient(r.Key)
	case !auth.routes.Contains(r.Key):
		return refuse("route_not_allowed_by_session", "the route %.80q was not authorized for this session")
	case !auth.targets.Contains(r.Key):
		return refuse("target_not_in_conversation", "this account on the route %.80q is not among the conversation's targets; open a new conversation")
	case r.Revision == "":
		return route.ErrNoRoute
	case !r.Enabled:
		return refuse("route_disabled", "the route %q is disabled; an operator can enable it in its advanced settings")
	case !r.AgentOn():
		return refuse("local_agent_disabled", "the local agent is off for the route %q; an operator can turn it on in step 2 of Configure Connection")
	case len(r.Audience) > 0 && !slices.ContainsFunc(auth.principal.Roles, func(role string) bool { return slices.Contains(r.Audience, role) }):
		return refuse("audience_mismatch", "the route %q is only for roles that this user does not have")
	}
	return nil
}

// usableRoutes returns the routes that pass checkRoute.
func (auth authorization) usableRoutes(ctx context.Context, q sqlx.QueryerContext) ([]route.Route, error) {
	if len(auth.routes) == 0 {
		return nil, nil
	}
	routes, err := route.RoutesByKey(ctx, q, auth.routes)
	return slices.DeleteFunc(routes, func(r route.Route) bool { return auth.checkRoute(r) != nil }), err
}

// routeKey returns the route that an agent means by a key, which may be empty if it was given only one.
func (auth authorization) routeKey(key string) string {
	if key == "" && len(auth.routes) == 1 && auth.routes[0] != route.All {
		return auth.routes[0]
	}
	return key
}

// facts returns what the audit log says of any use of a route, whether it is allowed or not.
func (auth authorization) facts(routeKey string) audit.Detail {
	return audit.Detail{"route": fmt.Sprintf("%.80s", auth.routeKey(routeKey)), "user": auth.principal.String()}
}

// resolveRoute returns a route if the agent may use it. The key may be empty if the agent has exactly one route.
func (h *Hub) resolveRoute(ctx context.Context, auth authorization, key string) (route.Route, error) {
	if key = auth.routeKey(key); key == "" {
		routes, err := auth.usableRoutes(ctx, h.config.DB)
		if err != nil {
			return route.Route{}, err
		} else if len(routes) != 1 {
			return route.Route{}, fault.Request("route", `"route" is required, since there are %d systems to choose from; list them first`, len(routes))
		}
		return routes[0], nil
	}
	r, err := h.config.Routes.Route(ctx, access.Host, key)
	if err != nil && fault.Code(err) == "" {
		return r, err
	}
	// A missing route is checked like any other, so that only an agent that could use it learns that it is missing.
	r.Key = key
	return r, auth.checkRoute(r)
}
