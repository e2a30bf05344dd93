package main

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// accountsKey is set for good once the server has offered to name senders' accounts.
const accountsKey = "accounts"

// receive emits a PRIVMSG. A NOTICE never gets here, since none may be answered.
func (s *session) receive(l line) {
	nick, target := l.nick(), l.param(0)
	private := s.isSelf(target)
	if !s.Welcomed || nick == "" || s.isSelf(nick) || !private && s.channelOf(target) == "" {
		return
	}
	text := spoken(nick, l.param(1))
	if strings.TrimSpace(text) == "" {
		return
	}
	if private {
		target = nick
	}
	sender, verified := s.identify(l)
	message := sdk.Message{
		MessageID: l.tags["msgid"], ConversationID: s.fold(target), ConversationName: target,
		SenderID: sender, SenderVerified: &verified, SenderName: nick, SenderUsername: nick,
		Text: text, Private: private,
	}
	if message.MessageID == "" {
		message.MessageID = rand.Text()
	}
	// Any client can set this tag, at any length.
	if parent := l.tags["+reply"]; len(parent) <= 256 {
		message.ReplyTo = parent
	}
	if at, err := time.Parse(time.RFC3339, l.tags["time"]); err == nil {
		message.SentAt = at.UnixMilli()
	}
	receiving = s
	message.Addressed = new(private || s.namesBot(text) || approval(message) != nil || command(message) != nil)
	s.call.Emit(message)
}

// identify returns the sender's account, or else the nick. Wherever accounts
// are in use a nick is marked, or anyone could take the nick that spells one.
func (s *session) identify(l line) (id string, verified bool) {
	account := l.tags["account"]
	if account != "" && account != "*" && slices.Contains(s.Offered, "account-tag") {
		return account, true
	}
	var accounts bool
	if s.call.State().Get(accountsKey, &accounts); accounts || s.LoggedIn {
		return "~" + s.fold(l.nick()), false
	}
	return s.fold(l.nick()), false
}

// namesBot reports whether the bot's nick stands in the text as a whole word.
func (s *session) namesBot(text string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("[]\\`_^{|}-", r)
	}), s.isSelf)
}

// spoken returns what a person said. Of CTCP only an action is speech; queries go unanswered.
func spoken(nick, body string) string {
	if action, ok := strings.CutPrefix(body, "\x01ACTION "); ok {
		return "* " + nick + " " + plainText(action)
	}
	if strings.HasPrefix(body, "\x01") {
		return ""
	}
	return plainText(body)
}

// plainText drops style codes, with the colours that follow them.
func plainText(text string) string {
	var out strings.Builder
	for text != "" {
		b := text[0]
		text = text[1:]
		switch {
		case b == '\x03':
			text = skipColours(text, "0123456789", 2)
		case b == '\x04':
			text = skipColours(text, "0123456789abcdefABCDEF", 6)
		case b >= ' ' || b == '\t':
			out.WriteByte(b)
		}
	}
	return out.String()
}

// skipColours skips "foreground" or "foreground,background", each of up to width digits.
func skipColours(text, digits string, width int) string {
	count := func(s string) int {
		s = s[:min(len(s), width)]
		return len(s) - len(strings.TrimLeft(s, digits))
	}
	foreground := count(text)
	text = text[foreground:]
	if rest, ok := strings.CutPrefix(text, ","); ok && foreground > 0 && count(rest) > 0 {
		return rest[count(rest):]
	}
	return text
}

// receiving is the session that is emitting a message. The hooks run within
// Emit, and need it for the bot's nick.
var receiving *session

// afterNick cuts a leading "nick:" or "nick," that names the bot.
func afterNick(text string) (rest string, found bool) {
	text = strings.TrimSpace(text)
	if end := strings.IndexAny(text, ":,"); end > 0 && receiving.isSelf(text[:end]) {
		return strings.TrimSpace(text[end+1:]), true
	}
	return text, false
}

func command(message sdk.Message) *sdk.Command {
	return sdk.TypedCommand(afterNick(message.Text))
}

func approval(message sdk.Message) *sdk.Approval {
	text, _ := afterNick(message.Text)
	return sdk.TypedApproval(text)
}
