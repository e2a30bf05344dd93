package business_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

func TestACallAndAConversationGoOnUnderANewLoginOfTheSameDevice(t *testing.T) {
	h, shop := open(t)
	first := h.LocalAgent(shop, "clerk", "orders.refund", "orders.read")
	talk := first.Post("/agent-api/v1/conversations", object{"targets": []object{{"route": "orders"}}}).Want(201).Text("conversation_id")
	inTalk := func(agent *hosttest.Client) *hosttest.Client { return agent.With(business.ConversationHeader, talk) }
	id := inTalk(first).Post(invocations, refund("1")).Text("approval_id")
	h.Decide(true)

	const resume = invocations + "/1/resume"
	elsewhere := h.LocalAgent(shop, "clerk", "*")
	h.SQL(`UPDATE agent_sessions SET device_label = 'phone' WHERE id = 2`)
	elsewhere.Post(resume, nil).Fault(403, "other_device")
	elsewhere.Post(invocations, refund("1")).Fault(403, "other_device")
	inTalk(elsewhere).Post(invocations, read("2")).Fault(403, "target_not_in_conversation")
	stranger := h.LocalAgent(shop, "someone else", "*")
	stranger.Post(resume, nil).Fault(404, "not_found")
	inTalk(stranger).Post(invocations, read("2")).Fault(403, "target_not_in_conversation")
	inTalk(h.LocalAgent(shop, "clerk", "orders.read")).Post(resume, nil).Fault(403, "scope_not_allowed_by_session")
	h.Get(approvals+id).Is("status", "approved", "used", "false")
	wantSent(t, shop, 0)

	again := h.LocalAgent(shop, "clerk", "*")
	inTalk(again).Post(resume, nil).Is("outcome", "executed")
	h.Get("/admin/api/invocations").Is("calls.0.agent_session", "5")
	inTalk(again).Post(invocations, note("3")).Fault(403, "scope_not_allowed_by_session")
	again.Post(invocations, note("3")).Is("outcome", "executed")
}

func TestALoginsStatusIsToldWithoutSpendingItsToken(t *testing.T) {
	h, shop := open(t)
	tokens := h.As("").Post(token, h.Authorize(shop, object{"id": "clerk"}, []string{"orders"}, "*"))
	status := func(tokens hosttest.Reply) hosttest.Reply {
		return h.As("").Post("/agent-auth/v1/status", object{"refresh_token": tokens.Text("refresh_token"), "route": "orders"}).Want(200)
	}
	status(tokens).Is("status", "active")
	renewed := h.As("").Post(token, refresh(tokens)).Want(200)
	status(tokens).Is("status", "revoked").Has("another copy")
	status(renewed).Is("status", "active")
	h.Amend(clientSetup, object{"enabled": false}).Want(200)
	status(renewed).Is("status", "refused").Has("disabled")
	h.SQL(`UPDATE agent_sessions SET expires_at = now()`)
	status(renewed).Is("status", "expired")
	remove(h, client)
	status(renewed).Is("status", "revoked")
}
