package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/control"
)

// controlAPI configures the host's side of the controls, and restarts and updates it.
type controlAPI struct {
	controls  *control.Controls
	guide     *control.Guide
	network   *workspace.Network
	lifecycle *control.Lifecycle
}

func (api controlAPI) routes() []httpRoute {
	read, write := needs(access.SystemRead), needs(access.SystemWrite)
	return []httpRoute{
		jsonRoute("GET /admin/api/folders?path&chat", write, "Browse the folders that a chat could have",
			func(r *request) (workspace.Listing, error) {
				return api.controls.Browse(r.ctx, r.caller, r.query("chat"), r.query("path"))
			}),

		jsonRoute("GET /admin/api/guide", read, "Read the operating guide", noArguments(api.guide.Files)),
		bodyRoute("PUT /admin/api/guide", write, "Override or add a file of the guide", withInput(api.guide.Save)),
		jsonRoute("DELETE /admin/api/guide?file&revision", write, "Drop an override",
			func(r *request) (noContent, error) {
				return noContent{}, api.guide.Reset(r.ctx, r.caller, r.query("file"), r.query("revision"))
			}),

		jsonRoute("GET /admin/api/vpn-profiles", read, "List VPN profiles, without their text", noArguments(api.network.Profiles)),
		bodyRoute("PUT /admin/api/vpn-profiles/:name", write, "Save a WireGuard profile, or its keys", withNameAndInput(api.network.SaveProfile)),
		jsonRoute("DELETE /admin/api/vpn-profiles/:name?revision", write, "Delete a VPN profile", deletionAtRevision(api.network.DeleteProfile)),

		jsonRoute("GET /admin/api/update-source", read, "Read the update source, and this replica's latest update", noArguments(api.lifecycle.Source)),
		bodyRoute("PUT /admin/api/update-source", write, "Save the update source", withInput(api.lifecycle.SaveSource)),
		jsonRoute("DELETE /admin/api/update-source?revision", write, "Remove the update source",
			func(r *request) (noContent, error) {
				return noContent{}, api.lifecycle.DeleteSource(r.ctx, r.caller, r.query("revision"))
			}),
		jsonRoute("POST /admin/api/update", write, "Start an update of this replica", withCaller(api.lifecycle.Update)).withStatus(http.StatusAccepted),
		jsonRoute("POST /admin/api/restart", write, "Restart this replica once its work has finished",
			withCaller(api.lifecycle.Restart)).withStatus(http.StatusAccepted),
		jsonRoute("GET /admin/api/restarts", read, "List every replica's waiting restart with the work that holds it, and the last one that ended",
			withCaller(api.lifecycle.Restarts)),
		jsonRoute("POST /admin/api/restarts/:id/cancel", write, "Cancel a waiting restart, and with it its update", deletion(api.lifecycle.CancelRestart)),
		jsonRoute("POST /admin/api/restarts/:id/turns/:run/stop", needs(access.SystemWrite, access.SessionsWrite), "Stop a turn that holds a restart",
			func(r *request) (noContent, error) {
				return noContent{}, api.lifecycle.StopTurn(r.ctx, r.caller, r.param("id"), r.param("run"))
			}),
	}
}
