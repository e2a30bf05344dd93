package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

func (s *Server) clientRoutes() []httpRoute {
	store, hub, read, write := s.host.Routes, s.host.Business, can(access.ClientsRead), can(access.ClientsWrite)
	return []httpRoute{
		reply("GET /admin/api/clients?q&after&limit", read, "List clients",
			paged(func(r *request, p page.Request) (route.Clients, error) { return store.Clients(r.ctx, p) })),
		exchange("POST /admin/api/clients", write, "Register a client; its token is shown once", func(r *request, n route.NewClient) (route.IssuedClient, error) {
			return store.CreateClient(r.ctx, r.caller, n)
		}).answering(http.StatusCreated),
		reply("GET /admin/api/clients/:app_id", read, "Read a client", func(r *request) (route.Client, error) { return store.Client(r.ctx, r.param("app_id")) }),
		exchange("PUT /admin/api/clients/:app_id", write, "Save a client's advanced settings", func(r *request, e route.ClientEdit) (route.Client, error) {
			return store.SaveClient(r.ctx, r.caller, r.param("app_id"), e)
		}),
		reply("DELETE /admin/api/clients/:app_id?revision", write, "Delete a client, and end its agent sessions", func(r *request) (done, error) {
			return done{}, store.DeleteClient(r.ctx, r.caller, r.param("app_id"), r.query("revision"))
		}),
		reply("POST /admin/api/clients/:app_id/rotate-token", write, "Replace a client's token", func(r *request) (route.IssuedClient, error) {
			return store.RotateToken(r.ctx, r.caller, r.param("app_id"))
		}),
		reply("GET /admin/api/clients/:app_id/agent-setup", read, "Read a client's agent setup", func(r *request) (route.Client, error) {
			return store.ClientSetup(r.ctx, r.param("app_id"))
		}),
		reply("PUT /admin/api/clients/:app_id/agent-setup", write, "Save a client's agent setup, and nothing else", func(r *request) (route.Client, error) {
			var e route.ClientSetupEdit
			if err := r.decode(&e, "agent_authorize_url"); err != nil {
				return route.Client{}, route.InvalidSetup(err)
			}
			return store.SaveClientSetup(r.ctx, r.caller, r.param("app_id"), e)
		}).taking(route.ClientSetupEdit{}),
		reply("GET /admin/api/clients/:app_id/connection-settings?workspace&name", read, "Make a local agent's connection settings, which hold no token",
			func(r *request) (route.ConnectionSettings, error) {
				return store.ConnectionSettings(r.ctx, r.caller, s.host.PublicURL, r.param("app_id"), r.query("workspace"), r.query("name"))
			}),

		reply("GET /admin/api/agent-sessions?client&q&after&limit", read, "List authorized devices with their usage",
			paged(func(r *request, p page.Request) (business.Devices, error) {
				return hub.Devices(r.ctx, r.query("client"), p)
			})),
		reply("DELETE /admin/api/agent-sessions/:id", write, "Revoke an agent session", func(r *request) (done, error) {
			return done{}, store.Revoke(r.ctx, r.caller, r.number("id"))
		}),
		reply("GET /admin/api/invocations?client&q&after&limit", read, "Read the journal of business calls, newest first",
			paged(func(r *request, p page.Request) (business.Calls, error) {
				return hub.Calls(r.ctx, r.caller, r.query("client"), p)
			})),
		exchange("POST /admin/api/invocations/:entry/reconcile", write, "Record whether an uncertain write took effect; nothing is sent",
			func(r *request, f business.Reconciliation) (done, error) {
				return done{}, hub.Reconcile(r.ctx, r.caller, r.number("entry"), f)
			}),
	}
}

func (s *Server) routeRoutes() []httpRoute {
	store, hub, read, write := s.host.Routes, s.host.Business, can(access.RoutesRead), can(access.RoutesWrite)
	return []httpRoute{
		reply("GET /admin/api/routes?q&after&limit", read, "List routes",
			paged(func(r *request, p page.Request) (route.Routes, error) { return store.Routes(r.ctx, r.caller, p) })),
		exchange("POST /admin/api/routes", write, "Make a route", func(r *request, n route.NewRoute) (route.Route, error) {
			return store.CreateRoute(r.ctx, r.caller, n)
		}).answering(http.StatusCreated),
		reply("GET /admin/api/routes/:route_key", read, "Read a route", func(r *request) (route.Route, error) { return store.Route(r.ctx, r.caller, r.param("route_key")) }),
		exchange("PUT /admin/api/routes/:route_key", write, "Save a route's advanced settings", func(r *request, e route.RouteEdit) (route.Route, error) {
			return store.SaveRoute(r.ctx, r.caller, r.param("route_key"), e)
		}),
		reply("DELETE /admin/api/routes/:route_key?revision", write, "Delete a route that nothing uses", func(r *request) (done, error) {
			return done{}, store.DeleteRoute(r.ctx, r.caller, r.param("route_key"), r.query("revision"))
		}),
		reply("GET /admin/api/routes/:route_key/agent-setup", read, "Read a route's agent setup", func(r *request) (route.RouteSetup, error) {
			route, err := store.Route(r.ctx, r.caller, r.param("route_key"))
			return route.RouteSetup, err
		}),
		exchange("PUT /admin/api/routes/:route_key/agent-setup", write, "Save a route's agent setup, and nothing else",
			func(r *request, e route.RouteSetupEdit) (route.RouteSetup, error) {
				return hub.SaveRouteSetup(r.ctx, r.caller, r.param("route_key"), e)
			}, "agent_client", "agent_direct"),
		reply("GET /admin/api/routes/:route_key/tool-catalog", read, "Read the operations of a route's providers; none is called", func(r *request) (business.Catalog, error) {
			return hub.ReadCatalog(r.ctx, r.caller, r.param("route_key"), nil)
		}),
		exchange("POST /admin/api/routes/:route_key/tool-catalog", write, "Read the operations as settings that are not yet saved would have them",
			func(r *request, draft route.AgentSettings) (business.Catalog, error) {
				return hub.ReadCatalog(r.ctx, r.caller, r.param("route_key"), &draft)
			}, "agent_client", "agent_direct"),
	}
}
