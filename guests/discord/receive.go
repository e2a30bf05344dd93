package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

type user struct {
	ID       string `json:"id"`
	Username string `json:"username"`
	Name     string `json:"global_name"`
	Bot      bool   `json:"bot"`
}

func (u user) setSender(in *sdk.Message) {
	in.SenderID, in.SenderUsername, in.SenderName = u.ID, u.Username, cmp.Or(u.Name, u.Username)
}

type message struct {
	content
	ID          string
	Type        int
	Timestamp   time.Time
	Author      user
	Channel     string `json:"channel_id"`
	ChannelType *int   `json:"channel_type"`
	Server      string `json:"guild_id"`
	Webhook     string `json:"webhook_id"`
	Parent      parent `json:"referenced_message"`
	Reference   struct {
		Channel string `json:"channel_id"`
		Message string `json:"message_id"`
	} `json:"message_reference"`
	Snapshots []struct{ Message content } `json:"message_snapshots"`
}

// parent is the message that a reply answers. Discord gives null if it was deleted, and nothing if it did not look.
type parent struct {
	message *message
	deleted bool
}

func (p *parent) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &p.message) != nil {
		p.message = nil // the reply itself can still be read
	}
	p.deleted = string(data) == "null"
	return nil
}

// lookUpParent asks for a parent that Discord left out. If that fails, the message goes on without it.
func (m *message) lookUpParent(c *sdk.Call) {
	if m.Parent != (parent{}) || !isID(m.Reference.Channel) || !isID(m.Reference.Message) {
		return
	}
	r := request("GET", "/channels/"+m.Reference.Channel+"/messages/"+m.Reference.Message, nil)
	r.TimeoutMS = 2000
	if err := do(c, r, &m.Parent); err != nil {
		fmt.Println("could not read the message that another refers to:", err)
	}
}

const typeDefault, typeReply, typeCommand, typeThreadStarter, typeMenuCommand = 0, 19, 20, 21, 23

// isNotice reports whether Discord itself wrote the message, about a join, a pin or the like. A type that it
// has added since may be a person's.
func (m message) isNotice() bool {
	switch t := m.Type; t {
	case typeDefault, typeReply, typeCommand, typeMenuCommand:
		return false
	default:
		return t <= 39 || t == 44 || t == 46 || t == 55
	}
}

func (m message) isFromBot() bool { return m.Author.Bot || m.Webhook != "" }

func isEmpty(in sdk.Message) bool {
	return len(in.Text)+len(in.Attachments)+len(in.Quotes)+len(in.Omitted) == 0
}

func receive(c *sdk.Call, bot user, data []byte) error {
	var m message
	if !jsonapi.DecodeOrSkip(data, &m, "a message") || m.isFromBot() || m.isNotice() || m.Author.ID == "" {
		return nil
	}
	ch := channel{ID: m.Channel}
	if m.Server != "" {
		var err error
		ch, err = lookUpChannel(c, m.Channel)
		// An error ends the attempt, and the resume delivers this event again. That is worth it only for what may be a thread, whose
		// conversation is not known yet. A lookup of a hidden or deleted channel would fail every time.
		mayBeThread := m.ChannelType == nil || channel{Type: *m.ChannelType}.isThread()
		if status := jsonapi.ErrorOf(err).Status; err != nil && mayBeThread && status != 403 && status != 404 {
			return err
		}
	}
	if m.Type == typeReply {
		m.lookUpParent(c)
	}
	if in := m.convert(c, bot, ch); !isEmpty(in) {
		c.Emit(in)
	}
	return nil
}

// convert returns a message of a channel as the host takes it.
func (m message) convert(c *sdk.Call, bot user, ch channel) sdk.Message {
	in := ch.conversation()
	m.Author.setSender(&in)
	in.MessageID, in.Private, in.SentAt = m.ID, m.Server == "", m.Timestamp.UnixMilli()
	r := reader{bot: bot, in: &in, server: sync.OnceValue(func() server { return m.knownServer(c, bot) })}
	r.read(m)
	if ch.isThread() && m.ID == ch.ID {
		in.Text = joinLines(ch.Name, in.Text) // a forum post's title
	}
	switch parent := m.Parent.message; {
	case parent != nil:
		in.ReplyTo = parent.ID
		r.quoteParent(*parent)
	case m.Type == typeReply && m.Parent.deleted:
		r.omit("the message that this replies to, which was deleted")
	case m.Type == typeReply:
		in.ReplyTo = m.Reference.Message
		r.omit("the message that this replies to, which Discord did not give")
	}
	if m.Type > typeMenuCommand {
		r.omit("anything else that a Discord message of type %d has", m.Type)
	}
	if in.Addressed = new(false); !m.isFromBot() {
		r.address(m, ch)
	}
	return in
}

// address sets the message's command and whether it is for the bot, from the sender's own words only.
func (r *reader) address(m message, ch channel) {
	names := []string{"<@" + r.bot.ID + ">", "<@!" + r.bot.ID + ">"}
	mentioned := slices.ContainsFunc(m.Mentions, func(u user) bool { return u.ID == r.bot.ID })
	// The markup counts, and not mention_roles, since the sender may lack the right to notify the role.
	if strings.Contains(m.Content, "<@&") && r.roleMention() != "" {
		names = append(names, r.roleMention())
		mentioned = mentioned || slices.Contains(tagOrCode.FindAllString(m.Content, -1), r.roleMention())
	}
	answersBot := m.Parent.message != nil && m.Parent.message.Author.ID == r.bot.ID
	r.in.Command = sdk.TypedCommand(sdk.CutName(m.Content, names...))
	r.in.Addressed = new(r.in.Private || ch.isThread() && ch.Owner == r.bot.ID || mentioned || answersBot || r.in.Command != nil)
}
