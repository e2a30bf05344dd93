package agent_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

type object = hosttest.Object

var automatic = object{"auto_reply": true}

// external starts a host whose engine is the test, with a bot.
func external(t *testing.T, policies object) (*hosttest.Host, *hosttest.Bot) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	return h, h.OpenBot("bot", policies)
}

func turnIn(h *hosttest.Host, bot *hosttest.Bot, conversation, sender, text string) *hosttest.Turn {
	bot.Say(conversation, sender, text)
	turn := h.Claim()
	turn.Is("input", text)
	return turn
}

func noRun(h *hosttest.Host) { h.Post("/api/v1/runs/claim", object{}).Want(204) }

func TestRunsOfASessionTakeTurns(t *testing.T) {
	h, bot := external(t, automatic)
	bot.Change(object{"instructions": "Speak like a librarian."})
	first := turnIn(h, bot, "a", "ann", "one")
	first.Is("origin", "channel", "history.#", "0").Has("Operating guide", "librarian")
	bot.Say("a", "ann", "two")
	other := turnIn(h, bot, "b", "bob", "elsewhere")
	bot.Send(object{"conversation_id": "a", "sender_id": "ann", "text": "threaded", "thread_id": "t"})
	thread := h.Claim()
	thread.Is("input", "threaded", "history.#", "0")
	noRun(h)

	other.Engine.Post("/api/v1/runs/"+first.ID+"/finish", object{"status": "succeeded"}).Fault(403, "forbidden", "another run")
	thread.Finish("in the thread")
	if reply := bot.WaitReply("a", "in the thread"); reply.Get("thread_id").String() != "t" {
		t.Errorf("the reply left its thread: %s", reply)
	}
	first.Finish("first answer")
	first.Call("list_files", nil).Fault(409, "run_ended")
	bot.WaitReply("a", "first answer")
	h.Claim().Is("input", "two", "history.#.text", `["one","first answer"]`, "session_id", first.Text("session_id"))

	message := h.Get("/api/v1/messages").Text("messages.0.id")
	h.WaitFor("/api/v1/messages/"+message+"/trace", "replies.0.status", "sent").Is("run.id", first.ID, "entries.#", "2")
	if dump := h.Dump(); strings.Count(dump, "elsewhere") != 2 {
		t.Error("a transcript is stored in the clear, beyond the inbox and its list of conversations")
	}
}

func TestWithoutAnEngineMessagesAreOnlyStored(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	bot := h.OpenBot("bot", automatic)
	bot.Say("a", "ann", "before any model")
	bot.Say("a", "ann", "/new")
	h.Post("/api/v1/sessions/"+h.OpenRoot()+"/messages", object{"text": "hello"}).Fault(409, "no_engine")
	h.Post("/api/v1/runs/claim", object{}).Fault(409, "wrong_engine")
	h.StartModel("openai")
	quiet := h.OpenBot("quiet", object{"agent": false})
	quiet.Say("a", "ann", "/sessions")
	bot.Say("a", "ann", "/sessions")
	bot.WaitReply("a", "no sessions yet")
	if replies := quiet.Replies("a"); len(replies) > 0 {
		t.Errorf("a connection without the agent answered: %v", replies)
	}
}

func TestAnAnswerStaysADraftWithoutAutoReply(t *testing.T) {
	h, bot := external(t, nil)
	turn := turnIn(h, bot, "a", "ann", "hello")
	turn.Call("channel_send", object{"text": "unasked"}).Fault(403, "approval_denied", "nobody to ask")
	turn.Finish("a draft")
	run := "/api/v1/runs/" + turn.ID
	h.Get(run).Is("draft", "true", "output", "a draft")
	if statuses := hosttest.Race(4, func(int) hosttest.Reply { return h.Post(run+"/draft", object{"text": "edited"}) }); statuses[202] != 1 {
		t.Errorf("the draft was sent: %v", statuses)
	}
	bot.WaitReply("a", "edited")
	turnIn(h, bot, "a", "ann", "again").Is("history.@reverse.0.text", "edited", "history.@reverse.0.author", "automation")
}

func TestAChatReachesOnlyItsOwn(t *testing.T) {
	h, bot := external(t, automatic)
	second := h.OpenBot("second", automatic)
	theirs := turnIn(h, bot, "b", "bob", "bob's private matter")
	theirs.Finish("")
	root := h.OpenRoot()

	turn := turnIn(h, bot, "a", "ann", "hello")
	turn.Lacks("private matter")
	turn.Call("channel_list", object{"query": "b"}).Is("result.chats.#.conversation_id", `["a"]`, "result.chats.0.recent_messages.#.text", `["hello"]`)
	for _, to := range []object{{"conversation_id": "b"}, {"connection_id": "second"}, {"connection_id": "second", "conversation_id": "a"}} {
		to["text"] = "psst"
		turn.Call("channel_send", to).Fault(403, "forbidden", "no other")
		to["action"] = "typing"
		turn.Call("channel_action", to).Fault(403, "forbidden", "no other")
	}
	turn.Call("channel_send", object{"conversation_id": "a", "text": "sent by itself"}).Want(200)
	turn.Finish("sent by itself")
	bot.WaitReply("a", "sent by itself")

	for _, id := range []string{theirs.Text("session_id"), root, "missing"} {
		bot.Say("a", "ann", "/session "+id)
		bot.WaitReply("a", "This chat has no such session.")
	}
	bot.Say("a", "ann", "/new")
	bot.WaitReply("a", "new session")
	fresh := turnIn(h, bot, "a", "ann", "anew")
	fresh.Is("history.#", "0")
	bot.Say("b", "bob", "/stop")
	bot.WaitReply("b", "Nothing is running")
	bot.Say("a", "ann", "/stop")
	bot.WaitReply("a", "Stopped")
	fresh.Call("list_files", nil).Fault(409, "run_ended")
	bot.Say("a", "ann", "/sessions")
	if list := bot.WaitReply("a", turn.Text("session_id")).String(); strings.Contains(list, theirs.Text("session_id")) {
		t.Errorf("another chat's session is listed: %s", list)
	}
	bot.Say("a", "ann", "/session "+strings.ToUpper(turn.Text("session_id")))
	bot.WaitReply("a", "Continuing")
	back := turnIn(h, bot, "a", "ann", "back")
	back.Is("history.0.text", "hello").Is("session_id", turn.Text("session_id"))

	// A later connection with the same id inherits nothing, and gets nothing from the old one's runs.
	h.Delete("/admin/api/connections/bot?revision=" + h.Revision()).Want(200)
	successor := h.OpenBot("bot", automatic)
	back.Finish("for the old connection")
	heir := turnIn(h, successor, "a", "ann", "who am I?")
	heir.Is("history.#", "0")
	heir.Call("channel_list", nil).Lacks("hello")
	heir.Finish("new here")
	successor.WaitReply("a", "new here")
	if replies := append(second.Replies("a"), bot.Replies("b")[1:]...); len(replies) > 0 {
		t.Errorf("another chat got %v", replies)
	}
}

func TestAWebRootIsItsOperatorsAlone(t *testing.T) {
	h, bot := external(t, nil)
	eda := h.Operator("eda", "editor")
	mine, everything := eda.Watch("/api/v1/events"), h.Watch("/api/v1/events")
	root := eda.OpenRoot()
	run := eda.Say(root, "my password is hunter2-hunter2")
	for _, path := range []string{"/sessions/" + root, "/sessions/" + root + "/entries", "/sessions/" + root + "/events", "/runs/" + run} {
		h.Get("/api/v1"+path).Fault(404, "not_found")
	}
	h.Post("/api/v1/sessions/"+root+"/messages", object{"text": "hi"}).Fault(404, "not_found")
	eda.Post("/api/v1/runs/claim", object{}).Fault(403, "forbidden")

	turn := h.Claim()
	sent := turn.Begin("channel_send", object{"connection_id": "bot", "conversation_id": "a", "text": "from the panel"})
	mine.WaitFor("approval", "from the panel")
	h.Operator("ed", "editor").Post("/api/v1/approvals/"+eda.Pending().Get("id").String(), object{"allow": true}).Fault(403, "forbidden")
	eda.Decide(true)
	sent().Want(200)
	bot.WaitReply("a", "from the panel")
	turn.Finish("noted")
	mine.WaitFor("entry", "noted")
	mine.WaitFor("run", "succeeded")
	turnIn(h, bot, "a", "ann", "a marker")
	everything.WaitFor("entry", "a marker")
	eda.Get("/api/v1/sessions?q=My++PASSWORD").Is("sessions.#.id", `["`+root+`"]`)
	h.Get("/api/v1/sessions?q=password").Is("sessions.#", "0")
	h.Get("/api/v1/sessions?q=marker").Is("sessions.#.title", `["a marker"]`)
	if seen := fmt.Sprint(everything.Events()) + h.Get("/api/v1/sessions").Body + h.Dump() + h.Log(); strings.Contains(seen, "hunter2") {
		t.Error("the transcript is shown to another, or stored in the clear")
	}
}

func TestScheduledWorkReachesItsChatAfterARestart(t *testing.T) {
	h, bot := external(t, automatic)
	turn := turnIn(h, bot, "a", "ann", "remind me")
	turn.Call("schedule", object{"prompt": "x", "at": "tomorrow"}).Fault(400, "invalid_request", "offset")
	turn.Call("schedule", object{"prompt": "x", "delay_seconds": -1}).Fault(400, "invalid_request")
	dropped := turn.Call("schedule", object{"prompt": "never mind", "delay_seconds": 60}).Text("result.wake_ups.0.id")
	turn.Call("schedule", object{"prompt": "say tea", "delay_seconds": 3600}).Is("result.wake_ups.#", "2")
	other := turnIn(h, bot, "b", "bob", "hello")
	other.Call("schedule", object{"cancel": dropped}).Fault(404, "not_found")
	other.Finish("")
	turn.Call("schedule", object{"cancel": dropped}).Is("result.wake_ups.#.prompt", `["say tea"]`)
	turn.Finish("will do")
	bot.WaitReply("a", "will do")
	noRun(h)

	h.EditChat(bot.Chat("a"), object{"bash": true}).Want(200)
	h.SQL(`UPDATE runs SET due_at = now() + interval '1 second' WHERE status = 'queued'`)
	h = h.Restart()
	bot.Client = h.Client
	woken := h.Claim()
	woken.Is("origin", "background", "input", "say tea")
	woken.Call("schedule", object{"prompt": "again", "delay_seconds": 1}).Fault(400, "invalid_request", "a minute")

	// auto_reply approves no privileged tool, and the owning chat can decide for a wake-up.
	note := object{"path": "tea.txt", "content": "made"}
	woken.Call("write_file", note).Fault(403, "approval_denied", "nobody to ask")
	bot.Change(object{"chat_approvals": true})
	written := woken.Begin("write_file", note)
	bot.Answer("a", "ann", bot.Prompt("a"), true)
	written().Want(200)
	bot.WaitReply("a", "Approved.")
	woken.Finish("tea time")
	bot.WaitReply("a", "tea time")
	if replies := bot.Replies("b"); len(replies) > 0 {
		t.Errorf("another chat got %v", replies)
	}
}

func TestAPersonTakesOver(t *testing.T) {
	h, bot := external(t, automatic)
	turn := turnIn(h, bot, "a", "ann", "a human, please")
	turn.Call("handoff", object{"reason": "She asked."}).Want(200)
	turn.Finish("Someone will be with you.")
	bot.WaitReply("a", "Someone will")
	bot.Say("a", "ann", "still there?")
	h.WaitFor("/api/v1/sessions/"+turn.Text("session_id")+"/entries", "entries.0.text", "still there?")
	noRun(h)
	h.Get("/api/v1/sessions").Is("sessions.0.flag", "She asked.", "sessions.0.paused", "true")

	eda := h.Operator("eda", "editor")
	for range 2 {
		eda.With("Idempotency-Key", "k").Post("/api/v1/connections/bot/messages", object{"conversation_id": "a", "text": "Eda here."}).Want(202)
	}
	eda.EditChat(bot.Chat("a"), object{"bash": true}).Fault(403, "forbidden", "admin")
	eda.EditChat(bot.Chat("a"), object{"paused": false}).Is("flag", "")
	resumed := turnIn(h, bot, "a", "ann", "thanks")
	resumed.Is("history.@reverse.0.text", "Eda here.", "history.@reverse.1.text", "still there?")
	eda.EditChat(bot.Chat("a"), object{"paused": true}).Want(200)
	h.Get("/api/v1/runs/"+resumed.ID).Is("status", "cancelled")
}

func TestASilentEnginesRunIsInterruptedAndNotReplayed(t *testing.T) {
	h, bot := external(t, automatic)
	turn := turnIn(h, bot, "a", "ann", "one")
	turn.Engine.Post("/api/v1/runs/"+turn.ID+"/heartbeat", nil).Want(200)
	bot.Say("a", "ann", "two")
	h.SQL(`UPDATE runs SET lease_until = now()`)
	turn.Engine.Post("/api/v1/runs/"+turn.ID+"/finish", object{"status": "succeeded", "text": "late"}).Fault(409, "run_ended")
	h.Claim().Is("input", "two")
	h.Get("/api/v1/runs/"+turn.ID).Is("status", "interrupted")
}

func TestRunsWorkAcrossReplicas(t *testing.T) {
	h, bot := external(t, nil)
	other := h.Replica(func(c *host.Config) { c.WorkspaceRoot = h.Config.DataDir + "/workspaces" })
	events := other.Watch("/api/v1/events")
	turn := turnIn(h, bot, "a", "ann", "hello")
	sent := turn.Begin("channel_send", object{"text": "approved elsewhere"})
	events.WaitFor("approval", "approved elsewhere")
	other.Decide(true)
	sent().Want(200)
	other.As(turn.Text("token")).Post("/api/v1/runs/"+turn.ID+"/finish", object{"status": "succeeded", "text": "done"}).Want(200)
	events.WaitFor("run", "succeeded")
	bot.WaitReply("a", "approved elsewhere")
}

func TestTheChatAgentUsesBusinessTools(t *testing.T) {
	h, bot := external(t, automatic)
	shop := h.OpenShop()
	without := turnIn(h, bot, "a", "ann", "orders?")
	without.Call("call_tool", object{"tool": "listOrders"}).Fault(403, "forbidden")
	without.Finish("")

	bot.Change(object{"routes": []string{"orders"}, "chat_approvals": true, "principals": object{"sam": object{"id": "supervisor"}}})
	turn := turnIn(h, bot, "a", "ann", "refund 1002")
	turn.Has("Customers' orders and refunds")
	turn.Call("call_tool", object{"tool": "listOrders"}).Is("result.state", "executed")
	refund := object{"tool": "refundOrder", "arguments": object{"path": object{"id": "1002"}}}
	id := turn.Call("call_tool", refund).Is("result.state", "awaiting_approval").Text("result.invocation_id")
	turn.Call("call_tool", refund).Is("result.invocation_id", id)
	turn.Finish("")
	handle := bot.Prompt("a")
	bot.Answer("a", "ann", handle, true)
	bot.WaitReply("a", "only this conversation's manager")
	h.EditChat(bot.Chat("a"), object{"managers": []string{"sam"}}).Want(200)
	bot.Answer("a", "sam", handle, true)
	woken := h.Claim()
	woken.Is("origin", "background").Has("refundOrder")
	woken.Call("resume", object{"invocation_id": id}).Is("result.state", "executed")
	woken.Finish("")

	mapped := turnIn(h, bot, "b", "sam", "orders?")
	mapped.Call("resume", object{"invocation_id": id}).Fault(404, "not_found")
	mapped.Call("call_tool", object{"tool": "listOrders"}).Want(200)
	h.Say(h.OpenRoot(), "orders?")
	h.Claim().Call("call_tool", object{"tool": "listOrders"}).Want(200)
	eda := h.Operator("eda", "editor")
	eda.Say(eda.OpenRoot(), "orders?")
	h.Claim().Call("call_tool", object{"tool": "listOrders"}).Fault(403, "forbidden")

	got := strings.ReplaceAll(strings.Join(shop.Calls(), "; "), ", with a valid signature", "")
	if got != `GET /orders as "bot:ann"; POST /orders/1002/refund as "bot:ann"; GET /orders as "supervisor"; GET /orders as "operator:automation"` {
		t.Errorf("the shop saw %s", got)
	}
}
