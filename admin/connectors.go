package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// connectorAPI installs and activates connectors.
type connectorAPI struct {
	registry *registry.Registry
}

func newConnectorAPI(h *host.Host) connectorAPI { return connectorAPI{h.Connectors} }

func (api connectorAPI) routes() []httpRoute {
	read, write := needs(access.ConnectorsRead), needs(access.ConnectorsWrite)
	return []httpRoute{
		jsonRoute("GET /admin/api/connectors", read, "List connectors with their versions", noArguments(api.registry.List)),
		jsonRoute("POST /admin/api/connectors", write, "Upload a module", func(r *request) (registry.Version, error) {
			wasm, err := r.body(pack.MaxModule)
			if err != nil {
				return registry.Version{}, err
			}
			return api.registry.Upload(r.ctx, r.caller, wasm)
		}).withBody([]byte{}).withStatus(http.StatusCreated),
		bodyRoute("POST /admin/api/connectors/pull", write, "Install a module from an OCI registry", withInput(api.registry.Pull)).withStatus(http.StatusCreated),
		jsonRoute("GET /admin/api/connectors/:id/versions/:digest", write, "See what activating a version would change",
			func(r *request) (registry.Version, error) {
				return api.registry.Preview(r.ctx, r.param("id"), r.param("digest"))
			}),
		bodyRoute("POST /admin/api/connectors/:id/activate", write, "Accept, upgrade to or roll back to a version", withNameAndInput(api.registry.Activate)),
		jsonRoute("DELETE /admin/api/connectors/:id/versions/:digest", write, "Remove an inactive version", func(r *request) (noContent, error) {
			return noContent{}, api.registry.RemoveVersion(r.ctx, r.caller, r.param("id"), r.param("digest"))
		}),
		jsonRoute("DELETE /admin/api/connectors/:id?revision", write, "Remove a connector that no connection uses", deletionAtRevision(api.registry.Remove)),

		jsonRoute("GET /admin/api/signing", read, "Read the trusted keys, and whether signatures are required", noArguments(api.registry.Policy)),
		bodyRoute("PUT /admin/api/signing", needs(access.SystemWrite), "Replace the signature policy", withInput(api.registry.SetPolicy)),
	}
}
