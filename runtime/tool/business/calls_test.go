package business_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

const invocations = "/agent-api/v1/tool-invocations"

func read(id string) object {
	return object{"invocation_id": id, "route": "orders", "tool": "listOrders"}
}

func note(id string) object {
	return with(read(id), object{"tool": "addNote", "arguments": object{"path": object{"id": "1001"}, "body": object{"text": "Call first"}}})
}

func refund(id string) object {
	return with(read(id), object{"tool": "refundOrder", "arguments": object{"path": object{"id": "1002"}}})
}

func wantCalls(t *testing.T, shop *hosttest.Shop, want ...string) {
	t.Helper()
	got := shop.Calls()
	for i := range got {
		got[i] = strings.TrimSuffix(got[i], ", with a valid signature")
	}
	if !slices.Equal(got, want) {
		t.Errorf("the shop saw %q, want %q", got, want)
	}
}

func TestAReadAWriteAndAnApprovedWrite(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "Zoë 100%", "*")
	agent.Post(invocations, read("1")).Is("state", "executed").Has("Kettle")
	agent.Post(invocations, note("2")).Is("state", "executed").Has("Zoë 100%: Call first")
	waiting := agent.Post(invocations, refund("3")).Is("state", "awaiting_approval")
	agent.Post(invocations+"/3/resume", nil).Is("state", "awaiting_approval", "approval_id", waiting.Text("approval_id"))
	h.LocalAgent(shop, "someone else", "*").Post(invocations+"/3/resume", nil).Fault(404, "not_found")
	h.Operator("vic", "viewer").Post("/api/v1/approvals/"+waiting.Text("approval_id"), object{"allow": true}).Fault(403, "forbidden")
	if card := h.Decide(true); card.Get("tool").String() != "refundOrder" || card.Get("arguments.path.id").String() != "1002" {
		t.Errorf("card: %s", card)
	}
	h.Post("/api/v1/approvals/"+waiting.Text("approval_id"), object{"allow": false}).Fault(409, "already_decided")
	hosttest.Race(8, func(int) hosttest.Reply {
		return agent.Post(invocations+"/3/resume", nil).Is("state", "executed").Has("refunded")
	})

	agent.Post(invocations, refund("4")).Is("state", "awaiting_approval")
	h.Decide(true)
	agent.Post(invocations, refund("4")).Is("state", "business_rejected").Has("only a paid order")
	agent.Post(invocations, refund("5"))
	h.Get("/admin/api/invocations").Is("calls.0.state", "awaiting_approval")
	h.Decide(false)
	h.Get("/admin/api/invocations").Is("calls.0.state", "denied")
	agent.Post(invocations, refund("5")).Is("state", "denied", "reason", "approval_denied")
	agent.Post(invocations, refund("6"))
	h.Decide(true)
	h.SQL(`UPDATE approvals SET expires_at = now()`)
	agent.Post(invocations, refund("6")).Is("state", "denied", "reason", "approval_expired")

	as := ` as "Zoë 100%"`
	wantCalls(t, shop, "GET /orders"+as, "POST /orders/1001/notes"+as, "POST /orders/1002/refund"+as, "POST /orders/1002/refund"+as)
	h.Get("/admin/api/invocations?client=shop").Is("calls.#.state", `["denied","denied","business_rejected","executed","executed","executed"]`)
	h.Get("/admin/api/agent-sessions").Is("agent_sessions.1.usage.calls", "6", "agent_sessions.1.usage.writes", "3")
	h.Get("/admin/api/audit?q=refundOrder").Has("tool.call", "approval.decide", `"approved_by":"automation"`)
	if strings.Contains(h.Dump(), "Call first") {
		t.Error("the business system's data is stored in the clear")
	}
}

func TestEachConditionRefusesOnItsOwn(t *testing.T) {
	h, shop := open(t)
	direct := func(enabled bool, writes ...string) object {
		return object{"agent_direct": object{"enabled": enabled, "write_tools": writes}}
	}
	allow := func(scope string) object {
		return object{"tool_sources": []object{{"provider": "orders-api", "allow": []string{scope}}}}
	}
	byEdit := func(path string, withdrawn, restored object) func(bool) {
		return func(allowed bool) {
			h.Amend(path, map[bool]object{false: withdrawn, true: restored}[allowed]).Want(200)
		}
	}
	// The API cannot narrow an agent session, so this changes its row.
	byNarrowing := func(column string) func(bool) {
		return func(allowed bool) {
			h.SQL(`UPDATE agent_sessions SET `+column+` = ARRAY[$1]`, map[bool]string{false: "orders.read", true: "*"}[allowed])
		}
	}
	agent := h.LocalAgent(shop, "clerk", "*")
	for code, set := range map[string]func(allowed bool){
		"client_disabled":              byEdit(clientSetup, object{"enabled": false}, object{"enabled": true}),
		"route_not_allowed_by_client":  byEdit(clientSetup, object{"allowed_routes": []string{}}, object{"allowed_routes": []string{"*"}}),
		"route_not_allowed_by_session": byNarrowing("routes"),
		"route_disabled":               byEdit(routePath, object{"enabled": false}, object{"enabled": true}),
		"audience_mismatch":            byEdit(routePath, object{"audience": []string{"supervisor"}}, object{"audience": []string{}}),
		"local_agent_disabled":         byEdit(routeSetup, object{"agent_client": nil}, object{"agent_client": object{"enabled": true}}),
		"tool_calls_disabled":          byEdit(routeSetup, direct(false, "addNote", "refundOrder"), direct(true, "addNote", "refundOrder")),
		"scope_not_allowed_by_route":   byEdit(routeSetup, allow("orders.read"), allow("orders.*")),
		"scope_not_allowed_by_session": byNarrowing("scopes"),
		"route_read_only":              byEdit(routePath, object{"permission": "read"}, object{"permission": "readwrite"}),
		"write_not_allowed":            byEdit(routeSetup, direct(true, "addnote"), direct(true, "addNote", "refundOrder")),
	} {
		agent.Post(invocations, refund(code)).Is("state", "awaiting_approval")
		h.Decide(true)
		set(false)
		agent.Post(invocations, note("new-"+code)).Fault(403, code)
		agent.Post(invocations+"/"+code+"/resume", nil).Is("state", "denied", "reason", code)
		set(true)
		agent.Post(invocations+"/"+code+"/resume", nil).Is("state", "denied")
	}
	wantCalls(t, shop)
	agent.Post(invocations, note("last")).Is("state", "executed")
	h.LocalAgent(shop, "clerk", "orders.read").Post(invocations, note("narrow")).Fault(403, "scope_not_allowed_by_session")
	h.Get("/admin/api/audit?q=tool.refuse").Is("events.#", "23")
}

func TestApprovalsAreOnlyEverAdded(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "clerk", "*")
	h.Amend(routeSetup, object{
		"tool_sources": []object{{"provider": "orders-api", "allow": []string{"*"}, "readonly_tools": []string{"refundOrder", "addNote"}}},
		"agent_direct": object{"enabled": true, "force_approval_tools": []string{"listOrders"}},
	}).Want(200)
	agent.Post(invocations, refund("1")).Is("state", "awaiting_approval")
	agent.Post(invocations, read("2")).Is("state", "awaiting_approval")
	h.Amend(routeSetup, object{"agent_direct": object{"enabled": true}}).Want(200)
	agent.Post(invocations, read("2")).Is("state", "awaiting_approval")
	wantCalls(t, shop)
	agent.Post(invocations, note("3")).Is("state", "executed")
}

func TestAnIDRunsOnce(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "clerk", "*")
	onReplica := hosttest.NewClient(t, h.Replica().URL, "").As(h.As("").Post(token, h.Authorize(shop, object{"id": "clerk"}, []string{"orders"}, "*")).Text("access_token"))
	hosttest.Race(32, func(i int) hosttest.Reply {
		return []*hosttest.Client{agent, onReplica}[i%2].Post(invocations, note("once")).Is("state", "executed").Has("Call first")
	})
	agent.Post(invocations, refund("asked once")).Fault(400, "invalid_request", "invocation_id")
	hosttest.Race(32, func(int) hosttest.Reply {
		return agent.Post(invocations, refund("asked-once")).Is("state", "awaiting_approval")
	})
	h.Pending()
	agent.Post(invocations, read("once")).Fault(409, "invocation_conflict")
	wantCalls(t, shop, `POST /orders/1001/notes as "clerk"`)
}

func TestAWriteThatMayHaveArrivedIsNeverRepeated(t *testing.T) {
	h, shop := open(t)
	agent, arrived := h.LocalAgent(shop, "clerk", "*"), make(chan string, 16)
	shop.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		arrived <- r.Method
		panic(http.ErrAbortHandler)
	})
	agent.Post(invocations, note("cut")).Is("state", "reconciliation_required")
	agent.Post(invocations, note("cut")).Is("state", "reconciliation_required")
	reconcile := func() string {
		return "/admin/api/invocations/" + h.Get("/admin/api/invocations").Text("calls.0.entry") + "/reconcile"
	}
	h.Operator("vic", "viewer").Post(reconcile(), object{"took_effect": true}).Fault(403, "forbidden")
	h.Post("/admin/api/invocations/0/reconcile", object{"took_effect": true}).Fault(404, "not_found")
	h.Post(reconcile(), object{}).Fault(400, "invalid_request", "took_effect")
	h.Post(reconcile(), object{"took_effect": false}).Want(204)
	h.Post(reconcile(), object{"took_effect": true}).Fault(409, "not_uncertain")
	agent.Post(invocations, note("cut")).Is("state", "failed", "reason", "reconciled").Has("did not take effect")

	// A write whose host died is uncertain even before anyone has retried it.
	h.SQL(`UPDATE invocations SET state = 'running', replica = 'dead'`)
	h.Post(reconcile(), object{"took_effect": true}).Want(204)
	agent.Post(invocations, note("cut")).Is("state", "executed", "reason", "reconciled")
	h.Get("/admin/api/audit?q=invocation.reconcile").Is("events.#.detail.took_effect", "[true,false]")
	if len(arrived) != 1 {
		t.Errorf("the write arrived %d times", len(arrived))
	}
	agent.Post(invocations, read("cut-read")).Is("state", "failed")

	h.Save("orders-api", with(shop.Provider(), object{"enabled": false})).Want(200)
	agent.Post(invocations, note("off")).Fault(502, "provider_unavailable")
}

func TestSearchFindsOnlyWhatMayBeCalled(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "clerk", "*")
	agent.Get("/agent-api/v1/tools?route=orders&q=Refunds").Is("tools.#.name", `["refundOrder"]`, "tools.0.approval_required", "true", "tools.0.readonly", "false")
	h.LocalAgent(shop, "clerk", "orders.read").Get("/agent-api/v1/tools").Is("tools.#.name", `["listOrders","getOrder"]`)
	h.Amend(routeSetup, object{"agent_client": object{"enabled": true, "active_tool_limit": 1}}).Want(200)
	agent.Get("/agent-api/v1/tools?q=order+note").Is("tools.#.name", `["addNote"]`, "matches", "4")
	agent.Get(workspaces+"/orders/system-info").Is("system_info.summary", "System purpose unknown")
	agent.Get(workspaces+"/other/system-info").Fault(403, "route_not_allowed_by_client")
	agent.Post(invocations, with(read("1"), object{"tool": "getOrder"})).Fault(422, "invalid_arguments", "path")
	agent.Post(invocations, with(read("1"), object{"tool": "dropOrders"})).Fault(404, "tool_not_found")

	h.Amend(routeSetup, object{"agent_direct": nil}).Want(200)
	agent.Get(workspaces).Is("workspaces.#.tools_enabled", "[false]")
	agent.Get("/agent-api/v1/tools").Fault(403, "tool_calls_disabled")
}

func TestAConversationKeepsItsTargets(t *testing.T) {
	h, shop := open(t)
	login := func(subject string) string {
		return h.As("").Post(token, h.Authorize(shop, object{"id": subject, "tenant": "north"}, []string{"orders"}, "*")).Text("access_token")
	}
	ann, bob, eve := login("ann"), login("bob"), login("eve")
	both := object{"targets": []object{{"route": "orders"}, {"route": "orders", "access_token": bob}}}
	h.As(ann).Post("/agent-api/v1/conversations", object{"targets": []object{{"route": "orders", "access_token": "guess"}}}).Fault(401, "unauthorized")
	id := h.As(ann).Post("/agent-api/v1/conversations", object{"targets": []object{{"route": "orders"}}}).Want(201).Text("conversation_id")
	h.As(eve).Put("/agent-api/v1/conversations/"+id, both).Fault(404, "not_found")
	h.As(ann).Put("/agent-api/v1/conversations/"+id, both).Is("targets.#.principal.id", `["ann","bob"]`).Lacks(bob)
	call := with(read("1"), object{"conversation_id": id})
	h.As(eve).Post(invocations, call).Fault(403, "target_not_in_conversation")
	h.As(bob).Post(invocations, call).Is("state", "executed")
	h.As(ann).Post(invocations, call).Is("state", "executed")
	h.As(ann).Put("/agent-api/v1/conversations/"+id, both).Fault(409, "targets_fixed")
	wantCalls(t, shop, `GET /orders as "bob"`, `GET /orders as "ann"`)
}
