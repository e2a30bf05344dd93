package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

func (s *Server) upkeepRoutes() []httpRoute {
	h, read, send := s.host, can(access.SystemRead), can(access.MessagesWrite)
	return []httpRoute{
		reply("GET /admin/api/overview", read, "Count what needs attention, with the last 24 hours of traffic",
			func(r *request) (maintenance.Overview, error) { return h.Maintenance.Overview(r.ctx) }),
		reply("GET /admin/api/replicas", read, "List the running replicas", func(r *request) (maintenance.ReplicaList, error) { return h.Maintenance.Replicas(r.ctx) }),
		reply("GET /admin/api/retention", read, "Read how long things are kept", func(r *request) (maintenance.RevisedRetention, error) { return h.Maintenance.Retention(r.ctx) }),
		exchange("PUT /admin/api/retention", can(access.SystemWrite), "Save how long things are kept", func(r *request, e maintenance.RevisedRetention) (maintenance.RevisedRetention, error) {
			// Shortening the audit log's life is a write to it.
			if err := r.caller.Require(access.AuditWrite); err != nil {
				return e, err
			}
			return h.Maintenance.SaveRetention(r.ctx, r.caller, e)
		}),

		reply("GET /api/v1/outbox?q&after&limit", can(access.MessagesRead), "List the failed and unknown entries that wait for an operator",
			paged(func(r *request, p page.Request) (messages.Entries, error) {
				return h.Outbox.NeedsAttention(r.ctx, r.caller, p)
			})),
		reply("POST /api/v1/outbox/:id/retry", send, "Queue a failed or unknown entry again",
			func(r *request) (messages.Receipt, error) {
				return h.Outbox.Retry(r.ctx, r.caller, r.number("id"))
			}).answering(http.StatusAccepted),
		reply("POST /api/v1/outbox/:id/discard", send, "Take a failed or unknown entry off the list",
			func(r *request) (done, error) { return done{}, h.Outbox.Discard(r.ctx, r.caller, r.number("id")) }),

		reply("DELETE /api/v1/connections/:id/history?conversation_id", send, "Erase a conversation: its messages, files, sessions and default workspace",
			func(r *request) (done, error) {
				if err := r.caller.Require(access.SessionsWrite); err != nil {
					return done{}, err
				}
				return done{}, h.Maintenance.EraseConversation(r.ctx, r.caller, r.param("id"), r.query("conversation_id"))
			}),
		reply("DELETE /api/v1/sessions/:id", can(access.SessionsWrite), "Erase one's own web root",
			func(r *request) (done, error) { return done{}, h.Maintenance.EraseRoot(r.ctx, r.caller, r.param("id")) }),
	}
}
