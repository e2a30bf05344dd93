package business_test

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// schema8 has a client, a route and its provider, and three logins whose access tokens are their labels.
// The route was made again after the login "early", and Rex's password was reset after his login.
const schema8 = `
	INSERT INTO connections (id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission, allow_private, ca, instructions, routes, main_session_id)
	VALUES ('orders-api', 1, 'openapi', false, false, false, true, '{}', '{}', '{}', '', '', '{}', '');
	INSERT INTO routes (route_key, name, permission, agent_client, tool_sources, agent_direct, providers, revision)
	VALUES ('orders', 'Orders', 'readwrite', '{"enabled":true}', '[{"provider":"orders-api","allow":["*"]}]',
		'{"enabled":true,"write_tools":["addNote","refundOrder"]}', '{orders-api}', repeat('0', 64));
	INSERT INTO clients (app_id, name, token_hash, allowed_routes, revision, setup_revision) VALUES ('shop', 'Shop', 'x', '{orders}', repeat('0', 64), repeat('0', 64));
	INSERT INTO operators (name, role, password_hash) VALUES ('eda', 'editor', 'x'), ('rex', 'editor', 'y');
	INSERT INTO agent_sessions (client, operator, principal, routes, scopes, device_label, access_hash, access_expires_at, expires_at, created_at)
	SELECT 'shop', operator, json_build_object('id', subject), '{orders}', '{*}', label, sha256(label::bytea), now() + '1 hour', now() + '1 day', now() - age::interval
	FROM (VALUES ('eda', 'eda', 'operator:eda', '1 day'), ('rex', 'rex', 'operator:rex', '1 day'), ('early', NULL, 'clerk', '3 days')) logins (label, operator, subject, age);
	INSERT INTO agent_conversations (id, agent_session, targets) VALUES ('talk', 1, '[{"Session":1,"Route":"orders"}]');
	INSERT INTO audit_log (at, actor, action, target, detail) VALUES
		(now() - interval '2 days', 'ada', 'route.delete', 'orders', '{}'),
		(now(), 'ada', 'operator.update', 'rex', '{"new_password":true,"role":"editor"}'),
		(now(), 'ada', 'operator.update', 'eda', '{"new_password":false,"role":"editor"}'),
		(now(), 'bot:ann', 'tool.call', 'bash', '{"arguments":"\u0000"}')`

func TestTheCallsAndLoginsOfSchema8(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, func(c *host.Config) {
		c.DatabaseURL = hosttest.Database(t)
		db := testenv.Must(postgres.Open(t.Context(), c.DatabaseURL))(t)
		defer db.Close()
		testenv.Check(t, db.MigrateTo(t.Context(), 8))
		db.MustExec(schema8)
		sealer := testenv.Must(vault.Open(t.Context(), db, c.DataDir, c.MasterKey))(t)
		owner := fmt.Sprintf("%x", sha256.Sum256([]byte(`"shop""""""operator:eda"`)))
		journal := func(id, tool, arguments, state, content, approval string) {
			db.MustExec(`
				INSERT INTO invocations (owner, id, request_hash, client, agent_session, conversation, subject, route, tool, writes, state, approval, sealed)
				VALUES ($1, $2, sha256($3), 'shop', 1, '', 'operator:eda', 'orders', $4, true, $5, $6, $7)`,
				owner, id, fmt.Appendf(nil, `"orders"%q%s`, tool, arguments), tool, state, approval, sealer.Seal([]byte(content), "invocation", owner, id))
		}
		journal("done", "addNote", `{"body":{"text":"Call first"},"path":{"id":"1001"}}`, "executed", "the stored answer", "")
		for _, status := range []string{"pending", "approved"} {
			const arguments = `{"path":{"id":"1002"}}`
			journal(status, "refundOrder", arguments, "awaiting_approval", arguments, status)
			db.MustExec(`
				INSERT INTO approvals (id, kind, queued, authority, session, run, asked_by, tool, card, handle, status, expires_at)
				VALUES ($1, 'tool', true, 'manager', '', '', 'agent-session:1', 'refundOrder', $2, '', $3, now() + '1 day')`,
				status, sealer.Seal([]byte(`{"arguments":`+arguments+`,"notes":[]}`), "approval", status), status)
		}
	})
	shop := hosttest.StartShop(t, h.URL, "")
	h.Connect("orders-api", shop.Provider())
	agent := h.As("eda")
	agent.Post(invocations, with(note("done"), object{"conversation_id": "talk"})).Is("state", "executed", "text", "the stored answer")
	connectMCP(t, h.URL, "eda").want(unnamedNote("Call first"), "invocation_id", "done")
	h.WaitFor("/api/v1/approvals", "approvals.#.status", `["withdrawn","withdrawn"]`).Has("ask again", "1002")
	agent.Post(invocations, refund("approved")).Is("state", "denied", "reason", "approval_outdated")
	h.Get("/admin/api/invocations?client=shop").Is("calls.#.route_deleted", "[false,false,false]")
	h.As("rex").Get(workspaces).Fault(401, "unauthorized")
	h.As("early").Post(invocations, read("1")).Fault(403, "route_not_allowed_by_session")
	wantSent(t, shop, 0)
}
