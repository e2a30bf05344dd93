package main

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// receive emits a PRIVMSG. A NOTICE is ignored, since the protocol forbids answering one.
func (s *session) receive(l line) {
	nick, target := l.nick(), l.param(0)
	private := s.isSelf(target)
	if !s.Welcomed || nick == "" || s.isSelf(nick) || !private && s.channelOf(target) == "" {
		return
	}
	text := messageText(nick, l.param(1))
	if strings.TrimSpace(text) == "" {
		return
	}
	if private {
		target = nick
	}
	account := s.accountOf(l)
	sender, username := s.identify(nick, account)
	message := sdk.Message{
		MessageID: l.tags["msgid"], ConversationName: target,
		SenderID: sender, SenderVerified: new(account != ""), SenderName: nick, SenderUsername: username,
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
	rest, named := s.afterNick(text)
	message.Approval, message.Command = sdk.TypedApproval(rest), sdk.TypedCommand(rest, named)
	message.Addressed = new(private || s.namesBot(text) || message.Approval != nil || message.Command != nil)
	if account != "" {
		s.noteSighting(account, nick, private)
	}
	switch {
	case !private:
		s.emitIn(s.fold(target), message)
	case account != "":
		s.emitIn(accountPrefix+account, message)
	default:
		s.receiveFromVisitor(message, l.mask())
	}
}

// identify returns a sender's id and user name. On a network with accounts a nick gets a "~" and is no user name, or
// anyone could pose as an account by taking the nick with the same name.
func (s *session) identify(nick, account string) (id, username string) {
	switch {
	case account != "":
		return account, account
	case s.networkHasAccounts():
		return "~" + s.fold(nick), ""
	}
	return s.fold(nick), nick
}

// namesBot reports whether the text has the bot's nick as a whole word.
func (s *session) namesBot(text string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("[]\\`_^{|}-", r)
	}), s.isSelf)
}

// messageText returns the text of a PRIVMSG. It keeps a CTCP ACTION (/me), and returns "" for other CTCP messages.
func messageText(nick, body string) string {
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

// afterNick cuts a leading "nick:" or "nick," that names the bot.
func (s *session) afterNick(text string) (rest string, found bool) {
	text = strings.TrimSpace(text)
	if end := strings.IndexAny(text, ":,"); end > 0 && s.isSelf(text[:end]) {
		return strings.TrimSpace(text[end+1:]), true
	}
	return text, false
}
