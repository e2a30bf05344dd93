package main

import (
	"cmp"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// event has the parts of Matrix's events that the connector reads.
type event struct {
	ID       string  `json:"event_id"`
	Type     string  `json:"type"`
	Sender   string  `json:"sender"`
	Time     int64   `json:"origin_server_ts"`
	StateKey *string `json:"state_key"`
	Content  content `json:"content"`
	Unsigned struct {
		Before content `json:"prev_content"`
	} `json:"unsigned"`
}

// UnmarshalJSON keeps the fields that it can read and never fails, since anyone in a room can send content of any
// shape.
func (e *event) UnmarshalJSON(data []byte) error {
	type plain event
	_ = json.Unmarshal(data, (*plain)(e))
	return nil
}

type content struct {
	Membership string `json:"membership"`
	Kind       string `json:"msgtype"`
	Body       string `json:"body"`
	HTML       string `json:"formatted_body"`
	URL        string `json:"url"`
	Filename   string `json:"filename"`
	Info       struct {
		MediaType string `json:"mimetype"`
		Size      int64  `json:"size"`
	} `json:"info"`
	Mentions *struct {
		Users []string `json:"user_ids"`
	} `json:"m.mentions"`
	Relation relation `json:"m.relates_to"`
}

type relation struct {
	Type     string    `json:"rel_type,omitempty"`
	Event    string    `json:"event_id,omitempty"`
	Key      string    `json:"key,omitempty"`
	Fallback bool      `json:"is_falling_back,omitempty"`
	Reply    reference `json:"m.in_reply_to,omitzero"`
}

type reference struct {
	Event string `json:"event_id"`
}

var (
	textKinds = []string{"m.text", "m.emote", "m.location"}
	fileKinds = []string{"m.file", "m.image", "m.audio", "m.video"}
)

// receive emits what people wrote. An m.notice comes from another bot, and is ignored.
func receive(c *sdk.Call, id string, timeline []event) error {
	bot := botAccount.Get(c)
	for _, e := range timeline {
		if e.Sender == bot.ID || e.Sender == "" || e.StateKey != nil {
			continue
		}
		if e.Type == "m.room.encrypted" {
			explainEncryption(c, id)
		}
		kind := e.Content.Kind
		if e.Type != "m.room.message" || e.Content.Relation.Type == "m.replace" || !slices.Contains(textKinds, kind) && !slices.Contains(fileKinds, kind) {
			continue
		}
		where, err := lookUpRoom(c, id)
		if err != nil {
			return err
		}
		in := e.message(bot, where.Private)
		if in.ConversationID, in.ConversationName = id, where.Name; in.Text != "" || len(in.Attachments) > 0 {
			c.Emit(in)
		}
	}
	return nil
}

func (e event) message(bot account, private bool) sdk.Message {
	// Only the whole id names a person: another server can have the same local part.
	in := sdk.Message{MessageID: e.ID, SenderID: e.Sender, SenderUsername: e.Sender, SentAt: e.Time, Private: private, Text: e.Content.Body}
	related := e.Content.Relation
	if related.Type == "m.thread" {
		in.ThreadID = eventID(related.Event)
	}
	if related.Reply.Event != "" {
		in.Text = withoutQuote(in.Text)
	}
	if !related.Fallback {
		in.ReplyTo = eventID(related.Reply.Event)
	}
	if slices.Contains(fileKinds, e.Content.Kind) {
		name := cmp.Or(e.Content.Filename, e.Content.Body)
		// The body is a caption only if it differs from the file's name.
		if name == e.Content.Body {
			in.Text = ""
		}
		if mediaPath(e.Content.URL) != "" {
			in.Attachments = []sdk.Attachment{{Ref: e.Content.URL, Name: name, MediaType: e.Content.Info.MediaType, Size: e.Content.Info.Size}}
		}
	}
	rest, named := sdk.CutName(in.Text, bot.names()...)
	if e.Content.Kind == "m.text" {
		in.Approval, in.Command = sdk.TypedApproval(rest), sdk.TypedCommand(rest, named)
	}
	in.Addressed = new(private || named || e.Content.mentions(bot) || in.Approval != nil || in.Command != nil)
	return in
}

// eventID returns id if it has the form of an event id, and otherwise "". A sender can put anything in a relation.
func eventID(id string) string {
	if !strings.HasPrefix(id, "$") || len(id) > 255 {
		return ""
	}
	return id
}

func (c content) mentions(bot account) bool {
	if c.Mentions != nil {
		return slices.Contains(c.Mentions.Users, bot.ID)
	}
	// Older clients only write the id, or a link to it.
	return strings.Contains(c.Body+c.HTML, bot.ID) || strings.Contains(c.HTML, url.QueryEscape(bot.ID))
}

// withoutQuote removes the copy of the answered message with which older clients start a reply.
func withoutQuote(body string) string {
	if !strings.HasPrefix(body, "> <") && !strings.HasPrefix(body, "> * <") {
		return body
	}
	for strings.HasPrefix(body, ">") {
		_, body, _ = strings.Cut(body, "\n")
	}
	return strings.TrimPrefix(body, "\n")
}
