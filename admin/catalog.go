package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

type imported struct {
	Revision    string `json:"revision"`
	Connections int    `json:"connections"`
}

func (s *Server) catalogRoutes() []httpRoute {
	return []httpRoute{
		reply("GET /admin/api/catalog", can(access.ConnectionsRead), "Export every connection, without secrets",
			func(r *request) (catalog.File, error) { return s.host.Catalog.Export(r.ctx, r.caller) }),
		reply("POST /admin/api/catalog?revision", can(access.ConnectionsWrite), "Save all of a file's connections, or none", s.importCatalog).taking(catalog.File{}),
	}
}

func (s *Server) importCatalog(r *request) (done imported, err error) {
	var file catalog.File
	body, err := r.body(catalog.MaxFile)
	if err == nil {
		err = strictjson.Complete(body, &file)
	}
	for id, entry := range file.Connections {
		if err == nil {
			err = s.mayAllowLinks(r, id, entry.OperatorSettings)
		}
	}
	if err != nil {
		return done, err
	}
	done.Connections = len(file.Connections)
	done.Revision, err = s.host.Catalog.Import(r.ctx, r.caller, r.query("revision"), file)
	return done, err
}

// mayAllowLinks keeps all but admins from saving a connection that can speak for an admin:
// whoever sets its server chooses what its senders say. The edit's revision covers this read.
func (s *Server) mayAllowLinks(r *request, id string, edit catalog.OperatorSettings) error {
	if r.caller.IsAdmin() {
		return nil
	}
	before, err := s.host.Connections.Get(r.ctx, r.caller, id)
	if err != nil && fault.Code(err) == "" {
		return err
	}
	if links := edit.SenderLinks; links == nil && before.SenderLinks || links != nil && *links {
		return fault.New(fault.Forbidden, "forbidden", "only an admin can save a connection on which senders may be linked to operators").At("sender_links")
	}
	return nil
}
