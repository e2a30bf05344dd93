package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

func (s *Server) connectionRoutes() []httpRoute {
	h := s.host
	return []httpRoute{
		reply("GET /admin/api/connections?q&after&limit", can(access.ConnectionsRead), "Discover connectors and connections",
			func(r *request) (supervisor.Discovery, error) {
				p, err := r.page(page.MaxLimit)
				if err != nil {
					return supervisor.Discovery{}, err
				}
				return h.Connections.Discover(r.ctx, r.caller, p)
			}),
		reply("GET /admin/api/connections/:id", can(access.ConnectionsRead), "Read a connection", func(r *request) (supervisor.Revised, error) {
			return h.Connections.Get(r.ctx, r.caller, r.param("id"))
		}),
		reply("PUT /admin/api/connections/:id", can(access.ConnectionsWrite), "Save a connection and apply it", s.saveConnection).taking(catalog.Edit{}),
		reply("DELETE /admin/api/connections/:id?revision", can(access.ConnectionsWrite), "Delete a connection", func(r *request) (supervisor.Deleted, error) {
			return h.Connections.Delete(r.ctx, r.caller, r.param("id"), r.query("revision"))
		}),
		reply("GET /admin/api/connections/:id/log?q&after&limit", can(access.ConnectionsRead), "Read a connection's log, newest first",
			paged(func(r *request, p page.Request) (supervisor.Lines, error) {
				return h.Logs.Read(r.ctx, r.caller, r.param("id"), p)
			})),
		reply("GET /admin/api/connections/:id/refused", can(access.ConnectionsRead), "List the senders that a connection refuses",
			func(r *request) (messages.RefusedList, error) { return h.Inbox.Refused(r.ctx, r.caller, r.param("id")) }),
	}
}

func (s *Server) saveConnection(r *request) (saved supervisor.Saved, err error) {
	body, err := r.body(catalog.MaxEncodedEdit)
	if err != nil {
		return saved, err
	}
	edit, err := catalog.ParseEdit(body)
	if err == nil {
		err = s.mayAllowLinks(r, r.param("id"), edit.OperatorSettings)
	}
	if err != nil {
		return saved, err
	}
	return s.host.Connections.Save(r.ctx, r.caller, r.param("id"), edit)
}
