package business_test

import (
	"net/url"
	"testing"
)

func TestRefusalsDecisionsAndResumesAreAuditedWithTheirCall(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "clerk", "*")
	agent.Post(invocations, refund("denied"))
	h.Decide(false)
	agent.Post(invocations, refund("taken"))
	h.Post(approvals+h.Decide(true).Get("id").String()+"/withdraw", nil).Want(200)
	agent.Post(invocations+"/denied/resume", nil).Is("outcome", "denied")
	agent.Post(invocations+"/taken/resume", nil).Is("outcome", "withdrawn")
	h.Get("/admin/api/audit?q=approval.decide").Is("events.#.detail.invocation_id", `["taken","denied"]`, "events.0.detail.route", "orders", "events.0.detail.user", "clerk")
	h.Get("/admin/api/audit?q=tool.replay").Is("events.#.detail.arguments.invocation_id", `["taken","denied"]`, "events.#.detail.arguments.writes", "[false,false]")

	for search, found := range map[string]string{"Decided by automation": "2", "Asked by clerk denied": "1", "id: 1002, refund": "2", "clerk 1003": "0"} {
		h.Get("/api/v1/approvals?q="+url.QueryEscape(search)).Is("approvals.#", found)
	}
	h.Get("/admin/api/invocations?q=laptop+withdrawn+refund").Is("calls.#.invocation_id", `["taken"]`)

	// The save itself withdraws the approval, so switching the client on again at once cannot save it.
	id := agent.Post(invocations, refund("approved")).Text("approval_id")
	h.Decide(true)
	h.Amend(clientSetup, object{"enabled": false}).Want(200)
	h.Get(approvals+id).Is("status", "withdrawn")
	agent.With("Accept", "application/json, text/event-stream").With("Content-Type", "application/json").Post("/mcp",
		object{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": object{"name": "call_tool", "arguments": note("over-mcp")}}).
		Is("result.isError", "true").Has("Nothing was sent: the client is disabled")
	h.Get("/admin/api/audit?q=tool.refuse").Is("events.0.target", "addNote", "events.0.detail.reason", "client_disabled", "events.0.detail.user", "clerk")
	wantSent(t, shop, 0)
}
