package main

import (
	"cmp"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// parent returns the message of the same chat that m replies to, or nil.
func (m *message) parent() *message {
	// Every message in a topic is sent as a reply to the topic's creation.
	if m.ReplyTo != nil && m.ReplyTo.TopicCreated != nil {
		return nil
	}
	return m.ReplyTo
}

// quotes returns what m replies to. It adds that message's files and omissions to own.
func (m *message) quotes(own *reading) []sdk.Quote {
	var (
		quoted *content
		author string
	)
	switch parent := m.parent(); {
	case m.ExternalReply != nil:
		quoted, author = &m.ExternalReply.content, m.ExternalReply.Origin.name()
	case parent != nil:
		quoted, author = &parent.content, parent.author()
	case m.ReplyToStory != nil:
		own.omit("the story that it replies to")
		return nil
	case m.Quote != nil:
		quoted = &content{}
	default:
		return nil
	}
	r := quoted.read(own.bot)
	text := cmp.Or(m.chosenPart(quoted), r.text())
	for _, file := range r.files {
		file.Quoted = true
		own.attach(file)
	}
	for _, what := range r.omitted {
		own.omit(what + ", in the message that it replies to")
	}
	if text == "" && r.empty() {
		own.omit("the content of the message that it replies to")
		return nil
	}
	return []sdk.Quote{{Text: text, SenderName: author}}
}

// chosenPart returns the words, task or option that m replies to, or "" if it replies to all of quoted.
func (m *message) chosenPart(quoted *content) string {
	if m.Quote != nil {
		return marked(m.Quote.Text, m.Quote.Entities)
	}
	if list := quoted.Checklist; list != nil {
		for _, task := range list.Tasks {
			if task.ID == m.ReplyToTask {
				return "A task of the checklist “" + list.Title + "”: " + marked(task.Text, task.Entities)
			}
		}
	}
	if s := quoted.Poll; s != nil && m.ReplyToOption != "" {
		for _, option := range s.Options {
			if option.ID == m.ReplyToOption {
				return "An option of the poll “" + s.Question + "”: " + option.Text
			}
		}
	}
	return ""
}

// author names who wrote m, which for a forwarded message is not its sender.
func (m *message) author() string {
	switch {
	case m.Origin != nil:
		return m.Origin.name()
	case m.SenderChat != nil:
		return m.SenderChat.Title
	case m.From != nil:
		return m.From.name()
	}
	return ""
}

// name is never empty, since an empty forwarded_from would make the words the sender's own.
func (o *origin) name() string {
	name := cmp.Or(o.User.name(), o.HiddenUser, o.Group.Title, o.Channel.Title, "someone")
	if o.Signature != "" {
		name += " (" + o.Signature + ")"
	}
	return name
}
