package web_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAnOpenConversationNeverWritesToTheNextConnection(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.OpenBot("support", nil).Say("42", "ann", "Where is my parcel?")
	b.Open("/conversations/support?id=42")
	b.See(".bubble", "Where is my parcel?")
	b.Fill("Your reply", "It went to 1 Elm Street.")

	h.Delete("/admin/api/connections/support?revision=" + h.Revision()).Want(200)
	h.OpenBot("support", nil).Say("42", "bob", "Hello from Bob")
	b.See("#former", "Nothing can be sent")
	// This is the send of a page that has not heard of the deletion yet.
	b.ExpectRefusal(409)
	b.Eval(`((text) => (text.readOnly = false, text.form.requestSubmit(), text.readOnly = true))(document.querySelector("#text"))`)
	b.See("#reply", "was deleted")
	b.SeeNo("#history", "Bob")
	h.Get("/api/v1/connections/support/history?conversation_id=42").Lacks("Elm Street")
	b.Check("conversation-former")

	b.ClickIn("main", "Conversations")
	b.See("#conversations", "Hello from Bob", "Where is my parcel?", "support~1", "Former connection", "Deleted")
	b.Check("conversations-former")
	b.Open("/conversations/support~1?id=42")
	b.See(".bubble", "Where is my parcel?")
	equal(t, "the reply form is hidden", b.Eval(`String(document.querySelector("#reply").hidden)`), "true")
	b.Click("Erase")
	b.ClickIn("dialog", "Erase")
	b.See("#conversations", "Hello from Bob")
	b.SeeNo("#conversations", "parcel")
}

func TestRetrySaysWhichPartsItSends(t *testing.T) {
	t.Parallel()
	server := telegramtest.Start(t)
	h, b := signedIn(t)
	h.Connect("bot", object{
		"plugin": "telegram", "config": object{"api_base": server.URL},
		"secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(server.URL)},
	})
	server.Fail("sendMessage", telegramtest.Failure{}, telegramtest.Failure{Code: 403, Description: "Forbidden: bot was blocked by the user"})
	text := strings.Repeat("First the order. ", 230) + "\n\n" + strings.Repeat("Then the invoice. ", 100)
	entry := "/api/v1/outbox/" + h.Post("/api/v1/connections/bot/messages", object{"conversation_id": "42", "text": text}).Want(202).Text("id")
	b.Open("/outbox")
	b.Click("Retry")
	b.See("dialog", "Only part 2 of 2 will be sent", "Then the invoice.")
	b.Check("outbox-retry-part")
	b.ClickIn("dialog", "Retry")
	h.WaitFor(entry, "status", "sent")
	equal(t, "parts that arrived", len(server.Sent()), 2)
}
