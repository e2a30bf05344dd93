package web_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func approveCard(b *browsertest.Browser, texts ...string) {
	b.See(".approval:not(.settled)", texts...)
	b.ClickIn(".approval:not(.settled)", "Approve")
}

func TestEachCallOfATranscriptSaysHowItEnded(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "bwrap")
	h, b := signedIn(t)
	model := h.StartModel("anthropic")
	bash := func(command string) modeltest.Step {
		arguments, _ := json.Marshal(object{"command": command}) // Strings always encode.
		return modeltest.Call("bash", string(arguments))
	}
	model.Play(
		modeltest.Call("set_channel_bash", `{"enabled": true}`), modeltest.Say("Bash is on."),
		bash("echo \"one\"\necho two # \u202e\nexit 3"), bash("kill -9 $$"), bash("echo denied"), bash("echo stopped"),
		bash("echo so far; touch begun; sleep 600"))
	b.ClickIn("nav", "Chat")
	tellAgent(b, "Use the shell.")
	equal(t, "a switch", strings.Join(strings.Fields(b.See(".approval .values", "enabled")), " "), "enabled on")
	approveCard(b, "set_channel_bash")
	b.See("#rows", "Bash is on.")
	tellAgent(b, "Go on.")
	b.See(".approval .code", "echo \"one\"\necho two # \\u{202e}\nexit 3")
	b.Check("chat-command")
	approveCard(b, "exit 3")
	approveCard(b, "kill -9")
	b.See(".approval:not(.settled)", "echo denied")
	b.ClickIn(".approval:not(.settled)", "Deny")
	b.See(".approval:not(.settled)", "echo stopped")
	b.Click("Stop")
	b.See(".ending", "Stopped by ann")
	b.See(".call .badge", "Stopped")
	equal(t, "the calls' badges", b.Eval(`[...document.querySelectorAll(".call .badge")].map((badge) => badge.textContent)`), "Done,Exit code 3,Killed,Denied,Stopped")
	b.ClickIn("#rows", "bash")
	b.See(".call[open] .code", "one\ntwo")
	b.SeeNo("#asked", "echo")
	b.Check("chat-outcomes")

	tellAgent(b, "Take your time.")
	approveCard(b, "sleep 600")
	testenv.Eventually(t, "the command runs", func() bool {
		begun := false
		_ = fs.WalkDir(os.DirFS(h.Config.DataDir), "workspaces", func(name string, _ fs.DirEntry, _ error) error {
			begun = begun || path.Base(name) == "begun"
			return nil
		})
		return begun
	})
	b.Click("Stop")
	b.See("#rows", "Stopped while running")
	stored := b.Eval(`fetch("/api/v1/sessions/" + new URLSearchParams(location.search).get("session") + "/entries").then((reply) => reply.text())`)
	contains(t, "the command that was cut short", gjson.Get(stored, `entries.#(call_outcome=="stopped_while_running").text`).Str, `"output":"so far\n"`)
	contains(t, "the command that never ran", gjson.Get(stored, `entries.#(call_outcome=="stopped").text`).Str, "it had no effect")

	b.Open("/approvals")
	b.See("#decided tbody tr:nth-child(1)", "sleep 600", "Stopped while running")
	b.See("#decided tbody tr:nth-child(2)", "echo stopped", "Stopped")
	b.See("#decided", "Exit code 3", "Killed", "enabled: on")
	b.Check("approvals-outcomes")
	searchIn(b, "#decided", "kill -9")
	b.SeeNo("#decided", "echo stopped")
	b.See("#decided", "kill -9")
}

func TestAConnectionThatIsApprovedButNotSavedSaysSoInItsChat(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	mayEnd := make(chan struct{})
	h.StartModel("anthropic").Play(
		modeltest.Call("channel_configure", fmt.Sprintf(
			`{"connection_id": "desk", "configuration": {"revision": %q, "plugin": "webhook", "enabled": false, "secrets": {"secret": %q}}}`, h.Revision(), hosttest.HookSecret)),
		blockUntil(mayEnd, modeltest.Say("It is queued.")))
	b.ClickIn("nav", "Chat")
	tellAgent(b, "Add a connection.")
	approveCard(b, "channel_configure")
	b.See(".call .badge", "Queued")
	h.Save("other", hosttest.WebhookConnection("")).Want(http.StatusOK)
	close(mayEnd)
	b.See(".from-host", "Notice from the host", "The connection desk was not saved, because someone changed")
	b.See(".call .badge", "Not saved")
	b.Check("chat-not-saved")
	b.Open("/approvals")
	b.See("#decided", "Approved", "Not saved")
}

func TestACardNamesItsConversationAndOffersOnlyWhatMayBeDone(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t, hosttest.ExternalEngine)
	bot := h.OpenBot("support", object{"auto_reply": true})
	bot.Say("c1", "sam", "hello")
	turn := h.Claim()
	turn.Finish("Welcome.")
	bot.WaitReply("c1", "Welcome.")
	session := turn.Text("session_id")
	h.SQL(`UPDATE conversations SET name = 'Billing desk'`)
	h.Watch("/api/v1/events")
	h.Say(session, "Turn on the network.")
	turn = h.Claim()
	asked := turn.Begin("set_channel_network", object{"enabled": true})
	b.Open("/chat?session=" + session)
	b.See(".approval", "in Billing desk on support", "Approve")
	b.See("#owner", "Billing desk")

	// What the outbox says of a reply reaches the open page.
	h.SQL(`UPDATE outbox SET status = 'failed', message_ids = '{}' WHERE text = 'Welcome.'`)
	h.Post("/api/v1/connections/support/messages", object{"conversation_id": "c2", "text": "hello"}).Want(http.StatusAccepted)
	b.See("#rows", "Not delivered")

	h.Operator("eda", "editor")
	b.SignIn("eda", hosttest.Password)
	b.Open("/approvals")
	b.See(".approval", "Billing desk", "An admin can decide this")
	b.SeeNo(".approval", "Approve")
	h.Decide(false)
	asked()

	// An editor is shown what became of a sender's call, also later, but not its content.
	turn.Finish("")
	h.OpenShop()
	bot.Change(object{"routes": []string{"orders"}})
	bot.Say("c1", "sam", "refund it")
	h.Claim().Call("call_tool", refundOf("1002")).Want(http.StatusOK)
	b.Open("/chat?session=" + session)
	b.See(".call .badge", "Waiting for approval")
	h.Decide(true)
	b.See(".call .badge", "Not run yet")
	b.Check("chat-not-run-yet")
}

func TestAMessageSentAgainCountsOnceAndItsTurnShowsItsProgress(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	model := h.StartModel("openai")
	model.Play(modeltest.Fail(503), modeltest.Stall(modeltest.Say("Once upon a time, "+strings.Repeat("on and on, ", 40))))
	b.ClickIn("nav", "Chat")
	b.See("#opening", "Talk to the agent")
	b.Eval(`(() => {
		const original = fetch;
		globalThis.progress = new Set();
		new MutationObserver(() => progress.add(working.textContent)).observe(working, { childList: true });
		globalThis.fetch = async (path, request) => {
			const response = await original(path, request);
			if (!path.endsWith("/messages")) return response;
			globalThis.fetch = original;
			throw new TypeError("the response was lost");
		};
	})()`)
	tellAgent(b, "Tell me a story.")
	b.See("#say", "did not answer")
	b.See("#writing", "Once upon")
	b.Fill("Your message", "Tell me a story.")
	b.Press(kb.Enter)
	testenv.Eventually(t, "the message is sent", func() bool { return strings.TrimSpace(b.Value("Your message")) == "" })
	b.Click("Stop")
	b.See("#rows .message:not(.outgoing)", "Once upon", "Stopped")
	runs := b.Eval(`fetch("/api/v1/sessions/" + new URLSearchParams(location.search).get("session") + "/runs").then((reply) => reply.text())`)
	equal(t, "the runs", gjson.Get(runs, "runs.#").Raw, "1")
	contains(t, "what the page said meanwhile", b.Eval("[...progress]"), "again")
}

func TestACallThatSendsAMessageFollowsItsDelivery(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t, hosttest.ExternalEngine)
	var status atomic.Int32
	status.Store(500)
	platform := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "3000")
		w.WriteHeader(int(status.Load()))
	}))
	defer platform.Close()
	h.Connect("desk", hosttest.WebhookConnection(platform.URL))
	b.ClickIn("nav", "Chat")
	tellAgent(b, "Write to Uma.")
	turn := h.Claim()
	called := turn.Begin("channel_send", object{"connection_id": "desk", "conversation_id": "uma", "text": "Hello"})
	approveCard(b, "channel_send")
	entry := "/api/v1/outbox/" + called().Text("result.id")
	turn.Finish("I have queued it.")
	b.See(".call .badge.bad", "Stuck")

	status.Store(400)
	h.WaitFor(entry, "can_try_now", "true")
	h.Post(entry+"/try", nil).Want(200)
	b.See(".call .badge.bad", "Not sent")
	b.Open("/approvals")
	b.See("#decided .badge.bad", "Not sent")

	status.Store(200)
	h.Post(entry+"/retry", nil).Want(202)
	b.See("#decided .badge.good", "Sent")
	h.SQL(`DELETE FROM outbox`)
	b.Open("/chat?session=" + turn.Text("session_id"))
	b.See(".call .badge", "Ended")
}
