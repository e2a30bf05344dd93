package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// tryAPI lets an operator call a business system by hand.
type tryAPI struct {
	hub  *business.Hub
	gate *gate.Gate
}

func (api tryAPI) routes() []httpRoute {
	// Whoever has this permission could authorize a local agent of their own, and make the same calls.
	allowed := needs(access.ClientsWrite)
	return []httpRoute{
		jsonRoute("GET /admin/api/routes/:route_key/operations?q", allowed, "Search the operations that you may try on a route",
			func(r *request) (business.Triable, error) {
				return api.hub.SearchForTry(r.ctx, r.caller, business.Query{Route: r.name(), Query: r.query("q")})
			}),
		bodyRoute("POST /admin/api/tool-invocations", allowed, "Call an operation as yourself, under the route's rules; an id runs at most once",
			func(r *request, try business.Try) (business.Tried, error) {
				return api.hub.Try(r.ctx, api.gate, r.caller, try)
			}),
		jsonRoute("POST /admin/api/tool-invocations/:id/resume", allowed, "Continue a call of yours that awaited approval",
			func(r *request) (business.Tried, error) {
				return api.hub.ResumeTry(r.ctx, api.gate, r.caller, r.param("id"))
			}),
	}
}
