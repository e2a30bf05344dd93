package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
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
		jsonRoute("GET /admin/api/routes?q&after&limit", read, "List routes",
			paged(func(r *request, p page.Request) (route.Routes, error) { return api.store.Routes(r.ctx, r.caller, p) })),
		bodyRoute("POST /admin/api/routes", write, "Make a route", func(r *request, n route.NewRoute) (route.Route, error) {
			return api.store.CreateRoute(r.ctx, r.caller, n)
		}).withStatus(http.StatusCreated),
		jsonRoute("GET /admin/api/routes/:route_key", read, "Read a route", func(r *request) (route.Route, error) { return api.store.Route(r.ctx, r.caller, r.param("route_key")) }),
		bodyRoute("PUT /admin/api/routes/:route_key", write, "Save a route's advanced settings", func(r *request, e route.RouteEdit) (route.Route, error) {
			return api.store.SaveRoute(r.ctx, r.caller, r.param("route_key"), e)
		}),
		jsonRoute("DELETE /admin/api/routes/:route_key?revision", write, "Delete a route that nothing uses", func(r *request) (noContent, error) {
			return noContent{}, api.store.DeleteRoute(r.ctx, r.caller, r.param("route_key"), r.query("revision"))
		}),
		jsonRoute("GET /admin/api/routes/:route_key/agent-setup", read, "Read a route's agent setup", func(r *request) (route.RouteSetup, error) {
			route, err := api.store.Route(r.ctx, r.caller, r.param("route_key"))
			return route.RouteSetup, err
		}),
		bodyRoute("PUT /admin/api/routes/:route_key/agent-setup", write, "Save a route's agent setup, and nothing else",
			func(r *request, e route.RouteSetupEdit) (route.RouteSetup, error) {
				return api.hub.SaveRouteSetup(r.ctx, r.caller, r.param("route_key"), e)
			}, "agent_client", "agent_direct"),
		jsonRoute("GET /admin/api/routes/:route_key/tool-catalog", read, "Read the operations of a route's providers; none is called", func(r *request) (business.Catalog, error) {
			return api.hub.ReadCatalog(r.ctx, r.caller, r.param("route_key"), nil)
		}),
		bodyRoute("POST /admin/api/routes/:route_key/tool-catalog", write, "Read the operations as settings that are not yet saved would have them",
			func(r *request, draft route.AgentSettings) (business.Catalog, error) {
				return api.hub.ReadCatalog(r.ctx, r.caller, r.param("route_key"), &draft)
			}, "agent_client", "agent_direct"),
	}
}
