package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// receive emits a PRIVMSG. A NOTICE is ignored, since the protocol forbids answering one.
func (s *session) receive(l line, omitted ...string) {
	nick, target := l.nick(), l.param(0)
	private := s.isSelf(target)
	if !s.Welcomed || nick == "" || !private && s.channelOf(target) == "" {
		return
	}
	text, offers := messageText(nick, l.param(1))
	if omitted = append(offers, omitted...); strings.TrimSpace(text) == "" && len(omitted) == 0 {
		return
	}
	if !private {
		defer s.remember(l, text)
	}
	if s.isSelf(nick) {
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
		Text: text, Private: private, Omitted: omitted,
	}
	if message.MessageID == "" {
		message.MessageID = rand.Text()
	}
	// Any client can set this tag, at any length.
	if parent := cmp.Or(l.tags["+reply"], l.tags["+draft/reply"]); len(parent) <= maxTag {
		message.ReplyTo = parent
	}
	if at, err := time.Parse(time.RFC3339, l.tags["time"]); err == nil {
		message.SentAt = at.UnixMilli()
	}
	parent, found := s.recall(target, message.ReplyTo)
	if found {
		message.Quotes = []sdk.Quote{{Text: parent.Text, SenderName: parent.Nick}}
	}
	own := ownWords(l.param(1))
	if isCTCP := strings.HasPrefix(l.param(1), "\x01"); !isCTCP {
		rest, named := s.afterNick(own)
		message.Approval, message.Command = sdk.TypedApproval(rest), sdk.TypedCommand(rest, named)
	}
	message.Addressed = new(private || parent.FromBot || s.namesBot(own) || message.Approval != nil || message.Command != nil)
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

// messageText returns the text of a PRIVMSG. It keeps a CTCP ACTION (/me), and names a DCC offer. Clients send the
// other CTCP messages by themselves, so those have no content.
func messageText(nick, body string) (text string, omitted []string) {
	request, isCTCP := strings.CutPrefix(body, "\x01")
	if !isCTCP {
		return markedText(body), nil
	}
	switch name, arguments, _ := strings.Cut(strings.TrimSuffix(request, "\x01"), " "); strings.ToUpper(name) {
	case "ACTION":
		return "* " + nick + " " + markedText(arguments), nil
	case "DCC":
		return "", []string{describeOffer(plainText(arguments))}
	}
	return "", nil
}

// describeOffer names a DCC request, which asks for a direct connection. It leaves out the sender's address.
func describeOffer(arguments string) string {
	kind, rest, _ := strings.Cut(arguments, " ")
	if !strings.HasSuffix(strings.ToUpper(kind), "SEND") {
		return "an offer of a direct connection (DCC)"
	}
	name, _, _ := strings.Cut(rest, " ")
	if quoted, ok := strings.CutPrefix(rest, `"`); ok {
		name, _, _ = strings.Cut(quoted, `"`)
	}
	return fmt.Sprintf("the file %.80q, offered over a direct connection (DCC)", name)
}

// ownWords returns a message's plain text without the lines that quote someone.
func ownWords(body string) string {
	var own strings.Builder
	for text := range strings.Lines(plainText(body)) {
		if !strings.HasPrefix(text, "> ") {
			own.WriteString(text)
		}
	}
	return own.String()
}

// afterNick cuts a leading "nick:" or "nick," that names the bot.
func (s *session) afterNick(text string) (rest string, found bool) {
	text = strings.TrimSpace(text)
	if end := strings.IndexAny(text, ":,"); end > 0 && s.isSelf(text[:end]) {
		return strings.TrimSpace(text[end+1:]), true
	}
	return text, false
}
