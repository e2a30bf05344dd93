// Package irctest runs a real IRC server, ngircd, on loopback for a test.
//
//	server := irctest.Start(t, irctest.Options{})
//	alice := server.Connect(t, "alice")
//	alice.Join("#test")
//	alice.Say("#test", "hello")
//	reply := alice.NextMessage()
package irctest

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/internal/servertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Options configure a server.
type Options struct {
	// Password is the server password. There is always one, so this has a default.
	Password string
	// TLS makes the server accept only TLS, with a self-signed certificate.
	TLS bool
}

// Server is a running ngircd. It gives every client a host name of 63 bytes, the longest allowed. A relayed line
// includes that name, so a test sees the cut if the bot leaves too little room for it.
type Server struct {
	// Addr is "127.0.0.1:port".
	Addr     string
	Password string
	// CA is the PEM certificate to trust, with TLS.
	CA string

	tls *tls.Config
}

const configuration = `[Global]
Name = irc.test
Info = test
AdminInfo1 = test
AdminInfo2 = test
AdminEMail = test@irc.test
MotdPhrase = test
Listen = 127.0.0.1
Password = %s
%s
[Limits]
MaxConnectionsIP = 0
MaxNickLength = 30
MaxPenaltyTime = 0
[Options]
CloakHost = a-host-name-of-sixty-three-bytes-the-longest-there-is.irc1.test
DNS = no
Ident = no
PAM = no
IncludeDir = %s
`

// Start runs a server until the test ends. Without ngircd the test is skipped.
func Start(t testing.TB, options Options) *Server {
	t.Helper()
	program, dir := testenv.Program(t, "ngircd"), t.TempDir()
	s := &Server{Addr: servertest.FreeAddress(t), Password: cmp.Or(options.Password, "irc-server-password")}
	_, port, _ := net.SplitHostPort(s.Addr)
	ports, secure := "Ports = "+port, ""
	if options.TLS {
		ports = ""
		secure = fmt.Sprintf("[SSL]\nPorts = %s\nCertFile = %s\nKeyFile = %s\n", port,
			filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"))
		s.CA, s.tls = writeCertificate(t, dir)
	}
	path := filepath.Join(dir, "ngircd.ini")
	testenv.Check(t, os.WriteFile(path, []byte(fmt.Sprintf(configuration, s.Password, ports, dir)+secure), 0o600))

	servertest.Serve(t, exec.CommandContext(t.Context(), program, "--nodaemon", "--passive", "--config", path), func() bool {
		conn, err := s.dial()
		return err == nil && conn.Close() == nil
	})
	return s
}

func (s *Server) dial() (net.Conn, error) {
	dialer := &net.Dialer{Timeout: testenv.Timeout}
	if s.tls != nil {
		return tls.DialWithDialer(dialer, "tcp", s.Addr, s.tls)
	}
	return dialer.Dial("tcp", s.Addr)
}

// writeCertificate puts package httptest's self-signed certificate for 127.0.0.1 into dir, as cert.pem and key.pem.
func writeCertificate(t testing.TB, dir string) (certificate string, trusting *tls.Config) {
	source := httptest.NewTLSServer(http.NotFoundHandler())
	defer source.Close()
	write := func(name, kind string, der []byte) []byte {
		encoded := pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
		testenv.Check(t, os.WriteFile(filepath.Join(dir, name), encoded, 0o600))
		return encoded
	}
	write("key.pem", "PRIVATE KEY", testenv.Must(x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey))(t))
	encoded := write("cert.pem", "CERTIFICATE", source.Certificate().Raw)
	return string(encoded), source.Client().Transport.(*http.Transport).TLSClientConfig
}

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
	c := NewClient(t, testenv.Must(s.dial())(t))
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
