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
	Message       message
	Actions       []struct {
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
	Type, Subtype, Channel, User, Text, TS string

	ChannelType string `json:"channel_type"`
	Thread      string `json:"thread_ts"`
	ThreadOwner string `json:"parent_user_id"`
	Bot         string `json:"bot_id"`
	// Slack sets Root, and not ThreadOwner, when a reply is also sent to the channel.
	Root    struct{ User string }
	Profile struct {
		Name string `json:"real_name"`
	} `json:"user_profile"`
	Files []struct {
		ID, Name  string
		MediaType string `json:"mimetype"`
		Size      int64
	}
}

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
		in.MessageID, in.Text = "command:"+p.Trigger, plainText(p.Text, bot)
		if in.Command = sdk.TypedCommand(in.Text, true); in.Text != "" {
			c.Emit(in)
		}
	}
}

func newMessage(channel, user string) sdk.Message {
	return sdk.Message{ConversationID: channel, SenderID: user, Private: strings.HasPrefix(channel, "D")}
}

// userSubtypes are the subtypes of messages that a person wrote. The others are edits, joins and the like.
var userSubtypes = []string{"", "file_share", "thread_broadcast", "me_message"}

func receiveEvent(c *sdk.Call, bot identity, raw []byte) {
	var m message
	_ = json.Unmarshal(raw, &m) // other events use these names for other types, and are dropped below
	if m.Type != "message" && m.Type != "app_mention" || !slices.Contains(userSubtypes, m.Subtype) ||
		m.Bot != "" || m.User == bot.ID || m.User == "" || m.Channel == "" {
		return
	}
	// A mention arrives as both event types. They have the same timestamp, so the host drops one as a duplicate.
	in := newMessage(m.Channel, m.User)
	in.MessageID, in.Text, in.SenderName = m.TS, plainText(m.Text, bot), m.Profile.Name
	in.Private = in.Private || m.ChannelType == "im"
	if m.Thread != m.TS {
		in.ThreadID = m.Thread
	}
	seconds, _ := strconv.ParseFloat(m.TS, 64) // SentAt stays 0 if this is not a number
	in.SentAt = int64(seconds * 1000)
	for _, f := range m.Files {
		in.Attachments = append(in.Attachments, sdk.Attachment{Ref: f.ID, Name: f.Name, MediaType: f.MediaType, Size: f.Size})
	}
	mentioned := strings.Contains(m.Text, "<@"+bot.ID+">") || strings.Contains(m.Text, "<@"+bot.ID+"|")
	in.Command = sdk.TypedCommand(sdk.CutName(in.Text, "@"+bot.Name))
	in.Addressed = new(in.Private || mentioned || cmp.Or(m.ThreadOwner, m.Root.User) == bot.ID || in.Command != nil)
	if in.Text != "" || len(in.Attachments) > 0 {
		c.Emit(in)
	}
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
		case label == "" || strings.HasSuffix(target, label):
			inner = cmp.Or(label, target)
		default:
			inner = label + " (" + target + ")"
		}
		out.WriteString(before + inner)
		text = after
	}
}
