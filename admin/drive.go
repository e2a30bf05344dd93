package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/control"
)

// driveAPI configures Drive sync, and syncs a chat's folder.
type driveAPI struct {
	sessions *session.Store
	drive    *control.Drive
}

func (api driveAPI) routes() []httpRoute {
	return []httpRoute{
		jsonRoute("GET /admin/api/drive", needs(access.SystemRead), "Read the Drive settings", noArguments(api.drive.Settings)),
		bodyRoute("PUT /admin/api/drive", needs(access.SystemWrite), "Save the Drive settings", withInput(api.drive.Save)),
		jsonRoute("POST /api/v1/chats/:id/drive-sync", needs(access.SessionsWrite), "Sync a chat's Drive folder now", func(r *request) (control.SyncResult, error) {
			chat, err := api.sessions.Chat(r.ctx, r.caller, r.param("id"))
			if err != nil {
				return control.SyncResult{}, err
			}
			return api.drive.Sync(r.ctx, chat)
		}),
	}
}
