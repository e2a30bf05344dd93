package main

import (
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzLine checks that whatever a server sends parses into text that is safe to write back in a line.
func FuzzLine(f *testing.F) {
	f.Add(`@account=ann;time=2030-01-01T00:00:00.000Z;x=a\sb\ :ann!a@host PRIVMSG #ops :hello there`)
	f.Add("PING :\xe9\r\x00")
	f.Add(":server.example 005 bot CASEMAPPING=rfc1459  :are supported")
	f.Fuzz(func(t *testing.T, text string) {
		text, _, _ = strings.Cut(text, "\n") // The host has split the lines.
		l := parseLine(text)
		for i, word := range append([]string{l.source, l.nick(), l.command}, l.params...) {
			if !utf8.ValidString(word) || strings.ContainsAny(word, "\r\n\x00") || i < 2+len(l.params) && strings.Contains(word, " ") {
				t.Fatalf("%q has the part %q", text, word)
			}
		}
		for _, value := range l.tags {
			if !utf8.ValidString(value) {
				t.Fatalf("%q has the tag %q", text, value)
			}
		}
	})
}
