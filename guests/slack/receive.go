package main

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

// payload is an event, a click or a slash command.
type payload struct {
	Type  string
	Event json.RawMessage

	User, Channel struct{ ID string }
	Message       struct {
		TS     string
		Thread string `json:"thread_ts"`
	}
	Actions []struct {
		ID    string `json:"action_id"`
		Time  string `json:"action_ts"`
		Value string
	}

	Command, Text string
	UserID        string `json:"user_id"`
	ChannelID     string `json:"channel_id"`
	Trigger       string `json:"trigger_id"`
}

type message struct {
	content
	Type, Subtype, Channel, User, Username, TS string
	Edited                                     struct{ User string }

	ChannelType string `json:"channel_type"`
	Thread      string `json:"thread_ts"`
	ThreadOwner string `json:"parent_user_id"`
	Bot         string `json:"bot_id"`
	// Slack sets Root, and not ThreadOwner, when a reply is also sent to the channel.
	Root    struct{ User string }
	Profile struct {
		Name string `json:"real_name"`
	} `json:"user_profile"`
	BotProfile struct{ Name string } `json:"bot_profile"`
	// ClientID is set if a person wrote the message in one of Slack's clients.
	ClientID string `json:"client_msg_id"`
	// An edit has the message as it is now, and as it was.
	Current  *message `json:"message"`
	Previous *message `json:"previous_message"`
}

const commandPrefix = "command:"

// receive emits the message in a payload, if there is one.
func receive(c *sdk.Call, bot identity, raw []byte) {
	var p payload
	switch {
	case !jsonapi.DecodeOrSkip(raw, &p, "a payload"):
	case p.Type == "event_callback":
		receiveEvent(c, bot, p.Event)
	case p.Type == "block_actions":
		receiveClick(c, p)
	case p.Command != "" && p.ChannelID != "" && p.UserID != "":
		in := newMessage(p.ChannelID, p.UserID)
		in.MessageID, in.Text = commandPrefix+p.Trigger, plainText(p.Text, bot)
		if in.Command = sdk.TypedCommand(in.Text, true); in.Text != "" {
			c.Emit(in)
		}
	}
}

func newMessage(channel, user string) sdk.Message {
	return sdk.Message{ConversationID: channel, SenderID: user, Private: strings.HasPrefix(channel, "D")}
}

// userSubtypes are the subtypes of messages that a person wrote. The others are edits, joins and the like.
var userSubtypes = []string{"", "file_share", "thread_broadcast", "me_message", "document_mention"}

func decodeMessage(raw []byte) (m message) {
	_ = json.Unmarshal(raw, &m) // a field of another type stays empty, and the rest is still read
	return m
}

func (m message) isFromPerson(bot identity) bool {
	return (slices.Contains(userSubtypes, m.Subtype) || m.ClientID != "") && m.Bot == "" && m.User != bot.ID && m.User != ""
}

func isEmpty(in sdk.Message) bool {
	return len(in.Text)+len(in.Attachments)+len(in.Quotes)+len(in.Omitted) == 0
}

func receiveEvent(c *sdk.Call, bot identity, raw []byte) {
	switch m := decodeMessage(raw); {
	case m.Type != "message" && m.Type != "app_mention", m.Channel == "":
	case m.Subtype == "message_changed":
		receiveEdit(c, bot, m)
	case m.Type == "app_mention" && m.Edited.User != "": // the same edit also comes as message_changed
	case m.isFromPerson(bot):
		// A mention arrives as both event types. They have the same timestamp, so the host drops one as a duplicate.
		if in := m.convert(bot, fileCompleter(c)); !isEmpty(in) {
			c.Emit(in)
		}
	}
}

// editPrefix makes an edit's id from its message's, so that however often a message is edited, the host stores one edit.
const editPrefix = "edit:"

func timestampOf(id string) string { return strings.TrimPrefix(id, editPrefix) }

// receiveEdit emits an edit only if it turns a message to the bot. Any other would be answered twice.
func receiveEdit(c *sdk.Call, bot identity, event message) {
	now, was := event.Current, event.Previous
	if now == nil || was == nil || !now.isFromPerson(bot) || now.Edited.User != now.User || now.Text == was.Text {
		return
	}
	now.Channel, now.ChannelType = event.Channel, event.ChannelType
	earlier := *now
	earlier.content = was.content
	if *earlier.convert(bot, nil).Addressed || !*now.convert(bot, nil).Addressed {
		return
	}
	in := now.convert(bot, fileCompleter(c))
	// The answer would otherwise start a thread under the edit's id, which Slack does not know.
	in.MessageID, in.ThreadID = editPrefix+now.TS, cmp.Or(now.Thread, now.TS)
	c.Emit(in)
}

// convert returns the message as the host takes it. complete may be nil.
func (m message) convert(bot identity, complete func(file) file) sdk.Message {
	in := newMessage(m.Channel, cmp.Or(m.User, m.Bot))
	in.MessageID, in.SenderName = m.TS, cmp.Or(m.Profile.Name, m.BotProfile.Name, m.Username)
	in.Private = in.Private || m.ChannelType == "im"
	if m.Thread != m.TS {
		in.ThreadID = m.Thread
	}
	seconds, _ := strconv.ParseFloat(m.TS, 64) // SentAt stays 0 if this is not a number
	in.SentAt = int64(seconds * 1000)
	r := reader{bot: bot, in: &in, complete: complete}
	own := r.read(m.content)
	switch {
	case m.Bot != "":
		in.Addressed = new(false)
		return in
	case m.Subtype == "document_mention":
		r.omit("the rest of the canvas in which this was written")
	case !slices.Contains(userSubtypes, m.Subtype):
		r.omit("anything else that a message of the kind " + strconv.Quote(m.Subtype) + " has")
	}
	mentioned := strings.Contains(own, "<@"+bot.ID+">") || strings.Contains(own, "<@"+bot.ID+"|")
	in.Command = sdk.TypedCommand(sdk.CutName(plainText(own, bot), "@"+bot.Name))
	in.Addressed = new(in.Private || mentioned || cmp.Or(m.ThreadOwner, m.Root.User) == bot.ID || in.Command != nil)
	return in
}

// The action ids of a prompt's buttons, whose value is the handle.
const approve, deny = "approve", "deny"

// receiveClick emits anyone's click. The host checks who may decide.
func receiveClick(c *sdk.Call, p payload) {
	for _, action := range p.Actions {
		if action.ID != approve && action.ID != deny || p.Channel.ID == "" || p.User.ID == "" {
			continue
		}
		in := newMessage(p.Channel.ID, p.User.ID)
		in.MessageID, in.ThreadID, in.ReplyTo = "click:"+p.User.ID+":"+action.Time, p.Message.Thread, p.Message.TS
		in.Approval = &sdk.Approval{Handle: action.Value, Allow: action.ID == approve}
		c.Emit(in)
	}
}

var unescape = strings.NewReplacer("&lt;", "<", "&gt;", ">", "&amp;", "&").Replace

// plainText turns the mentions, channels and links that Slack puts in angle brackets into readable text.
func plainText(text string, bot identity) string {
	var out strings.Builder
	for {
		before, rest, _ := strings.Cut(text, "<")
		inner, after, closed := strings.Cut(rest, ">")
		if !closed || inner == "" {
			return unescape(out.String() + text)
		}
		target, label, _ := strings.Cut(inner, "|")
		switch {
		case target == "@"+bot.ID:
			inner = "@" + bot.Name
		case strings.HasPrefix(target, "@"), strings.HasPrefix(target, "#"):
			inner = target[:1] + cmp.Or(label, target[1:])
		case strings.HasPrefix(target, "!"):
			inner = cmp.Or(label, "@"+target[1:])
		case label == "" || label == target || strings.HasSuffix(target, "://"+label) || target == "mailto:"+label || target == "tel:"+label:
			inner = cmp.Or(label, target)
		default:
			inner = label + " (" + target + ")"
		}
		out.WriteString(before + inner)
		text = after
	}
}
