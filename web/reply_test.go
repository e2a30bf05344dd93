package web_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/slack/slacktest"
	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// telegramBot connects "bot" to a new server, and returns that with the connection's settings.
func telegramBot(t *testing.T, h *hosttest.Host) (*telegramtest.Server, object) {
	t.Helper()
	server := telegramtest.Start(t)
	edit := object{
		"plugin": "telegram", "config": object{"api_base": server.URL, "allowed_user_ids": []string{"*"}},
		"secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(server.URL)},
	}
	h.Connect("bot", edit)
	return server, edit
}

func TestTheReplyBoxShowsWhatTheChatGets(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	server, edit := telegramBot(t, h)
	document := server.Message(200, 200, "")
	delete(document, "text")
	document["document"] = object{"file_id": "lost", "file_unique_id": "u1", "file_name": "invoice.txt"}
	server.Push("message", document)
	b.Open("/conversations/bot?id=200")
	b.Fill("Your reply", "2*3*4 is **many**")
	equal(t, "the preview", b.See("#preview .bubble", "many"), "234 is many")
	b.See("#preview .italic", "3")
	b.Upload("Files to attach", tempFile(t, "reçu 1.txt", []byte("paid")))
	b.Check("conversation-preview")
	server.Fail("sendMessage", telegramtest.Failure{Code: 403, Description: "Forbidden: bot was blocked by the user"})
	b.Click("Send")
	b.See("#history .outgoing", "234 is many", "Failed", "blocked")
	entry := "/api/v1/outbox/" + h.Get("/api/v1/outbox").Text("entries.0.id")
	h.Post(entry+"/retry", nil).Want(202)
	b.See("#history .outgoing", "Sent")
	b.SeeNo("#history", "Failed")
	b.SeeNo("#history", "blocked")
	equal(t, "what arrived", server.Sent()[0].Text(), "234 is many")
	h.Get("/api/v1/conversations?q=234+is+many").Is("conversations.0.last_text", "234 is many")
	h.Get("/api/v1/connections/bot/history?conversation_id=200&q=234+is+many").Is("history.#", "1")

	equal(t, "the sent file", b.Download("reçu 1.txt (1 KiB)", "reçu 1.txt"), "paid")
	b.ExpectRefusal(502)
	b.Click("invoice.txt")
	b.See("#toasts", "Could not download invoice.txt")
	b.SeeNo("body", `"error"`)
	h.SQL(`DELETE FROM files`)
	b.ExpectRefusal(404)
	b.Click("reçu 1.txt (1 KiB)")
	b.See("#toasts", "deleted its copy")

	server.Fail("sendMessage", telegramtest.Failure{Code: 429, Description: "Too Many Requests", RetryAfter: 600})
	b.Fill("Your reply", "Later")
	b.Click("Send")
	b.See("#history .outgoing:last-child", "Stuck", "Too Many Requests", "Next try at")
	h.Post("/api/v1/outbox/"+h.Get("/api/v1/conversations").Text("conversations.0.last_id")+"/cancel", nil).Want(200)
	b.See("#history .outgoing:last-child", "Cancelled")

	edit["enabled"] = false
	h.Save("bot", edit).Want(200)
	b.See("#disabled", "disabled")
	b.See("#history", "invoice.txt · not on this host", "reçu 1.txt (1 KiB) · not on this host")
	equal(t, "what can be pressed", b.Eval(`[...document.querySelectorAll(".chat :is(button, a[download])")].filter((b) => b.checkVisibility()).length`), "0")
	b.Check("conversation-disabled")

	// This connector passes a text on as it is, and sends no files.
	hook := h.OpenBot("hook", nil)
	b.Open("/conversations/hook?id=1")
	b.Fill("Your reply", "2*3*4")
	equal(t, "the preview", b.See("#preview .bubble", "4"), "2*3*4")
	b.SeeNo("#reply", "Files to attach")
	b.Click("Send")
	b.See("#history .bubble", hook.WaitReply("1", "2*3*4").Get("text").String())

	// Under schema 8 a retry was a new entry, and left the first one like this.
	b.See("#history .outgoing", "Sent")
	h.SQL(`UPDATE outbox SET status = 'failed', dismissed = true WHERE connection = 'hook'`)
	b.Open("/conversations/hook?id=1")
	b.See("#history .outgoing", "Not sent")
	b.SeeNo("#history", "Failed")
}

func TestAFailedExportIsAMessage(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	b.ExpectRefusals(401)
	h.SQL(`DELETE FROM operator_sessions`)
	b.Click("Export")
	b.See("#toasts", "Could not download catalog.json", "signed out")
}

func TestAFollowUpStaysInItsThreadAndIsSentOnce(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	server := slacktest.Start(t)
	config := server.Config()
	config["allowed_user_ids"] = []string{"*"}
	h.Connect("team", object{"plugin": "slack", "config": config, "secrets": slacktest.Secrets(), "allow_private": []string{hosttest.Address(server.URL)}})
	printer, lunch := server.Message("C1", "U1", "The printer is on fire"), server.Message("C1", "U2", "Lunch?")
	server.Push(slacktest.Event(printer))
	server.Push(slacktest.Event(lunch))
	server.WaitAcknowledged()
	b.Open("/conversations/team?id=C1")
	say := func(text string) {
		t.Helper()
		b.Fill("Your reply", text)
		b.Click("Send")
		b.See("#history .outgoing:last-child", text)
	}
	b.See("#place", "To C1", "Lunch?")
	equal(t, "the first destination", b.Value("Send in"), lunch["ts"].(string))
	b.Click("Reply")
	say("On my way")
	server.Push(slacktest.Event(server.Message("C1", "U2", "Pizza?")))
	b.See("#history", "Pizza?")
	b.Check("conversation-threads")
	say("It is out")
	b.Choose("Send in", "The main conversation")
	say("All clear")
	var threads []string
	for _, sent := range server.WaitSent(3) {
		threads = append(threads, sent.Thread)
	}
	equal(t, "the threads", strings.Join(threads, ","), strings.Repeat(printer["ts"].(string)+",", 2))

	// The host takes the next send, and its answer is lost.
	b.Eval(`(() => {
		const real = fetch;
		window.fetch = async (path, request) => {
			const response = await real(path, request);
			if (!path.endsWith("/messages")) return response;
			window.fetch = real;
			throw new TypeError("lost");
		};
		return "";
	})()`)
	report := tempFile(t, "report.txt", []byte("soot"))
	b.Upload("Files to attach", report)
	say("The report")
	b.See("#reply", "did not answer")
	b.Eval(`document.querySelector("#files").value = ""`)
	b.Upload("Files to attach", report)
	b.Click("Send")
	testenv.Eventually(t, "the box is empty", func() bool { return b.Value("Your reply") == "" })
	b.SeeNo("#reply", "did not answer")
	h.Get("/api/v1/connections/team/history?conversation_id=C1&q=report.txt").Is("history.#", "1")
}

func TestAGroupThatBecomesASupergroupStaysOneConversation(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	server, edit := telegramBot(t, h)
	const group, supergroup = -4001, -1009000000001
	push := func(chat int64, text string, more object) {
		message := server.Message(chat, 7, text)
		for key, value := range more {
			message[key] = value
		}
		server.Push("message", message)
		server.WaitConfirmed()
	}
	push(group, "Before the move", object{"message_id": 5})
	push(group, "Only here", object{"message_id": 60})
	b.Open("/conversations/bot?id=-4001")
	b.See("#history", "Only here")
	push(supergroup, "", object{"migrate_from_chat_id": group})
	push(supergroup, "After the move", object{"message_id": 5, "chat": object{"id": supergroup, "type": "supergroup", "title": "Crew"}})
	b.See("h1", "Crew")
	b.See("#history", "Before the move", "After the move")

	// Both places have a message 5, so a quote of the earlier one would show the later.
	b.ClickIn(".message:nth-child(1)", "Reply")
	b.See("#answering", "without a quote")
	b.Fill("Your reply", "To the first")
	b.Click("Send")
	b.See("#history .outgoing", "To the first", "Sent")
	b.ClickIn(".message:nth-child(3)", "Reply")
	b.Fill("Your reply", "To the last")
	b.Click("Send")
	sent := server.WaitSent(2)
	equal(t, "the first reply", sent[0].Param("chat_id")+" "+sent[0].Param("reply_parameters"), "-1009000000001 ")
	contains(t, "the second reply", sent[1].Param("reply_parameters"), `"message_id":5`)
	deletion := h.Post("/api/v1/connections/bot/actions", object{"action": "delete", "conversation_id": "-1009000000001", "message_id": "60"}).Want(202)
	h.WaitFor("/api/v1/outbox/"+deletion.Text("id"), "status", "sent")
	equal(t, "where an earlier message is deleted", server.Requests("deleteMessage")[0].Param("chat_id"), "-4001")

	b.ClickIn("main", "Conversations")
	b.See("#conversations", "Crew", "To the last")
	equal(t, "rows", b.Eval(`document.querySelectorAll("tbody tr").length`), "1")
	b.Click("Crew")
	b.See("#history", "Before the move", "After the move", "To the first")
	searchIn(b, "#history", "before")
	b.SeeNo("#history", "After the move")
	b.See("#history", "Before the move")
	b.Click("Erase")
	b.ClickIn("dialog", "Erase")
	b.See("#conversations", "No conversations yet")
	h.Get("/api/v1/connections/bot/history?conversation_id=-4001").Is("history.#", "0")

	edit["config"].(object)["allowed_user_ids"] = []string{}
	h.Connect("bot", edit)
	push(-5, "Let us in", object{"chat": object{"id": -5, "type": "group", "title": "Strangers"}})
	b.Open("/connections/bot")
	b.See("#refused", "Strangers", "ID -5")
}

func TestASearchFindsWhatTheListShows(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	const secret = "whsec_kq7Zr2mT9xW4pL8vN3dF6hJ1aB5cE0gY"
	desk := h.OpenBot("desk", nil)
	desk.Send(object{"conversation_id": "1", "sender_id": "1", "sender_name": "Uma Ng", "private": true, "text": "Where is\nmy parcel?"})
	desk.Say("2", "2", "My key is "+secret+", thanks")
	desk.Say("3", "3", strings.Repeat("x", 190)+secret+" and an unseen end")
	desk.Send(object{"conversation_id": "4", "sender_id": "4", "sender_name": secret, "private": true, "text": "Hello"})
	other := hosttest.WebhookConnection("")
	other["secrets"] = object{"secret": secret}
	h.Connect("other", other)

	b.Open("/conversations")
	for search, row := range map[string]string{"uma n": "parcel", "is my parcel": "Uma Ng", "my key": "[redacted], thanks"} {
		searchIn(b, "#conversations", "no such text")
		b.See("#conversations", "Nothing matches")
		searchIn(b, "#conversations", search)
		b.See("#conversations", row)
	}
	for _, search := range []string{secret[:4], "key is " + secret[:1], "x" + secret[:2], secret[20:], "unseen end"} {
		h.Get("/api/v1/conversations?limit=1&q="+url.QueryEscape(search)).Is("conversations.#", "0", "next", "")
	}
	h.Get("/api/v1/connections/desk/history?conversation_id=4&q="+secret[:4]).Is("history.#", "0").Lacks(secret)
	h.Get("/api/v1/connections/desk/history?conversation_id=1&q=uma").Is("history.#", "1")
}
