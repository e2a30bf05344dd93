package host_test

import (
	"mime"
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAMessageWithANULInAnyFieldIsAnswered(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	hooks := h.OpenBot("hooks", object{"agent": true, "auto_reply": true})
	for _, field := range []string{"message_id", "conversation_id", "sender_id", "text", "sender_name", "thread_id", "reply_to"} {
		message := say(field, "ann", "hello")
		message[field] = "a\x00b"
		hooks.Send(message)
		h.Claim().Finish("answered")
		hooks.WaitReply(strings.ReplaceAll(message["conversation_id"].(string), "\x00", "\uFFFD"), "answered")
	}
	for _, body := range []string{"not JSON \x00", "not UTF-8 \xff", "/unknown\x00 \x00"} {
		h.Signed(url.QueryEscape(body), body).Post("/hooks/hooks", body).Want(200)
		h.Claim().Finish("answered")
		hooks.WaitReply("default", "answered")
	}
	hooks.Say("commands", "ann", "/link \x00")
	hooks.WaitReply("commands", "")
	hooks.Answer("commands", "ann", "\x00", true)
	hooks.WaitReply("commands", "")

	// This is a row as the release stored it, which the agent has not read yet.
	h.SQL(`
		INSERT INTO inbox (id, connection, connection_key, message_id, conversation_id, sender_id, text, details)
		SELECT nextval('message_ids'), id, key, 'old', 'old', 'ann', 'hello', $1 FROM connections`,
		`{"addressed": true, "sender_verified": true, "conversation_name": "\u0000", "sender_name": "\u0000", "sender_username": "\u0000",
			"thread_id": "\u0000", "reply_to": "\u0000", "attachments": [{"ref": "\u0000", "name": "\u0000", "media_type": "\u0000"}]}`)
	hooks.Say("later", "ann", "hello")
	for range 2 {
		h.Claim().Finish("answered")
	}
	hooks.WaitReply("old", "answered")
	for _, list := range []string{"messages", "conversations", "conversations?q=a", "sessions", "outbox"} {
		h.Get("/api/v1/" + list).Want(200)
	}
	if strings.Contains(h.Log(), "pq:") {
		t.Error("the log has a database error")
	}
}

func TestDownloadsLoseFoldersAndDirectionMarksFromTheirNames(t *testing.T) {
	t.Parallel()
	const given = "../../photo\u202egpj\a.exe"
	server, h := telegramtest.Start(t), hosttest.Start(t)
	h.Connect("bot", bot(server, object{"allowed_user_ids": []int{100}}))
	server.AddFile("f1", []byte("contents"))
	message := server.Message(100, 100, "")
	delete(message, "text")
	message["document"] = object{"file_id": "f1", "file_unique_id": "u1", "file_name": given}
	server.Push("message", message)
	received := h.WaitFor("/api/v1/messages", "messages.#", "1").Text("messages.0.id")

	_, parameters, err := mime.ParseMediaType(h.Get("/api/v1/messages/" + received + "/attachments/0").Want(200).Header.Get("Content-Disposition"))
	testenv.Check(t, err)
	if parameters["filename"] != "photogpj.exe" {
		t.Errorf("the download is named %q", parameters["filename"])
	}
}
