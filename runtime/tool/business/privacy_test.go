package business_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestNoOtherAdminLearnsOfACallInAWebRoot(t *testing.T) {
	h, _ := open(t, hosttest.ExternalEngine)
	ada, bob := h.Operator("ada", "admin"), h.Operator("bob", "admin")
	bobs := bob.Watch("/api/v1/events")
	ada.Say(ada.OpenRoot(), "hello")
	turn, guide := h.Claim(), object{"file": "references/private-name.md", "content": "private words"}
	turn.Call("search_tools", object{"query": "private search"}).Want(200)
	turn.Call("call_tool", with(refund("1"), object{"arguments": object{"path": object{"id": "private-order"}}})).Is("result.state", "awaiting_approval")
	id := ada.Pending().Get("id").String()
	bob.Get("/api/v1/approvals?status=pending").Is("approvals.#", "0")
	bob.Get(approvals+id).Fault(404, "not_found")
	bob.Post(approvals+id, object{"allow": true}).Want(403).Lacks("private")
	ada.Post(approvals+id, object{"allow": true}).Want(200).Has("private-order")
	bob.Post(approvals+id+"/withdraw", nil).Want(403).Lacks("private")

	// Bob has the panel open, and is not someone to ask.
	turn.Call("update_gateway_guide", guide).Fault(403, "approval_denied", "nobody to ask")
	ada.Watch("/api/v1/events").WaitFor("change", "approvals")
	ada.Approved(turn, "set_channel_auto_mode", object{"enabled": true}).Want(200)
	turn.Call("list_files", object{"path": "private-folder"})
	bob.Get("/admin/api/audit?q=tool.call").Has("search_tools", "list_files", `{"enabled":true}`).Lacks("private")

	// This event comes after any that Bob's stream would have had of Ada's calls.
	bob.Say(bob.OpenRoot(), "hello")
	h.Claim().Call("call_tool", refund("2"))
	bobs.WaitFor("approval", "1002")
	if events := strings.Join(bobs.Events(), "\n"); strings.Contains(events, "private-") || strings.Contains(events, id) {
		t.Errorf("another admin was sent:\n%s", events)
	}
}

func TestACardIsShownOnlyToThoseWhoMayDecideIt(t *testing.T) {
	h, shop := open(t, hosttest.ExternalEngine)
	vic, eda := h.Operator("vic", "viewer"), h.Operator("eda", "editor")
	vics := vic.Watch("/api/v1/events")
	arguments := object{"path": object{"id": "her-order, " + hosttest.SigningSecret}}
	id := h.LocalAgent(shop, "clerk", "*").Post(invocations, with(refund("1"), object{"arguments": arguments})).Text("approval_id")
	vics.WaitFor("approval", `"pending"`)
	vic.Get("/api/v1/approvals").Is("approvals.0.withheld", "true").Is("approvals.0.notes", "[]").Lacks("her-order", "as clerk")
	eda.Get("/api/v1/approvals").Has("her-order").Lacks(hosttest.SigningSecret)
	eda.Post(approvals+id, object{"allow": false}).Has("her-order").Lacks(hosttest.SigningSecret)
	vics.WaitFor("approval", `"denied"`)
	if events := strings.Join(vics.Events(), "\n"); strings.Contains(events, "her-order") {
		t.Errorf("a viewer was sent:\n%s", events)
	}

	bot := h.OpenBot("bot", nil)
	bot.LinkAdmin("ada")
	bot.Say("a", "ada", "change the guide")
	turn := h.Claim()
	waiting := turn.Begin("update_gateway_guide", object{"content": "for admins, " + hosttest.SigningSecret})
	if prompt := bot.WaitReply("a", "for admins").Raw; strings.Contains(prompt, "signing secret") {
		t.Errorf("the chat was sent a saved secret: %s", prompt)
	}
	eda.Get("/api/v1/approvals?status=pending").Is("approvals.0.withheld", "true").Lacks("for admins")
	h.Decide(true)
	waiting()
	turn.Call("handoff", object{"reason": "her private reason"}).Want(200)
	h.Get("/admin/api/audit?q=tool.call").Has("for admins", "handoff").Lacks(hosttest.SigningSecret, "her private reason")
}

func TestAConversationIsNotAskedWhatItMustNotRead(t *testing.T) {
	h, _ := open(t, hosttest.ExternalEngine)
	bot := h.OpenBot("bot", object{"routes": []string{"orders"}, "chat_approvals": true})
	ask := func(turn *hosttest.Turn, order string) {
		turn.Call("call_tool", object{"tool": "refundOrder", "arguments": object{"path": object{"id": order}}}).Is("result.state", "awaiting_approval")
	}
	bot.Say("group", "ann", "refund my order, 1002")
	turn := h.Claim()
	ask(turn, "before-any-result")
	bot.WaitReply("group", "before-any-result")
	turn.Call("call_tool", read("1")).Has("Kettle")
	ask(turn, "from-her-result")
	ask(turn, "1002")
	bot.WaitReply("group", "1002")
	turn.Finish("")

	h.Say(turn.Text("session_id"), "between us")
	aside := h.Claim()
	ask(aside, "an-aside")
	aside.Finish("")
	bot.Say("group", "bob", "and mine")
	ask(h.Claim(), "bobs-order")
	bot.WaitReply("group", "bobs-order")
	h.Get("/api/v1/approvals?status=pending").Has("from-her-result", "an-aside")

	bot.Send(object{"conversation_id": "direct", "sender_id": "ann", "text": "refund it", "private": true})
	turn = h.Claim()
	turn.Call("call_tool", read("1")).Has("Kettle")
	ask(turn, "from-her-result")
	bot.WaitReply("direct", "from-her-result")
}
