package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// content is what a message shows.
type content struct {
	Text   string
	Blocks []block
	Files  []file
	Cards  []card `json:"attachments"`
}

// card is what Slack calls an attachment: a forwarded message, the preview of a link, or a pasted table.
type card struct {
	content
	Pretext, Title, Fallback string
	Fields                   []struct{ Title, Value string }

	Shared    bool                        `json:"is_share"`
	Unfurled  bool                        `json:"is_msg_unfurl"`
	Messages  []struct{ Message content } `json:"message_blocks"`
	Author    string                      `json:"author_name"`
	Subname   string                      `json:"author_subname"`
	AuthorID  string                      `json:"author_id"`
	Service   string                      `json:"service_name"`
	From      string                      `json:"from_url"`
	Original  string                      `json:"original_url"`
	AppLink   string                      `json:"app_unfurl_url"`
	TitleLink string                      `json:"title_link"`
	Image     string                      `json:"image_url"`
}

// reader fills in a message from its content.
type reader struct {
	bot identity
	in  *sdk.Message
	// complete, if set, looks up a file of which an event has only the id.
	complete func(file) file
}

func (r *reader) omit(what string) {
	if !slices.Contains(r.in.Omitted, what) {
		r.in.Omitted = append(r.in.Omitted, what)
	}
}

// read sets the message's text, files and quotes. It returns the sender's own words, as mrkdwn.
func (r *reader) read(m content) (own string) {
	own = r.withBlocks(m.Text, m.Blocks)
	text := own
	r.addFiles(m.Files, false)
	for _, c := range m.Cards {
		if !c.isMessage() && c.link() == "" && slices.ContainsFunc(c.Blocks, isTable) {
			text = joinLines(text, r.withBlocks(c.Text, c.Blocks))
		} else {
			r.quote(c)
		}
	}
	r.in.Text = plainText(text, r.bot)
	return own
}

func (c card) isMessage() bool { return c.Shared || c.Unfurled }
func (c card) link() string    { return cmp.Or(c.Original, c.From, c.AppLink) }

func (c card) source() string {
	if !c.isMessage() && c.link() != "" {
		return "the preview of " + c.link()
	}
	return cmp.Or(c.Author, c.Subname, c.AuthorID, c.Service)
}

// quote adds a card as forwarded words, and then the cards within it.
func (r *reader) quote(c card) {
	for _, inner := range c.Messages {
		if len(inner.Message.Blocks) > 0 {
			c.Blocks = inner.Message.Blocks
		}
		c.Files, c.Cards = append(c.Files, inner.Message.Files...), append(c.Cards, inner.Message.Cards...)
	}
	if slices.ContainsFunc(c.Blocks, isRichText) {
		c.Text = "" // the blocks say the same, and are never shortened
	}
	if c.Title != "" && c.TitleLink != "" && c.TitleLink != c.link() {
		c.Title += " (" + escape(c.TitleLink) + ")"
	}
	lines := []string{c.Pretext, c.Title, r.withBlocks(c.Text, c.Blocks)}
	for _, field := range c.Fields {
		lines = append(lines, strings.TrimPrefix(field.Title+": "+field.Value, ": "))
	}
	text := joinLines(lines...)
	if c.Image != "" {
		r.omit("the picture at " + c.Image)
	} else if text == "" && len(c.Files)+len(c.Cards) == 0 {
		if text = c.Fallback; text == "" {
			r.omit("an attachment with no text")
		}
	}
	if text != "" || len(c.Files) > 0 {
		r.in.Quotes = append(r.in.Quotes, sdk.Quote{Text: plainText(text, r.bot), SenderName: c.source(), Forwarded: true})
	}
	r.addFiles(c.Files, true)
	for _, inner := range c.Cards {
		r.quote(inner)
	}
}
