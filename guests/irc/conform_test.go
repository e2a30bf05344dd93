package main

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/guests/internal/settingstest"
	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

func TestConformance(t *testing.T) {
	connectortest.Build(t, ".").Conform(t, func(t *testing.T) connectortest.Chat {
		server := irctest.Start(t, irctest.Options{})
		alice := server.Connect(t, "Alice")
		alice.Join("#test")
		// The server may not have freed the bot's nick by the time it is back.
		say := func(c *connectortest.Connection, text string) {
			nick := strings.TrimSuffix(strings.TrimPrefix(c.Status().Detail, "Connected as "), ".")
			alice.Say("#test", nick+": "+text)
		}
		return connectortest.Chat{
			Settings: settingstest.Pasted(settings(server, server.Password)), Say: say,
			Uncarried: func(*connectortest.Connection) { alice.Say("#test", "\x01DCC SEND a.txt 2130706433 5000\x01") },
			Next:      func() connectortest.Shown { return read(alice.NextMessage().Text) },
			Decide: func(c *connectortest.Connection, prompt connectortest.Shown, allow bool) {
				say(c, strings.Split(prompt.Text, `"`)[map[bool]int{true: 1, false: 3}[allow]])
			},
		}
	})
}

// read never reports a ping, since IRC servers do not act on mentions.
func read(line string) (shown connectortest.Shown) {
	for _, code := range []string{"\x02", "\x1d", "\x1e"} {
		if strings.Count(line, code)%2 != 0 {
			shown.Flaw = fmt.Errorf("the style %q is left on", code)
		}
		line = strings.ReplaceAll(line, code, "")
	}
	if !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl) {
		shown.Flaw = fmt.Errorf("%q is cut, or holds a control character", line)
	}
	shown.Text = line
	return shown
}
