package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// item is in the shop's answer about the order 1002, and nowhere else.
const item = "Desk lamp"

const getOrder = `{"tool": "getOrder", "arguments": {"path": {"id": "1002"}}}`

// pages returns all that an operator can read about a session, as one text.
func pages(c *hosttest.Client, session string) string {
	all := c.Get("/api/v1/sessions").Body
	for _, path := range []string{"", "/entries", "/runs"} {
		all += c.Get("/api/v1/sessions/" + session + path).Want(200).Body
	}
	for _, run := range c.Get("/api/v1/sessions/" + session + "/runs").Get("runs").Array() {
		all += c.Get("/api/v1/runs/" + run.Get("id").String()).Want(200).Body
		if message := run.Get("message").String(); message != "0" {
			trace := c.Get("/api/v1/messages/" + message + "/trace").Want(200)
			all += trace.Text("run") + trace.Text("entries")
		}
	}
	return all
}

func wantText(t *testing.T, what, all string, want bool, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if testenv.Mentions(all, text) != want {
			t.Errorf("%s: having %q is %t, in %.6000s", what, text, !want, all)
		}
	}
}

func TestAToolsResultIsShownOnlyToItsOwnPerson(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.OpenShop()
	model := h.StartModel("anthropic")
	bot := h.OpenBot("bot", object{"auto_reply": true, "routes": []string{"orders"}})
	viewer, editor := h.Operator("vic", "viewer"), h.Operator("eda", "editor")
	events := viewer.Watch("/api/v1/events")
	prompt := func(sender string) string {
		model.Play(modeltest.Say("Hello " + sender))
		bot.Say("group", sender, "hello")
		bot.WaitReply("group", "Hello "+sender)
		requests := model.Requests()
		return string(requests[len(requests)-1].Body)
	}

	model.Play(
		modeltest.Call("call_tool", getOrder),
		modeltest.Calls(modeltest.Say("I will note the "+item), modeltest.Call("schedule", `{"prompt": "ask about the `+item+`", "delay_seconds": 3600}`)),
		modeltest.Say("It has shipped.").Thinking("The order is a "+item),
	)
	bot.Say("group", "ann", "where is my order?")
	bot.WaitReply("group", "It has shipped.")

	bobs := prompt("bob")
	wantText(t, "bob's prompt", bobs, false, item, "1002")
	wantText(t, "bob's prompt", bobs, true, "where is my order?", "It has shipped.")
	wantText(t, "ann's prompt", prompt("ann"), true, item, "Hello bob")

	model.Play(modeltest.Call("schedule", `{}`), modeltest.Do(func(r modeltest.Request) modeltest.Step { return modeltest.Say(r.Last().Text) }))
	bot.Say("group", "bob", "which reminders are there?")
	bot.WaitReply("group", `"wake_ups":[]`)

	session := h.Get("/api/v1/sessions").Text("sessions.0.id")
	events.WaitFor("entry", "wake_ups")
	wantText(t, "a viewer's pages and events", pages(viewer, session)+fmt.Sprint(events.Events()), false, item, "1002")
	wantText(t, "a viewer's pages", pages(viewer, session), true, "call_tool", "It has shipped.", `"withheld":true`)
	wantText(t, "an editor's pages", pages(editor, session), false, item)
	wantText(t, "an admin's pages", pages(h.Client, session), true, item, "1002", "ask about the "+item)

	// The same holds for entries as schema 8 stored them.
	h.SQL(`UPDATE entries SET kind = DEFAULT, person = DEFAULT, private = DEFAULT, outcome = DEFAULT; UPDATE runs SET person = DEFAULT`)
	wantText(t, "a viewer's pages of old entries", pages(viewer, session), false, item, "1002")
	bobs = prompt("bob")
	wantText(t, "bob's prompt of old entries", bobs, false, item, "1002")
	wantText(t, "bob's prompt of old entries", bobs, true, "where is my order?", "It has shipped.")
	wantText(t, "ann's prompt of old entries", prompt("ann"), true, item, "Hello bob")

	bot.Change(object{"principals": object{"ann": object{"id": "someone-else"}}})
	wantText(t, "ann's prompt as another principal", prompt("ann"), false, item)
}

func TestTheReasonForAHandoffIsForThoseWhoCanTakeOver(t *testing.T) {
	h, bot := external(t, automatic)
	turn := turnIn(h, bot, "a", "ann", "hello")
	turn.Call("handoff", object{"reason": "She disputes her salary."}).Want(200)
	viewer, editor := h.Operator("vic", "viewer"), h.Operator("eda", "editor")
	for _, path := range []string{"/api/v1/sessions", "/api/v1/sessions/" + turn.Text("session_id"), "/api/v1/chats/" + bot.Chat("a")} {
		editor.Get(path).Has("salary")
		viewer.Get(path).Lacks("salary").Has("asked for a person")
	}
	editor.Get("/api/v1/sessions?q=salary").Is("sessions.#", "1")
	viewer.Get("/api/v1/sessions?q=salary").Is("sessions.#", "0")
}

func TestOtherPeopleAreShownWhatTheChatSaw(t *testing.T) {
	h, bot := external(t, automatic)
	turn := turnIn(h, bot, "group", "ann", "one")
	turn.Call("channel_send", object{"text": "for the group"}).Want(200)
	turn.Finish("for the group")
	bot.WaitReply("group", "for the group")

	bot.Change(object{"auto_reply": false})
	drafts := map[string]string{}
	for _, text := range []string{"waiting", "discarded", "replaced", "accepted"} {
		turn := turnIn(h, bot, "group", "ann", "more")
		turn.Finish(text)
		drafts[text] = "/api/v1/runs/" + turn.ID
	}
	editor, viewer := h.Operator("eda", "editor"), h.Operator("vic", "viewer")
	editor.Get(drafts["waiting"]).Is("output", "waiting", "outcome", "draft")
	viewer.Get(drafts["waiting"]).Is("output", "", "withheld", "true")
	editor.Delete(drafts["discarded"] + "/draft").Want(204)
	editor.Post(drafts["replaced"]+"/draft", object{"text": "by hand"}).Want(202)
	editor.Post(drafts["accepted"]+"/draft", object{}).Want(202)
	viewer.Get(drafts["accepted"]).Is("output", "accepted", "outcome", "sent")

	turnIn(h, bot, "group", "bob", "and me").Is(`history.#(role=="assistant")#.text`, `["for the group","by hand","accepted"]`)
}

func TestAQuestionFromThePanelDoesNotReachTheConversation(t *testing.T) {
	h, bot := external(t, automatic)
	first := turnIn(h, bot, "a", "ann", "hello")
	first.Finish("Hello Ann.")
	bot.WaitReply("a", "Hello Ann.")
	session := first.Text("session_id")
	eda, eve := h.Operator("eda", "editor"), h.Operator("eve", "editor")

	for _, paused := range []bool{false, true} {
		h.EditChat(bot.Chat("a"), object{"paused": paused}).Want(200)
		run := "/api/v1/runs/" + eda.Say(session, "is she a fraud?")
		aside := h.Claim()
		aside.Call("channel_send", object{"text": "by a tool"}).Fault(403, "approval_denied", "nobody to ask")
		aside.Call("schedule", object{"prompt": "check on her", "delay_seconds": 3600}).Want(200)
		aside.Finish("Probably.")
		eda.Get(run).Is("draft", "true", "output", "Probably.")
		eve.Get(run).Is("output", "")
		eve.Post(run+"/draft", object{}).Fault(403, "forbidden", "eda")
	}
	h.EditChat(bot.Chat("a"), object{"paused": false}).Want(200)
	h.SQL(`UPDATE runs SET due_at = now() WHERE status = 'queued'`)
	for range 2 {
		h.Claim().Finish("Still a fraud.")
	}

	next := turnIn(h, bot, "a", "ann", "still there?")
	next.Lacks("fraud", "Probably", "check on her").Has("Hello Ann.")
	next.Finish("Yes.")
	bot.WaitReply("a", "Yes.")

	eda.Post("/api/v1/sessions/"+session+"/messages", object{"text": "tell her goodbye", "to_chat": true}).Want(202)
	h.Claim().Finish("Goodbye.")
	bot.WaitReply("a", "Goodbye.")

	h.Delete("/admin/api/connections/bot?revision=" + h.Revision()).Want(200)
	eda.Post("/api/v1/sessions/"+session+"/messages", object{"text": "anyone?"}).Fault(409, "connection_disabled")

	narrow := eda.As(eda.Post("/admin/api/tokens", object{"name": "t", "permissions": []string{"sessions:write"}}).Want(201).Text("token"))
	narrow.Post("/api/v1/sessions/"+session+"/messages", object{"text": "x", "to_chat": true}).Fault(403, "forbidden", "messages:write")
}

func TestASavedSecretIsMaskedForAllButWhoeverTypedIt(t *testing.T) {
	const token = "typed-into-a-chat-0123456789"
	// The title's 80 characters end in the middle of the token.
	typed := strings.Repeat("word ", 13) + token
	h, bot := external(t, automatic)
	viewer, eda := h.Operator("vic", "viewer"), h.Operator("eda", "editor")
	turn := turnIn(h, bot, "group", "ann", typed)
	turn.Finish("I have " + token)
	bot.WaitReply("group", "I have")
	root := eda.OpenRoot()
	eda.Say(root, typed)
	h.Claim().Finish("")

	provider := hosttest.WebhookConnection("")
	provider["config"].(object)["scheme"], provider["secrets"] = "github", object{"secret": token}
	h.Connect("other", provider)

	for name, operator := range map[string]*hosttest.Client{"a viewer": viewer, "an admin": h.Client} {
		wantText(t, name, pages(operator, turn.Text("session_id")), false, token[:10])
		operator.Get("/api/v1/sessions?q="+token[:8]).Is("sessions.#", "0")
		operator.Get("/api/v1/sessions?q=word").Is("sessions.#", "1")
	}
	eda.Get("/api/v1/sessions").Lacks(token[:10]).Is("sessions.#", "2")
	eda.Get("/api/v1/sessions/"+root+"/entries").Is("entries.0.text", typed)

	bobs := turnIn(h, bot, "group", "bob", "what was it?")
	bobs.Lacks(token).Has("[redacted]")
	bobs.Finish("")
	anns := turnIn(h, bot, "group", "ann", "and I?")
	anns.Is("history.0.text", typed)
	anns.Finish("")
	bot.Say("group", "bob", "/sessions")
	wantText(t, "the chat's list", bot.WaitReply("group", "latest sessions").String(), false, token[:10])
}

func TestASecretStaysMaskedOnceItIsReplacedOrDeleted(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	model := h.StartModel("openai")
	replaced, deleted := "k3y7abc", "the-second-token-0123456789"
	bot := h.OpenBot("bot", object{"agent": false})
	for _, secret := range []string{replaced, deleted, model.Key} {
		bot.Say("a", "ann", "try "+secret+" please")
	}
	for _, secret := range []string{replaced, deleted} {
		h.Connect("other", object{"plugin": "webhook", "config": object{"scheme": "github"}, "secrets": object{"secret": secret}})
	}
	h.Delete("/admin/api/connections/other?revision=" + h.Revision()).Want(200)
	h.Delete("/admin/api/model?revision=" + h.Get("/admin/api/model").Text("revision")).Want(204)

	h.Get("/api/v1/messages").Is("messages.#.text", `["try [redacted] please","try [redacted] please","try [redacted] please"]`)
	h.Get("/api/v1/connections/bot/history?conversation_id=a&q=y7ab").Is("history.#", "0")
}

func TestAModelThatWasShownASecretIsNotStreamed(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	model := h.StartModel("openai")
	bot := h.OpenBot("bot", automatic)
	events := h.Watch("/api/v1/events")
	model.Play(modeltest.Stall(modeltest.Say(strings.Repeat(model.Key+" ", 20))), modeltest.Stall(modeltest.Say(strings.Repeat("harmless ", 20))))
	bot.Say("a", "ann", "is "+model.Key+" right?")
	testenv.Eventually(t, "the model is asked", func() bool { return len(model.Requests()) == 1 })
	bot.Say("b", "bob", "hello")
	events.WaitFor("text", "harmless")
	wantText(t, "an admin's events", fmt.Sprint(events.Events()), false, model.Key)
}

func TestARemovedOperatorsTurnsDoNotPassToTheNextOfThatName(t *testing.T) {
	h, bot := external(t, automatic)
	first := turnIn(h, bot, "a", "ann", "hello")
	first.Finish("")
	session := first.Text("session_id")
	h.Operator("eda", "editor").Say(session, "remind me")
	turn := h.Claim()
	wakeUp := turn.Call("schedule", object{"prompt": "only for the first", "delay_seconds": 3600}).Text("result.wake_ups.0.id")
	turn.Finish("")

	h.SQL(`DELETE FROM operators WHERE name = 'eda'`)
	successor := h.Operator("eda", "editor")
	wantText(t, "the successor's pages", pages(successor, session), false, "only for the first")
	h.SQL(`UPDATE runs SET due_at = now() WHERE status = 'queued'`)
	noRun(h)
	h.Get("/api/v1/runs/"+wakeUp).Is("status", "cancelled")
	successor.Say(session, "what is planned?")
	h.Claim().Lacks("only for the first", "remind me")
}

func TestASecretAtTheCutOfALongMemoryIsMasked(t *testing.T) {
	t.Parallel()
	allowed := testenv.Must(filepath.EvalSymlinks(t.TempDir()))(t)
	h := hosttest.Start(t, hosttest.ExternalEngine, func(c *host.Config) { c.AllowedRoot = allowed })
	const secret = "sk-0123456789abcdefghijklmnop"
	bot, folder := h.OpenBot("bot", automatic), filepath.Join(allowed, "shop")
	h.Put("/admin/api/model", object{"revision": h.Get("/admin/api/model").Text("revision"), "provider": "openai", "base_url": h.URL, "model": "m", "key": secret}).Want(200)
	testenv.Check(t, os.Mkdir(folder, 0o755), os.WriteFile(filepath.Join(folder, "MEMORY.md"), []byte(strings.Repeat(".", 32<<10-20)+secret), 0o644))
	h.EditChat(bot.Chat("a"), object{"workdir": folder}).Want(200)
	turnIn(h, bot, "a", "ann", "hello").Has("[redacted]", "Cut here").Lacks(secret[:20])
}
