package host_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// useBot gives the connection "support" this server's bot, and waits until it runs.
func useBot(h *hosttest.Host, server *telegramtest.Server, mode string) {
	edit := bot(server, object{"allowed_user_ids": []int{42}, "mode": mode})
	edit["secrets"], edit["sender_links"] = object{"token": server.Token}, true
	h.Connect("support", edit)
}

func TestAnotherBotsTokenStartsOtherConversations(t *testing.T) {
	t.Parallel()
	first, second := telegramtest.Start(t), telegramtest.StartBot(t, 777)
	h := hosttest.Start(t, hosttest.ExternalEngine)
	replica := h.Replica()
	useBot(h, first, "poll")
	opening := first.Message(42, 42, "/link "+h.Operator("ada", "admin").Post("/admin/api/me/link-code", nil).Want(200).Text("code"))
	first.Push("message", opening)
	first.WaitSent(1)
	first.PushText(9, 9, "a stranger")
	first.WaitConfirmed()
	chat := func() string {
		return h.Post("/api/v1/chats", object{"connection": "support", "conversation_id": "42"}).Want(200).Text("chat_id")
	}
	firstChat := chat()
	first.Fail("sendMessage", telegramtest.Failure{Code: 429, Description: "Too Many Requests", RetryAfter: 3600})
	waiting := send(h.Client, "support", "42", "for the first bot")
	testenv.Eventually(t, "the send waits", func() bool { return h.Get(waiting).Text("reason") != "" })

	useBot(replica, second, "poll")
	second.PushText(42, 42, "to the second bot") // It has the id 1, as the first bot's first message had.
	second.WaitConfirmed()
	h.Get(supportHistory).Is("history.#.in.text", `["to the second bot"]`, "history.#", "1")
	h.Get("/admin/api/links").Lacks("ada")
	h.Get("/admin/api/connections/support/refused").Is("senders.#", "0")
	h.WaitFor(waiting, "status", "failed").Is("former_connection", "true")
	h.Post(waiting+"/retry", nil).Fault(409, "connection_disabled")
	h.Get("/admin/api/audit?q=connection.account").Has(`"account":"777"`)
	if chat() == firstChat || len(second.Sent()) != 0 {
		t.Errorf("the second bot has the first one's chat, or sent %v", second.Sent())
	}

	useBot(h, first, "poll")
	first.Push("message", opening)
	first.WaitConfirmed()
	h.Get(supportHistory).Is("history.#", "3").Has("for the first bot").Lacks("second")
	h.Get("/api/v1/conversations").Is("conversations.#.former_connection", "[true,false]")
	h.Get("/admin/api/links").Has("ada")
	if chat() != firstChat {
		t.Error("the first bot did not get its chat back")
	}
	h.Post(waiting+"/retry", nil).Want(202)
	equal(t, "the retry", []string{first.WaitSent(2)[1].Text()}, "for the first bot")

	// Once the connection is deleted, the same bot finds nothing under its name.
	deleteConnection(h, "support")
	useBot(h, second, "poll")
	h.Get(supportHistory).Is("history.#", "0")
	useBot(h, first, "poll")
	h.Get(supportHistory).Is("history.#", "0")
	h.Get("/admin/api/links").Lacks("ada")
}

func TestANewTokenOfTheSameBotChangesNothing(t *testing.T) {
	t.Parallel()
	before, after := telegramtest.Start(t), telegramtest.Start(t)
	h := hosttest.Start(t)
	useBot(h, before, "poll")
	before.PushText(42, 42, "hello")
	before.WaitConfirmed()
	pinned := h.Get(supportHistory).Text("connection_ref")

	useBot(h, after, "poll")
	after.Renumber(5000)
	after.PushText(42, 42, "hello, as the platform has it by now")
	after.PushText(42, 42, "more")
	after.WaitConfirmed()
	h.Get(supportHistory).Is("history.#.in.text", `["more","hello"]`, "connection_ref", pinned)
}

func TestATokenChangedBeforeTheFirstReportIsStillAnotherAccount(t *testing.T) {
	t.Parallel()
	first, second := telegramtest.Start(t), telegramtest.StartBot(t, 777)
	h := hosttest.Start(t)
	useBot(h, first, "poll")
	first.PushText(42, 42, "to the first bot")
	first.WaitConfirmed()
	// This is how a version of the connector that names no account leaves the connection.
	h.SQL(`UPDATE connections SET account = ''`)
	// Each test bot has its own address too, which would start other conversations before the connector is asked.
	edit := bot(second, object{"allowed_user_ids": []int{42}, "mode": "poll"})
	edit["secrets"], edit["keep_conversations"] = object{"token": second.Token}, true
	h.Connect("support", edit)
	h.Get(supportHistory).Is("history.#", "0")
	useBot(h, first, "poll")
	h.Get(supportHistory).Has("to the first bot")
}

func TestWebhooksWaitForTheAccountOfANewToken(t *testing.T) {
	t.Parallel()
	first, second := telegramtest.Start(t), telegramtest.StartBot(t, 777)
	h := hosttest.Start(t, func(c *host.Config) { c.PublicURL = "https://bulkhead.example" })
	deliver := func(server *telegramtest.Server, secretOf *telegramtest.Server, text string) hosttest.Reply {
		registered := secretOf.Requests("setWebhook")
		return h.As("").With("X-Telegram-Bot-Api-Secret-Token", registered[len(registered)-1].Param("secret_token")).
			Post("/hooks/support", object{"update_id": 1, "message": server.Message(42, 42, text)})
	}
	useBot(h, first, "webhook")
	deliver(first, first, "to the first bot").Want(200)

	// The second bot signs in and registers, but the connector gets no further.
	second.Fail("setWebhook", telegramtest.Failure{Code: 429, Description: "Too Many Requests", RetryAfter: 3600})
	edit := bot(second, object{"allowed_user_ids": []int{42}, "mode": "webhook"})
	edit["secrets"] = object{"token": second.Token}
	h.Save("support", edit).Want(200)
	h.WaitFor("/admin/api/connections/support", "status", "error")
	deliver(second, second, "too early").Want(503)

	useBot(h, second, "webhook")
	deliver(second, second, "to the second bot").Want(200)
	deliver(first, first, "the first bot still calls").Want(401)
	h.Get(supportHistory).Is("history.#.in.text", `["to the second bot"]`)
}

func TestWithNoAccountNamedOnlyTheSameMessageIsARepeat(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	stored := func(want ...string) {
		t.Helper()
		equal(t, "stored", strs(h.Get("/api/v1/messages").Get("messages.#.text")), want...)
	}
	h.OpenBot("support", nil)
	h.Hook("support", "1", say("42", "ann", "one")).Want(200)
	h.Hook("support", "2", say("42", "ann", "two")).Want(200)
	h.Hook("support", "1", say("42", "ann", "one, changed")).Want(200)
	stored("one", "two")

	h.OpenBot("support", nil) // It has another address.
	for range 2 {
		h.Hook("support", "1", say("42", "ann", "uno")).Want(200)
		h.Hook("support", "1", say("42", "ann", "uno, changed")).Want(200)
		h.Hook("support", "2", say("42", "ann", "two")).Want(200)
	}
	stored("one", "two", "uno")

	h.OpenBot("support", nil)
	h.Hook("support", "1", say("42", "ann", "one")).Want(200)
	h.Hook("support", "1", say("42", "ann", "uno")).Want(200)
	stored("one", "two", "uno")
}
