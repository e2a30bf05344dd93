package main

import (
	"strings"
	"unicode/utf8"
)

// The numeric replies that the connector acts on.
const (
	rplWelcome          = "001"
	rplISupport         = "005"
	rplWhoisUser        = "311"
	rplWhoisIdle        = "317"
	rplEndOfWhois       = "318"
	rplWhoisAccount     = "330"
	errNoSuchNick       = "401"
	errBadNick          = "432"
	errNickInUse        = "433"
	errNickCollision    = "436"
	errUnavailable      = "437"
	errPasswordMismatch = "464"
	errBanned           = "465"
	rplMonitorOffline   = "731"
	errMonitorFull      = "734"
	errNickLocked       = "902"
	rplSASLSuccess      = "903"
	errSASLFailed       = "904"
	errSASLTooLong      = "905"
	errSASLAborted      = "906"
)

// line is "[@tags] [:source] COMMAND params [:trailing]".
type line struct {
	tags            map[string]string
	source, command string
	params          []string
}

func parseLine(text string) line {
	var l line
	word := func() (first string) {
		first, text, _ = strings.Cut(text, " ")
		text = strings.TrimLeft(text, " ")
		return first
	}
	if strings.HasPrefix(text, "@") {
		l.tags = map[string]string{}
		for tag := range strings.SplitSeq(word()[1:], ";") {
			if name, value, _ := strings.Cut(tag, "="); utf8.ValidString(value) {
				l.tags[name] = unescapeTag(value)
			}
		}
	}
	text = decode(text)
	if strings.HasPrefix(text, ":") {
		l.source = word()[1:]
	}
	l.command = strings.ToUpper(word())
	for text != "" {
		if trailing, ok := strings.CutPrefix(text, ":"); ok {
			l.params = append(l.params, trailing)
			break
		}
		l.params = append(l.params, word())
	}
	return l
}

var unescapeTag = strings.NewReplacer(`\:`, ";", `\s`, " ", `\\`, `\`, `\r`, "\r", `\n`, "\n", `\`, "").Replace

func (l line) param(i int) string {
	if i < 0 || i >= len(l.params) {
		return ""
	}
	return l.params[i]
}

func (l line) last() string { return l.param(len(l.params) - 1) }

// nick returns the sender's nick, or "" for a line from a server.
func (l line) nick() string {
	nick, _, _ := strings.Cut(l.source, "!")
	nick, _, _ = strings.Cut(nick, "@")
	if strings.Contains(nick, ".") {
		return ""
	}
	return nick
}

// mask returns the sender's user@host.
func (l line) mask() string {
	_, mask, _ := strings.Cut(l.source, "!")
	return mask
}

// windows1252 holds the characters 0x80 to 0x9F, where it differs from Latin-1.
var windows1252 = []rune("€\uFFFD‚ƒ„…†‡ˆ‰Š‹Œ\uFFFDŽ\uFFFD\uFFFD‘’“”•–—˜™š›œ\uFFFDžŸ")

// decode reads each byte that is not UTF-8 as Windows-1252, as older clients
// mean it. It drops CR and NUL, which could not be written back.
func decode(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 {
			if r = rune(text[0]); r < 0xA0 {
				r = windows1252[r-0x80]
			}
		}
		if r != '\r' && r != 0 {
			out.WriteRune(r)
		}
		text = text[size:]
	}
	return out.String()
}
