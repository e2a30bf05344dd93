package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// clientAPI manages clients, their agent sessions and the journal of their calls.
type clientAPI struct {
	store *route.Store
	hub   *business.Hub
}

func (api clientAPI) routes() []httpRoute {
	read, write := needs(access.ClientsRead), needs(access.ClientsWrite)
	return []httpRoute{
		jsonRoute("GET /admin/api/clients?q&after&limit", read, "List clients", paged(withInput(api.store.Clients))),
		bodyRoute("POST /admin/api/clients", write, "Register a client; its token is shown once", withInput(api.store.CreateClient)).withStatus(http.StatusCreated),
		jsonRoute("GET /admin/api/clients/:app_id", read, "Read a client", withName(api.store.Client)),
		bodyRoute("PUT /admin/api/clients/:app_id", write, "Save a client's advanced settings", withNameAndInput(api.store.SaveClient)),
		jsonRoute("DELETE /admin/api/clients/:app_id?revision", write, "Delete a client, and end its agent sessions", deletionAtRevision(api.store.DeleteClient)),
		jsonRoute("POST /admin/api/clients/:app_id/rotate-token?revision", write, "Replace a client's token; with a revision, only if the client still has it",
			func(r *request) (route.IssuedClient, error) {
				return api.store.RotateToken(r.ctx, r.caller, r.param("app_id"), r.query("revision"))
			}),
		jsonRoute("GET /admin/api/clients/:app_id/agent-setup", read, "Read a client's agent setup", withName(api.store.ClientSetup)),
		jsonRoute("PUT /admin/api/clients/:app_id/agent-setup", write, "Save a client's agent setup, and nothing else", func(r *request) (route.Client, error) {
			var e route.ClientSetupEdit
			if err := r.decode(&e, "agent_authorize_url"); err != nil {
				return route.Client{}, route.InvalidSetup(err)
			}
			return api.store.SaveClientSetup(r.ctx, r.caller, r.param("app_id"), e)
		}).withBody(route.ClientSetupEdit{}),
		jsonRoute("GET /admin/api/clients/:app_id/connection-settings?workspace&name", read, "Make a local agent's connection settings, which hold no token",
			func(r *request) (route.ConnectionSettings, error) {
				return api.store.ConnectionSettings(r.ctx, r.caller, r.server.publicURL, r.param("app_id"), r.query("workspace"), r.query("name"))
			}),

		jsonRoute("GET /admin/api/agent-sessions?client&q&after&limit", read, "List authorized devices with their usage",
			pagedBy("client", api.hub.Devices)),
		jsonRoute("DELETE /admin/api/agent-sessions/:id", write, "Revoke an agent session", func(r *request) (noContent, error) {
			return noContent{}, api.store.Revoke(r.ctx, r.caller, r.intParam("id"))
		}),
		jsonRoute("GET /admin/api/invocations?client&outcome&q&after&limit", read, "Read the journal of business calls, newest first",
			paged(func(r *request, p page.Request) (business.Calls, error) {
				return api.hub.Calls(r.ctx, r.caller, business.CallFilter{Client: r.query("client"), Outcome: business.Outcome(r.query("outcome"))}, p)
			})),
		bodyRoute("POST /admin/api/invocations/:entry/reconcile", write, "Record whether an uncertain write took effect; nothing is sent",
			func(r *request, f business.Reconciliation) (noContent, error) {
				return noContent{}, api.hub.Reconcile(r.ctx, r.caller, r.intParam("entry"), f)
			}),
	}
}
