package host_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

const apiManifest = `, "schema": {"type": "object", "required": ["token"], "properties": {
	"base": {"type": "string", "default": "https://api.example.com"}, "size": {"type": "integer"},
	"token": {"type": "string", "writeOnly": true}, "extra": {"type": "string", "writeOnly": true}}},
	"endpoints": {"api": {"origin": {"config": "base"}, "methods": ["GET"]}},
	"credentials": [{"secret": "token", "endpoint": "api", "header": "Authorization"}]`

func startWithAPIConnector(t *testing.T) *hosttest.Host {
	t.Parallel()
	h := hosttest.Start(t)
	h.Post("/admin/api/connectors", quiet(t, "api", apiManifest)).Want(201)
	return h
}

func TestOfRacingSavesOneWins(t *testing.T) {
	h := startWithAPIConnector(t)
	replicas, revision := []*hosttest.Host{h, h.Replica()}, h.Revision()
	statuses := hosttest.Race(32, func(i int) hosttest.Reply {
		reply := replicas[i%2].Put(fmt.Sprint("/admin/api/connections/c", i), object{"revision": revision, "plugin": "api", "enabled": false})
		if reply.Status != 200 {
			reply.Fault(409, "stale_revision")
		}
		return reply
	})
	discovery := h.Get("/admin/api/connections")
	if statuses[200] != 1 || statuses[409] != 31 || discovery.Get("connections.#").Int() != 1 {
		t.Errorf("statuses %v, and %s", statuses, discovery.Get("connections"))
	}
	if next := discovery.Text("revision"); next == revision || !regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString(next) {
		t.Errorf("the revision went from %s to %s", revision, next)
	}
	id := discovery.Text("connections.0.id")
	h.Delete("/admin/api/connections/"+id+"?revision="+revision).Fault(409, "stale_revision")
	h.Delete("/admin/api/connections/"+id).Fault(400, "invalid_request", "revision")
}

func TestWhatASaveKeeps(t *testing.T) {
	h := startWithAPIConnector(t)
	h.Post("/admin/api/connectors", quiet(t, "twin", apiManifest)).Want(201)
	save := func(edit object, want ...string) hosttest.Reply {
		t.Helper()
		h.Save("c", edit).Want(200)
		saved := h.Get("/admin/api/connections/c").Lacks("first-token", "extra-secret")
		equal(t, "configured secrets", strs(saved.Get("configured_secrets")), want...)
		return saved
	}
	save(object{
		"plugin": "api", "auto_reply": true, "chat_approvals": true, "agent": false, "instructions": "Be brief.", "allow_private": []string{" LocalHost:8443 "},
		"config": object{"size": int64(9007199254740993)}, "secrets": object{"token": " first-token\n", "extra": "extra-secret"},
	}, "extra", "token").Has(`"size":9007199254740993`)

	save(object{"plugin": "api"}, "extra", "token").
		Has(`"auto_reply":true`, `"chat_approvals":true`, `"agent":false`, "Be brief.", `["localhost:8443"]`, `"config":{}`)
	save(object{"plugin": "api", "secrets": object{"extra": ""}}, "token")
	h.Save("c", object{"plugin": "twin"}).Fault(422, "invalid_config", "secrets.token")
	save(object{"plugin": "twin", "enabled": false}).Has(`"auto_reply":false`, `"chat_approvals":false`, "Be brief.")
	save(object{"plugin": "api", "enabled": false})
	h.Get("/admin/api/audit").Has("connection.save").Lacks("first-token", "extra-secret")
}

func TestASecretStaysWithItsOrigin(t *testing.T) {
	h := startWithAPIConnector(t)
	h.Connect("c", object{"plugin": "api", "secrets": object{"token": "first-token"}})
	h.Connect("c", object{"plugin": "api", "config": object{"base": "https://API.example.com:443/v2/"}})
	for _, base := range []string{"https://other.example.com", "http://api.example.com", "https://api.example.com:8443"} {
		h.Save("c", object{"plugin": "api", "config": object{"base": base}}).Fault(422, "secret_rebind_required", "secrets.token", base)
	}
	// Emptying the address first unbinds nothing.
	h.Connect("c", object{"plugin": "api", "config": object{"base": ""}})
	h.Save("c", object{"plugin": "api", "config": object{"base": "https://other.example.com"}}).Fault(422, "secret_rebind_required")
	h.Connect("c", object{"plugin": "api"})

	moved := h.Post("/admin/api/connectors", asVersion(t, "2.0.0", quiet(t, "api", strings.Replace(apiManifest, "api.example.com", "other.example.com", 1)))).Want(201)
	h.Post("/admin/api/connectors/api/activate", object{"digest": moved.Has(`"active":false`).Text("digest")}).Fault(409, "connections_rejected")
	h.Post("/admin/api/connectors/api/activate", object{"digest": moved.Text("digest"), "force": true}).Want(200)
	h.WaitFor("/admin/api/connections/c", "status", "error").Has("not saved for https://other.example.com")
	h.Connect("c", object{"plugin": "api", "secrets": object{"token": "second-token"}})
}

func TestABadEditIsRefusedByName(t *testing.T) {
	h := startWithAPIConnector(t)
	revision := h.Revision()
	for _, c := range []struct {
		keys, code string
		status     int
		word       string
	}{
		{`"enabled": "true"`, "invalid_request", 400, "enabled"},
		{`"enabled": 1`, "invalid_request", 400, "enabled"},
		{`"enabled": null`, "invalid_request", 400, "enabled"},
		{`"auto_reply": true`, "invalid_request", 400, "enabled"},
		{`"enabled": false, "enabled": true`, "invalid_request", 400, "twice"},
		{`"enabled": false, "Auto_Reply": true`, "invalid_request", 400, "Auto_Reply"},
		{`"enabled": false, "config": []`, "invalid_request", 400, "config"},
		{`"enabled": false, "config": {"size": NaN}`, "invalid_request", 400, "finite"},
		{`"enabled": false, "config": {"size": 1e999}`, "invalid_config", 422, "config.size"},
		{`"enabled": false, "config": {"size": "2"}`, "invalid_config", 422, "config.size"},
		{`"enabled": false, "config": {"size": ` + strings.Repeat("[", 40) + strings.Repeat("]", 40) + `}`, "invalid_request", 400, "32 levels"},
		{`"enabled": false, "config": {"base": "` + strings.Repeat("x", 1<<20) + `"}`, "too_large", 413, "1 MiB"},
		{`"enabled": false, "config": {"name": "c"}`, "invalid_config", 422, "config.name"},
		{`"enabled": false, "config": {"token": "hidden-value"}`, "invalid_config", 422, "config.token"},
		{`"enabled": false, "config": {"base": "example.com"}`, "invalid_config", 422, "config.base"},
		{`"enabled": false, "config": {"allowed_user_ids": "7"}`, "invalid_config", 422, "config.allowed_user_ids"},
		{`"enabled": false, "secrets": {"token": null}`, "invalid_request", 400, "secrets.token"},
		{`"enabled": false, "secrets": {"token": "  "}`, "invalid_config", 422, "secrets.token"},
		{`"enabled": true, "secrets": {"TOKEN": "hidden-value"}`, "invalid_config", 422, `spelt \"token\"`},
		{`"enabled": true`, "invalid_config", 422, "secrets.token"},
		{`"enabled": false, "allow_private": ["http://10.0.0.1"]`, "invalid_config", 422, "allow_private"},
		{`"enabled": false, "allow_private": ["169.254.169.254:80"]`, "invalid_config", 422, "metadata"},
		{`"enabled": false, "ca": "not a certificate"`, "invalid_config", 422, "PEM"},
		{`"enabled": false} {"more": 1`, "invalid_request", 400, "not valid"},
	} {
		h.Put("/admin/api/connections/c", fmt.Sprintf(`{"revision": %q, "plugin": "api", %s}`, revision, c.keys)).Fault(c.status, c.code, c.word).Lacks("hidden-value")
	}
	h.Save("c", object{"plugin": "absent"}).Fault(422, "invalid_config", "absent")
	h.Save("9lives", object{"plugin": "api"}).Fault(400, "invalid_request", "start with a letter")
	if h.Revision() != revision {
		t.Error("a refused edit changed the revision")
	}
}
