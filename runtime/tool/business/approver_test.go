package business_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func editOperator(h *hosttest.Host, name string, change object) {
	revision := h.Get("/admin/api/operators?q=" + name).Text("operators.0.revision")
	h.Put("/admin/api/operators/"+name, with(change, object{"revision": revision})).Want(200)
}

func TestAnApprovalEndsWithItsOperatorsAuthority(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "clerk", "*")
	agent.Post(invocations, refund("kept"))
	h.Operator("ada", "admin")
	h.Operator("kim", "admin").Decide(true)
	editOperator(h, "kim", object{"role": "editor"})
	for _, test := range []struct {
		name, reason string
		change       func(name string)
	}{
		{"fay", "can no longer approve", func(name string) { editOperator(h, name, object{"role": "viewer"}) }},
		{"gus", "password", func(name string) { editOperator(h, name, object{"role": "editor", "password": "another password"}) }},
		{"hal", "can no longer approve", func(name string) {
			h.Delete("/admin/api/operators/" + name).Want(204)
			h.Operator(name, "editor")
		}},
	} {
		agent.Post(invocations, refund(test.name))
		h.Operator(test.name, "editor").Decide(true)
		test.change(test.name)
		if test.name == "fay" && !t.Failed() {
			agent.Post(invocations, refund("other")) // A call that nobody has decided is left alone.
			h.WaitFor("/api/v1/approvals", "approvals.#.status", `["pending","withdrawn","approved"]`).Has(test.reason)
			h.Decide(false)
		}
		agent.Post(invocations+"/"+test.name+"/resume", nil).Is("state", "denied", "reason", "approver_not_allowed").Has(test.reason)
	}
	wantSent(t, shop, 0)
	agent.Post(invocations+"/kept/resume", nil).Is("state", "executed")
}

func TestAnApprovalEndsWithItsSendersRank(t *testing.T) {
	h, shop := open(t, hosttest.ExternalEngine)
	bot := h.OpenBot("bot", object{"routes": []string{"orders"}, "chat_approvals": true})
	for _, test := range []struct {
		chat   string
		change func(chat string)
	}{
		{"demoted", func(chat string) { h.EditChat(chat, object{"managers": []string{}}).Want(200) }},
		{"panel-only", func(string) { bot.Change(object{"chat_approvals": false}) }},
		{"shut-out", func(string) { bot.Admit("ann") }},
	} {
		bot.Change(object{"chat_approvals": true})
		chat := bot.Chat(test.chat)
		h.EditChat(chat, object{"managers": []string{"max"}}).Want(200)
		bot.Say(test.chat, "ann", "refund 1002")
		turn := h.Claim()
		turn.Call("call_tool", refund("1")).Is("result.state", "awaiting_approval")
		turn.Finish("")
		bot.Answer(test.chat, "max", bot.Prompt(test.chat), true)
		turn = h.Claim()
		test.change(chat)
		turn.Call("resume", object{"invocation_id": "1"}).Is("result.state", "denied", "result.reason", "approver_not_allowed")
		turn.Finish("")
	}
	wantSent(t, shop, 0)
}

func TestTheOverviewCountsOnlyApprovalsThatItsReaderCanOpen(t *testing.T) {
	h, shop := open(t, hosttest.ExternalEngine)
	h.LocalAgent(shop, "clerk", "*").Post(invocations, refund("1"))
	h.Say(h.OpenRoot(), "refund 1002")
	h.Claim().Call("call_tool", refund("2")).Is("result.state", "awaiting_approval")
	h.Get("/admin/api/overview").Is("approvals_pending", "2")
	h.Operator("ada", "admin").Get("/admin/api/overview").Is("approvals_pending", "1")
}
