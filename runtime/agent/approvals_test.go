package agent_test

import (
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var send = object{"text": "privileged"}

func TestOnlySomeoneWhoCouldDecideIsAsked(t *testing.T) {
	h, bot := external(t, nil)
	turn := turnIn(h, bot, "a", "ann", "hello")
	h.Operator("vic", "viewer").Watch("/api/v1/events")
	h.Watch("/api/v1/sessions/" + h.OpenRoot() + "/events")
	turn.Call("channel_send", send).Fault(403, "approval_denied", "nobody to ask")

	events := h.Watch("/api/v1/sessions/" + turn.Text("session_id") + "/events")
	first, second := turn.Begin("channel_send", send), turn.Begin("channel_send", send)
	h.Decide(false)
	h.Decide(true)
	if first().Status+second().Status != 200+403 {
		t.Errorf("two calls at once got %s and %s", first().Body, second().Body)
	}
	events.WaitFor("approval", `"denied"`)

	cancelled := turn.Begin("channel_send", send)
	id := h.Pending().Get("id").String()
	h.Post("/api/v1/runs/"+turn.ID+"/cancel", object{}).Is("status", "cancelled")
	cancelled().Fault(409, "run_ended")
	h.Post("/api/v1/approvals/"+id, object{"allow": true}).Fault(409, "already_decided")
}

func TestADecisionInChatMustMatchInEverything(t *testing.T) {
	h, bot := external(t, object{"chat_approvals": true})
	twin := h.OpenBot("twin", object{"chat_approvals": true})
	turn := turnIn(h, bot, "a", "ann", "hello")
	call := turn.Begin("channel_send", send)
	earlier := bot.Prompt("a")
	bot.Answer("a", "bob", earlier, false)
	call().Fault(403, "approval_denied", "denied")
	bot.WaitReply("a", "Denied.")

	call = turn.Begin("channel_send", send)
	handle := bot.Prompt("a")
	for _, wrong := range []struct {
		bot                  *hosttest.Bot
		conversation, handle string
	}{{bot, "b", handle}, {twin, "a", handle}, {bot, "a", earlier}, {bot, "a", ""}} {
		wrong.bot.Answer(wrong.conversation, "ann", wrong.handle, true)
		wrong.bot.WaitReply(wrong.conversation, "decided nothing")
		h.Pending()
	}
	bot.Change(object{"chat_approvals": false})
	bot.Answer("a", "ann", handle, true)
	bot.WaitReply("a", "only in the panel")
	bot.Change(object{"chat_approvals": true})
	bot.Answer("a", "ann", strings.ToLower(handle), true)
	call().Want(200)
	bot.WaitReply("a", "Approved.")
	bot.WaitReply("a", "privileged")
	bot.Answer("a", "ann", handle, true)
	bot.WaitReply("a", "decided nothing")

	call = turn.Begin("channel_send", send)
	late := bot.Prompt("a")
	h.SQL(`UPDATE approvals SET expires_at = now()`)
	bot.Answer("a", "ann", late, true)
	bot.WaitReply("a", "decided nothing")
	turn.Finish("")
	if reply := call(); reply.Status == 200 {
		t.Errorf("a late decision approved: %s", reply.Body)
	}
	// No decision became a run, or entered a transcript.
	turnIn(h, bot, "a", "ann", "and now?").Is(`history.#(role=="user")#.text`, `["hello"]`)
	noRun(h)
}

func TestATapCountsOnlyFromSomeoneWhoMayApprove(t *testing.T) {
	t.Parallel()
	h, server := hosttest.Start(t, hosttest.ExternalEngine), telegramtest.Start(t)
	h.Connect("bot", object{
		"plugin": "telegram", "chat_approvals": true, "config": object{"api_base": server.URL, "allowed_user_ids": []int{100}},
		"secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(server.URL)},
	})
	server.PushText(-5, 100, "not for the bot")
	mention := server.Message(-5, 100, "@mybot send it")
	mention["entities"] = []object{{"type": "mention", "offset": 0, "length": 6}}
	server.Push("message", mention)
	turn := h.Claim()
	turn.Has("send it").Is("history.#", "0")
	call := turn.Begin("channel_send", send)
	prompt := server.WaitSent(1)[0]
	if data := prompt.Buttons()["Approve"]; data == "" || len(data) > 64 || strings.Contains(data, turn.ID) {
		t.Errorf("the button holds %q", data)
	}
	server.Tap(prompt, 200, "Approve")
	h.WaitFor("/admin/api/connections/bot/refused", "@values.0.#", "1")
	h.Pending()
	server.Tap(prompt, 100, "Approve")
	server.Tap(prompt, 100, "Approve")
	call().Want(200)
	server.WaitSent(4)
	h.Get("/admin/api/audit?q=approval.decide").Is("events.#.actor", `["bot:100"]`)
}

func TestALinkNeedsAnAdminsLeaveAndACode(t *testing.T) {
	h, bot := external(t, automatic)
	ada := h.Operator("ada", "admin")
	code := func() string { return ada.Post("/admin/api/me/link-code", nil).Want(200).Text("code") }
	isAdmin := func(sender string) bool {
		turn := turnIn(h, bot, "a", sender, "hello")
		defer turn.Finish("")
		return turn.Offers("list_folders")
	}
	overheard := code()
	bot.Say("a", "ann", "/link "+overheard)
	bot.WaitReply("a", "cannot be linked here")
	h.Operator("eda", "editor").Save("bot", object{"plugin": "webhook", "sender_links": true}).Fault(403, "forbidden", "sender_links")
	bot.Change(object{"sender_links": true})
	bot.Say("a", "eve", "/link "+overheard)
	bot.WaitReply("a", "wrong or has expired")
	narrowed := ada.Post("/admin/api/tokens", object{"name": "x", "permissions": []string{"sessions:read"}}).Text("token")
	h.As(narrowed).Post("/admin/api/me/link-code", nil).Fault(403, "forbidden")

	bot.Say("a", "ann", "/link "+strings.ToLower(code()))
	bot.WaitReply("a", "linked to the operator `ada`")
	if !isAdmin("ann") || isAdmin("eve") {
		t.Error("the link did not make exactly its sender an admin")
	}
	if bot.Change(object{"sender_links": false}); isAdmin("ann") {
		t.Error("the link counts where links are not allowed")
	}
	bot.Change(object{"sender_links": true})
	if ada.Delete("/admin/api/links?connection=bot&sender_id=ann").Want(204); isAdmin("ann") {
		t.Error("the link counts after its removal")
	}
}

func TestARunTokenGetsItsRunsToolsOverMCP(t *testing.T) {
	h, bot := external(t, automatic)
	turn := turnIn(h, bot, "a", "ann", "hello")
	turn.Engine.With("Origin", "https://evil.example").Post("/mcp", object{}).Fault(403, "forbidden")
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{
		Endpoint: h.URL + "/mcp", HTTPClient: oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: turn.Text("token")})),
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	if listed, err := session.ListTools(t.Context(), nil); err != nil || len(listed.Tools) != int(turn.Get("tools.#").Int()) || listed.CacheScope != "private" {
		t.Errorf("tools: %v, %v", listed, err)
	}
	if result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "channel_send", Arguments: object{"text": 1}}); err != nil || !result.IsError {
		t.Errorf("a bad call: %v, %v", result, err)
	}
	if result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "channel_send", Arguments: send}); err != nil || result.IsError {
		t.Errorf("a good call: %v, %v", result, err)
	}
	bot.WaitReply("a", "privileged")
}

func TestAnAgentSessionGetsTheBusinessToolsOverMCP(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	agent := h.LocalAgent(h.OpenShop(), "clerk", "*").With("Content-Type", "application/json").With("Accept", "application/json, text/event-stream")
	// This is the handshake of clients that are older than the SDK's own.
	agent.Post("/mcp", `{"jsonrpc": "2.0", "id": 1, "method": "initialize",
		"params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}}`).
		Is("result.protocolVersion", "2025-06-18").Has("orders and refunds")
	agent.Post("/mcp", `{"jsonrpc": "2.0", "id": 2, "method": "tools/list"}`).
		Is("result.tools.#", "4", "result.tools.#(annotations.readOnlyHint==true)#.name", `["list_systems","search_tools"]`)
	agent.Get("/mcp").Want(405)
}

func TestTheExampleEngineAnswers(t *testing.T) {
	python := testenv.Program(t, "python3")
	h, bot := external(t, automatic)
	startProgram(t, []string{"BULKHEAD_URL=" + h.URL, "BULKHEAD_TOKEN=" + hosttest.AdminToken}, python, "../../docs/examples/engine/engine.py")
	bot.Say("a", "ann", "héllo")
	bot.WaitReply("a", "You said: héllo")
	bot.Say("a", "ann", "files")
	bot.WaitReply("a", "0 entries")
}
