package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/connection/toolset"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// toolsetAPI checks a route's rules against its providers' operations, and reviews changes to those.
type toolsetAPI struct{ hub *business.Hub }

func (api toolsetAPI) routes() []httpRoute {
	return []httpRoute{
		jsonRoute("GET /admin/api/routes/:route_key/tool-check", needs(access.RoutesRead), "Read the providers again, and say what a route's saved rules mean",
			func(r *request) (business.Check, error) { return api.hub.CheckRoute(r.ctx, r.caller, r.name(), nil) }),
		bodyRoute("POST /admin/api/routes/:route_key/tool-check", needs(access.RoutesWrite), "Say what rules that are not yet saved would mean",
			func(r *request, draft route.AgentSettings) (business.Check, error) {
				return api.hub.CheckRoute(r.ctx, r.caller, r.name(), &draft)
			}, "agent_client", "agent_direct"),
		jsonRoute("GET /admin/api/connections/:id/toolset", needs(access.ConnectionsRead), "Read the age of a provider's operations, and the changes that wait",
			withName(api.hub.Toolset)),
		bodyRoute("POST /admin/api/connections/:id/toolset/accept", needs(access.ConnectionsWrite), "Accept changes that widen a provider's operations",
			func(r *request, a toolset.Acceptance) (business.ToolsetState, error) {
				return api.hub.AcceptChanges(r.ctx, r.caller, r.name(), a)
			}),
	}
}
