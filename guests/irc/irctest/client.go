package irctest

import (
	"bufio"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Client is a person on the server. Methods that wait discard the lines before the one that they want, and fail
// the test after testenv.Timeout.
type Client struct {
	t      testing.TB
	conn   net.Conn
	reader *bufio.Reader
}

// Message is a PRIVMSG that a client received.
type Message struct{ From, To, Text string }

// Connect returns a client that the server has welcomed.
func (s *Server) Connect(t testing.TB, nick string) *Client {
	t.Helper()
	conn, err := s.dial()
	testenv.Check(t, err)
	c := NewClient(t, conn)
	c.Send("PASS :"+s.Password, "NICK "+nick, "USER test 0 * :Test")
	c.WaitFor(" 001 ")
	return c
}

// NewClient speaks lines on any connection, so a test can also play a server.
func NewClient(t testing.TB, conn net.Conn) *Client {
	t.Cleanup(func() { conn.Close() })
	return &Client{t: t, conn: conn, reader: bufio.NewReader(conn)}
}

// Send writes lines as they are.
func (c *Client) Send(lines ...string) {
	c.t.Helper()
	_, err := c.conn.Write([]byte(strings.Join(lines, "\r\n") + "\r\n"))
	testenv.Check(c.t, err)
}

// Join returns once the client is in the channel.
func (c *Client) Join(channel string) {
	c.t.Helper()
	c.Send("JOIN " + channel)
	c.WaitFor(" 366 ")
}

// Say sends text to a channel or a nick.
func (c *Client) Say(target, text string) {
	c.t.Helper()
	c.Send("PRIVMSG " + target + " :" + text)
}

// WaitFor returns the next line that contains the text.
func (c *Client) WaitFor(text string) string {
	c.t.Helper()
	testenv.Check(c.t, c.conn.SetReadDeadline(time.Now().Add(testenv.Timeout)))
	for {
		line, err := c.reader.ReadString('\n')
		if err != nil {
			c.t.Fatalf("waiting for a line with %q: %v", text, err)
		}
		line = strings.TrimRight(line, "\r\n")
		if strings.Contains(line, text) {
			return line
		}
		if token, ok := strings.CutPrefix(line, "PING "); ok {
			c.Send("PONG " + token)
		}
	}
}

// NextMessage waits for a PRIVMSG.
func (c *Client) NextMessage() Message {
	c.t.Helper()
	source, rest, _ := strings.Cut(c.WaitFor(" PRIVMSG "), " PRIVMSG ")
	from, _, _ := strings.Cut(strings.TrimPrefix(source, ":"), "!")
	to, text, _ := strings.Cut(rest, " ")
	return Message{From: from, To: to, Text: strings.TrimPrefix(text, ":")}
}
