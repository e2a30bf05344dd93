package main

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func joinNetwork(t *testing.T, network *irctest.Network, state map[string][]byte) *connectortest.Connection {
	c := connectortest.Build(t, ".").Start(t, connectortest.Settings{State: state, Config: map[string]any{"server": network.Addr, "tls": false, "nick": "bot"}})
	c.WaitStatus(abi.Running)
	return c
}

// whisper has a person write in private, and returns the message.
func whisper(c *connectortest.Connection, p *irctest.Person) abi.Message {
	p.Say("bot", "psst")
	return c.NextMessage()
}

func hears(t *testing.T, p *irctest.Person, text string) {
	t.Helper()
	testenv.Eventually(t, "they have heard "+text, func() bool { return p.Heard() == text })
}

func notSent(t *testing.T, c *connectortest.Connection, conversation string, outcome connectortest.Outcome, reason string) {
	t.Helper()
	result := c.Send(abi.Outgoing{ConversationID: conversation, Text: "private"})
	expect.Equal(t, result.Outcome, outcome)
	expect.Contains(t, result.Reason, reason)
}

func TestAPrivateChatFollowsItsAccount(t *testing.T) {
	network := irctest.StartNetwork(t, irctest.Features{Accounts: true})
	c := joinNetwork(t, network, nil)
	expect.Equal(t, c.Account(), "127.0.0.1")
	alice := network.Arrive("Al", "Alice")
	hers := whisper(c, alice)
	expect.Equal(t, [3]string{hers.ConversationID, hers.SenderID, hers.SenderUsername}, [3]string{"account:alice", "alice", "alice"})

	// Bob takes her nick in the middle of a reply, and says nothing.
	bob := network.ArriveAfterNextLine("al", "bob")
	expect.Equal(t, c.Send(abi.Outgoing{ConversationID: hers.ConversationID, Text: "one\ntwo"}).Outcome, connectortest.Retry)
	hears(t, alice, "one")
	stranger := network.Arrive("alice", "")
	notSent(t, c, hers.ConversationID, connectortest.Retry, `logged in to the account "alice"`)
	expect.Equal(t, whisper(c, bob).ConversationID, "account:bob")
	if m := whisper(c, stranger); m.ConversationID == hers.ConversationID || m.ConversationID == "alice" || m.SenderUsername != "" {
		t.Errorf("a nick passes for the account: %+v", m)
	}

	// She is back under another nick, which the bot remembers over a restart.
	alice = network.Arrive("alice_", "ALICE")
	expect.Equal(t, whisper(c, alice).ConversationID, hers.ConversationID)
	c.Stop()
	c = joinNetwork(t, network, c.State())
	say(t, c, "account:Alice", "late")
	hears(t, alice, "late")
	impostor := network.Arrive("alice_", "")
	notSent(t, c, hers.ConversationID, connectortest.Retry, `logged in to the account "alice"`)

	// Under the nick that is her account's name, she is found before she speaks.
	notSent(t, c, "alice", connectortest.Failed, "account:alice")
	alice = network.Arrive("alice", "alice")
	say(t, c, hers.ConversationID, "found")
	hears(t, alice, "found")
	expect.Equal(t, bob.Heard()+stranger.Heard()+impostor.Heard(), "")
}

func TestWithoutALoginAPrivateChatEndsWithItsHolder(t *testing.T) {
	for name, features := range map[string]irctest.Features{
		"plain": {}, "monitor": {Monitor: true}, "accounts": {Accounts: true}, "accounts and monitor": {Accounts: true, Monitor: true},
	} {
		t.Run(name, func(t *testing.T) {
			network := irctest.StartNetwork(t, features)
			c := joinNetwork(t, network, nil)
			first := network.Arrive("Sam", "")
			chat := whisper(c, first).ConversationID
			say(t, c, chat, "yours")
			hears(t, first, "yours")
			expect.Equal(t, whisper(c, first).ConversationID, chat)

			second := network.Arrive("sam", "")
			notSent(t, c, chat, connectortest.Failed, "has left")
			next := whisper(c, second).ConversationID
			if next == chat {
				t.Fatalf("both have the conversation %s", chat)
			}
			say(t, c, next, "hello")
			hears(t, second, "hello")

			// The bot cannot know who came and went while it was away.
			c.Stop()
			c = joinNetwork(t, network, c.State())
			notSent(t, c, next, connectortest.Failed, "has left")
			if again := whisper(c, second).ConversationID; again == chat || again == next {
				t.Errorf("the conversation %s was given out again", again)
			}
			say(t, c, "nick:sam", "to whoever")
			hears(t, second, "hello|to whoever")
		})
	}
}

func TestWhatShowsThatANickHasANewHolder(t *testing.T) {
	c, server := script(t, "", nil)
	welcome(c, server, "")
	seen := map[string]bool{}
	for _, sign := range []string{"", ":sam!u@h QUIT :bye", ":sam!u@h NICK other", ":other!u@h NICK Sam", ":irc.test 731 * :ann,SAM"} {
		server.Send(sign, ":sam!u@h PRIVMSG bot[1] :hi")
		seen[c.NextMessage().ConversationID] = true
	}
	server.Send(":sam!u@elsewhere PRIVMSG bot[1] :hi", ":sam!u@elsewhere NICK SAM", ":SAM!u@elsewhere PRIVMSG bot[1] :hi")
	seen[c.NextMessage().ConversationID] = true
	expect.Equal(t, seen[c.NextMessage().ConversationID], true)
	expect.Equal(t, [2]any{len(seen), seen["sam"]}, [2]any{6, true})
}

func TestOnNgircdTheNextHolderOfANickGetsNothing(t *testing.T) {
	connectortest.Build(t, ".")
	server := irctest.Start(t, irctest.Options{})
	c := connect(t, server, server.Password)
	c.WaitStatus(abi.Running)
	alice := server.Connect(t, "alice")
	alice.Say("bot", "psst")
	hers := c.NextMessage().ConversationID
	alice.Send("NICK gone")
	alice.WaitFor(" NICK ")
	notSent(t, c, hers, connectortest.Failed, "has left")

	bob := server.Connect(t, "Alice")
	bob.Say("bot", "hello")
	his := c.NextMessage().ConversationID
	notSent(t, c, hers, connectortest.Failed, "has left")
	say(t, c, his, "welcome")
	expect.Equal(t, bob.NextMessage().Text, "welcome")
}
