package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/control"
)

// driveAPI configures Drive sync, syncs a chat's folder, and serves its previews and trash.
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
		jsonRoute("GET /api/v1/drive-syncs", needs(access.SessionsRead), "List the Drive syncs that failed or wait for a confirmation", withCaller(api.drive.Stopped)),
		jsonRoute("GET /api/v1/chats/:id/drive-preview?preview&after&limit&q", needs(access.SystemWrite), "List what a stopped Drive sync would do",
			paged(func(r *request, p page.Request) (control.PreviewPage, error) {
				return api.drive.Preview(r.ctx, r.caller, r.name(), r.query("preview"), p)
			})),
		bodyRoute("POST /api/v1/chats/:id/drive-confirm", needs(access.SystemWrite), "Confirm a preview, and sync", withNameAndInput(api.drive.Confirm)),
		jsonRoute("GET /api/v1/chats/:id/drive-trash?after&limit&q", needs(access.SessionsWrite), "List the files that a chat's Drive sync deleted or overwrote",
			paged(func(r *request, p page.Request) (control.TrashPage, error) {
				return api.drive.Trash(r.ctx, r.caller, r.name(), p)
			})),
		bodyRoute("POST /api/v1/chats/:id/drive-trash/restore", needs(access.SessionsWrite), "Move files from the trash into the workspace", withNameAndInput(api.drive.Restore)),
		bodyRoute("POST /api/v1/chats/:id/drive-trash/empty", needs(access.SystemWrite), "Erase the trash up to a time",
			func(r *request, e control.EmptyRequest) (noContent, error) {
				return noContent{}, api.drive.EmptyTrash(r.ctx, r.caller, r.name(), e)
			}),
	}
}
