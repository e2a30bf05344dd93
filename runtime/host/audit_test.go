package host_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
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

// newest returns the details of the newest record that a search finds, as the page shows them.
func newest(h *hosttest.Host, search string) []string {
	return strs(h.Get("/admin/api/audit?q=" + url.QueryEscape(search)).Get("events.0.words.details"))
}

func TestSavesAreRecordedWithWhatChanged(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	shop := h.OpenShop()
	h.Amend("/admin/api/routes/orders/agent-setup", object{
		"agent_client": object{"enabled": false, "instructions": "a private word", "active_tool_limit": 3,
			"system_info": object{"name": "Sales", "summary": "Orders", "domains": []string{"retail"}, "boundaries": []string{"no payroll"}}},
		"tool_sources": []object{{"provider": "orders-api", "allow": []string{"orders.read"}, "readonly_tools": []string{"addNote"}, "subject_field": "clerk", "note": "a private word"}},
		"agent_direct": object{"enabled": false, "write_tools": []string{"addNote"}, "force_approval_tools": []string{"addNote"}},
	}).Want(200)
	equal(t, "a route's setup", newest(h, "route.agent_setup"),
		"Active tool limit: set to 3", "Local agent enabled: turned off", "Instructions: set to 14 characters",
		"Boundaries: added no payroll", "Typical domains: added retail", "System name: from Orders to Sales", "Short purpose: from Customers' orders and refunds to Orders",
		"Tool calls enabled: turned off", "Additional approvals: added addNote", "Allowed write operations: removed refundOrder",
		"Provider scope allowlist of orders-api: added orders.read; removed *", "The key note of orders-api: set to 16 characters",
		"Operations marked read-only of orders-api: added addNote", "Subject field of orders-api: set to clerk")
	h.Amend("/admin/api/routes/orders", object{"name": "Sales", "enabled": false, "permission": "read", "audience": []string{"clerk"}}).Want(200)
	equal(t, "a route", newest(h, "route.save"), "Audience: added clerk", "Enabled: turned off", "Name: from Orders to Sales", "Permission: from Read and write to Read-only")
	h.Amend("/admin/api/routes/orders", nil).Want(200)
	equal(t, "the same again", newest(h, "route.save"), "Nothing changed")

	h.Amend("/admin/api/clients/shop/agent-setup", object{"enabled": false, "agent_authorize_url": "https://other.test/", "allowed_routes": []string{}}).Want(200)
	equal(t, "a client's setup", newest(h, "client.agent_setup"),
		"Authorization page: from "+shop.URL+"/authorize to https://other.test/", "Allowed workspaces: removed orders", "Client enabled: turned off")
	h.Amend("/admin/api/clients/shop", object{"name": "Store", "enabled": true}).Want(200)
	equal(t, "a client", newest(h, "client.save"), "Enabled: turned on", "Name: from Shop to Store")

	model := h.StartModel("openai")
	h.Put("/admin/api/model", object{"revision": h.Get("/admin/api/model").Text("revision"), "provider": "openai", "base_url": model.URL, "model": "next", "key": "a-new-key"}).Want(200)
	equal(t, "a setting", newest(h, "model.save"), "Model: from "+model.Model+" to next", "The model's key: set to a new value")

	provider := shop.Provider()
	provider["instructions"], provider["principals"] = "another private word", object{"7": object{"id": "boss"}}
	h.Save("orders-api", provider).Want(200)
	h.Get("/admin/api/audit?q=connection.save&limit=1").Has("Principals 7 id: set to boss", "Instructions: set to 20 characters")
	h.Get("/admin/api/audit").Lacks("private word", "a-new-key", model.Key, hosttest.SigningSecret)
}

func TestSignOutsAndFailedSignInsAreRecorded(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, func(c *host.Config) { c.TrustedProxies = []string{"127.0.0.1"} })
	h.Operator("ann", "viewer").Post("/admin/api/logout", nil).Want(204)
	h.Post("/admin/api/logout", nil).Want(204)
	h.Get("/admin/api/audit?q=Signed+out").Is("events.#.actor", `["ann"]`)

	login := func(from int, name string) hosttest.Reply {
		return h.As("").With("X-Forwarded-For", fmt.Sprint("192.0.2.", from)).Post("/admin/api/login", object{"name": name, "password": "a wrong guess"})
	}
	login(1, "hunter2-in-the-name-field").Want(401)
	equal(t, "an unknown name", newest(h, "Failed to sign in"), "From: 192.0.2.1", "Reason: no operator has that name")
	hosttest.Race(24, func(i int) hosttest.Reply { return login(i+2, fmt.Sprint("hunter", i)) })
	h.Get("/admin/api/audit?q=Failed+to+sign+in").Is("events.#", "21", "events.0.times", "5").Has("too many different attempts")

	// The strangers' records are used up, and an operator's own are not.
	hosttest.Race(12, func(int) hosttest.Reply { return login(1, "Ann") })
	h.Get("/admin/api/audit?q=password+is+wrong").Is("events.#.target", `["ann"]`, "events.0.times", "10", "events.0.words.who", "Someone not signed in")
	h.Get("/admin/api/audit?q=locked+out").Is("events.#.times", "[2]")
	if all := h.Dump() + h.Log(); strings.Contains(all, "hunter") || strings.Contains(all, "wrong guess") {
		t.Error("what was typed is stored")
	}
	h.SQL(`UPDATE audit_log SET at = at - interval '61 minutes'`)
	login(1, "nobody").Want(401)
	h.Get("/admin/api/audit?q=Failed+to+sign+in").Is("events.#", "24", "events.0.times", "1")
}

func TestRefusedRequestsAreRecordedAndBounded(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	replicas := []*hosttest.Host{h, h.Replica()}
	eda := h.Operator("eda", "editor")
	token := eda.Post("/admin/api/tokens", object{"name": "reader", "permissions": []string{"messages:read"}}).Text("token")
	hosttest.Race(8, func(i int) hosttest.Reply {
		return replicas[i%2].As(token).Delete("/admin/api/routes/orders?revision=in-the-query")
	})
	h.Get("/admin/api/audit?q=request.refuse").Lacks("in-the-query").Has("routes:write", "Tried: Delete a route").
		Is("events.#.times", "[8]", "events.0.target", "DELETE /admin/api/routes/orders", "events.0.via.name", "reader")

	hosttest.Race(30, func(i int) hosttest.Reply { return replicas[i%2].As(token).Get(fmt.Sprint("/admin/api/routes/r", i)) })
	h.Get("/admin/api/audit?q=request.refuse").Is("events.#", "21", "events.0.times", "11")

	// A store's refusal and a page's count as those of the table of routes do.
	eda.Post("/admin/api/me/password", object{"current": "not my password", "password": "another password"}).Want(403)
	eda.Get("/operators").Want(403)
	eda.Get("/admin/api/routes/missing").Want(404)
	h.As("wrong").Get("/admin/api/operators").Want(401)
	h.Get("/admin/api/audit?q=request.refuse&limit=2").Is("events.#.target", `["GET /operators","POST /admin/api/me/password"]`).Has("current password is wrong")
}

const auditOfSchema8 = `
	INSERT INTO operators (name, role, password_hash, created_at) VALUES ('bulkhead', 'editor', 'x', now() - interval '1 day');
	INSERT INTO operator_tokens (hash, operator, name, permissions) VALUES (sha256('old'), 'bulkhead', 'ci', '{clients:write,clients:read}');
	INSERT INTO clients (app_id, name, token_hash, revision, setup_revision) VALUES ('shop', 'Shop', 'x', repeat('0', 64), repeat('0', 64));
	INSERT INTO agent_sessions (client, principal, routes, scopes, device_label, expires_at)
	VALUES ('shop', '{"id":"clerk","tenant":"acme","roles":["\u0000"]}', '{}', '{}', 'till', now());
	INSERT INTO audit_log (at, actor, action, target, detail) VALUES
		(now() - interval '2 days', 'bulkhead', 'connector.upload', 'telegram', '{"digest":"a"}'),
		(now(), 'bulkhead', 'connector.upload', 'mine', '{"digest":"b"}'),
		(now(), 'bulkhead', 'host.rotate_key', '', '{}'),
		(now(), 'bulkhead', 'route.save', 'orders', '{"audience":["<a \"b\">"],"enabled":true}'),
		(now(), 'agent-session:1', 'tool.call', 'addNote', '{"arguments":"\u0000"}'),
		(now(), 'agent-session:9', 'tool.refuse', 'addNote', '{"reason":"write_not_allowed"}'),
		(now(), 'client:shop', 'agent.deny', 'shop', '{}'),
		(now(), 'bot:100', 'approval.decide', 'bash', '{"allow":false}')`

func startOnSchema8(t *testing.T, rows string) *hosttest.Host {
	return hosttest.Start(t, func(c *host.Config) {
		c.DatabaseURL = hosttest.Database(t)
		db := testenv.Must(postgres.Open(t.Context(), c.DatabaseURL))(t)
		defer db.Close()
		testenv.Check(t, db.MigrateTo(t.Context(), 8))
		db.MustExec(rows)
	})
}

func TestTheAuditLogOfSchema8IsToldApartAndSearched(t *testing.T) {
	t.Parallel()
	h := startOnSchema8(t, auditOfSchema8)
	h.As("old").Delete("/admin/api/clients/shop?revision=" + strings.Repeat("0", 64)).Want(204)
	const operator = "bulkhead (an operator)"
	all := h.Get("/admin/api/audit").Has("by a local agent on “till” (login 1)", "Denied a call", "Reason: write not allowed")
	equal(t, "who", strs(all.Get("events.#.words.who")),
		operator, "Sender 100 on bot", "The client shop", "Local agent 9", "acme/clerk", operator, "The host", operator, "The host")

	h.WaitFor("/admin/api/audit?q=Replaced+the+master+key", "events.#", "1")
	for _, event := range all.Get("events").Array() {
		for _, shown := range strs(event.Get(`[[words.what,words.who,words.how,words.subject],words.details].@flatten`)) {
			if !slices.Contains(strs(h.Get("/admin/api/audit?q="+url.QueryEscape(shown)).Get("events.#.id")), event.Get("id").String()) {
				t.Errorf("a search for %q misses %s", shown, event.Raw)
			}
		}
	}
	h.Get("/admin/api/audit?q=nothing+has+this").Is("events.#", "0")
}

func TestTheAuditLogNamesAConversationForThoseWhoMayReadIt(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Post("/admin/api/connectors", emitting(t, "talk", abi.Message{MessageID: "1", ConversationID: "c1", ConversationName: "Night shift", SenderID: "7", Text: "hi"})).Want(201)
	h.Connect("bot", object{"plugin": "talk", "config": object{"allowed_user_ids": []string{"*"}}})
	h.As("").Post("/hooks/bot", "{}")
	h.WaitFor("/api/v1/messages", "messages.#", "1")
	chat := h.Post("/api/v1/chats", object{"connection": "bot", "conversation_id": "c1"}).Text("chat_id")
	h.EditChat(chat, object{"paused": true}).Want(200)
	h.Get("/admin/api/audit?q=night+SHIFT").Is("events.#.words.subject", `["Night shift"]`, "events.0.target", chat)

	auditor := h.As(h.Post("/admin/api/tokens", object{"name": "auditor", "permissions": []string{"audit:read"}}).Text("token"))
	auditor.Get("/admin/api/audit").Has("chat.save").Lacks("Night shift")
	auditor.Get("/admin/api/audit?q=night").Is("events.#", "0")
}
