// Command irc is the connector for IRC networks. docs/connectors/irc.md is its manual.
//
// The host holds the socket, passes in one line at a time, and writes the lines that contain a password. Each call
// loads the session from volatile state. Start reading at socket.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

func init() {
	sdk.Register(sdk.Connector{Open: open, Socket: socket, Timer: timer, Render: render, Send: send})
}

func main() {}

const (
	// The server has this long to welcome the bot, and then to answer each ping.
	replyTimeout = 2 * time.Minute
	watchTimer   = "watch"
)

func open(c *sdk.Call, _ sdk.Open) error {
	s := loadSession(c)
	switch {
	case s.config.Account != "" && !c.HasSecret("password"):
		return sdk.Permanent("the account %q has no password; enter it, or clear the account", s.config.Account)
	case s.config.Account == "" && c.HasSecret("password"):
		return sdk.Permanent("an account password is set but no account; name the account, or enter it as the server password")
	}
	// Ids mean nothing on another network. The port is left out, since one server has several.
	server := strings.ToLower(strings.TrimSpace(s.config.Server))
	c.Account(server[:max(strings.LastIndexByte(server, ':'), 0)])
	c.OpenSocket(sdk.Target{Endpoint: "server"})
	c.SetTimer(watchTimer, replyTimeout)
	c.Starting("Connecting to " + s.config.Server)
	return nil
}

func socket(c *sdk.Call, event sdk.SocketEvent) error {
	s := loadSession(c)
	defer s.save()
	switch event.Event {
	case sdk.SocketOpened:
		s.register()
	case sdk.SocketMessage:
		s.AwaitingPong = false
		return s.handle(parseLine(string(event.Data)))
	case sdk.SocketClosed:
		if s.Nick != "" && !s.Welcomed && !s.config.TLS {
			return fmt.Errorf("%w; if this port expects TLS, turn TLS on", event.Error)
		}
	}
	return nil
}

func (s *session) handle(l line) error {
	switch l.command {
	case "PING":
		s.call.Write("PONG :" + l.param(0))
	case "PRIVMSG":
		if !s.addToBatch(l) {
			s.receive(l)
		}
	case "BATCH":
		s.trackBatch(l)
	case "NICK":
		if s.isSelf(l.nick()) {
			s.Nick = l.param(0)
			s.reportStatus()
		}
		s.trackPeople(l)
	case rplISupport:
		s.readISupport(l)
	case errPasswordMismatch:
		return s.passwordRefused()
	case errBanned:
		return sdk.Permanent("the server has banned the bot: %s", l.last())
	case "ERROR":
		return s.closedByServer(l.last())
	default:
		if !s.Welcomed {
			return s.handleRegistration(l)
		}
		if !s.readWhois(l) && !s.trackPeople(l) {
			s.trackChannels(l)
		}
	}
	return nil
}

// timer detects a dead connection, and retries any channels and the nick that the bot does not have.
func timer(c *sdk.Call, id string) error {
	s := loadSession(c)
	defer s.save()
	switch {
	case id == lookTimer:
		s.lookAgain()
		return nil
	case !s.Welcomed:
		return errors.New("the server did not welcome the bot within two minutes; check the port and the TLS setting")
	case s.AwaitingPong:
		return errors.New("the server stopped answering")
	}
	if !s.isSelf(s.config.Nick) {
		c.Write("NICK " + s.config.Nick)
	}
	s.join()
	s.AwaitingPong = true
	c.SetTimer(watchTimer, replyTimeout)
	return nil
}

// reportStatus tells the operator who the bot is, and which channels it is not in.
func (s *session) reportStatus() {
	if !s.Ready {
		return
	}
	detail := "Connected as " + s.Nick + "."
	for _, channel := range s.missingChannels() {
		detail += fmt.Sprintf(" Not in %s: %s.", channel, cmp.Or(s.JoinErrors[s.fold(channel)], "waiting for the server"))
	}
	s.call.Running(detail)
}

const maxNickTries = 9

func (s *session) register() {
	s.Nick = s.config.Nick
	if s.call.HasSecret("server_password") {
		s.call.WriteCredential("pass")
	}
	s.call.Write("CAP LS 302")
	s.call.Write("NICK " + s.Nick)
	s.call.Write("USER bulkhead 0 * :Bulkhead")
}

// handleRegistration handles the lines up to and including the server's welcome.
func (s *session) handleRegistration(l line) error {
	switch l.command {
	case "CAP":
		return s.negotiate(l)
	case "AUTHENTICATE":
		if s.config.Account != "" && l.param(0) == "+" {
			s.call.WriteCredential("sasl")
		}
	case rplSASLSuccess:
		s.LoggedIn = true
		s.call.Write("CAP END")
	case errSASLFailed, errSASLTooLong, errNickLocked:
		return sdk.Permanent("the server refused the login to the account %q; check the account and its password (%s)", s.config.Account, l.last())
	case errSASLAborted:
		return errors.New("the server broke off the login")
	case errBadNick:
		return sdk.Permanent("the server refuses the nick %q: %s", s.Nick, l.last())
	case errNickInUse, errNickCollision, errUnavailable:
		return s.tryAnotherNick()
	case rplWelcome:
		if s.config.Account != "" && !s.LoggedIn {
			return sdk.Permanent("the server has no SASL login; clear the account and its password to connect without one")
		}
		s.Nick, s.Welcomed = l.param(0), true
		s.join()
		s.call.SetTimer(watchTimer, replyTimeout)
	}
	return nil
}

func (s *session) negotiate(l line) error {
	switch l.param(1) {
	case "LS":
		for token := range strings.FieldsSeq(l.last()) {
			name, value, _ := strings.Cut(token, "=")
			if name == "sasl" && s.wants(name) && value != "" && !slices.Contains(strings.Split(value, ","), "PLAIN") {
				return sdk.Permanent("the server accepts no password for a login, only %.80s; clear the account and its password", value)
			}
			if s.wants(name) && !slices.Contains(s.Offered, name) {
				s.Offered = append(s.Offered, name)
			}
		}
		if continues := l.param(2) == "*"; !continues {
			return s.requestCapabilities()
		}
	case "ACK":
		if s.config.Account == "" {
			s.call.Write("CAP END")
		} else if slices.Contains(strings.Fields(l.last()), "sasl") {
			s.call.Write("AUTHENTICATE PLAIN")
		}
	case "NAK":
		return fmt.Errorf("the server refused capabilities that it had offered: %s", l.last())
	}
	return nil
}

func (s *session) wants(capability string) bool {
	switch capability {
	case "account-tag", "message-tags", "server-time", "echo-message", "batch", multiline:
		return true
	}
	return capability == "sasl" && s.config.Account != ""
}

func (s *session) requestCapabilities() error {
	if s.config.Account != "" && !slices.Contains(s.Offered, "sasl") {
		// Not permanent: networks withdraw SASL while their services are down.
		return errors.New("the server offers no SASL login; if it never does, clear the account and its password")
	}
	if slices.Contains(s.Offered, "account-tag") {
		hasAccounts.Set(s.call, true)
	}
	// Some capabilities are of use only with another.
	for capability, needs := range map[string]string{"echo-message": "message-tags", "batch": multiline, multiline: "batch"} {
		if !slices.Contains(s.Offered, needs) {
			s.Offered = slices.DeleteFunc(s.Offered, func(name string) bool { return name == capability })
		}
	}
	if len(s.Offered) == 0 {
		s.call.Write("CAP END")
	} else {
		s.call.Write("CAP REQ :" + strings.Join(s.Offered, " "))
	}
	return nil
}

func (s *session) tryAnotherNick() error {
	if s.NickTries++; s.NickTries > maxNickTries {
		return fmt.Errorf("the nick %q is in use, and so are %d like it", s.config.Nick, maxNickTries)
	}
	// Every server accepts nine characters. A longer nick may already be at the limit, so the digit replaces its
	// last character.
	stem := []rune(s.config.Nick)
	if len(stem) >= 9 {
		stem = stem[:len(stem)-1]
	}
	s.Nick = string(stem) + strconv.Itoa(s.NickTries)
	s.call.Write("NICK " + s.Nick)
	return nil
}

func (s *session) passwordRefused() error {
	switch {
	case s.Welcomed:
		return nil
	case s.call.HasSecret("server_password"):
		return sdk.Permanent("the server refused the server password")
	}
	return sdk.Permanent("the server asks for a password; enter it as the server password")
}

// closedByServer returns the error for an ERROR line. Some servers refuse a password with only that line, and no
// numeric reply.
func (s *session) closedByServer(reason string) error {
	if !s.Welcomed && strings.Contains(strings.ToLower(reason), "bad password") {
		return s.passwordRefused()
	}
	return fmt.Errorf("the server closed the connection: %s", reason)
}
