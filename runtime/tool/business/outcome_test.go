package business_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestEachEndingOfACallHasItsOwnOutcome(t *testing.T) {
	h, shop := open(t, hosttest.ExternalEngine)
	agent := h.LocalAgent(shop, "clerk", "*")
	for _, test := range []struct {
		outcome, state string
		end            func(approval string)
	}{
		{"withdrawn", "denied", func(id string) {
			h.Decide(true)
			h.Post(approvals+id+"/withdraw", nil).Want(200)
		}},
		{"expired", "denied", func(id string) { h.SQL(`UPDATE approvals SET expires_at = now() WHERE id = $1`, id) }},
		{"refused", "denied", func(string) {
			h.Decide(true)
			h.Amend(routePath, object{"permission": "read"}).Want(200)
		}},
		{"denied", "denied", func(string) {
			h.Decide(false)
			h.Amend(routePath, object{"permission": "read"}).Want(200)
		}},
	} {
		test.end(agent.Post(invocations, refund(test.outcome)).Is("outcome", "waiting").Text("approval_id"))
		// The journal tells before the agent has asked again, and tells the same afterwards.
		h.WaitFor("/admin/api/invocations", "calls.0.outcome", test.outcome)
		result := agent.Post(invocations+"/"+test.outcome+"/resume", nil).Is("outcome", test.outcome, "state", test.state)
		h.Get("/admin/api/invocations?outcome="+test.outcome).Is("calls.#.invocation_id", `["`+test.outcome+`"]`, "calls.0.reason", result.Text("reason"))
		h.Amend(routePath, object{"permission": "readwrite"}).Want(200)
	}

	root := h.OpenRoot()
	h.Say(root, "refund it")
	turn := h.Claim()
	id := turn.Call("call_tool", refund("1")).Text("result.approval_id")
	h.Post("/api/v1/runs/"+turn.ID+"/cancel", nil)
	h.WaitFor("/admin/api/invocations?q=stopped", "calls.#.outcome", `["stopped"]`)
	h.Post(approvals+id, object{"allow": true}).Want(409)
	h.Get("/api/v1/approvals").Is("approvals.#.status", `["stopped","denied","withdrawn","expired","withdrawn"]`, "approvals.2.outcome", "refused")
	h.Say(root, "what happened?")
	h.Claim().Call("resume", object{"invocation_id": "1"}).Is("result.outcome", "stopped")
	wantSent(t, shop, 0)
}

func TestOnlyWhatIsSentIsLoggedAndCountedAsAWrite(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "clerk", "*")
	agent.Post(invocations, note("1")).Is("outcome", "executed")
	agent.Post(invocations, note("1"))
	agent.Post(invocations+"/1/resume", nil)
	agent.Post(invocations, refund("2"))
	h.Decide(true)
	h.SQL(`UPDATE routes SET permission = 'read'`)
	agent.Post(invocations+"/2/resume", nil).Is("outcome", "refused")
	unrouted := note("3")
	delete(unrouted, "route")
	agent.Post(invocations, unrouted).Fault(403, "route_read_only")

	wantSent(t, shop, 1)
	h.Get("/admin/api/agent-sessions").Is("agent_sessions.0.usage.writes", "1")
	h.Get("/admin/api/invocations").Is("uncertain", "0")
	h.Get("/admin/api/audit?limit=1000").Is("events.#(detail.arguments.writes==true)#.action", `["tool.call"]`)
	h.Get("/admin/api/audit?q=tool.refuse").Is("events.#.target", `["addNote","refundOrder"]`, "events.#.detail.route", `["orders","orders"]`,
		"events.#.detail.user", `["clerk","clerk"]`, "events.#.via.name", `["laptop","laptop"]`,
		"events.#.detail.reason", `["route_read_only","route_read_only"]`)

	// The person and the device outlive the login and its client.
	remove(h, client)
	h.Get("/admin/api/audit?q=tool.call").Is("events.#.actor_label", `["clerk"]`, "events.0.via.name", "laptop")
	h.Get("/api/v1/approvals?q=laptop").Is("approvals.0.asked_by", "clerk on laptop (agent-session:1)")
	h.Get("/admin/api/invocations").Is("calls.0.subject", "clerk", "calls.0.device_label", "laptop", "calls.0.client_deleted", "true")
}

func TestTheLocalAgentsOfSchema8ReadAsPeople(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, func(c *host.Config) {
		c.DatabaseURL = hosttest.Database(t)
		db := testenv.Must(postgres.Open(t.Context(), c.DatabaseURL))(t)
		defer db.Close()
		testenv.Check(t, db.MigrateTo(t.Context(), 8))
		db.MustExec(schema8)
		db.MustExec(`
			INSERT INTO audit_log (at, actor, action, target, detail)
			SELECT now() - interval '1 day', 'client:shop', 'agent.authorize', 'shop', json_build_object('principal', json_build_object('id', subject), 'device', device)
			FROM (VALUES ('zoe', 'tablet'), ('two', 'phone'), ('two', 'desk')) logins (subject, device)`)
		sealer := testenv.Must(vault.Open(t.Context(), db, c.DataDir, c.MasterKey))(t)
		// The logins 8 and 9 have been deleted.
		for _, login := range [][2]string{{"1", "operator:eda"}, {"8", "zoe"}, {"9", "two"}} {
			id := login[0]
			db.MustExec(`
				INSERT INTO invocations (owner, id, request_hash, client, agent_session, conversation, subject, route, tool, writes, state, approval)
				VALUES ('o', $1::text, '', 'shop', $1::text::bigint, '', $2, 'orders', 'refundOrder', true, 'reconciliation_required', $1::text)`, id, login[1])
			db.MustExec(`
				INSERT INTO approvals (id, kind, queued, authority, session, run, asked_by, tool, card, handle, status, used, expires_at)
				VALUES ($1, 'tool', true, 'manager', '', '', $2, 'refundOrder', $3, '', 'approved', true, now())`,
				id, "agent-session:"+id, sealer.Seal([]byte(`{"arguments":{"order":`+id+`},"notes":[]}`), "approval", id))
			db.MustExec(`INSERT INTO audit_log (actor, action, target, detail) VALUES ($1, 'tool.call', 'refundOrder', '{}')`, "agent-session:"+id)
		}
	})
	h.Get("/api/v1/approvals").Is("approvals.#.asked_by", `["two (agent-session:9)","zoe on tablet (agent-session:8)","operator:eda on eda (agent-session:1)"]`)
	h.Get("/api/v1/approvals").Is("approvals.#.outcome", `["uncertain","uncertain","uncertain"]`)
	h.Get(uncertainWrites).Is("calls.#.device_label", `["","tablet","eda"]`, "calls.#.evidence.arguments.order", "[9,8,1]")
	h.WaitFor("/admin/api/audit?q=refundOrder", "events.#.actor_label", `["two","zoe","operator:eda"]`).Is("events.1.via.name", "tablet")
}
