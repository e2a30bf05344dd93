package web_test

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheFirstFiveMinutesByKeyboard(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	linked, token := h.WithSetupLink()
	b := browsertest.Start(t, linked.URL)
	b.Open("/setup#" + token)
	b.See("form :focus-within", "Name")
	b.Press("ann" + kb.Tab + hosttest.Password + kb.Enter)
	b.See("#first", "Set a model", "Connect a chat platform", "Connect a business system")
	b.See("#charts", "None in the last 24 hours")
	b.Check("overview-empty")

	b.UseKeyboard()
	b.Click("Send a test message")
	b.See("#outcome", "was received on first-webhook")
	b.See("#charts", "1 received")
	b.See(":focus", "Open the conversation")
	b.Press(kb.Enter)
	b.See("#history", "Hello from the first five minutes")
	b.Click("Trace")
	b.See("#trace", "Hello from the first five minutes", "No model was set", "Nothing has been sent in reply")
}

func TestTheFirstMessageFromATerminal(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "curl")
	testenv.Program(t, "openssl")
	h, b := signedIn(t)
	h.Save("first-webhook", object{"plugin": "webhook", "enabled": false}).Want(200)
	b.Open("/")
	b.Click("Use a command instead")
	shell := exec.CommandContext(t.Context(), "sh", "-e", "-c", b.See("#command code", h.URL+"/hooks/first-webhook-2"))
	shell.Env = append(shell.Environ(), "no_proxy=*")
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	b.See("#outcome", "was received on first-webhook-2")
	b.Check("overview-command")
	h.Get("/admin/api/connections/first-webhook").Is("status", "disabled")
}

func TestAPageWithoutHTTPSOffersTheCommand(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	// A browser has these on loopback, and elsewhere only with HTTPS.
	b.Preload("delete Crypto.prototype.subtle; delete Crypto.prototype.randomUUID")
	b.Open("/")
	b.See("#outcome", "without HTTPS")
	b.Click("Get a command to send one")
	b.See("#command code", h.URL+"/hooks/first-webhook")
}

func TestTheOverviewOfABusyDay(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	bot := h.OpenBot("support", object{"agent": false})
	h.Connect("orders", h.RefusingConnection())
	h.Save("team-chat", object{"plugin": "irc", "config": object{"server": irctest.Start(t, irctest.Options{}).Addr, "nick": "bot"}}).Want(200)
	// Each conversation is named after how many hours ago it is to have happened.
	for age, messages := range []int{4, 6, 7, 5, 6, 4, 3, 2, 1, 1, 0, 0, 1, 0, 1, 2, 3, 5, 6, 8, 6, 5, 3} {
		conversation := fmt.Sprint(age)
		for i := range messages {
			bot.Say(conversation, "uma", "Hello")
			if i%3 != 2 {
				h.Post("/api/v1/connections/support/messages", object{"conversation_id": conversation, "text": "Hello"}).Want(202)
			}
		}
	}
	for _, conversation := range []string{"2", "2", "19"} {
		h.Post("/api/v1/connections/orders/messages", object{"conversation_id": conversation, "text": "Hello"}).Want(202)
	}
	h.WaitFor("/admin/api/overview", "outbox_queued", "0")
	h.SQL(`UPDATE inbox SET received_at = now() - conversation_id::int * interval '1 hour'`)
	h.SQL(`UPDATE outbox SET created_at = now() - conversation_id::int * interval '1 hour'`)
	h.SQL(`INSERT INTO guest_time SELECT date_trunc('hour', received_at), count(*), count(*) * 0.004 FROM inbox GROUP BY 1
		ON CONFLICT (hour) DO UPDATE SET seconds = excluded.seconds`)
	cause := h.WaitFor("/admin/api/connections/team-chat", "status", "error").Text("error")

	b.Open("/")
	b.See("#failing", "team-chat", cause[1:])
	b.See("#figures", "Connections running\n1", "Connections failing\n2", "Failed or unknown sends\n3")
	b.See("#charts", "79 received", "3 failed or unknown", "Peak: 14")
	equal(t, "bars of failures", b.Eval(`[...document.querySelectorAll("rect.failed")].map((bar) => bar.getAttribute("height"))`), "49.5,99")
	b.SeeNo("main", "first five minutes")
	b.Check("overview")
	b.Click("The last 24 hours as a table")
	b.See("#hours", "\t8\t6\t1\t32 ms")
}
