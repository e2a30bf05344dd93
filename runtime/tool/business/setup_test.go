package business_test

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

type object = hosttest.Object

const (
	client      = "/admin/api/clients/shop"
	routePath   = "/admin/api/routes/orders"
	clientSetup = client + "/agent-setup"
	routeSetup  = routePath + "/agent-setup"
)

func open(t *testing.T, options ...func(*host.Config)) (*hosttest.Host, *hosttest.Shop) {
	t.Parallel()
	h := hosttest.Start(t, options...)
	return h, h.OpenShop()
}

func with(base, changes object) object {
	merged := maps.Clone(base)
	maps.Copy(merged, changes)
	return merged
}

func TestOneOfRacingSavesWins(t *testing.T) {
	h, _ := open(t)
	for path, body := range map[string]object{
		clientSetup: {"enabled": true, "agent_authorize_url": nil, "allowed_routes": []string{"*"}},
		routeSetup:  {"agent_client": nil, "tool_sources": []object{}, "agent_direct": nil},
	} {
		body["expected_revision"] = h.Get(path).Text("revision")
		statuses := hosttest.Race(32, func(int) hosttest.Reply {
			reply := h.Put(path, body)
			if reply.Status != 200 {
				reply.Fault(409, "agent_setup_conflict")
			}
			return reply
		})
		if statuses[200] != 1 || statuses[409] != 31 {
			t.Errorf("%s: %v", path, statuses)
		}
	}
}

func TestEachSaveTouchesOnlyItsOwn(t *testing.T) {
	h, shop := open(t)
	h.Get(clientSetup).Is("@keys", `["app_id","name","enabled","agent_authorize_url","allowed_routes","revision"]`).Lacks(shop.ClientToken)
	h.Get(routeSetup).Is("@keys", `["route_key","name","enabled","permission","revision","agent_client","tool_sources","agent_direct"]`)

	revision := h.Amend(clientSetup, object{"agent_authorize_url": nil}).Want(200).Is("agent_authorize_url", "").Text("revision")
	h.As(shop.ClientToken).Get("/agent-auth/v1/authorizations/x").Fault(404, "not_found")
	token := h.Post(client+"/rotate-token", nil).Want(200).Text("client_token")
	h.As(shop.ClientToken).Get("/agent-auth/v1/authorizations/x").Fault(401, "unauthorized")
	h.As(token).Get("/agent-auth/v1/authorizations/x").Fault(404, "not_found")
	h.Amend(client, object{"name": "Renamed"}).Want(200)
	h.Get(clientSetup).Is("revision", revision, "name", "Renamed")
	if h.Amend(client, object{"enabled": false}).Want(200); h.Get(clientSetup).Text("revision") == revision {
		t.Error("the revision does not cover the enabled switch")
	}

	source := object{"provider": "orders-api", "allow": []string{" orders.* "}}
	revision = h.Amend(routeSetup, object{"tool_sources": []object{with(source, object{"note": object{"n": 9007199254740993}})}}).Want(200).Text("revision")
	h.Amend(routePath, object{"permission": "read", "audience": []string{"clerk"}}).Want(200)
	h.Amend(routeSetup, object{"expected_revision": revision}).Fault(409, "agent_setup_conflict")
	h.Amend(routeSetup, object{"tool_sources": []object{source}}).Want(200).Has(`"note":{"n":9007199254740993}`, `"allow":["orders.*"]`)
	h.Get(routePath).Is("permission", "read", "audience", `["clerk"]`)
	h.Amend(routeSetup, object{"tool_sources": []object{with(source, object{"note": nil})}}).Want(200).Lacks("note\"")
}

func TestWhatAgentSetupRefuses(t *testing.T) {
	h, shop := open(t)
	h.Get("/admin/api/clients/none/agent-setup").Fault(404, "client_not_found")
	h.Get("/admin/api/routes/none/agent-setup").Fault(404, "route_not_found")
	anyRevision := strings.Repeat("a", 64)
	h.Put("/admin/api/clients/none/agent-setup", object{"expected_revision": anyRevision, "enabled": true, "agent_authorize_url": nil, "allowed_routes": []string{}}).
		Fault(404, "client_not_found")
	h.Put("/admin/api/routes/none/agent-setup", object{"expected_revision": anyRevision, "agent_client": nil, "tool_sources": []object{}, "agent_direct": nil}).
		Fault(404, "route_not_found")
	narrowed := h.As(h.Post("/admin/api/tokens", object{"name": "x", "permissions": []string{"sessions:read"}}).Text("token"))
	agent := h.LocalAgent(shop, "clerk", "*")
	for path, permission := range map[string]string{clientSetup: "clients:read", routeSetup: "routes:read"} {
		narrowed.Get(path).Fault(403, "forbidden", permission)
		agent.Get(path).Fault(401, "unauthorized")
		if saved := h.Amend(path, nil).Want(200); saved.Body != h.Get(path).Body {
			t.Errorf("a save answered %s, which is not the new projection", saved.Body)
		}
	}
	viewer := h.Operator("vic", "viewer")
	viewer.Amend(clientSetup, nil).Fault(403, "forbidden", "clients:write")
	viewer.Amend(routeSetup, nil).Fault(403, "forbidden", "routes:write")

	many := make([]string, 257)
	for i := range many {
		many[i] = fmt.Sprint("r", i)
	}
	for _, change := range []object{
		{"name": "x"}, {"enabled": "true"}, {"enabled": nil}, {"expected_revision": "abc"}, {"allowed_routes": many}, {"allowed_routes": []string{"none"}},
		{"agent_authorize_url": ""}, {"agent_authorize_url": "http://shop.example/a"}, {"agent_authorize_url": "http://127.0.0.1/a"},
		{"agent_authorize_url": "https://me@shop.example/"}, {"agent_authorize_url": "https://shop.example/#"}, {"agent_authorize_url": "javascript:x"},
		{"agent_authorize_url": "https://shop.example/" + strings.Repeat("a", 2048)},
	} {
		for key := range change {
			h.Amend(clientSetup, change).Fault(400, "invalid_agent_setup").Is("field", key)
		}
	}
	revision := h.Get(routeSetup).Text("revision")
	h.Put(clientSetup, object{"expected_revision": revision, "enabled": true, "allowed_routes": []string{}}).Fault(400, "invalid_agent_setup", "agent_authorize_url")
	h.Put(routeSetup, object{"expected_revision": revision, "agent_client": nil, "tool_sources": []object{}}).Fault(400, "invalid_request", "agent_direct")

	info := func(key string, value any) object {
		return object{"agent_client": object{"enabled": true, "system_info": object{key: value}}}
	}
	for field, change := range map[string]object{
		"permission":                          {"permission": "readwrite"},
		"tool_sources":                        {"tool_sources": nil},
		"agent_direct.write_tools":            {"agent_direct": object{"enabled": true, "write_tools": []string{"*"}}},
		"agent_direct.enabled":                {"agent_direct": object{}},
		"agent_client.active_tool_limit":      {"agent_client": object{"enabled": true, "active_tool_limit": 13}},
		"agent_client.system_info.name":       info("name", strings.Repeat("é", 121)),
		"agent_client.system_info.domains":    info("domains", many[:7]),
		"agent_client.system_info.boundaries": info("boundaries", []string{strings.Repeat("a", 161)}),
		"tool_sources.0.provider":             {"tool_sources": []object{{"provider": "none", "allow": []string{"*"}}}},
		"tool_sources.0.allow":                {"tool_sources": []object{{"provider": "orders-api", "allow": "*"}}},
	} {
		h.Amend(routeSetup, change).Fault(400, "invalid_request").Is("field", field)
	}
	h.Get(routeSetup).Is("revision", revision)
	h.Amend(routeSetup, info("name", strings.Repeat("é", 120))).Want(200)
}

func TestAReadOnlyDatabaseSavesNothing(t *testing.T) {
	h, _ := open(t)
	h.SQL(`DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_read_only = on', current_database()); END $$`)
	h.SQL(`SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`)
	for _, path := range []string{clientSetup, routeSetup} {
		h.WaitFor(path, "enabled", "true")
		reply := h.Amend(path, nil)
		for range 30 {
			// The pool discovers its closed connections one at a time.
			if reply.Text("error") == "unavailable" {
				reply = h.Amend(path, nil)
			}
		}
		reply.Fault(503, "agent_setup_unsupported")
	}
}

func TestRecordsStayWhileOthersNameThem(t *testing.T) {
	h, shop := open(t)
	h.Delete("/admin/api/connections/orders-api?revision="+h.Revision()).Fault(409, "in_use", "orders")
	h.Delete(routePath+"?revision="+h.Get(routePath).Text("revision")).Fault(409, "in_use", "the client shop")
	h.Save("hook", with(hosttest.WebhookConnection(""), object{"routes": []string{"none"}})).Fault(400, "invalid_request", "none")

	h.Connect("second", shop.Provider())
	sources := func(first, second string) object {
		return object{"tool_sources": []object{{"provider": "orders-api", "allow": []string{first}}, {"provider": "second", "allow": []string{second}}}}
	}
	h.Amend(routeSetup, sources("*", "orders.note")).Fault(400, "invalid_request", "addNote", "orders-api", "second")
	h.Amend(routeSetup, sources("orders.read", "orders.note")).Want(200)

	agent := h.LocalAgent(shop, "clerk", "*")
	h.Delete(client + "?revision=" + h.Get(client).Text("revision")).Want(204)
	agent.Get("/agent-api/v1/workspaces").Fault(401, "unauthorized")
	h.Delete(routePath + "?revision=" + h.Get(routePath).Text("revision")).Want(204)
	h.Delete("/admin/api/connections/orders-api?revision=" + h.Revision()).Want(200)
}

func TestTheCatalogAndTheSettingsGiveNothingAway(t *testing.T) {
	h, shop := open(t)
	h.Amend(routeSetup, object{"agent_direct": object{"enabled": true, "write_tools": []string{"refundOrder"}, "force_approval_tools": []string{"getOrder"}}}).Want(200)
	operation := func(name, key string) string { return `providers.0.operations.#(name=="` + name + `").` + key }
	h.Get(routePath+"/tool-catalog").Want(200).Is("providers.0.signed", "true", "providers.0.operations.#", "4",
		operation("refundOrder", "approval_required"), "true", operation("getOrder", "approval_required"), "true", operation("getOrder", "readonly"), "true",
		operation("listOrders", "approval_required"), "false", operation("addNote", "refusal"), "write_not_allowed")
	if calls := shop.Calls(); len(calls) > 0 {
		t.Errorf("reading the catalog called %v", calls)
	}
	settings := h.Get(client + "/connection-settings?workspace=orders&name=Work").Want(200).Body
	if want := fmt.Sprintf(`{"hubUrl":%q,"clientAppId":"shop","workspace":"orders","connectionName":"Work"}`, h.URL); settings != want {
		t.Errorf("settings: %s", settings)
	}
}
