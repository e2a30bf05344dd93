package main

import (
	"maps"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func with(message, fields object) object {
	maps.Copy(message, fields)
	return message
}

func TestAPrivateMessage(t *testing.T) {
	c, server := start(t)
	server.Push("message", with(server.Message(1<<51, 7, "hello"), object{"date": 1700000000}))
	expect.Equal(t, c.NextMessage(), abi.Message{
		MessageID: "1", ConversationID: "2251799813685248", ConversationName: "User", Private: true, Addressed: new(true),
		SenderID: "7", SenderName: "User", SenderUsername: "user7", Text: "hello", SentAt: 1700000000000,
	})
}

func TestMessagesInAGroup(t *testing.T) {
	c, server := start(t)
	mention := func(offset, length int) []object {
		return []object{{"type": "mention", "offset": offset, "length": length}}
	}
	own := with(server.Message(-5, telegramtest.BotID, "earlier"), object{"message_id": 90})
	topic := with(server.Message(-5, telegramtest.BotID, ""), object{"forum_topic_created": object{"name": "Topic"}})
	type reading struct {
		addressed                bool
		thread, replyTo, command string
	}
	for _, test := range []struct {
		text   string
		fields object
		want   reading
	}{
		{"hi", nil, reading{}},
		{"👋 @mybot", object{"entities": mention(3, 6)}, reading{addressed: true}},
		{"hi", object{"entities": mention(0, 100)}, reading{}},
		{"hi", object{"entities": append(mention(-1, 1), mention(100, 1)...)}, reading{}},
		{"@mybot2", object{"entities": mention(0, 7)}, reading{}},
		{"", object{"caption": "я @MyBot", "caption_entities": mention(2, 6)}, reading{addressed: true}},
		{"yes", object{"reply_to_message": own, "message_thread_id": 90}, reading{addressed: true, replyTo: "90"}},
		{"hi", object{"reply_to_message": topic, "message_thread_id": 2, "is_topic_message": true}, reading{thread: "2"}},
		{"/Session@MyBot\n two 2", nil, reading{addressed: true, command: "session|two 2"}},
		{"/stop", nil, reading{addressed: true, command: "stop|"}},
		{"/stop@otherbot", nil, reading{}},
		{"/stop", object{"forward_origin": object{"type": "hidden_user"}}, reading{}},
		{"/usr/bin", nil, reading{}},
	} {
		server.Push("message", with(server.Message(-5, 7, test.text), test.fields))
		m := c.NextMessage()
		got := reading{addressed: *m.Addressed, thread: m.ThreadID, replyTo: m.ReplyTo}
		if m.Command != nil {
			got.command = m.Command.Name + "|" + m.Command.Arguments
		}
		if got != test.want {
			t.Errorf("%q with %v: got %+v, want %+v", test.text, test.fields, got, test.want)
		}
	}
}

func TestAnAnonymousSenderIsNotAPerson(t *testing.T) {
	c, server := start(t)
	server.Push("message", with(server.Message(-5, 1087968824, "hi"), object{"sender_chat": object{"id": -5, "title": "Group"}}))
	m := c.NextMessage()
	expect.Equal(t, []any{m.SenderID, m.SenderName, m.SenderUsername, *m.SenderVerified}, []any{"-5", "Group", "", false})
}

func TestAChannelsDirectMessageIsAnsweredInItsTopic(t *testing.T) {
	c, server := start(t)
	server.Push("message", with(server.Message(-5, 7, "hi"), object{"direct_messages_topic": object{"topic_id": 7}}))
	thread := c.NextMessage().ThreadID
	expect.Equal(t, c.Act(abi.Action{Name: abi.ActionTyping, ConversationID: "-5", ThreadID: thread}).Outcome, connectortest.Sent)
	expect.Equal(t, len(server.Requests("sendChatAction")), 0)
	c.Send(abi.Outgoing{ConversationID: "-5", ThreadID: thread, Text: "x", Files: []abi.File{c.File("a", "", []byte("a"))}})
	for _, sent := range server.WaitSent(2) {
		expect.Equal(t, []string{sent.Param("direct_messages_topic_id"), sent.Param("message_thread_id")}, []string{"7", ""})
	}
}

func TestServiceMessages(t *testing.T) {
	c, server := start(t)
	server.Push("message", with(server.Message(-4001, 7, ""), object{"new_chat_title": "x"}))
	server.Push("message", with(server.Message(-4001, 7, "a channel's post"), object{"is_automatic_forward": true}))
	server.Push("message", with(server.Message(-4001, 7, ""), object{"migrate_to_chat_id": -1009000000001}))
	server.WaitConfirmed()
	expect.Equal(t, c.Moves(), []abi.Move{{From: "-4001", To: "-1009000000001"}})
	expect.Equal(t, len(c.Messages()), 0)
}

func TestFilesAreFetchedOnlyWhenAskedFor(t *testing.T) {
	c, server := start(t)
	server.AddFile("large", []byte("\xff\xd8picture"))
	server.Push("message", with(server.Message(7, 7, ""), object{
		"caption": "look", "photo": []object{{"file_id": "small"}, {"file_id": "large", "file_size": 9}},
	}))
	m := c.NextMessage()
	expect.Equal(t, m.Text, "look")
	expect.Equal(t, m.Attachments, []abi.Attachment{{Ref: "large", Name: "photo.jpg", MediaType: "image/jpeg", Size: 9}})
	expect.Equal(t, len(server.Requests("getFile")), 0)

	file, data, err := c.Attachment(m.Attachments[0])
	expect.Equal(t, []any{file.Name, file.MediaType, string(data), err}, []any{"photo.jpg", "image/jpeg", "\xff\xd8picture", nil})

	server.Fail("getFile", failure{Code: 400, Description: "Bad Request: file is too big"})
	_, _, err = c.Attachment(m.Attachments[0])
	expect.Equal(t, err != nil, true)
	expect.Contains(t, strings.Join(c.Log(), "\n"), "file is too big")
}

func tap(server *telegramtest.Server, id, data string) object {
	return object{"id": id, "data": data, "from": object{"id": 200}, "message": server.Message(-5, telegramtest.BotID, "May I?")}
}

func TestEveryTapIsAnswered(t *testing.T) {
	server := telegramtest.Start(t)
	server.Fail("answerCallbackQuery", failure{Code: 400, Description: "Bad Request: query is too old"})
	taps := append([]string{"y:abc", "n:def", "y:", "other"}, strings.Split("abcdefghij", "")...)
	for _, data := range taps {
		server.Push("callback_query", tap(server, "q"+data, data))
	}
	c := connect(t, settings(server))
	testenv.Eventually(t, "all are answered", func() bool { return len(server.Requests("answerCallbackQuery")) == len(taps) })
	for i, answer := range server.Requests("answerCallbackQuery") {
		expect.Equal(t, answer.Param("callback_query_id"), "q"+taps[i])
	}
	expect.Equal(t, len(c.Messages()), 2)
	m := c.NextMessage()
	expect.Equal(t, []any{m.ConversationID, m.SenderID, *m.Approval}, []any{"-5", "200", abi.Approval{Handle: "abc", Allow: true}})
	expect.Equal(t, *c.NextMessage().Approval, abi.Approval{Handle: "def"})
}
