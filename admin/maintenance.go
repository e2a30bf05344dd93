package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// maintenanceAPI serves the overview, retention and erasure.
type maintenanceAPI struct {
	maintenance *maintenance.Service
}

func (api maintenanceAPI) routes() []httpRoute {
	read, erase := needs(access.SystemRead), needs(access.MessagesWrite, access.SessionsWrite)
	return []httpRoute{
		jsonRoute("GET /admin/api/overview", read, "Count what needs attention, with the last 24 hours of traffic", withCaller(api.maintenance.Overview)),
		jsonRoute("GET /admin/api/replicas", read, "List the running replicas", noArguments(api.maintenance.Replicas)),
		jsonRoute("GET /admin/api/retention", read, "Read how long things are kept", noArguments(api.maintenance.Retention)),
		bodyRoute("PUT /admin/api/retention", needs(access.SystemWrite), "Save how long things are kept", func(r *request, e maintenance.RevisedRetention) (maintenance.RevisedRetention, error) {
			// A shorter retention deletes audit records, so this needs audit:write too.
			if err := r.caller.Require(access.AuditWrite); err != nil {
				return e, err
			}
			return api.maintenance.SaveRetention(r.ctx, r.caller, e)
		}),

		bodyRoute("POST /admin/api/retention/preview", needs(access.SystemWrite), "Count what a shorter retention would delete",
			func(r *request, e maintenance.ProposedRetention) (maintenance.Preview, error) {
				return api.maintenance.PreviewRetention(r.ctx, e.Retention)
			}),
		jsonRoute("GET /admin/api/retention/sweep", read, "Read what the last sweep removed, and what failed", noArguments(api.maintenance.Cleanup)),
		jsonRoute("DELETE /api/v1/connections/:id/history?conversation_id", erase, "Erase a conversation: its messages, files, sessions and default workspace",
			func(r *request) (noContent, error) {
				return noContent{}, api.maintenance.EraseConversation(r.ctx, r.caller, r.param("id"), r.query("conversation_id"))
			}),
		jsonRoute("DELETE /api/v1/sessions/:id", needs(access.SessionsWrite), "Erase one's own web root", deletion(api.maintenance.EraseRoot)),
	}
}
