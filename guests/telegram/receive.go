package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// receive emits what a person wrote. Joins, pins and the like have no content, and are dropped.
func receive(c *sdk.Call, bot user, m *message) {
	in := m.conversation()
	in.MessageID, in.SentAt = decimal(m.ID), m.Date*1000
	in.Text, in.Attachments = m.content(), m.attachments()
	switch {
	// Both chats announce a move to a supergroup, in either order.
	case m.MigrateTo != 0:
		c.Moved(in.ConversationID, decimal(m.MigrateTo))
		return
	case m.MigrateFrom != 0:
		c.Moved(decimal(m.MigrateFrom), in.ConversationID)
		return
	case in.Text == "" && len(in.Attachments) == 0, m.ChannelPost:
		return
	case m.SenderChat != nil:
		// The sender is an anonymous admin or a channel. From is a placeholder that all of those share.
		m.SenderChat.setSender(&in)
		in.SenderName, in.SenderVerified = m.SenderChat.Title, new(false)
	case m.From != nil:
		m.From.setSender(&in)
	default:
		return
	}

	addressed := in.Private || m.mentions(bot)
	// Every message in a topic is sent as a reply to the topic's creation.
	if parent := m.ReplyTo; parent != nil && parent.TopicCreated == nil {
		in.ReplyTo = decimal(parent.ID)
		addressed = addressed || parent.From != nil && parent.From.ID == bot.ID
	}
	if m.Forwarded == nil {
		in.Command = command(in.Text, bot)
	}
	in.Addressed = new(addressed || in.Command != nil)
	c.Emit(in)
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

func (m *message) content() string {
	switch {
	case m.Sticker != nil:
		return m.Sticker.Emoji
	case m.Location != nil:
		return fmt.Sprintf("geo:%.6f,%.6f", m.Location.Latitude, m.Location.Longitude)
	}
	return cmp.Or(m.Text, m.Caption)
}

func (m *message) mentions(bot user) bool {
	units := utf16.Encode([]rune(cmp.Or(m.Text, m.Caption)))
	return slices.ContainsFunc(slices.Concat(m.Entities, m.CaptionEntities), func(e entity) bool {
		if e.Offset < 0 || e.Length < 0 || e.Length > len(units)-e.Offset {
			return false
		}
		switch e.Type {
		case "mention":
			return strings.EqualFold(string(utf16.Decode(units[e.Offset:][:e.Length])), "@"+bot.Username)
		case "text_mention":
			return e.User.ID == bot.ID
		}
		return false
	})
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

// The parts of the Bot API's types that the connector reads.

type update struct {
	ID       int64     `json:"update_id"`
	Message  *message  `json:"message"`
	Callback *callback `json:"callback_query"`
}

type callback struct {
	ID      string   `json:"id"`
	From    user     `json:"from"`
	Message *message `json:"message"`
	Data    string   `json:"data"`
}

type message struct {
	ID           int64     `json:"message_id"`
	Date         int64     `json:"date"`
	Chat         chat      `json:"chat"`
	From         *user     `json:"from"`
	SenderChat   *chat     `json:"sender_chat"`
	ThreadID     int64     `json:"message_thread_id"`
	InTopic      bool      `json:"is_topic_message"`
	TopicCreated *struct{} `json:"forum_topic_created"`
	ReplyTo      *message  `json:"reply_to_message"`
	Forwarded    *struct{} `json:"forward_origin"`
	MigrateTo    int64     `json:"migrate_to_chat_id"`
	MigrateFrom  int64     `json:"migrate_from_chat_id"`
	DirectTopic  struct {
		ID int64 `json:"topic_id"`
	} `json:"direct_messages_topic"`
	// ChannelPost marks the copy of a post in the channel's discussion group.
	ChannelPost bool `json:"is_automatic_forward"`

	Text            string    `json:"text"`
	Entities        []entity  `json:"entities"`
	Caption         string    `json:"caption"`
	CaptionEntities []entity  `json:"caption_entities"`
	Location        *location `json:"location"`

	Photo     []media `json:"photo"`
	Document  *media  `json:"document"`
	Audio     *media  `json:"audio"`
	Voice     *media  `json:"voice"`
	Video     *media  `json:"video"`
	VideoNote *media  `json:"video_note"`
	Animation *media  `json:"animation"`
	Sticker   *media  `json:"sticker"`
}

type user struct {
	ID        int64  `json:"id"`
	FirstName string `json:"first_name"`
	LastName  string `json:"last_name"`
	Username  string `json:"username"`
}

type chat struct {
	user
	Type  string `json:"type"`
	Title string `json:"title"`
}

// entity marks a range of text, counted in UTF-16 units.
type entity struct {
	Type   string `json:"type"`
	Offset int    `json:"offset"`
	Length int    `json:"length"`
	User   user   `json:"user"`
}

type location struct {
	Latitude  float64 `json:"latitude"`
	Longitude float64 `json:"longitude"`
}

type media struct {
	FileID    string `json:"file_id"`
	Name      string `json:"file_name"`
	MediaType string `json:"mime_type"`
	Size      int64  `json:"file_size"`
	Emoji     string `json:"emoji"`
}

func decimal(id int64) string { return strconv.FormatInt(id, 10) }
