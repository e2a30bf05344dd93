package web_test

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func tellAgent(b *browsertest.Browser, text string) {
	b.Fill("Your message", text)
	b.Press(kb.Enter)
}

// blockUntil keeps the model from taking a step until the channel is closed.
func blockUntil(released <-chan struct{}, step modeltest.Step) modeltest.Step {
	return modeltest.Do(func(r modeltest.Request) modeltest.Step {
		select {
		case <-released:
		case <-r.Done:
		}
		return step
	})
}

func TestAskInChatForAnIRCBotThatAnswersFromTheShop(t *testing.T) {
	t.Parallel()
	server := irctest.Start(t, irctest.Options{})
	h, b := signedIn(t, func(c *host.Config) { c.AllowPrivate = []string{server.Addr} })
	shop, model := h.OpenShop(), h.StartModel("anthropic")
	alice := server.Connect(t, "Alice")
	alice.Join("#support")

	// The script takes the password from the chat, and the revision from discovery.
	turnMayEnd := make(chan struct{})
	model.Play(
		modeltest.Call("channel_configuration", `{"operation": "discover"}`),
		modeltest.Do(func(r modeltest.Request) modeltest.Step {
			_, password, _ := strings.Cut(r.Messages[0].Text, "The password is ")
			return modeltest.Call("channel_configure", fmt.Sprintf(`{"connection_id": "office", "configuration": {
				"revision": %q, "plugin": "irc", "enabled": true, "auto_reply": true, "secrets": {"server_password": %q},
				"config": {"server": %q, "tls": false, "nick": "bot", "channels": ["#support"], "allowed_user_ids": ["*"]}}}`,
				gjson.Get(r.Last().Text, "revision").Str, password, server.Addr))
		}),
		blockUntil(turnMayEnd, modeltest.Say("I have queued **office**. It starts once this turn ends.")),
	)
	b.ClickIn("nav", "Chat")
	tellAgent(b, "Join #support on "+server.Addr+" as bot. The password is "+server.Password)
	b.See(".approval", "channel_configuration", "discover", "Asked by ann")
	b.Click("Approve")

	b.See(".approval", "channel_configure?")
	b.See(".approval .notes", server.Addr, "PASS")
	b.See(".approval .code", `"server_password"`)
	b.SeeNo(".approval", server.Password)
	b.Check("chat-approval")

	// Every other page announces it, and the queue has the same card.
	b.ClickIn("nav", "Connections")
	b.See("#waiting", "A tool call is waiting")
	b.Click("Review")
	b.See(".approval", server.Addr)
	b.See("#decided", "channel_configuration", "Approved", "Decided by ann")
	b.SeeNo("main", server.Password)
	b.Check("approvals")
	b.Click("Open the chat")
	b.See("#rows", "Waiting for approval")
	b.ClickIn("#asked", "Approve")
	b.See(".call", "Queued")
	b.Click("channel_configure")
	b.See(".call", "QUEUED")

	b.ClickIn("nav", "Connections")
	b.See("#requests", "office", "Queued")
	h.Get("/admin/api/connections/office").Want(404)
	close(turnMayEnd)
	alice.WaitFor(":bot!")
	b.See("#requests", "Applied", "Running")
	b.Check("connections-requests")
	searchIn(b, "#requests", "depot")
	b.See("#requests", "Nothing matches")

	// Only an operator can give a connection its routes.
	b.ClickIn("#connections", "office")
	b.ClickIn("#settings", "Agent")
	b.Fill("Routes", "orders")
	b.See("#settings", "anyone who can reach the bot can use the business tools")
	b.Click("Save")
	b.See("#toasts", "Saved")

	model.Play(
		modeltest.Call("call_tool", `{"tool": "getOrder", "arguments": {"path": {"id": "1002"}}}`),
		modeltest.Do(func(r modeltest.Request) modeltest.Step {
			return modeltest.Say("That order is a " + gjson.Get(r.Last().Text, "text.@fromstr.item").Str + ".")
		}),
	)
	alice.Say("#support", "bot: what is order 1002?")
	if answer := alice.NextMessage(); answer.From != "bot" || answer.To != "#support" || !strings.HasSuffix(answer.Text, "That order is a Desk lamp.") {
		t.Errorf("the answer in IRC is %+v", answer)
	}
	if calls := shop.Calls(); !slices.ContainsFunc(calls, func(call string) bool { return strings.HasPrefix(call, `GET /orders/1002 as "office:`) }) {
		t.Errorf("the shop was called with %q", calls)
	}

	b.ClickIn("nav", "Chat")
	b.ClickIn("#sessions .nested", "#support on office")
	b.See("#said", "Alice", "call_tool", "Desk lamp")
	b.Check("chat-channel")
	b.Click("Trace")
	b.See("#trace", "what is order 1002?", "Succeeded", "call_tool")
	b.See("#replies", "Desk lamp", "Sent")
	b.Check("trace")
	h.Get("/admin/api/audit").Lacks(server.Password)
}

func TestAnApprovalOutlastsAReload(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	db, err := sql.Open("postgres", h.Config.DatabaseURL)
	testenv.Check(t, err)
	defer db.Close()
	mayContinue := make(chan struct{})
	h.StartModel("openai").Play(blockUntil(mayContinue, modeltest.Call("channel_configuration", `{"operation": "discover"}`)), modeltest.Say("Done."))
	b.ClickIn("nav", "Chat")
	tellAgent(b, "What is connected?")
	b.See("#working", "working")
	chat, left := b.Eval("location.href"), time.Now()

	b.Visit("about:blank")
	testenv.Eventually(t, "the stream counts for five seconds more, and no longer", func() (closed bool) {
		testenv.Check(t, db.QueryRowContext(t.Context(), `
			SELECT coalesce(max(expires_at) BETWEEN $1::timestamptz + interval '5 s' AND now() + interval '5 s', false) FROM subscribers`, left).Scan(&closed))
		return closed
	})
	// Extend those five seconds, so that a slow machine does not use them up.
	h.SQL(`UPDATE subscribers SET expires_at = expires_at + interval '1 hour'`)
	close(mayContinue)
	testenv.Eventually(t, "the run asks", func() (asked bool) {
		testenv.Check(t, db.QueryRowContext(t.Context(), `SELECT EXISTS (SELECT FROM approvals)`).Scan(&asked))
		return asked
	})
	b.Visit(chat)
	b.Click("Approve")
	b.See("#rows", "Done.")
}

func TestSetAModelThenChatAndStop(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	model := modeltest.Start(t, "openai")
	b.ClickIn("nav", "Chat")
	b.See("#no-engine", "No model is set")
	b.Check("chat-empty")
	b.Click("Model page")
	b.See("#engine", "No model is set")
	b.Check("model-empty")
	b.Choose("Provider", "OpenAI, or a compatible server")
	b.Fill("Address", model.URL)
	b.Fill("Model", model.Model)
	b.Fill("API key", "a-wrong-key")
	model.ExpectRejections()
	b.Click("Test")
	b.See("#test-result", "The test failed", "key")
	b.Fill("API key", model.Key)
	model.Play(modeltest.Say("ready"))
	b.Click("Test")
	b.See("#test-result", "It answered", "ready")
	equal(t, "the engine after a test", h.Get("/admin/api/model").Text("engine"), "none")
	b.ClickIn("#model", "Save")
	b.See("#engine", "The agent uses "+model.Model)

	// A save with a blank key keeps it, or the server would refuse what follows.
	equal(t, "the key in its field", b.Value("API key"), "")
	b.Fill("Longest answer", "2000")
	b.ClickIn("#model", "Save")
	h.WaitFor("/admin/api/model", "max_tokens", "2000")

	answer := "## Plan\n\n" + markup + "\n\n<iframe src=/></iframe>\n\n1. **Read** `a<b`\n2. [docs](https://example.com/a?b=1&c=2)\n\n" +
		"[run](javascript:alert(3)) [here](/tokens) ![chart](http://127.0.0.1:1/c.png)\n\n| Item | Count |\n| --- | --: |\n| Kettle | 2 |\n\n```sh\nls <dir>\n```"
	model.Play(modeltest.Say(answer), modeltest.Stall(modeltest.Say("**Once** upon a time, "+strings.Repeat("on and on, ", 40))), modeltest.Fail(402, "no credit left"))
	b.ClickIn("nav", "Chat")
	tellAgent(b, markup)
	b.See("#rows .markdown", strings.TrimSuffix(markup, " &amp; {{.}}"), "<iframe src=/>", "ls <dir>", "run here chart")
	b.See(".markdown :is(h3, li strong, td)", "Plan", "Read", "Kettle")
	b.See("#sessions", markup[:40])
	equal(t, "elements made from text", b.Eval(`document.querySelectorAll("main :is(.injected, script, iframe, img)").length`), "0")
	equal(t, "the links", b.Eval(`[...document.querySelectorAll(".markdown a")].map((a) => a.href)`), "https://example.com/a?b=1&c=2,http://127.0.0.1:1/c.png")
	b.Check("chat-markdown")

	tellAgent(b, "Tell me a story.")
	b.See("#writing .markdown strong", "Once")
	tellAgent(b, "And another.")
	b.See("#queued", "And another.", "Waiting")
	b.Check("chat-streaming")
	b.Click("Stop")
	b.See(".ending", "Stopped by ann", "Failed", "no credit left")
	<-model.Requests()[2].Done
	b.SeeNo("#say", "Stop")
	b.Check("chat-stopped")

	// After a conflict, the form keeps what was typed and loads the other fields.
	b.ClickIn("nav", "Model")
	b.See("#usage", "Web chat")
	searchIn(b, "#usage", "desk")
	b.See("#usage", "Nothing matches")
	b.Fill("Steps per run", "7")
	limits := h.Get("/admin/api/limits").Get("@this").Value().(object)
	limits["steps_per_run"], limits["runs_per_sender_per_minute"] = 9, 3
	h.Put("/admin/api/limits", limits).Want(200)
	b.ClickIn("#limits", "Save")
	b.See("#limits", "Not saved: someone else changed", "Saved now\n9")
	equal(t, "what was typed", b.Value("Steps per run"), "7")
	b.Check("model")
	b.ClickIn("#limits", "Save mine")
	equal(t, "the other's change", h.WaitFor("/admin/api/limits", "steps_per_run", "7").Text("runs_per_sender_per_minute"), "3")
}
