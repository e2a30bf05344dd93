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
	own := []httpRoute{
		jsonRoute("GET /admin/api/connections?q&after&limit", needs(access.ConnectionsRead), "Discover connectors and connections",
			func(r *request) (supervisor.Discovery, error) {
				p, err := r.page(page.MaxLimit)
				if err != nil {
					return supervisor.Discovery{}, err
				}
				return api.connections.Discover(r.ctx, r.caller, p)
			}),
		jsonRoute("GET /admin/api/connections/:id", needs(access.ConnectionsRead), "Read a connection", api.readConnection),
		jsonRoute("PUT /admin/api/connections/:id", needs(access.ConnectionsWrite), "Save a connection and apply it", api.saveConnection).withBody(catalog.Edit{}),
		jsonRoute("DELETE /admin/api/connections/:id?revision", needs(access.ConnectionsWrite), "Delete a connection", func(r *request) (supervisor.Deleted, error) {
			return api.connections.Delete(r.ctx, r.caller, r.param("id"), r.query("revision"))
		}),
		jsonRoute("GET /admin/api/connections/:id/log?q&after&limit", needs(access.ConnectionsRead), "Read a connection's log, newest first",
			paged(withNameAndInput(api.logs.Read))),
		jsonRoute("GET /admin/api/connections/:id/refused", needs(access.ConnectionsRead), "List the senders that a connection refuses",
			withName(api.inbox.Refused)),

		jsonRoute("GET /admin/api/catalog", needs(access.ConnectionsRead), "Export every connection, without secrets", withCaller(api.catalog.Export)),
		jsonRoute("POST /admin/api/catalog/preview", needs(access.ConnectionsWrite), "See what importing a file would change", api.previewImport).withBody(catalog.File{}),
		jsonRoute("POST /admin/api/catalog?revision&confirm", needs(access.ConnectionsWrite), "Save all of a file's connections, or none", api.importCatalog).withBody(catalog.File{}),
	}
	return append(own, diagnosticsAPI{api.connections.Diagnostics()}.routes()...)
}

// editableConnection is a connection with all that an editor needs to know.
type editableConnection struct {
	supervisor.Revised
	catalog.EditState
}

func (api connectionAPI) readConnection(r *request) (c editableConnection, err error) {
	if c.Revised, err = api.connections.Get(r.ctx, r.caller, r.param("id")); err == nil {
		c.EditState, err = api.catalog.EditState(r.ctx, r.caller, r.param("id"))
	}
	return c, err
}

func (api connectionAPI) saveConnection(r *request) (saved supervisor.Saved, err error) {
	body, err := r.body(catalog.MaxEncodedEdit)
	if err != nil {
		return saved, err
	}
	edit, err := catalog.ParseEdit(body)
	if err == nil {
		err = api.checkSenderLinks(r, r.param("id"), edit.OperatorSettings)
	}
	if err != nil {
		return saved, err
	}
	return api.connections.Save(r.ctx, r.caller, r.param("id"), edit)
}

func (api connectionAPI) readCatalog(r *request) (file catalog.File, err error) {
	body, err := r.body(catalog.MaxFile)
	if err == nil {
		err = strictjson.Complete(body, &file)
	}
	for id, entry := range file.Connections {
		if err == nil {
			err = api.checkSenderLinks(r, id, entry.OperatorSettings)
		}
	}
	return file, err
}

func (api connectionAPI) previewImport(r *request) (catalog.ImportPreview, error) {
	file, err := api.readCatalog(r)
	if err != nil {
		return catalog.ImportPreview{}, err
	}
	return api.catalog.PreviewImport(r.ctx, r.caller, file)
}

func (api connectionAPI) importCatalog(r *request) (catalog.Imported, error) {
	file, err := api.readCatalog(r)
	if err != nil {
		return catalog.Imported{}, err
	}
	return api.catalog.Import(r.ctx, r.caller, r.query("revision"), r.query("confirm"), file)
}

// checkSenderLinks lets only an admin save a connection whose senders can be linked to operators.
// Whoever sets its server address could forge a linked admin's messages. If the connection changes after this read, the edit's revision is stale.
func (api connectionAPI) checkSenderLinks(r *request, id string, edit catalog.OperatorSettings) error {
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
