package main

import (
	"net"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// script lets a test play the server, for what ngircd lacks: SASL and tags.
func script(t *testing.T, account string, state map[string][]byte) (*connectortest.Connection, *irctest.Client) {
	module := connectortest.Build(t, ".")
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	settings := connectortest.Settings{State: state, Config: map[string]any{
		"server": listener.Addr().String(), "tls": false, "nick": "bot[1]", "channels": []string{"#a"}, "account": account,
	}}
	if account != "" {
		settings.Secrets = map[string]string{"password": "sesame"}
	}
	c := module.Start(t, settings)
	expect.Equal(t, listener.SetDeadline(time.Now().Add(testenv.Timeout)), nil)
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	server := irctest.NewClient(t, conn)
	server.WaitFor("USER ")
	return c, server
}

func welcome(c *connectortest.Connection, server *irctest.Client, capabilities string) {
	server.Send("CAP * LS :" + capabilities)
	if capabilities != "" {
		server.WaitFor("CAP REQ :" + capabilities)
		server.Send("CAP * ACK :" + capabilities)
	}
	server.WaitFor("CAP END")
	server.Send(":irc.test 001 bot[1] :Welcome", ":irc.test 005 bot[1] STATUSMSG=@+ :are supported", ":bot[1]!u@h JOIN #a", "PONG :bulkhead")
	c.WaitStatus(abi.Running)
}

func offerSASL(t *testing.T, server *irctest.Client) {
	server.Send("PING :early", "CAP * LS * :multi-prefix account-tag", "CAP * LS :sasl=PLAIN,EXTERNAL")
	expect.Equal(t, server.WaitFor(""), "PONG :early")
	expect.Equal(t, server.WaitFor(""), "CAP REQ :account-tag sasl")
	server.Send("CAP * ACK :account-tag sasl")
	expect.Equal(t, server.WaitFor(""), "AUTHENTICATE PLAIN")
	server.Send("AUTHENTICATE +")
	// The example in the IRCv3 SASL specification.
	expect.Equal(t, server.WaitFor(""), "AUTHENTICATE amlsbGVzAGppbGxlcwBzZXNhbWU=")
}

func TestSASL(t *testing.T) {
	c, server := script(t, " jilles\n", nil)
	offerSASL(t, server)
	server.Send("903 bot[1] :SASL authentication successful")
	expect.Equal(t, server.WaitFor(""), "CAP END")
	server.Send("001 bot[1] :Welcome", "473 bot[1] #a :Invite only", "PONG :bulkhead")
	expect.Equal(t, server.WaitFor(""), "JOIN #a")
	expect.Equal(t, c.WaitStatus(abi.Running).Detail, "Connected as bot[1]. Not in #a: Invite only.")
}

func TestSASLWithoutPasswordsIsExplained(t *testing.T) {
	c, server := script(t, "jilles", nil)
	server.Send("CAP * LS :sasl=EXTERNAL")
	expect.Contains(t, c.WaitStatus(abi.Failing).Error, "only EXTERNAL")
}

func TestPermanentRefusals(t *testing.T) {
	for reply, cause := range map[string]string{
		"904 * :SASL authentication failed": `refused the login to the account "jilles"`,
		"001 bot[1] :Welcome":               "no SASL login",
		"464 * :Password incorrect":         "asks for a password",
		"465 * :Spam":                       "banned the bot: Spam",
		"432 * bot[1] :Erroneous nickname":  "refuses the nick",
	} {
		c, server := script(t, "jilles", nil)
		offerSASL(t, server)
		server.Send(reply)
		status := c.WaitStatus(abi.Failing)
		expect.Contains(t, status.Error, cause)
		expect.Contains(t, status.Detail, "Stopped")
	}
}

func TestANickCannotPassForAnAccount(t *testing.T) {
	c, server := script(t, "", nil)
	welcome(c, server, "account-tag message-tags server-time")
	server.Send(`@account=alice;msgid=a\sb;time=2020-01-01T00:00:00.500Z :Al!u@h PRIVMSG #a :one`, ":alice!u@h PRIVMSG #a :two")
	m := c.NextMessage()
	expect.Equal(t, [4]any{m.SenderID, *m.SenderVerified, m.MessageID, m.SentAt}, [4]any{"alice", true, "a b", int64(1577836800500)})
	m = c.NextMessage()
	expect.Equal(t, [2]any{m.SenderID, *m.SenderVerified}, [2]any{"~alice", false})

	// The nick keeps its "~" later too, on a server of the network that has no account-tag.
	c, server = script(t, "", c.State())
	welcome(c, server, "")
	server.Send("@account=alice :alice!u@h PRIVMSG #a :three")
	m = c.NextMessage()
	expect.Equal(t, [2]any{m.SenderID, *m.SenderVerified}, [2]any{"~alice", false})
}

func TestReceivedText(t *testing.T) {
	c, server := script(t, "", nil)
	welcome(c, server, "")
	server.Send(
		":a!u@h NOTICE #a :notice", ":a!u@h PRIVMSG bot[1] :\x01VERSION\x01", ":BOT{1}!u@h PRIVMSG #a :echo",
		":irc.test PRIVMSG bot[1] :server", ":a!u@h PRIVMSG $* :broadcast", "PRIVMSG", "@", ":",
	)
	for _, test := range []struct {
		line, conversation, text string
		addressed                bool
	}{
		{"#A[ :same", "#a{", "same", false},
		{"#A[ :same", "#a{", "same", false},
		{"BOT{1} hi", "a", "hi", true},
		{"@#a :ask BOT{1}?", "@#a", "ask BOT{1}?", true},
		{"#a :robot[1]", "#a", "robot[1]", false},
		{"#a :\x01ACTION waves\x01", "#a", "* A waves", false},
		{"#a :caf\xe9 \x80\x9f я", "#a", "café €Ÿ я", false},
		{"#a :\x02b\x0f \x0304,125 \x03,1 \x033,x \x04ff00AAc", "#a", "b 5 ,1 ,x c", false},
	} {
		server.Send(":A!u@h PRIVMSG " + test.line)
		m := c.NextMessage()
		expect.Equal(t, [3]any{m.ConversationID, m.Text, *m.Addressed}, [3]any{test.conversation, test.text, test.addressed})
	}
	server.Send(":irc.test 005 bot[1] CASEMAPPING=ascii :are supported", ":a!u@h PRIVMSG #A[ :bot{1}")
	m := c.NextMessage()
	expect.Equal(t, [2]any{m.ConversationID, *m.Addressed}, [2]any{"#a[", false})
	server.Send(":irc.test 005 bot[1] -CASEMAPPING :are supported", ":^A[!u@h PRIVMSG bot[1] :hi", ":a!u@h PRIVMSG #a~ :hi")
	expect.Equal(t, [2]any{c.NextMessage().SenderID, c.NextMessage().ConversationID}, [2]any{"^a{", "#a^"})
}

func TestCommandsAndApprovals(t *testing.T) {
	c, server := script(t, "", nil)
	welcome(c, server, "")
	for text, want := range map[string]any{
		"/new":                      abi.Command{Name: "new"},
		"!new":                      abi.Command{Name: "new"},
		"bot[1]: new idea":          nil,
		"BOT[1]: Session  2":        abi.Command{Name: "session", Arguments: "2"},
		"bot[1], /stop":             abi.Command{Name: "stop"},
		"approve abc123":            abi.Approval{Handle: "ABC123", Allow: true},
		"bot[1]: DENY ABC123":       abi.Approval{Handle: "ABC123"},
		"!Approve 123456":           abi.Approval{Handle: "123456", Allow: true},
		"/deny 1234567890abcdef":    abi.Approval{Handle: "1234567890ABCDEF"},
		"stop":                      nil,
		"/usr/bin":                  nil,
		"other: new":                nil,
		"bot[1]: hello":             nil,
		"deny everything":           nil,
		"approve abc12":             nil,
		"approve abc-123":           nil,
		"approve 1234567890abcdefg": nil,
		"approve abc123 please":     nil,
	} {
		server.Send(":a!u@h PRIVMSG #a :" + text)
		var got any
		if m := c.NextMessage(); m.Command != nil {
			got = *m.Command
		} else if m.Approval != nil {
			got = *m.Approval
		}
		if got != want {
			t.Errorf("%q gives %+v, want %+v", text, got, want)
		}
	}
}
