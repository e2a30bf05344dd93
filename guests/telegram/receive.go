package main

import (
	"cmp"
	"strconv"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// receive emits what a person sent, and reports whether that was not addressed to the bot. raw is the whole update.
func receive(c *sdk.Call, bot user, m *message, raw []byte) (unaddressed bool) {
	switch {
	// Both chats announce a move to a supergroup, in either order.
	case m.MigrateTo != 0:
		c.Moved(decimal(m.Chat.ID), decimal(m.MigrateTo))
	case m.MigrateFrom != 0:
		c.Moved(decimal(m.MigrateFrom), decimal(m.Chat.ID))
	default:
		if in, ok := m.incoming(bot, raw); ok {
			c.Emit(in)
			return !*in.Addressed
		}
	}
	return false
}

// incoming converts a message, unless it is a notice such as a join, or has no sender.
func (m *message) incoming(bot user, raw []byte) (in sdk.Message, ok bool) {
	in = m.conversation()
	in.MessageID, in.SentAt, in.Album = decimal(m.ID), m.Date*1000, m.Album
	switch {
	case m.ChannelPost:
		return in, false
	case m.SenderChat != nil:
		// The sender is an anonymous admin or a channel. From is a placeholder that all of those share.
		m.SenderChat.setSender(&in)
		in.SenderName, in.SenderVerified = m.SenderChat.Title, new(false)
	case m.From != nil:
		m.From.setSender(&in)
	default:
		return in, false
	}

	r := m.read(bot)
	// A caption without a file belongs to something that the connector does not know.
	if m.Text == "" && (r.empty() || m.Caption != "" && len(r.files)+len(r.omitted) == 0) {
		kind, isNotice := unknownKind(raw)
		if isNotice {
			return in, false
		}
		r.omit(kind)
	}
	addressed := in.Private
	if m.Origin != nil {
		in.ForwardedFrom = m.Origin.name()
	} else {
		addressed = addressed || r.mentionsBot
		if text, entities := m.typed(); !quotedAt(entities, 0) {
			in.Command = command(text, bot)
		}
	}
	if parent := m.parent(); parent != nil {
		in.ReplyTo = decimal(parent.ID)
		addressed = addressed || parent.From != nil && parent.From.ID == bot.ID
	}
	in.Quotes = m.quotes(r)
	in.Text, in.Attachments, in.Omitted = r.text(), r.files, r.omitted
	in.Addressed = new(addressed || in.Command != nil)
	return in, true
}

// conversation returns a message with only m's chat and thread filled in.
func (m *message) conversation() sdk.Message {
	in := sdk.Message{
		ConversationID: decimal(m.Chat.ID), ConversationName: cmp.Or(m.Chat.Title, m.Chat.name()),
		Private: m.Chat.Type == "private",
	}
	// Ordinary replies have a thread id too, but Telegram refuses a send to it.
	if m.InTopic {
		in.ThreadID = decimal(m.ThreadID)
	} else if m.DirectTopic.ID != 0 {
		in.ThreadID = directTopic + decimal(m.DirectTopic.ID)
	}
	return in
}

func (u user) name() string { return strings.TrimSpace(u.FirstName + " " + u.LastName) }

func (u user) setSender(in *sdk.Message) {
	in.SenderID, in.SenderName, in.SenderUsername = decimal(u.ID), u.name(), u.Username
}

// command reads "/name arguments" or "/name@bot arguments", unless it names another bot.
func command(text string, bot user) *sdk.Command {
	word, arguments := text, ""
	if end := strings.IndexFunc(text, unicode.IsSpace); end >= 0 {
		word, arguments = text[:end], strings.TrimSpace(text[end:])
	}
	word, slashed := strings.CutPrefix(word, "/")
	name, target, targeted := strings.Cut(word, "@")
	if !slashed || name == "" || strings.TrimLeft(name, nameCharacters) != "" || targeted && !strings.EqualFold(target, bot.Username) {
		return nil
	}
	return &sdk.Command{Name: strings.ToLower(name), Arguments: arguments}
}

// nameCharacters are the characters that commands and usernames can have.
const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

func decimal(id int64) string { return strconv.FormatInt(id, 10) }
