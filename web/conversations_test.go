package web_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

const markup = `"><b class=injected>bold</b><img class=injected src=x onerror=alert(1)><script>alert(2)</script> &amp; {{.}}`

func TestMarkupShowsAsText(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	inert := func(page string) {
		t.Helper()
		equal(t, "elements made from text", b.Eval(`document.querySelectorAll(".injected, main script").length`), "0")
		b.Check(page)
	}
	edit := h.RefusingConnection()
	delete(edit["config"].(object), "allowed_user_ids")
	h.Connect("shop", edit)
	message := object{"conversation_id": "../" + markup, "sender_id": markup, "sender_name": markup, "text": markup + strings.Repeat("w", 300)}
	h.Hook("shop", "1", message)

	b.Click("shop")
	b.See("#refused", markup)
	inert("markup-refused")
	b.Click("Admit")
	b.See("#toasts", "Admitted")
	h.Hook("shop", "2", message)

	b.ClickIn("main", "Conversations")
	b.See("#conversations", markup)
	inert("markup-conversations")
	b.Click("../" + markup)
	b.See("h1", markup)
	equal(t, "the message", b.See(".bubble", markup), message["text"].(string))

	b.Fill("Your reply", markup)
	b.Click("Send")
	b.See(".outgoing", markup, "Failed")
	b.See(".outgoing .error", h.Get("/api/v1/outbox/" + h.Get("/api/v1/conversations").Text("conversations.0.last_id")).Want(200).Text("reason")[1:])
	inert("markup-conversation")

	// The content policy would also stop a script that tried to turn text into markup.
	if policy := h.Get("/conversations").Header.Get("Content-Security-Policy"); strings.Contains(policy, "unsafe") || !strings.Contains(policy, "trusted-types 'none'") {
		t.Errorf("the policy is %s", policy)
	}
}

func TestFilesGoBothWays(t *testing.T) {
	t.Parallel()
	server := telegramtest.Start(t)
	h, b := signedIn(t)
	h.Connect("bot", object{
		"plugin": "telegram", "config": object{"api_base": server.URL, "allowed_user_ids": []string{"200"}},
		"secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(server.URL)},
	})
	server.AddFile("f1", []byte("total: 12"))
	message := server.Message(200, 200, "")
	delete(message, "text")
	message["caption"], message["document"] = "The invoice", object{"file_id": "f1", "file_unique_id": "u1", "file_name": "invoice.txt", "file_size": 9}
	server.Push("message", message)

	b.Open("/conversations/bot?id=200")
	b.See(".attachment", "invoice.txt (1 KiB)")
	equal(t, "the file", b.Eval(`fetch(document.querySelector("a.attachment").href).then(r => r.text())`), "total: 12")

	b.Click("Reply")
	b.Press("Paid")
	b.Upload("Files to attach", tempFile(t, "receipt.txt", []byte("paid: 12")))
	b.Check("conversation-files")
	b.Click("Send")
	b.See(".outgoing", "Paid", "receipt.txt", "Sent")
	equal(t, "documents sent", len(server.Requests("sendDocument")), 1)
	history := h.Get("/api/v1/connections/bot/history?conversation_id=200")
	equal(t, "what it answers", history.Text("history.0.out.reply_to"), history.Text("history.1.in.message_id"))
}
