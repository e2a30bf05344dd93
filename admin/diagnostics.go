package admin

import (
	"fmt"
	"mime"

	"github.com/bulkhead-host/bulkhead/runtime/connection/diagnostics"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// diagnosticsAPI serves a connection's call trace, and the inputs that its connector crashed on.
type diagnosticsAPI struct{ service *diagnostics.Service }

func (api diagnosticsAPI) routes() []httpRoute {
	return []httpRoute{
		jsonRoute("GET /admin/api/connections/:id/trace?q&after&limit", needs(access.ConnectionsRead), "Read a connection's call trace, newest first",
			paged(withNameAndInput(api.service.ReadTrace))),
		bodyRoute("PUT /admin/api/connections/:id/trace", needs(access.ConnectionsWrite), "Trace a connection's calls for some minutes",
			withNameAndInput(api.service.StartTrace)),
		jsonRoute("DELETE /admin/api/connections/:id/trace", needs(access.ConnectionsWrite), "Stop a connection's trace early", deletion(api.service.StopTrace)),

		jsonRoute("GET /admin/api/connections/:id/crashes", needs(access.ConnectionsRead), "List a connection's last crashes", withName(api.service.Crashes)),
		jsonRoute("GET /admin/api/connections/:id/crashes/:crash", needs(access.MessagesRead), "Read the input that a connector crashed on",
			func(r *request) (diagnostics.Input, error) {
				return api.service.Input(r.ctx, r.caller, r.param("id"), r.intParam("crash"))
			}),
		rawRoute("GET /admin/api/connections/:id/crashes/:crash/envelope", needs(access.MessagesRead), "Download that input in CBOR, to replay it", api.downloadEnvelope),
		jsonRoute("DELETE /admin/api/connections/:id/crashes/:crash", needs(access.ConnectionsWrite), "Delete a crashed input", func(r *request) (noContent, error) {
			return noContent{}, api.service.DeleteCrash(r.ctx, r.caller, r.param("id"), r.intParam("crash"))
		}),
	}
}

func (api diagnosticsAPI) downloadEnvelope(r *request) error {
	id, crash := r.param("id"), r.intParam("crash")
	envelope, err := api.service.Envelope(r.ctx, r.caller, id, crash)
	if err == nil {
		err = r.reserve(len(envelope))
	}
	if err != nil {
		return err
	}
	r.Set("Content-Type", "application/cbor")
	r.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": fmt.Sprintf("%s-crash-%d.cbor", id, crash)}))
	return r.Send(envelope)
}
