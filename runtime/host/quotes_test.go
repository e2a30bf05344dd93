package host_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestWhatAMessageEnclosesIsListedAndFoundWithoutItsSecrets(t *testing.T) {
	t.Parallel()
	const secret = "quoted-secret-4471"
	h := hosttest.Start(t)
	bot := h.OpenBot("bot", nil)
	for i, test := range []struct{ details, listed, search string }{
		{`{"quotes":[{"text":"The gate code is ` + secret + `","sender_name":"Carol"}]}`, "Quote: The gate code is [redacted]", "gate code"},
		{`{"quotes":[{"text":"It has moved","sender_name":"Carol","forwarded":true}]}`, "Forwarded: It has moved", "carol"},
		{`{"quotes":[{"sender_name":"Carol"}]}`, "A quote of Carol", "carol"},
		{`{"forwarded_from":"Dave","attachments":[{"ref":"r","name":"sales.csv"}]}`, "File: sales.csv", "dave"},
		{`{"attachments":[{"ref":"r"}]}`, "A file", "ann"},
		{`{"omitted":["a story"]}`, "Left out: a story", "a story"},
	} {
		// The message is stored before its text is a secret.
		conversation := fmt.Sprint(i)
		bot.Say(conversation, "ann", "placeholder")
		h.SQL(`UPDATE inbox SET text = '', details = $2 WHERE conversation_id = $1`, conversation, test.details)
		h.SQL(`UPDATE conversations SET last_text = '' WHERE conversation_id = $1`, conversation)
		if i == 0 {
			h.Save("other", hosttest.Object{"plugin": "webhook", "config": hosttest.Object{"scheme": "github"}, "secrets": hosttest.Object{"secret": secret}}).Want(200)
		}
		h.Get("/api/v1/conversations").Is("conversations.0.last_text", test.listed)
		h.Get("/api/v1/conversations?q="+url.QueryEscape(test.listed[:6])).Is("conversations.0.conversation_id", conversation)
		history := "/api/v1/connections/bot/history?conversation_id=" + conversation
		h.Get(history+"&q="+url.QueryEscape(test.search)).Is("history.#", "1").Lacks(secret)
		h.Get(history+"&q=secret-44").Is("history.#", "0")
		h.Get(history+"&q=true").Is("history.#", "0")
	}
	h.Get("/api/v1/conversations?q=secret-44").Is("conversations.#", "0")
}

func TestReceivedMarkdownIsReadWithinLimitsAndJoinsNoSecret(t *testing.T) {
	t.Parallel()
	const secret, history = "split-secret-4471", "/api/v1/connections/bot/history?conversation_id=7"
	h, server := hosttest.Start(t), telegramtest.Start(t)
	h.Save("other", hosttest.Object{"plugin": "webhook", "config": hosttest.Object{"scheme": "github"}, "secrets": hosttest.Object{"secret": secret}}).Want(200)
	h.Connect("bot", hosttest.Object{
		"plugin": "telegram", "config": hosttest.Object{"api_base": server.URL, "allowed_user_ids": []string{"7"}},
		"secrets": hosttest.Object{"token": server.Token}, "allow_private": []string{hosttest.Address(server.URL)},
	})
	server.PushText(7, 7, strings.Repeat("*a* b\n\n", 1100))
	server.PushReply(7, 7, "is **this** split-**secret**-4471?", server.Message(7, 8, "the *old* one: split-`secret`-4471"))
	h.WaitFor(history, "history.#", "2").Lacks(secret).Is(
		"history.0.formatted.#.text", `["is this [redacted]?"]`, "history.0.formatted_quotes.0.#.text", `["the old one: [redacted]"]`, "history.1.formatted", "")
	h.Get("/api/v1/conversations").Is("conversations.0.last_text", "is this [redacted]?")
	for search, found := range map[string]string{"is this": "1", "the old one": "1", "split-secret": "0"} {
		h.Get(history+"&q="+url.QueryEscape(search)).Is("history.#", found)
	}
}
