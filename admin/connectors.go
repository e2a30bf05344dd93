package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/release"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// connectorAPI installs connectors, releases their versions, and shows what they have stored.
type connectorAPI struct {
	registry *registry.Registry
	releases *release.Releases
	inbox    *messages.Inbox
}

func newConnectorAPI(h *host.Host) connectorAPI {
	return connectorAPI{h.Connectors, h.Releases, h.Inbox}
}

func (api connectorAPI) routes() []httpRoute {
	read, write := needs(access.ConnectorsRead), needs(access.ConnectorsWrite)
	return []httpRoute{
		jsonRoute("GET /admin/api/connectors", read, "List connectors with their versions", withCaller(api.releases.List)),
		jsonRoute("POST /admin/api/connectors?activate=true", write, "Upload a module", func(r *request) (release.Review, error) {
			wasm, err := r.body(pack.MaxModule)
			if err != nil {
				return release.Review{}, err
			}
			return api.releases.Upload(r.ctx, r.caller, wasm, r.boolQuery("activate"))
		}).withBody([]byte{}).withStatus(http.StatusCreated),
		bodyRoute("POST /admin/api/connectors/pull?activate=true", write, "Install a module from an OCI registry", func(r *request, source registry.Source) (release.Review, error) {
			return api.releases.Pull(r.ctx, r.caller, source, r.boolQuery("activate"))
		}).withStatus(http.StatusCreated),
		jsonRoute("GET /admin/api/connectors/:id/versions/:digest?connection", write, "See what moving to a version would change", func(r *request) (release.Review, error) {
			return api.releases.Preview(r.ctx, r.caller, r.param("id"), r.param("digest"), r.query("connection"))
		}),
		bodyRoute("POST /admin/api/connectors/:id/activate", write, "Upgrade to, promote or roll back to a version", withNameAndInput(api.releases.Activate)),
		bodyRoute("POST /admin/api/connectors/:id/try", write, "Run one connection on a version that is not active", withNameAndInput(api.releases.Try)),
		bodyRoute("POST /admin/api/connectors/:id/abandon", write, "End the trial of a version", withNameAndInput(api.releases.Abandon)),
		bodyRoute("POST /admin/api/connectors/:id/dev", write, "Activate a development build, for as long as it is renewed", withNameAndInput(api.releases.StartBuild)),
		bodyRoute("PUT /admin/api/connectors/:id/dev", write, "Renew a development build", withNameAndInput(api.releases.RenewBuild)),
		jsonRoute("DELETE /admin/api/connectors/:id/dev?digest", write, "End a development build", func(r *request) (release.Review, error) {
			return api.releases.EndBuild(r.ctx, r.caller, r.param("id"), r.query("digest"))
		}),
		jsonRoute("DELETE /admin/api/connectors/:id/versions/:digest", write, "Remove an inactive version", func(r *request) (noContent, error) {
			return noContent{}, api.registry.RemoveVersion(r.ctx, r.caller, r.param("id"), r.param("digest"))
		}),
		jsonRoute("DELETE /admin/api/connectors/:id?revision", write, "Remove a connector that no connection uses", deletionAtRevision(api.registry.Remove)),

		jsonRoute("GET /admin/api/connections/:id/state?after&limit", needs(access.ConnectionsRead), "Read a connection's state, which also needs messages:read",
			paged(withNameAndInput(api.inbox.ReadState))),
		jsonRoute("DELETE /admin/api/connections/:id/state?revision", needs(access.ConnectionsWrite), "Reset a connection's state", func(r *request) (messages.StateReset, error) {
			return api.inbox.ResetState(r.ctx, r.caller, r.param("id"), r.query("revision"))
		}),

		jsonRoute("GET /admin/api/signing", read, "Read the trusted keys, and whether signatures are required", noArguments(api.registry.Policy)),
		bodyRoute("PUT /admin/api/signing", needs(access.SystemWrite), "Replace the signature policy", withInput(api.registry.SetPolicy)),
	}
}
