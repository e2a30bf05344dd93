package main

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func connect(t *testing.T, server *irctest.Server, password string) *connectortest.Connection {
	return connectortest.Build(t, ".").Start(t, settings(server, password))
}

func settings(server *irctest.Server, password string) connectortest.Settings {
	return connectortest.Settings{
		Config:  map[string]any{"server": server.Addr, "tls": server.CA != "", "nick": "bot", "channels": []string{"#Test", "other"}},
		Secrets: map[string]string{"server_password": password},
		CA:      server.CA,
	}
}

// joinTestChannel puts alice into #test, which makes her its operator, and then the bot.
func joinTestChannel(t *testing.T, options irctest.Options) (*connectortest.Connection, *irctest.Client) {
	connectortest.Build(t, ".")
	server := irctest.Start(t, options)
	alice := server.Connect(t, "Alice")
	alice.Join("#test")
	c := connect(t, server, server.Password)
	expect.Equal(t, c.WaitStatus(abi.Running).Detail, "Connected as bot.")
	return c, alice
}

func say(t *testing.T, c *connectortest.Connection, target, text string) {
	t.Helper()
	if result := c.Send(abi.Outgoing{ConversationID: target, Text: text}); result.Outcome != connectortest.Sent {
		t.Fatalf("not sent: %+v", result)
	}
}

func TestBothWays(t *testing.T) {
	for name, options := range map[string]irctest.Options{"plain": {Password: "two words here"}, "tls": {TLS: true}} {
		t.Run(name, func(t *testing.T) {
			c, alice := joinTestChannel(t, options)
			alice.Say("#test", "bot: hello")
			m := c.NextMessage()
			expect.Equal(t, [3]string{m.ConversationID, m.SenderID, m.Text}, [3]string{"#test", "alice", "bot: hello"})
			expect.Equal(t, [3]bool{*m.Addressed, m.Private, *m.SenderVerified}, [3]bool{true, false, false})
			say(t, c, m.ConversationID, "**Hi**, see [this](https://example.com)")
			expect.Equal(t, alice.NextMessage(), irctest.Message{From: "bot", To: "#test", Text: "\x02Hi\x02, see this (https://example.com)"})

			alice.Say("bot", "psst")
			m = c.NextMessage()
			expect.Equal(t, [2]bool{*m.Addressed, m.Private}, [2]bool{true, true})
			say(t, c, m.ConversationID, "> psst")
			expect.Equal(t, alice.NextMessage(), irctest.Message{From: "bot", To: "Alice", Text: "> psst"})
		})
	}
}

func TestWrongServerPasswordStopsTheConnection(t *testing.T) {
	server := irctest.Start(t, irctest.Options{})
	for password, cause := range map[string]string{"not-the-password": "refused the server password", "": "asks for a password"} {
		status := connect(t, server, password).WaitStatus(abi.Failing)
		expect.Contains(t, status.Error, cause)
		expect.Contains(t, status.Detail, "Stopped")
	}
}

func TestNickInUse(t *testing.T) {
	connectortest.Build(t, ".")
	server := irctest.Start(t, irctest.Options{})
	squatter := server.Connect(t, "BOT")
	c := connect(t, server, server.Password)
	expect.Equal(t, c.WaitStatus(abi.Running).Detail, "Connected as bot1.")
	squatter.Say("bot1", "bot1: new")
	expect.Equal(t, *c.NextMessage().Command, abi.Command{Name: "new"})
}

func TestLongLinesArriveWhole(t *testing.T) {
	c, alice := joinTestChannel(t, irctest.Options{})
	text := strings.Repeat("я", 400)
	say(t, c, "#test", text+"\nend")
	joined := ""
	for m := alice.NextMessage(); m.Text != "end"; m = alice.NextMessage() {
		expect.Equal(t, utf8.ValidString(m.Text), true)
		joined += m.Text
	}
	expect.Equal(t, joined, text)
}

func TestAReplyStartsNoCommand(t *testing.T) {
	c, alice := joinTestChannel(t, irctest.Options{})
	say(t, c, "#test", "a\r\nQUIT :one\rPART #test\nNICK x&#13;&#10;QUIT\x00\n\x01VERSION\x01")
	for _, want := range []string{"a", "QUIT :one", "PART #test", "NICK x", "QUIT", "VERSION"} {
		expect.Equal(t, alice.NextMessage(), irctest.Message{From: "bot", To: "#test", Text: want})
	}
	for _, target := range []string{"#test :x\r\nQUIT", "#test,alice", "#test x", "$*", "#elsewhere"} {
		expect.Equal(t, c.Send(abi.Outgoing{ConversationID: target, Text: "x"}).Outcome, connectortest.Failed)
	}
	expect.Equal(t, c.Send(abi.Outgoing{ConversationID: "#test", Text: " \r\n"}).Outcome, connectortest.Failed)
}

func TestRefusalsReachTheOperator(t *testing.T) {
	c, alice := joinTestChannel(t, irctest.Options{})
	alice.Send("KICK #test bot :out")
	testenv.Eventually(t, "the kick shows", func() bool { return strings.Contains(c.Status().Detail, "Not in #Test: kicked (out)") })
	expect.Equal(t, c.Send(abi.Outgoing{ConversationID: "#test", Text: "x"}).Outcome, connectortest.Retry)

	say(t, c, "nobody", "x")
	testenv.Eventually(t, "the refusal is logged", func() bool {
		return slices.ContainsFunc(c.Log(), func(line string) bool { return strings.Contains(line, "401 bot nobody") })
	})
}

func TestTheLargestMessageRenders(t *testing.T) {
	c, _ := joinTestChannel(t, irctest.Options{})
	for _, unit := range []string{"Some **bold** prose, and then more of it, for the length of a usual line.\n\n", "[a](", "*a_ ", "> ", "я"} {
		parts, err := c.Render(abi.Outgoing{ConversationID: "#test", Text: strings.Repeat(unit, 256<<10/len(unit))})
		if err != nil || len(parts) < 500 {
			t.Errorf("%q: %d parts, %v", unit, len(parts), err)
		}
	}
}

func TestAPromptIsAnsweredByItsCode(t *testing.T) {
	c, alice := joinTestChannel(t, irctest.Options{})
	expect.Equal(t, c.Send(abi.Outgoing{ConversationID: "#test", Text: "May I?", Prompt: "ABCD2345"}).Outcome, connectortest.Sent)
	expect.Equal(t, alice.NextMessage().Text, "May I?")
	instruction := alice.NextMessage().Text
	quoted := strings.Split(instruction, `"`)
	for _, typed := range []string{instruction, quoted[1], strings.ToLower(`"` + quoted[3] + `".`)} {
		alice.Say("#test", typed)
	}
	expect.Equal(t, c.NextMessage().Approval, nil)
	expect.Equal(t, *c.NextMessage().Approval, abi.Approval{Handle: "ABCD2345", Allow: true})
	m := c.NextMessage()
	expect.Equal(t, [2]any{*m.Approval, *m.Addressed}, [2]any{abi.Approval{Handle: "ABCD2345"}, true})
}
