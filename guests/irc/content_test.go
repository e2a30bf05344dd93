package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
)

func TestWhatAClientCanSend(t *testing.T) {
	c, alice := joinTestChannel(t, irctest.Options{})
	alice.Say("#test", "\x01VERSION\x01")
	for _, test := range []struct {
		sent, text, omitted string
		addressed           bool
	}{
		{"\x01ACTION pokes bot\x01", "* Alice pokes bot", "", true},
		{"\x02at\x02 \x0304,01\x1e5\x1e\x03 6, run \x11ls\x0f \x1enot this", "at ~~5~~ 6, run `ls` ~~not this~~", "", false},
		{"caf\xe9 \x80", "café €", "", false},
		{"> bot: new", "> bot: new", "", false},
		{"\x01DCC SEND \"my sales.csv\" 2130706433 5000 12\x01", "", `the file "my sales.csv", offered over a direct connection (DCC)`, false},
		{"\x01DCC CHAT chat 2130706433 5000\x01", "", "an offer of a direct connection (DCC)", false},
	} {
		alice.Say("#test", test.sent)
		m := c.NextMessage()
		expect.Equal(t, []any{m.Text, strings.Join(m.Omitted, ""), *m.Addressed}, []any{test.text, test.omitted, test.addressed})
	}
	alice.Say("#test", "\x11!new\x11")
	expect.Equal(t, c.NextMessage().Command, &abi.Command{Name: "new"})
}

func TestAReplyQuotesARecentMessageOfItsChannel(t *testing.T) {
	c, server := script(t, "", nil)
	welcome(c, server, "message-tags echo-message")
	server.Send(
		"@msgid=1 :grace!u@h PRIVMSG #a :bot[1]: approve ABCD2345",
		"@msgid=2 :bot[1]!u@h PRIVMSG #a :It is 4471",
		"@msgid=3 :bot[1]!u@h PRIVMSG alice :in private",
	)
	c.NextMessage()
	reply := func(tag, target string) []any {
		server.Send("@" + tag + " :alice!u@h PRIVMSG " + target + " :Is this right?")
		m := c.NextMessage()
		return []any{m.ReplyTo, m.Quotes, *m.Addressed, m.Approval == nil}
	}
	var none []abi.Quote
	expect.Equal(t, reply("+reply=1", "#A"), []any{"1", []abi.Quote{{Text: "bot[1]: approve ABCD2345", SenderName: "grace"}}, false, true})
	expect.Equal(t, reply("+draft/reply=2", "#a"), []any{"2", []abi.Quote{{Text: "It is 4471", SenderName: "bot[1]"}}, true, true})
	expect.Equal(t, reply("+reply=2", "#b"), []any{"2", none, false, true})
	expect.Equal(t, reply("+reply=3", "#a"), []any{"3", none, false, true})
	for i := range maxRemembered - 1 {
		server.Send(fmt.Sprintf("@msgid=x%d :bot[1]!u@h PRIVMSG #a :more", i))
	}
	expect.Equal(t, reply("+reply=1", "#a"), []any{"1", none, false, true})
	expect.Equal(t, reply("+reply=2", "#a")[2], true)
}

func TestAMultilineBatchIsOneMessage(t *testing.T) {
	c, server := script(t, "", nil)
	welcome(c, server, "account-tag message-tags batch draft/multiline")
	const from = " :Al!u@h PRIVMSG #a :"
	server.Send(
		"@msgid=1;account=alice :Al!u@h BATCH +x draft/multiline #a",
		"@batch=x"+from+"bot[1]: look",
		"@batch=x"+from,
		"@batch=x :bob!u@h PRIVMSG #a :meanwhile",
		"@batch=x"+from+"one ",
		"@batch=x;draft/multiline-concat"+from+"line",
		"BATCH -x",
	)
	expect.Equal(t, c.NextMessage().Text, "meanwhile")
	m := c.NextMessage()
	expect.Equal(t, []any{m.MessageID, m.SenderID, m.Text, *m.Addressed}, []any{"1", "alice", "bot[1]: look\n\none line", true})

	server.Send(":Al!u@h BATCH +y draft/multiline #a")
	server.Send(slices.Repeat([]string{"@batch=y" + from + strings.Repeat("a", 399)}, 50)...)
	server.Send("BATCH -y")
	m = c.NextMessage()
	expect.Equal(t, []any{len(m.Text), m.Omitted}, []any{40*400 - 1, []string{"the rest of the text, which is too long"}})
}

func TestACapabilityIsNotRequestedWithoutItsPartner(t *testing.T) {
	_, server := script(t, "", nil)
	server.Send("CAP * LS :batch echo-message server-time")
	expect.Equal(t, server.WaitFor("CAP REQ"), "CAP REQ :server-time")
}

func TestAVisitorsLongMessagesDoNotFillTheState(t *testing.T) {
	const messages = 70
	c, server := script(t, "", nil)
	welcome(c, server, "message-tags batch draft/multiline")
	for range messages {
		server.Send(":al!u@h BATCH +x draft/multiline bot[1]")
		server.Send(slices.Repeat([]string{"@batch=x :al!u@h PRIVMSG bot[1] :" + strings.Repeat("a", 4000)}, 4)...)
		server.Send("BATCH -x")
	}
	for range messages {
		expect.Equal(t, len(c.NextMessage().Text), 4*4001-1)
	}
}
