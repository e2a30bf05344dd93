package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/control"
)

type profileList struct {
	Profiles []workspace.Profile `json:"profiles"`
}

func (s *Server) chatRoutes() []httpRoute {
	h, read, write := s.host, can(access.SessionsRead), can(access.SessionsWrite)
	return []httpRoute{
		exchange("POST /api/v1/chats", write, "Find the chat of a conversation, or make it", func(r *request, place agent.ConversationRef) (control.ChatView, error) {
			chat, err := h.Agent.OpenChat(r.ctx, r.caller, place)
			if err != nil {
				return control.ChatView{}, err
			}
			return h.Controls.View(r.ctx, r.caller, chat.ChatID)
		}),
		reply("GET /api/v1/chats/:id", read, "Read a chat's controls, each with its state",
			func(r *request) (control.ChatView, error) { return h.Controls.View(r.ctx, r.caller, r.param("id")) }),
		exchange("PUT /api/v1/chats/:id", write, "Pause or resume the agent in a chat; as an admin, change its controls and managers",
			func(r *request, e control.ChatEdit) (control.ChatView, error) {
				return h.Controls.Edit(r.ctx, r.caller, r.param("id"), e)
			}),
		reply("GET /api/v1/chats/:id/notes", read, "Read a chat's instructions and memory",
			func(r *request) (workspace.Notes, error) { return h.Controls.Notes(r.ctx, r.caller, r.param("id")) }),
		exchange("PUT /api/v1/chats/:id/notes", write, "Save a chat's instructions and memory",
			func(r *request, n workspace.Notes) (workspace.Notes, error) {
				return h.Controls.SaveNotes(r.ctx, r.caller, r.param("id"), n)
			}),
		reply("POST /api/v1/chats/:id/drive-sync", write, "Sync a chat's Drive folder now", func(r *request) (control.SyncResult, error) {
			chat, err := h.Sessions.Chat(r.ctx, r.caller, r.param("id"))
			if err != nil {
				return control.SyncResult{}, err
			}
			return h.Drive.Sync(r.ctx, chat)
		}),
	}
}

func (s *Server) hostControlRoutes() []httpRoute {
	h, read, write := s.host, can(access.SystemRead), can(access.SystemWrite)
	return []httpRoute{
		reply("GET /admin/api/folders?path", write, "Browse the allowed root", func(r *request) (workspace.Listing, error) { return h.Folders.List(r.query("path")) }),

		reply("GET /admin/api/guide", read, "Read the operating guide", func(r *request) (list control.GuideFiles, err error) {
			list.Files, err = h.Guide.Files(r.ctx)
			return list, err
		}),
		exchange("PUT /admin/api/guide", write, "Override or add a file of the guide",
			func(r *request, e control.GuideEdit) (control.GuideFile, error) {
				return h.Guide.Save(r.ctx, r.caller, e)
			}),
		reply("DELETE /admin/api/guide?file&revision", write, "Drop an override",
			func(r *request) (done, error) {
				return done{}, h.Guide.Reset(r.ctx, r.caller, r.query("file"), r.query("revision"))
			}),

		reply("GET /admin/api/drive", read, "Read the Drive settings", func(r *request) (control.DriveView, error) { return h.Drive.Settings(r.ctx) }),
		exchange("PUT /admin/api/drive", write, "Save the Drive settings",
			func(r *request, e control.DriveEdit) (control.DriveView, error) {
				return h.Drive.Save(r.ctx, r.caller, e)
			}),

		reply("GET /admin/api/vpn-profiles", read, "List VPN profiles, without their text", func(r *request) (list profileList, err error) {
			list.Profiles, err = h.Network.Profiles(r.ctx)
			return list, err
		}),
		exchange("PUT /admin/api/vpn-profiles/:name", write, "Save a WireGuard profile, or its keys", func(r *request, e workspace.ProfileEdit) (workspace.Profile, error) {
			return h.Network.SaveProfile(r.ctx, r.caller, r.param("name"), e)
		}),
		reply("DELETE /admin/api/vpn-profiles/:name?revision", write, "Delete a VPN profile",
			func(r *request) (done, error) {
				return done{}, h.Network.DeleteProfile(r.ctx, r.caller, r.param("name"), r.query("revision"))
			}),

		reply("GET /admin/api/update-source", read, "Read the update source, and this replica's latest update",
			func(r *request) (control.UpdateView, error) { return h.Lifecycle.Source(r.ctx) }),
		exchange("PUT /admin/api/update-source", write, "Save the update source",
			func(r *request, e control.UpdateEdit) (control.UpdateView, error) {
				return h.Lifecycle.SaveSource(r.ctx, r.caller, e)
			}),
		reply("DELETE /admin/api/update-source?revision", write, "Remove the update source",
			func(r *request) (done, error) {
				return done{}, h.Lifecycle.DeleteSource(r.ctx, r.caller, r.query("revision"))
			}),
		reply("POST /admin/api/update", write, "Start an update of this replica", func(r *request) (update.Status, error) {
			return h.Lifecycle.Update(r.ctx, r.caller)
		}).answering(http.StatusAccepted),
		reply("POST /admin/api/restart", write, "Restart this replica once its work has finished", func(r *request) (control.Queued, error) {
			return h.Lifecycle.Restart(r.ctx, r.caller)
		}).answering(http.StatusAccepted),
	}
}
