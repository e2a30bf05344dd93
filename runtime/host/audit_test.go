package host_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestARecordSaysHowItsActorActed(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	ann := h.Operator("ann", "editor")
	issued := ann.Post("/admin/api/tokens", object{"name": "deploy"}).Want(201)
	token := h.As(issued.Text("token"))
	for name, client := range map[string]*hosttest.Client{"by-panel": ann, "by-token": token, "by-admin": h.Client} {
		client.Post("/admin/api/clients", object{"app_id": name, "name": name}).Want(201)
	}
	token.Say(token.OpenRoot(), "hello")
	h.Claim().Call("list_files", object{}).Want(200)
	h.Delete("/admin/api/operators/ann").Want(204)

	h.Get("/admin/api/audit?q=by-panel").Is("events.0.actor", "ann", "events.0.actor_kind", "operator", "events.0.via", `{"way":"panel"}`)
	h.Get("/admin/api/audit?q=by-token").Is("events.0.actor", "ann", "events.0.via", `{"way":"token","name":"deploy","token_id":"`+issued.Text("id")+`"}`)
	h.Get("/admin/api/audit?q=by-admin").Is("events.0.via.way", "admin_token")
	h.Get("/admin/api/audit?q=list_files").Is("events.0.actor", "ann", "events.0.via.agent", "true", "events.0.via.name", "deploy")
}

func TestNoOperatorTakesANameOfTheHost(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	for _, name := range []string{"bulkhead", " BulkHead ", "plugin_path", "Automation"} {
		h.Post("/admin/api/operators", object{"name": name, "role": "admin", "password": hosttest.Password}).Fault(400, "invalid_request", "the host itself").Is("field", "name")
	}
}
