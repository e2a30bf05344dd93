package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/control"
)

type profileList struct {
	Profiles []workspace.Profile `json:"profiles"`
}

// controlAPI configures the host's side of the controls, and restarts and updates it.
type controlAPI struct {
	folders   *workspace.Folders
	guide     *control.Guide
	drive     *control.Drive
	network   *workspace.Network
	lifecycle *control.Lifecycle
}

func (api controlAPI) routes() []httpRoute {
	read, write := needs(access.SystemRead), needs(access.SystemWrite)
	return []httpRoute{
		jsonRoute("GET /admin/api/folders?path", write, "Browse the allowed root", func(r *request) (workspace.Listing, error) { return api.folders.List(r.query("path")) }),

		jsonRoute("GET /admin/api/guide", read, "Read the operating guide", func(r *request) (list control.GuideFiles, err error) {
			list.Files, err = api.guide.Files(r.ctx)
			return list, err
		}),
		bodyRoute("PUT /admin/api/guide", write, "Override or add a file of the guide",
			func(r *request, e control.GuideEdit) (control.GuideFile, error) {
				return api.guide.Save(r.ctx, r.caller, e)
			}),
		jsonRoute("DELETE /admin/api/guide?file&revision", write, "Drop an override",
			func(r *request) (noContent, error) {
				return noContent{}, api.guide.Reset(r.ctx, r.caller, r.query("file"), r.query("revision"))
			}),

		jsonRoute("GET /admin/api/drive", read, "Read the Drive settings", func(r *request) (control.DriveView, error) { return api.drive.Settings(r.ctx) }),
		bodyRoute("PUT /admin/api/drive", write, "Save the Drive settings",
			func(r *request, e control.DriveEdit) (control.DriveView, error) {
				return api.drive.Save(r.ctx, r.caller, e)
			}),

		jsonRoute("GET /admin/api/vpn-profiles", read, "List VPN profiles, without their text", func(r *request) (list profileList, err error) {
			list.Profiles, err = api.network.Profiles(r.ctx)
			return list, err
		}),
		bodyRoute("PUT /admin/api/vpn-profiles/:name", write, "Save a WireGuard profile, or its keys", func(r *request, e workspace.ProfileEdit) (workspace.Profile, error) {
			return api.network.SaveProfile(r.ctx, r.caller, r.param("name"), e)
		}),
		jsonRoute("DELETE /admin/api/vpn-profiles/:name?revision", write, "Delete a VPN profile",
			func(r *request) (noContent, error) {
				return noContent{}, api.network.DeleteProfile(r.ctx, r.caller, r.param("name"), r.query("revision"))
			}),

		jsonRoute("GET /admin/api/update-source", read, "Read the update source, and this replica's latest update",
			func(r *request) (control.UpdateView, error) { return api.lifecycle.Source(r.ctx) }),
		bodyRoute("PUT /admin/api/update-source", write, "Save the update source",
			func(r *request, e control.UpdateEdit) (control.UpdateView, error) {
				return api.lifecycle.SaveSource(r.ctx, r.caller, e)
			}),
		jsonRoute("DELETE /admin/api/update-source?revision", write, "Remove the update source",
			func(r *request) (noContent, error) {
				return noContent{}, api.lifecycle.DeleteSource(r.ctx, r.caller, r.query("revision"))
			}),
		jsonRoute("POST /admin/api/update", write, "Start an update of this replica", func(r *request) (update.Status, error) {
			return api.lifecycle.Update(r.ctx, r.caller)
		}).withStatus(http.StatusAccepted),
		jsonRoute("POST /admin/api/restart", write, "Restart this replica once its work has finished", func(r *request) (control.Queued, error) {
			return api.lifecycle.Restart(r.ctx, r.caller)
		}).withStatus(http.StatusAccepted),
	}
}
