package business_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

func TestANewLoginReplacesOnlyTheOneWhoseTokenItHas(t *testing.T) {
	h, shop := open(t)
	login := func(user string, earlier ...hosttest.Reply) hosttest.Reply {
		request := h.Authorize(shop, object{"id": user}, []string{"orders"}, "*")
		for _, tokens := range earlier {
			request["replaces"] = tokens.Text("refresh_token")
		}
		return h.As("").Post(token, request).Want(200)
	}
	as := func(tokens hosttest.Reply) *hosttest.Client { return h.As(tokens.Text("access_token")) }
	first, otherMachine := login("clerk"), login("clerk")
	talk := as(first).Post("/agent-api/v1/conversations", object{"targets": []object{{"route": "orders"}}}).Text("conversation_id")
	ask := func(tokens hosttest.Reply, id string) string {
		defer h.Decide(true)
		return as(tokens).With(business.ConversationHeader, talk).Post(invocations, refund(id)).Text("approval_id")
	}
	ask(first, "1")
	left := ask(first, "2")
	h.SQL(`UPDATE agent_sessions SET device_label = 'its earlier name' WHERE id = 1`)

	latest := login("clerk", login("clerk", first))
	as(first).Post(invocations+"/1/resume", nil).Want(401)
	h.Delete("/admin/api/agent-sessions/1").Fault(409, "login_replaced")
	h.Get("/admin/api/agent-sessions").Is("agent_sessions.#.id", `["4","2"]`, "agent_sessions.#.usage.calls", "[2,0]")
	as(latest).With(business.ConversationHeader, talk).Post(invocations+"/1/resume", nil).Is("outcome", "executed")
	h.As("").Post("/agent-auth/v1/revoke", object{"token": latest.Text("refresh_token")})
	h.WaitFor(approvals+left, "status", "withdrawn")

	// Another user's login under the same name ends the earlier one, and takes nothing over.
	left = as(otherMachine).Post(invocations, refund("3")).Is("outcome", "waiting").Text("approval_id")
	h.As("").Post(token, with(refresh(otherMachine), object{"replaces": "any"})).Fault(400, "invalid_request", "replaces")
	as(login("someone else", otherMachine)).Post(invocations+"/3/resume", nil).Want(404)
	h.WaitFor(approvals+left, "status", "withdrawn")
	wantSent(t, shop, 1)
}
