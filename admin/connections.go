package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// connectionAPI reads and saves connections.
type connectionAPI struct {
	connections *supervisor.Supervisor
	logs        *supervisor.Logs
	inbox       *messages.Inbox
	catalog     *catalog.Catalog
}

func (api connectionAPI) routes() []httpRoute {
	return []httpRoute{
		reply("GET /admin/api/connections?q&after&limit", can(access.ConnectionsRead), "Discover connectors and connections",
			func(r *request) (supervisor.Discovery, error) {
				p, err := r.page(page.MaxLimit)
				if err != nil {
					return supervisor.Discovery{}, err
				}
				return api.connections.Discover(r.ctx, r.caller, p)
			}),
		reply("GET /admin/api/connections/:id", can(access.ConnectionsRead), "Read a connection", func(r *request) (supervisor.Revised, error) {
			return api.connections.Get(r.ctx, r.caller, r.param("id"))
		}),
		reply("PUT /admin/api/connections/:id", can(access.ConnectionsWrite), "Save a connection and apply it", api.saveConnection).taking(catalog.Edit{}),
		reply("DELETE /admin/api/connections/:id?revision", can(access.ConnectionsWrite), "Delete a connection", func(r *request) (supervisor.Deleted, error) {
			return api.connections.Delete(r.ctx, r.caller, r.param("id"), r.query("revision"))
		}),
		reply("GET /admin/api/connections/:id/log?q&after&limit", can(access.ConnectionsRead), "Read a connection's log, newest first",
			paged(func(r *request, p page.Request) (supervisor.Lines, error) {
				return api.logs.Read(r.ctx, r.caller, r.param("id"), p)
			})),
		reply("GET /admin/api/connections/:id/refused", can(access.ConnectionsRead), "List the senders that a connection refuses",
			func(r *request) (messages.RefusedList, error) {
				return api.inbox.Refused(r.ctx, r.caller, r.param("id"))
			}),

		reply("GET /admin/api/catalog", can(access.ConnectionsRead), "Export every connection, without secrets",
			func(r *request) (catalog.File, error) { return api.catalog.Export(r.ctx, r.caller) }),
		reply("POST /admin/api/catalog?revision", can(access.ConnectionsWrite), "Save all of a file's connections, or none", api.importCatalog).taking(catalog.File{}),
	}
}

func (api connectionAPI) saveConnection(r *request) (saved supervisor.Saved, err error) {
	body, err := r.body(catalog.MaxEncodedEdit)
	if err != nil {
		return saved, err
	}
	edit, err := catalog.ParseEdit(body)
	if err == nil {
		err = api.mayAllowLinks(r, r.param("id"), edit.OperatorSettings)
	}
	if err != nil {
		return saved, err
	}
	return api.connections.Save(r.ctx, r.caller, r.param("id"), edit)
}

type imported struct {
	Revision    string `json:"revision"`
	Connections int    `json:"connections"`
}

func (api connectionAPI) importCatalog(r *request) (done imported, err error) {
	var file catalog.File
	body, err := r.body(catalog.MaxFile)
	if err == nil {
		err = strictjson.Complete(body, &file)
	}
	for id, entry := range file.Connections {
		if err == nil {
			err = api.mayAllowLinks(r, id, entry.OperatorSettings)
		}
	}
	if err != nil {
		return done, err
	}
	done.Connections = len(file.Connections)
	done.Revision, err = api.catalog.Import(r.ctx, r.caller, r.query("revision"), file)
	return done, err
}

// mayAllowLinks keeps all but admins from saving a connection that can speak for an admin:
// whoever sets its server chooses what its senders say. The edit's revision covers this read.
func (api connectionAPI) mayAllowLinks(r *request, id string, edit catalog.OperatorSettings) error {
	if r.caller.IsAdmin() {
		return nil
	}
	before, err := api.connections.Get(r.ctx, r.caller, id)
	if err != nil && fault.Code(err) == "" {
		return err
	}
	if links := edit.SenderLinks; links == nil && before.SenderLinks || links != nil && *links {
		return fault.New(fault.Forbidden, "forbidden", "only an admin can save a connection on which senders may be linked to operators").At("sender_links")
	}
	return nil
}
