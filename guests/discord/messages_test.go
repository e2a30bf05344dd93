package main

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/discord/discordtest"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/internal/settingstest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestConformance(t *testing.T) {
	connectortest.Build(t, ".").Conform(t, func(t *testing.T) connectortest.Chat {
		server, read := discordtest.Start(t), 0
		return connectortest.Chat{
			Settings: settingstest.Pasted(settings(server)), Replays: true,
			Say: func(_ *connectortest.Connection, text string) { say(server, text) },
			Next: func() connectortest.Shown {
				read++
				shown := server.WaitSent(read)[read-1]
				return connectortest.Shown{Text: shown.Text, File: shown.File, Pings: shown.Pings, Flaw: shown.Flaw}
			},
			Decide: func(_ *connectortest.Connection, _ connectortest.Shown, allow bool) {
				server.Click(server.WaitSent(read)[read-1], "7", map[bool]string{true: "Approve", false: "Deny"}[allow])
			},
			Share: func(_ *connectortest.Connection, name string, data []byte) {
				message := server.Message(direct, "7", "")
				server.Attach(message, name, data)
				server.Dispatch("MESSAGE_CREATE", message)
			},
			Mention: mention,
			Reply: func(_ *connectortest.Connection, author, quoted, text string) {
				message := server.Message(general, "7", text)
				discordtest.Reply(message, othersMessage(server, author, quoted))
				server.Dispatch("MESSAGE_CREATE", message)
			},
			Forward: func(_ *connectortest.Connection, author, text string) {
				message := server.Message(general, "7", "")
				discordtest.Forward(message, othersMessage(server, author, text))
				server.Dispatch("MESSAGE_CREATE", message)
			},
			Uncarried: func(*connectortest.Connection) { post(server, general, object{"activity": object{"type": 1}}) },
			Thread: func(_ *connectortest.Connection, texts []string) {
				server.StartThread(post(server, general, object{"content": texts[0]}))
				for _, text := range texts[1:] {
					post(server, thread, object{"content": text})
				}
			},
		}
	})
}

func TestReceiving(t *testing.T) {
	c, server := start(t)
	push := func(channel string, fields object) {
		message := server.Message(channel, "7", "x")
		maps.Copy(message, fields)
		server.Dispatch("MESSAGE_CREATE", message)
	}
	for _, ignored := range []object{{"type": 7}, {"webhook_id": "5"}, {"author": object{"id": "8", "bot": true}}, {"content": 5}} {
		push(general, ignored)
	}
	// The first message must survive a channel lookup that fails.
	server.Fail("channel", failure{Status: 500})
	bot := object{"id": discordtest.BotID, "username": "mybot"}
	for _, test := range []struct {
		channel string
		fields  object
		want    []any
	}{
		{thread, object{}, []any{general, thread, "x", false, false}},
		{general, object{"content": "<@4242> new", "mentions": []object{bot}}, []any{general, "", "@mybot new", true, true}},
		{general, object{"content": "ask <@!4242>", "mentions": []object{bot}}, []any{general, "", "ask @mybot", true, false}},
		{general, object{"type": 19, "referenced_message": object{"id": "9", "author": bot}}, []any{general, "", "x", true, false}},
		{"99", object{"content": "/stop"}, []any{"99", "", "/stop", true, true}},
	} {
		push(test.channel, test.fields)
		m := c.NextMessage()
		expect.Equal(t, []any{m.ConversationID, m.ThreadID, m.Text, *m.Addressed, m.Command != nil}, test.want)
	}
}

func TestAnInteractionIsAnsweredOnceStored(t *testing.T) {
	c, server := start(t)
	c.Send(abi.Outgoing{ConversationID: general, ThreadID: thread, Text: strings.Repeat("a", 2500), Prompt: "ABCD2345"})
	shown := server.WaitSent(2)
	expect.Equal(t, len(shown[0].Buttons), 0)
	// Wait until the gateway's echoes of the prompt are committed, so that the outage affects only the click.
	say(server, "caught up")
	c.NextMessage()

	end := c.Outage(func() { server.Click(shown[1], "8", "Approve") })
	expect.Equal(t, len(server.Requests("answer")), 0)
	end()
	m := c.NextMessage()
	expect.Equal(t, []any{m.ConversationID, m.ThreadID, m.SenderID, m.Approval}, []any{general, thread, "8", &abi.Approval{Handle: "ABCD2345", Allow: true}})
	server.Command(direct, "7", "session 3")
	expect.Equal(t, c.NextMessage().Command, &abi.Command{Name: "session", Arguments: "3"})
	testenv.Eventually(t, "both are answered", func() bool { return len(server.Requests("answer")) == 2 && len(server.Requests("command")) == 1 })
	expect.Equal(t, c.Saw("INTERACTION_CREATE"), true)
	command := server.Requests("command")[0].JSON
	expect.Equal(t, fmt.Sprint(command["integration_types"], command["contexts"]), "[0] [0 1]")
}

func TestAThreadMustBeInItsConversation(t *testing.T) {
	c, server := start(t)
	for _, to := range [][2]string{{discordtest.OtherChannel, thread}, {"2", general}, {general + "/messages/1", ""}, {"99", ""}} {
		expect.Equal(t, c.Send(abi.Outgoing{ConversationID: to[0], ThreadID: to[1], Text: "x"}).Outcome, connectortest.Failed)
	}
	c.Send(abi.Outgoing{ConversationID: general, ThreadID: thread, ReplyTo: "5", Text: "x"})
	expect.Equal(t, server.WaitSent(1)[0].Channel, thread)
	expect.Equal[any](t, server.Requests("send")[1].JSON["message_reference"], object{"message_id": "5", "fail_if_not_exists": false})
}

func TestOutcomes(t *testing.T) {
	c, server := start(t)
	for scripted, want := range map[failure]connectortest.Outcome{
		{Status: 429, Message: "You are being rate limited.", RetryAfter: 1.5}: connectortest.Retry,
		{Status: 403, Code: 50013, Message: "Missing Permissions"}:             connectortest.Failed,
		{Status: 502}:         connectortest.Retry,
		{AfterApplying: true}: connectortest.Unknown,
	} {
		server.Fail("send", scripted)
		result := c.Send(abi.Outgoing{ConversationID: general, Text: "hi"})
		expect.Equal(t, []any{result.Outcome, result.RetryAfter}, []any{want, time.Duration(scripted.RetryAfter * float64(time.Second))})
		expect.Contains(t, result.Reason, scripted.Message)
	}
	expect.Equal(t, len(server.WaitSent(1)), 1)
}

func TestAUsedUpRateLimitIsNotTriedAgain(t *testing.T) {
	c, server := start(t)
	// Each instance of the guest has its own cache of rate limits.
	var result connectortest.Result
	sent := 0
	for ; sent < 8; sent++ {
		server.Fail("send", failure{ResetAfter: 3600.5})
		if result = c.Send(abi.Outgoing{ConversationID: general, Text: "hi"}); result.Outcome != connectortest.Sent {
			break
		}
	}
	expect.Equal(t, []any{result.Outcome, result.RetryAfter.Round(time.Hour), len(server.Requests("send"))}, []any{connectortest.Retry, time.Hour, sent})
	expect.Equal(t, c.Send(abi.Outgoing{ConversationID: discordtest.OtherChannel, Text: "hi"}).Outcome, connectortest.Sent)
	expect.Equal(t, c.Act(abi.Action{Name: abi.ActionTyping, ConversationID: general}).Outcome, connectortest.Sent)
}

func TestActions(t *testing.T) {
	c, server := start(t)
	id := c.Send(abi.Outgoing{ConversationID: general, Text: "May I?", Prompt: "ABCD2345"}).MessageIDs[0]
	act := func(name, text string) connectortest.Outcome {
		return c.Act(abi.Action{Name: name, ConversationID: general, MessageID: id, Text: text}).Outcome
	}
	expect.Equal(t, act(abi.ActionReact, "#\ufe0f\u20e3"), connectortest.Sent)
	expect.Equal(t, server.Requests("react")[0].PathValue("emoji"), "#\ufe0f\u20e3")
	expect.Equal(t, act(abi.ActionEdit, "Approved."), connectortest.Sent)
	expect.Equal[any](t, server.Requests("edit")[0].JSON["components"], []any{})
	expect.Equal(t, act(abi.ActionEdit, strings.Repeat("a", 2001)), connectortest.Failed)
	expect.Equal(t, []any{act(abi.ActionDelete, ""), act(abi.ActionDelete, ""), act(abi.ActionEdit, "gone")}, []any{connectortest.Sent, connectortest.Sent, connectortest.Failed})
}
