package main

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/internal/settingstest"
	"github.com/bulkhead-host/bulkhead/guests/slack/slacktest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

type failure = slacktest.Failure

const mention = "<@" + slacktest.BotID + ">"

func settings(server *slacktest.Server, mode string) connectortest.Settings {
	s := connectortest.Settings{Config: server.Config(), Secrets: slacktest.Secrets()}
	s.Config["mode"] = mode
	return s
}

// run starts a connection, and at the end fails the test if its guest saw a credential.
func run(t *testing.T, s connectortest.Settings) *connectortest.Connection {
	c := connectortest.Build(t, ".").Start(t, s)
	t.Cleanup(func() {
		for _, secret := range []string{slacktest.Confidential, slacktest.BotToken, slacktest.AppToken, slacktest.SigningSecret} {
			if c.Saw(secret) {
				t.Errorf("the guest saw %s", secret)
			}
		}
	})
	return c
}

func start(t *testing.T) (*connectortest.Connection, *slacktest.Server) {
	server := slacktest.Start(t)
	c := run(t, settings(server, "socket"))
	c.WaitStatus(abi.Running)
	return c, server
}

func texts(c *connectortest.Connection) (all []string) {
	for _, m := range c.Messages() {
		all = append(all, m.Text)
	}
	return all
}

func TestConformance(t *testing.T) {
	for _, mode := range []string{"socket", "webhook"} {
		t.Run(mode, func(t *testing.T) {
			connectortest.Build(t, ".").Conform(t, func(t *testing.T) connectortest.Chat { return chat(t, mode) })
		})
	}
}

func chat(t *testing.T, mode string) connectortest.Chat {
	server, read := slacktest.Start(t), 0
	deliver := func(c *connectortest.Connection, p slacktest.Payload) {
		if mode == "socket" {
			server.Push(p)
		} else {
			expect.Equal(t, c.Webhook(p.Request(c.HookURL())).Status, 200)
		}
	}
	return connectortest.Chat{
		Settings: settingstest.Pasted(settings(server, mode)), Replays: mode == "socket",
		Say: func(c *connectortest.Connection, text string) {
			deliver(c, slacktest.Event(server.Message("D1", "U1", text)))
		},
		Next: func() connectortest.Shown {
			read++
			shown := server.WaitSent(read)[read-1]
			return connectortest.Shown{Text: shown.Text, File: shown.File, Pings: shown.Pings}
		},
		Decide: func(c *connectortest.Connection, _ connectortest.Shown, allow bool) {
			deliver(c, server.Click(server.WaitSent(read)[read-1], "U1", map[bool]string{true: "Approve", false: "Deny"}[allow]))
		},
		Share: func(c *connectortest.Connection, name string, data []byte) {
			message := server.Message("D1", "U1", "")
			message["subtype"], message["files"] = "file_share", []object{server.AddFile(name, "application/octet-stream", data)}
			deliver(c, slacktest.Event(message))
		},
		Mention: mention,
		Forward: func(c *connectortest.Connection, author, text string) {
			message := server.Message("C1", "U1", "")
			message["attachments"] = []object{slacktest.Share(author, strings.ReplaceAll(escape(text), escape(mention), mention))}
			deliver(c, slacktest.Event(message))
		},
		Uncarried: func(c *connectortest.Connection) {
			message := server.Message("C1", "U1", "")
			message["files"] = []object{{"id": "F0", "mode": "hidden_by_limit"}}
			deliver(c, slacktest.Event(message))
		},
		Thread: func(c *connectortest.Connection, texts []string) {
			for _, message := range newThread(server, texts...) {
				if deliver(c, slacktest.Event(message)); mode == "webhook" {
					server.Remember(message)
				}
			}
		},
	}
}

func TestAMentionIsOneMessage(t *testing.T) {
	c, server := start(t)
	message := object{"type": "message", "channel": "C1", "user": "U1", "ts": "1700000000.000100", "text": "<@U0BOT> hi"}
	again := maps.Clone(message)
	again["type"] = "app_mention"
	server.Push(slacktest.Event(message))
	server.Push(slacktest.Event(again))
	server.WaitAcknowledged()
	expect.Equal(t, c.Messages(), []abi.Message{{
		MessageID: "1700000000.000100", ConversationID: "C1", SenderID: "U1", Text: "@mybot hi", Addressed: new(true), SentAt: 1700000000000,
	}})
}

func TestAcknowledgedOnlyOnceStored(t *testing.T) {
	c, server := start(t)
	end := c.Outage(func() { server.Push(slacktest.Event(server.Message("D1", "U1", "one"))) })
	expect.Equal(t, server.Unacknowledged(), 1)
	// The acknowledgement is lost with the socket, so Slack sends the event again.
	server.CloseSocket(0)
	server.Push(slacktest.Event(server.Message("D1", "U1", "two")))
	end()
	server.WaitAcknowledged()
	expect.Equal(t, texts(c), []string{"one", "two"})
	expect.Equal(t, server.Sockets(), 2)
}

func TestARefreshUnderTrafficLosesNothing(t *testing.T) {
	c, server := start(t)
	var want []string
	for i := range 30 {
		if i == 10 {
			server.Write(`{"type":"disconnect","reason":"refresh_requested"}`)
		}
		want = append(want, fmt.Sprint(i))
		server.Push(slacktest.Event(server.Message("D1", "U1", want[i])))
	}
	server.WaitAcknowledged()
	expect.Equal(t, texts(c), want)
	expect.Equal(t, server.Sockets(), 2)
}

func TestADisconnectBeforeHello(t *testing.T) {
	server := slacktest.Start(t)
	server.Greet(object{"type": "disconnect", "reason": "too_many_websockets"})
	c := run(t, settings(server, "socket"))
	expect.Contains(t, c.WaitStatus(abi.Failing).Error, "too_many_websockets")
	expect.Equal(t, c.WaitStatus(abi.Running).Detail, "Connected as @mybot in Test.")
	expect.Equal(t, []int{server.Sockets(), len(server.Requests(connect))}, []int{2, 2})
}

func TestAnEventThatIsTooLargeIsAcknowledged(t *testing.T) {
	c, server := start(t)
	large := slacktest.Command("D1", "U1", strings.Repeat("a", 5<<20))
	server.Push(large)
	server.Push(slacktest.Event(server.Message("D1", "U1", "after")))
	server.WaitAcknowledged()
	expect.Equal(t, texts(c), []string{"after"})
}

func TestBadSecretsAreNamed(t *testing.T) {
	for name, mode := range map[string]string{"bot_token": "socket", "app_token": "socket", "signing_secret": "webhook"} {
		s := settings(slacktest.Start(t), mode)
		s.Secrets[name] = ""
		expect.Contains(t, fmt.Sprint(connectortest.Build(t, ".").Check(s)), `"`+name+`" is required`)
		if s.Secrets[name] = "not-the-token"; mode == "socket" {
			status := run(t, s).WaitStatus(abi.Failing)
			expect.Contains(t, status.Error, "does not accept the "+name)
			expect.Contains(t, status.Detail, "Stopped")
		}
	}
}

func TestSwappedTokensAreNamed(t *testing.T) {
	s := settings(slacktest.Start(t), "socket")
	s.Secrets["bot_token"], s.Secrets["app_token"] = slacktest.AppToken, slacktest.BotToken
	status := run(t, s).WaitStatus(abi.Failing)
	expect.Contains(t, status.Error, "the bot_token is another kind of token")
	expect.Contains(t, status.Detail, "Stopped")
}

func TestOnlyALastingRefusalOfASocketStopsTheConnection(t *testing.T) {
	server := slacktest.Start(t)
	server.Fail(connect, failure{Error: "migration_in_progress"})
	run(t, settings(server, "socket")).WaitStatus(abi.Running)
	server.Fail(connect, failure{Error: "team_disabled"})
	expect.Contains(t, run(t, settings(server, "socket")).WaitStatus(abi.Failing).Detail, "Stopped")
}

func TestWebhookMode(t *testing.T) {
	server := slacktest.Start(t)
	c := run(t, settings(server, "webhook"))
	c.WaitStatus(abi.Running)
	post := func(p slacktest.Payload) abi.Response { return c.Webhook(p.Request(c.HookURL())) }
	challenge := slacktest.Payload{Body: object{"type": "url_verification", "token": slacktest.Confidential, "challenge": "3eZbrw1a"}}
	expect.Equal(t, string(post(challenge).Body), "3eZbrw1a")

	event := slacktest.Event(server.Message("D1", "U1", "hello"))
	forged := event.Request(c.HookURL())
	forged.Header.Set("X-Slack-Signature", challenge.Request(c.HookURL()).Header.Get("X-Slack-Signature"))
	expect.Equal(t, c.Webhook(forged).Status, 401)
	end := c.Outage(func() { expect.Equal(t, []int{post(event).Status, post(event).Status}, []int{503, 503}) })
	end()
	expect.Equal(t, []int{post(event).Status, post(event).Status}, []int{200, 200})

	c.Send(abi.Outgoing{ConversationID: "D1", Text: "May I?", Prompt: "ABCD2345"})
	post(slacktest.Command("C1", "U1", "session 7"))
	post(server.Click(server.WaitSent(1)[0], "U2", "Deny"))
	expect.Equal(t, texts(c), []string{"hello", "session 7", ""})
	expect.Equal(t, c.Messages()[1].Command, &abi.Command{Name: "session", Arguments: "7"})
	expect.Equal(t, []any{c.Messages()[2].SenderID, c.Messages()[2].Approval}, []any{"U2", &abi.Approval{Handle: "ABCD2345"}})
	expect.Equal(t, []any{server.Sockets(), c.Saw("block_actions")}, []any{0, true})
}
