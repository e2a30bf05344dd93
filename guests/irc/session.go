package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

type config struct {
	Server   string   `json:"server"`
	TLS      bool     `json:"tls"`
	Nick     string   `json:"nick"`
	Channels []string `json:"channels"`
	Account  string   `json:"account"`
}

// session is the state of the current socket. Its exported fields are kept in volatile state between calls.
type session struct {
	call   *sdk.Call
	config config

	Nick         string
	NickTries    int
	Offered      []string // capabilities
	LoggedIn     bool
	Welcomed     bool
	Ready        bool // the server has answered the first joins
	AwaitingPong bool // no line has arrived since the last ping

	CaseMapping    string
	ChannelTypes   string
	StatusPrefixes string
	CanMonitor     bool

	Remembered int // how many lines have been kept for replies to quote

	Whois     holder // the answer that is arriving
	LookingAt string // the visitor who was asked about last, until lookTimer fires

	// These are keyed by folded channel name.
	Joined     map[string]bool
	JoinErrors map[string]string
}

const sessionKey = "session"

// These apply until the server announces other values, and again if it withdraws them.
const defaultCaseMapping, defaultChannelTypes = "rfc1459", "#&"

func loadSession(c *sdk.Call) *session {
	s := &session{
		call: c, config: sdk.Settings[config](c), CaseMapping: defaultCaseMapping, ChannelTypes: defaultChannelTypes,
		Joined: map[string]bool{}, JoinErrors: map[string]string{},
	}
	c.Volatile().Get(sessionKey, s)
	return s
}

func (s *session) save() { s.call.Volatile().Set(sessionKey, s) }

// readISupport reads the server's ISUPPORT tokens, which follow the nick.
func (s *session) readISupport(l line) {
	for i := 1; i < len(l.params); i++ {
		switch name, value, _ := strings.Cut(l.params[i], "="); name {
		case "CASEMAPPING":
			s.CaseMapping = value
		case "-CASEMAPPING":
			s.CaseMapping = defaultCaseMapping
		case "-CHANTYPES":
			s.ChannelTypes = defaultChannelTypes
		case "CHANTYPES":
			s.ChannelTypes = value
		case "STATUSMSG", "-STATUSMSG":
			s.StatusPrefixes = value
		case "MONITOR", "-MONITOR":
			s.CanMonitor = name == "MONITOR"
		case "BOT":
			s.call.Write("MODE " + s.Nick + " +" + value)
		}
	}
}

// fold returns a name in lower case by the server's CASEMAPPING, so that equal names compare equal.
func (s *session) fold(name string) string {
	last := 'Z'
	if strings.Contains(s.CaseMapping, "rfc1459") {
		last = ']'
	}
	return strings.Map(func(r rune) rune {
		switch {
		case 'A' <= r && r <= last:
			return r + 'a' - 'A'
		case r == '~' && s.CaseMapping == "rfc1459":
			return '^' // a nick can have "^", but not "~"
		}
		return r
	}, name)
}

func (s *session) isSelf(nick string) bool { return s.fold(nick) == s.fold(s.Nick) }

// isNick reports whether a name can stand for one person in a command, and not for a channel, a server or a mask.
func (s *session) isNick(name string) bool {
	return checkTarget(name) == nil && s.channelOf(name) == "" && !strings.ContainsAny(name, "*?!@.:%")
}

// channelOf returns the channel in a target such as "#a" or "@#a", or "" if the target is a nick.
func (s *session) channelOf(target string) string {
	for i, r := range target {
		if strings.ContainsRune(s.ChannelTypes, r) {
			return target[i:]
		}
		if !strings.ContainsRune(s.StatusPrefixes, r) {
			break
		}
	}
	return ""
}

// channels returns the configured channels, with a "#" where it was left out.
func (s *session) channels() []string {
	var names []string
	for _, name := range s.config.Channels {
		if !strings.ContainsAny(name[:1], "#&+!") {
			name = "#" + name
		}
		names = append(names, name)
	}
	return names
}

func (s *session) missingChannels() []string {
	return slices.DeleteFunc(s.channels(), func(name string) bool { return s.Joined[s.fold(name)] })
}

// isMissing reports whether the bot should be in a channel, and is not.
func (s *session) isMissing(channel string) bool {
	return slices.ContainsFunc(s.missingChannels(), func(name string) bool { return s.fold(name) == s.fold(channel) })
}

// join asks for the missing channels in as few lines as it can, since each line counts towards the server's flood
// limit. Servers answer in order, so the PONG shows that every JOIN has been answered.
func (s *session) join() {
	const maxList = 400
	list := ""
	for _, channel := range s.missingChannels() {
		if len(list)+len(channel) > maxList {
			s.call.Write("JOIN " + list[1:])
			list = ""
		}
		list += "," + channel
	}
	if list != "" {
		s.call.Write("JOIN " + list[1:])
	}
	s.call.Write("PING :bulkhead")
}

// trackChannels records which channels the bot is in, and why it is not in the others.
func (s *session) trackChannels(l line) {
	switch isError := len(l.command) == 3 && l.command[0] == '4'; {
	case l.command == "PONG":
		s.Ready = true
	case l.command == "JOIN" && s.isSelf(l.nick()):
		s.Joined[s.fold(l.param(0))] = true
		delete(s.JoinErrors, s.fold(l.param(0)))
	case l.command == "PART" && s.isSelf(l.nick()):
		s.markNotJoined(l.param(0), "removed by the server")
	case l.command == "KICK" && s.isSelf(l.param(1)):
		s.markNotJoined(l.param(0), "kicked ("+plainText(l.param(2))+")")
	case isError && s.isMissing(l.param(1)):
		s.markNotJoined(l.param(1), strings.TrimSuffix(l.last(), "."))
	case isError:
		// This numeric is the only sign that the server did not deliver a message.
		fmt.Println("the server says:", l.command, strings.Join(l.params, " "))
		return
	default:
		return
	}
	s.reportStatus()
}

func (s *session) markNotJoined(channel, reason string) {
	delete(s.Joined, s.fold(channel))
	if s.isMissing(channel) {
		s.JoinErrors[s.fold(channel)] = reason
	}
}
