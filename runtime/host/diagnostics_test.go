package host_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const (
	fragile       = "/admin/api/connections/fragile"
	fragileSecret = "s3cret-of-the-connection"
)

// startFragile starts a host with the connection "fragile", whose connector crashes on every webhook.
func startFragile(t *testing.T) *hosttest.Host {
	h := hosttest.Start(t, hosttest.ExternalEngine)
	h.Post("/admin/api/connectors", module(t, hosttest.CrashingAfterOpen(), "brittle", `, "schema": {"properties": {"key": {"type": "string", "writeOnly": true}}}`)).Want(201)
	h.Connect("fragile", object{"plugin": "brittle", "secrets": object{"key": fragileSecret}, "config": object{"allowed_user_ids": []string{"ada"}}})
	return h
}

// crashOn has the connector crash on a body, and returns the crash's path. There must be no other crash.
func crashOn(h *hosttest.Host, body string) string {
	h.As("").Post("/hooks/fragile", body).Want(502)
	return fragile + "/crashes/" + h.WaitFor(fragile+"/crashes", "crashes.#", "1").Text("crashes.0.id")
}

func tokenWith(h *hosttest.Host, permissions ...string) *hosttest.Client {
	return h.As(h.Operator("owner", "admin").Post("/admin/api/tokens", object{"name": "narrow", "permissions": permissions}).Want(201).Text("token"))
}

func TestTheInputThatAConnectorCrashedOn(t *testing.T) {
	t.Parallel()
	h := startFragile(t)
	const otherSecret = "an0ther-connections-secret"
	h.Save("other", object{"plugin": "brittle", "enabled": false, "secrets": object{"key": otherSecret}}).Want(200)
	body := "a private remark \xff " + fragileSecret + " " + otherSecret
	crash := crashOn(h, body)

	// The same input again is the same entry.
	h.As("").Post("/hooks/fragile", body).Want(502)
	h.WaitFor(fragile+"/crashes", "crashes.#.times", "[2]").
		Is("crashes.0.op", "webhook", "crashes.0.version", "1.0.0", "crashes.0.unscreened", "true", "crashes.0.needs", "").Has("unreachable").Lacks("remark")

	viewer := h.Operator("vi", "viewer")
	viewer.Get(crash).Is("op", "webhook", "args.method", "POST", "args.body", "a private remark \ufffd [redacted] [redacted]")
	download := viewer.Get(crash + "/envelope").Want(200)
	var call abi.Call
	var request abi.WebhookRequest
	testenv.Check(t, abi.Unmarshal([]byte(download.Body), &call), abi.Unmarshal(call.Args, &request))
	equal(t, "the envelope", []string{string(call.Op), string(request.Body)}, "webhook", "a private remark \xff [redacted] [redacted]")
	if dump := h.Dump() + h.Log(); strings.Contains(dump, "private remark") {
		t.Error("the input is stored or logged as it is")
	}

	watcher := tokenWith(h, "connections:read")
	watcher.Get(fragile+"/crashes").Is("crashes.0.needs", "messages:read")
	watcher.Get(crash).Fault(403, "forbidden")
	watcher.Get(crash+"/envelope").Fault(403, "forbidden")
	h.Get(strings.Replace(crash, "fragile", "other", 1)).Fault(404, "not_found")

	h.Get("/metrics").Has(
		`bulkhead_connector_crashes_total{connector="brittle",op="webhook"} 2`, `bulkhead_connector_crashes_total{connector="brittle",op="open"} 0`,
		`bulkhead_connector_calls_total{connector="brittle",op="webhook"} 2`,
		`bulkhead_connector_call_duration_seconds_count{connector="brittle",op="webhook"} 2`,
	).Lacks(`bulkhead_connector_call_duration_seconds_sum{connector="brittle",op="webhook"} 0`+"\n", `connector="fragile"`)

	viewer.Delete(crash).Fault(403, "forbidden")
	h.Delete(crash).Want(204)
	h.Delete(crash).Want(204)
	h.Get(crash).Fault(404, "not_found")
	h.Get("/admin/api/audit?q=connection.delete_crash").Is("events.#", "1", "events.0.target", "fragile")
}

func TestWhenCrashedInputsGo(t *testing.T) {
	t.Parallel()
	h := startFragile(t)
	gone := func(why string) {
		t.Helper()
		testenv.Eventually(t, "the input is gone after "+why, func() bool {
			var count int
			testenv.Check(t, h.Runtime.DB.Get(&count, `SELECT count(*) FROM crashed_inputs`))
			return count == 0
		})
	}

	crash := crashOn(h, "survives a new key")
	h.Stop()
	key := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", 32)))
	testenv.Check(t, host.RotateKey(t.Context(), h.Config, key, func(host.Rotation) {}))
	h.Config.MasterKey = key
	h = h.Restart()
	h.Get(crash).Is("args.body", "survives a new key")

	h.SQL(`UPDATE crashed_inputs SET at = now() - interval '7 days 1 hour'`)
	h.Get(crash).Fault(404, "not_found")
	h.Get(fragile+"/crashes").Is("crashes.#", "0")
	h.Put("/admin/api/retention", h.Get("/admin/api/retention").Body).Want(200)
	h.SQL(`DELETE FROM last_sweep`)
	gone("a week")

	crashOn(h, "erased")
	h.SQL(`INSERT INTO trace_lines (connection_key, at, replica, failed, text, path) SELECT key, now(), '', false, 'a request', '/chats/any' FROM connections`)
	h.Delete("/api/v1/connections/fragile/history?conversation_id=any").Want(204)
	h.Get(fragile+"/trace").Is("lines.0.text", "a request", "lines.0.path", "")
	gone("a conversation's erasure")

	crashOn(h, "a tool call")
	h.SQL(`UPDATE crashed_inputs SET op = 'invoke'`)
	h.Delete("/api/v1/sessions/" + h.OpenRoot()).Want(204)
	gone("a chat's erasure")

	crash = crashOn(h, "of the first connection with this name")
	h.Delete(fragile + "?revision=" + h.Revision()).Want(200)
	gone("the connection's deletion")
	h.Connect("fragile", object{"plugin": "brittle"})
	h.Get(crash).Fault(404, "not_found")
}

func TestTracingALiveConnection(t *testing.T) {
	t.Parallel()
	const bot = "/admin/api/connections/bot"
	h := hosttest.Start(t, hosttest.ExternalEngine)
	b := h.OpenBot("bot", nil)
	b.Say("room", "ada", "before the trace")
	generation := h.Get(bot).Text("identity") + h.Revision()

	h.Operator("vi", "viewer").Put(bot+"/trace", object{}).Fault(403, "forbidden")
	for _, minutes := range []int{0, 61} {
		h.Put(bot+"/trace", object{"minutes": minutes}).Fault(400, "invalid_request", "1 to 60")
	}
	h.Put("/admin/api/connections/absent/trace", object{}).Fault(404, "not_found")
	h.Put(bot+"/trace", object{}).Is("seconds_left", "300")
	h.Get("/admin/api/audit?q=connection.trace").Is("events.0.target", "bot", "events.0.detail.minutes", "5")

	b.Say("room", "ada", "a private remark")
	h.Post("/api/v1/connections/bot/messages", object{"conversation_id": "room", "text": "a private reply"})
	b.WaitReply("room", "a private reply")
	h.WaitFor(bot+"/trace?q=call+send", "lines.#", "1")
	h.Get(bot+"/trace?q=call+webhook").Is("lines.#", "1").Has("): ok, emit")
	h.Get(bot+"/trace?q=during+send").Has("request POST").Is("lines.0.path", "/")
	h.Get(bot+"/trace").Lacks("private", hosttest.HookSecret)
	h.Get(bot + "/log").Lacks("call webhook")
	equal(t, "the connection's identity and revision", []string{h.Get(bot).Text("identity") + h.Revision()}, generation)

	// A replica follows a trace that began before it, and its end.
	replica := h.Replica()
	b.Client = replica.Client
	testenv.Eventually(t, "both replicas trace", func() bool {
		b.Say("room", "ada", "through the other replica")
		lines := h.Get(bot + "/trace?q=call+webhook").Get("lines.#.replica").Array()
		return lines[0].String() != lines[len(lines)-1].String()
	})
	h.Delete(bot + "/trace").Want(204)
	h.Delete(bot + "/trace").Want(204)
	replica.Get(bot+"/trace").Is("seconds_left", "0", "ends_at", "")
	h.Get("/admin/api/audit?q=connection.trace_stop").Is("events.#", "1")
}

func TestATraceShowsNothingOfAToolCallsArguments(t *testing.T) {
	t.Parallel()
	const trace = "/admin/api/connections/orders-api/trace"
	h := hosttest.Start(t)
	shop := h.OpenShop()
	agent := h.LocalAgent(shop, "clerk", "*")
	h.Put(trace, object{"minutes": 1}).Want(200)
	agent.Post("/agent-api/v1/tool-invocations", object{"invocation_id": "a", "route": "orders", "tool": "getOrder", "arguments": object{"path": object{"id": "order-of-ada"}}}).Want(200)
	lines := h.WaitFor(trace+"?q=invoke", "lines.#", "2")
	lines.Has("call invoke ", "request GET api during invoke ").Is("lines.#.path", `["",""]`).Lacks("order-of-ada")
}
