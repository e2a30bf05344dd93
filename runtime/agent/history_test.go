package agent_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func sessionOf(h *hosttest.Host, bot *hosttest.Bot, conversation string) string {
	return h.WaitFor("/api/v1/sessions?chat="+bot.Chat(conversation), "sessions.0.conversation_id", conversation).Text("sessions.0.id")
}

// traceOf returns the trace of the message with a text, once the agent has come to it.
func traceOf(h *hosttest.Host, text string) (trace hosttest.Reply) {
	path := "/api/v1/messages/" + h.Get("/api/v1/messages?limit=200").Text(`messages.#(text=="`+text+`").id`) + "/trace"
	return h.WaitFor(path, `[@this].#(handling!="pending")#|#`, "1")
}

func byHand(h *hosttest.Host, send object) string {
	send["conversation_id"] = "a"
	return h.Post("/api/v1/connections/bot/messages", send).Want(202).Text("id")
}

var turnTag = regexp.MustCompile(`\[host-turn: [^\]]*\]\n\n`)

// wantPrompt checks the latest request's messages. Each line is a role, and a message's text without its turn's tag.
func wantPrompt(t *testing.T, server *modeltest.Server, want ...string) {
	t.Helper()
	requests := server.Requests()
	var got []string
	for _, m := range requests[len(requests)-1].Messages {
		got = append(got, m.Role+" "+turnTag.ReplaceAllString(m.Text, ""))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the model was shown\n%q\nwant\n%q", got, want)
	}
}

func TestHistoryHoldsWhatCameWithNoModelAndRepliesByHand(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	bot := h.OpenBot("bot", automatic)
	byHand(h, object{"text": "We have an offer."})
	bot.Say("a", "ann", "how much?")
	byHand(h, object{"text": "Three."})
	bot.Say("b", "bob", "another conversation")
	traceOf(h, "another conversation")
	bot.Change(object{"agent": false})
	bot.Say("a", "ann", "while it is switched off")
	traceOf(h, "while it is switched off").Is("handling", "agent_off")
	bot.Change(object{"agent": true})

	server := h.StartModel("openai")
	server.Play(modeltest.Say("Sold."))
	bot.Say("a", "ann", "I take it")
	h.WaitFor("/api/v1/sessions/"+sessionOf(h, bot, "a")+"/runs", "runs.#.status", `["succeeded"]`)
	wantPrompt(t, server, "user (The conversation begins.)", "assistant [written by automation in your place] We have an offer.",
		`user "ann": how much?`, "assistant [written by automation in your place] Three.", `user "ann": I take it`)
	traceOf(h, "how much?").Is("handling", "no_engine", "replies.#.text", `["Three."]`)
}

func TestHistoryNamesTheFilesOfAReplyByHand(t *testing.T) {
	t.Parallel()
	h, platform := hosttest.Start(t, hosttest.ExternalEngine), telegramtest.Start(t)
	h.Connect("bot", object{
		"plugin": "telegram", "config": object{"api_base": platform.URL, "allowed_user_ids": []int{100}},
		"secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(platform.URL)},
	})
	file := h.With("Content-Type", "text/plain").Post("/api/v1/files?name=prices.txt", "1, 2, 3").Want(201).Text("id")
	send := func(kind string, body object) hosttest.Reply {
		body["conversation_id"] = "100"
		return h.WaitFor("/api/v1/outbox/"+h.Post("/api/v1/connections/bot/"+kind, body).Want(202).Text("id"), "status", "sent")
	}
	send("messages", object{"files": []string{file}})
	send("actions", object{"action": "edit", "message_id": send("messages", object{"text": "Two."}).Text("message_ids.0"), "text": "Three."})
	platform.PushText(100, 100, "thanks")
	h.Claim().Is("history.#.text", `["\n[attached: prices.txt]","Two.","[edit, on a message that began \"Two.\"] Three."]`)
}

func TestAStoppedRequestIsMarkedAndItsTextStays(t *testing.T) {
	h, _, server := withModel(t, "anthropic")
	root := h.OpenRoot()
	events := h.Watch("/api/v1/sessions/" + root + "/events")
	server.Play(modeltest.Stall(modeltest.Say("Deleting these files now, and then many more that never arrive")), modeltest.Say("Fine."))
	running, waiting := h.Say(root, "Delete every file"), h.Say(root, "and the backups")
	events.WaitFor("text", "Delet")
	h.Post("/api/v1/chats/"+h.Get("/api/v1/sessions/"+root).Text("chat_id")+"/stop", nil).Is("stopped", "2")
	written := h.WaitFor("/api/v1/sessions/"+root+"/entries", `entries.#(text%"Deleting*").outcome`, "stopped").Text("entries.2.text")
	h.Get("/api/v1/runs/"+running).Is("status", "cancelled")
	h.Get("/api/v1/runs/"+waiting).Is("status", "cancelled")

	h.WaitFor("/api/v1/runs/"+h.Say(root, "hello"), "status", "succeeded")
	const stopped = "[This turn was stopped. Do not go on with its request unless you are asked again.]"
	wantPrompt(t, server, "user Delete every file", "assistant [unfinished, and not sent to the chat] "+strings.TrimSpace(written)+"\n"+stopped,
		"user and the backups", "assistant "+stopped, "user hello")
}

func TestWhatWaitedAtAHandoffIsInTheHistoryAndAReminderOutlastsThePause(t *testing.T) {
	h, bot := external(t, automatic)
	turn := turnIn(h, bot, "a", "ann", "a person, please")
	turn.Call("schedule", object{"prompt": "ask how it went", "delay_seconds": 0}).Want(200)
	bot.Say("a", "ann", "it is urgent")
	traceOf(h, "it is urgent")
	turn.Call("handoff", object{}).Want(200)
	turn.Finish("Someone will come.")
	noRun(h)
	bot.Say("a", "ann", "hello?")
	traceOf(h, "hello?").Is("handling", "paused")
	byHand(h, object{"text": "Here I am."})
	noRun(h)
	session := "/api/v1/sessions/" + turn.Text("session_id")
	h.Get(session+"/runs").Is(`runs.#(origin=="background").progress`, "It waits until the agent is resumed.")
	h.Say(turn.Text("session_id"), "what does she want?")
	h.Claim().Finish("")
	h.Post("/api/v1/chats/"+bot.Chat("a")+"/stop", nil).Is("stopped", "0")

	h.EditChat(bot.Chat("a"), object{"paused": false}).Want(200)
	h.Claim().Is("input", "ask how it went", `history.#(private==false)#.text`, `["a person, please","Someone will come.","it is urgent","hello?","Here I am."]`)
}

func TestAReplyThatDidNotArriveIsMarkedAlsoOnceItsOutboxEntryIsGone(t *testing.T) {
	h, bot := external(t, automatic)
	turn := turnIn(h, bot, "a", "ann", "first")
	turn.Finish("an " + hosttest.Refused + " answer")
	h.WaitFor("/api/v1/runs/"+turn.ID, "outcome", "undelivered")
	h.SQL(`DELETE FROM outbox`)
	turn = turnIn(h, bot, "a", "ann", "second")
	turn.Is("history.1.text", "[not delivered to the chat] an unwelcome answer")
	turn.Finish("")
	turnIn(h, bot, "a", "bob", "third").Is("history.1.text", "[not delivered to the chat]")
}

func TestANewSessionStartsEmptyAndAnExpiredOneDoesNotComeBack(t *testing.T) {
	h, bot := external(t, automatic)
	turnIn(h, bot, "a", "ann", "old").Finish("an old answer")
	byHand(h, object{"text": "an old reply"})
	bot.Say("a", "ann", "/new")
	turn := turnIn(h, bot, "a", "ann", "fresh")
	turn.Is("history.#", "0")
	turn.Finish("a fresh answer")
	traceOf(h, "/new").Is("handling", "command", "replies.#.author", `["the host"]`)

	h.SQL(`DELETE FROM sessions`)
	turnIn(h, bot, "a", "ann", "much later").Is("history.#", "0")
}

func TestSendingAQuestionAgainMakesOneRun(t *testing.T) {
	h, bot := external(t, automatic)
	turnIn(h, bot, "a", "ann", "hello").Finish("")
	path, keyed := "/api/v1/sessions/"+sessionOf(h, bot, "a"), h.With("Idempotency-Key", "k")
	statuses := hosttest.Race(4, func(int) hosttest.Reply { return keyed.Post(path+"/messages", object{"text": "why?"}) })
	if h.Get(path+"/runs").Is("runs.#", "2"); statuses[202] != 4 {
		t.Errorf("the statuses were %v", statuses)
	}
	keyed.Post(path+"/messages", object{"text": "why not?"}).Fault(409, "idempotency_conflict")
	h.Operator("eda", "editor").With("Idempotency-Key", "k").Post(path+"/messages", object{"text": "why?"}).Want(202)
	h.Get(path+"/runs").Is("runs.#", "3")
}

func TestTraceSaysWhyNoRunStarted(t *testing.T) {
	h, bot := external(t, automatic)
	h.EditChat(bot.Chat("paused"), object{"paused": true}).Want(200)
	bot.Say("paused", "bob", "/start")
	traceOf(h, "/start").Is("handling", "paused", "reason", "The agent was paused in this conversation.", "replies.#", "0")

	setLimits(h, object{"runs_per_sender_per_minute": 1})
	turnIn(h, bot, "a", "ann", "one").Finish("an answer")
	byHand(h, object{"text": "and a word from me"})
	bot.Say("a", "ann", "two")
	bot.Say("a", "ann", "three")
	traceOf(h, "three").Is("handling", "limited", "replies.#", "0")
	traceOf(h, "two").Is("handling", "limited", "replies.#.author", `["the host"]`)
	byHand(h, object{"text": "about something later"})
	traceOf(h, "one").Is("handling", "run", "replies.#.text", `["an answer","and a word from me"]`)
}

// asSchema8 makes the rows as that schema's version leaves them, before an upgrade or beside this one.
const asSchema8 = `
	DELETE FROM inputs;
	DELETE FROM entries WHERE outcome = 'stopped';
	UPDATE entries SET kind = DEFAULT, person = DEFAULT, private = DEFAULT, outcome = DEFAULT, message = DEFAULT;
	UPDATE sessions SET last_received = NULL, last_sent = NULL;
	UPDATE runs SET connection_key = DEFAULT, person = DEFAULT`

func TestAnEarlierVersionsHistoryIsMarkedToo(t *testing.T) {
	h, bot := external(t, nil)
	h.Post("/api/v1/runs/"+turnIn(h, bot, "a", "ann", "stopped").ID+"/cancel", nil).Want(200)
	edited := turnIn(h, bot, "a", "ann", "edited")
	edited.Finish("a draft")
	h.Post("/api/v1/runs/"+edited.ID+"/draft", object{"text": "an edit"}).Want(202)
	failed := turnIn(h, bot, "a", "ann", "failed")
	failed.Finish("Check the billing.")
	h.SQL(`UPDATE runs SET status = 'failed', error = 'HTTP 402' WHERE id = $1`, failed.ID)
	killed := turnIn(h, bot, "a", "ann", "killed")
	h.SQL(asSchema8 + `; UPDATE runs SET lease_until = now()`)
	h.WaitFor("/api/v1/runs/"+killed.ID, "status", "interrupted")

	const ended = "[This turn ended before you had answered.]"
	turnIn(h, bot, "a", "ann", "next").Is("history.#.text", `["stopped","[This turn was stopped. Do not go on with its request unless you are asked again.]",`+
		`"edited","[not sent to the chat] a draft","an edit","failed","`+ended+`","killed","`+ended+`"]`)
}

func TestAnEarlierVersionsTranscriptAndQueuedRunsGoOn(t *testing.T) {
	h, bot := external(t, nil)
	draft := turnIn(h, bot, "a", "ann", "first")
	draft.Finish("a draft")
	byHand(h, object{"text": "by hand"})
	bot.Say("a", "ann", "second")
	bot.Say("a", "ann", "third")
	traceOf(h, "third")
	h.SQL(asSchema8)
	h.Post("/api/v1/runs/"+draft.ID+"/draft", object{"text": "an edited draft"}).Want(202)
	turn := h.Claim()
	turn.Is("input", "second", "history.#.text", `["first","[not sent to the chat] a draft","by hand","third","an edited draft"]`)
	turn.Finish("")
	h.Claim().Is("input", "third", "history.#.text", `["first","[not sent to the chat] a draft","by hand","second","an edited draft"]`)
}
