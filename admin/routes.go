package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// routeAPI manages the routes to business systems.
type routeAPI struct {
	store *route.Store
	hub   *business.Hub
}

func (api routeAPI) routes() []httpRoute {
	read, write := needs(access.RoutesRead), needs(access.RoutesWrite)
	return []httpRoute{
		jsonRoute("GET /admin/api/routes?q&after&limit", read, "List routes", paged(withInput(api.store.Routes))),
		bodyRoute("POST /admin/api/routes", write, "Make a route", withInput(api.store.CreateRoute)).withStatus(http.StatusCreated),
		jsonRoute("GET /admin/api/routes/:route_key", read, "Read a route", withName(api.store.Route)),
		bodyRoute("PUT /admin/api/routes/:route_key", write, "Save a route's advanced settings", withNameAndInput(api.store.SaveRoute)),
		jsonRoute("DELETE /admin/api/routes/:route_key?revision", write, "Delete a route that nothing uses", deletionAtRevision(api.store.DeleteRoute)),
		jsonRoute("GET /admin/api/routes/:route_key/agent-setup", read, "Read a route's agent setup", func(r *request) (route.Setup, error) {
			route, err := api.store.Route(r.ctx, r.caller, r.param("route_key"))
			return route.Setup, err
		}),
		bodyRoute("PUT /admin/api/routes/:route_key/agent-setup", write, "Save a route's agent setup, and nothing else",
			withNameAndInput(api.hub.SaveRouteSetup), "agent_client", "agent_direct"),
		jsonRoute("GET /admin/api/routes/:route_key/tool-catalog", read, "Read the operations of a route's providers; none is called", func(r *request) (business.Catalog, error) {
			return api.hub.ReadCatalog(r.ctx, r.caller, r.param("route_key"), nil)
		}),
		bodyRoute("POST /admin/api/routes/:route_key/tool-catalog", write, "Read the operations as settings that are not yet saved would have them",
			func(r *request, draft route.AgentSettings) (business.Catalog, error) {
				return api.hub.ReadCatalog(r.ctx, r.caller, r.param("route_key"), &draft)
			}, "agent_client", "agent_direct"),
	}
}
