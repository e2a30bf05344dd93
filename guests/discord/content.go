package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// content is what a message shows. The copy in a forward has nothing else.
type content struct {
	Content     string
	Flags       int64
	Mentions    []user
	Attachments []attachment
	Embeds      []embed
	Components  []component
	Stickers    []struct{ Name string } `json:"sticker_items"`
	Poll        *poll
	Activity    *struct{}
	Theme       *struct{} `json:"shared_client_theme"`
}

type attachment struct {
	ID, Filename, URL string
	MediaType         string `json:"content_type"`
	Size              int64
}

type embed struct {
	Type, Title, Description, URL string
	Author                        struct{ Name string }
	Footer                        struct{ Text string }
	Fields                        []struct{ Name, Value string }
	Image                         *struct{}
}

// component is a part of an app's message, which a person can forward or reply to.
type component struct {
	Type           int
	Content, Label string
	Components     []component
	Accessory      *component
}

type poll struct {
	Question struct{ Text string }
	Answers  []struct {
		Media struct {
			Text  string
			Emoji struct{ Name string }
		} `json:"poll_media"`
	}
}

// reader fills in a message from its content.
type reader struct {
	bot user
	in  *sdk.Message
	// server reads the state only when a message needs it, which few do.
	server func() server
}

func (r *reader) omit(format string, args ...any) {
	if what := fmt.Sprintf(format, args...); !slices.Contains(r.in.Omitted, what) {
		r.in.Omitted = append(r.in.Omitted, what)
	}
}

// joinLines joins the texts that are not empty.
func joinLines(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n")
}

// text returns the words of a message without its embeds, and names what has no words.
func (r *reader) text(m content) string {
	lines := append([]string{m.Content}, r.components(m.Components)...)
	if m.Poll != nil {
		lines = append(lines, "Poll: "+m.Poll.Question.Text)
		for _, answer := range m.Poll.Answers {
			lines = append(lines, "- "+strings.TrimSpace(answer.Media.Emoji.Name+" "+answer.Media.Text))
		}
	}
	for _, sticker := range m.Stickers {
		r.omit("the picture of the sticker %q", sticker.Name)
	}
	if m.Activity != nil {
		r.omit("an invitation to a game or an activity")
	}
	if m.Theme != nil {
		r.omit("a colour theme")
	}
	return r.spell(joinLines(lines...), m.Mentions)
}

func (r *reader) components(all []component) (lines []string) {
	const thumbnail, gallery, file = 11, 12, 13
	for _, c := range all {
		if c.Type == thumbnail || c.Type == gallery || c.Type == file {
			r.omit("the pictures and files in an app's message")
		}
		if c.Accessory != nil {
			c.Components = append(c.Components, *c.Accessory)
		}
		if c.Label != "" {
			lines = append(lines, "["+c.Label+"]")
		}
		lines = append(append(lines, c.Content), r.components(c.Components)...)
	}
	return lines
}

func (r *reader) embed(e embed) string {
	if what := map[string]string{"image": "the picture", "gifv": "the GIF", "video": "the video"}[e.Type]; what != "" {
		r.omit("%s at %s", what, e.URL)
	} else if e.Image != nil {
		r.omit("the picture in an embed")
	}
	lines := []string{e.Author.Name, e.Title, e.Description}
	for _, field := range e.Fields {
		lines = append(lines, field.Name+": "+field.Value)
	}
	return r.spell(joinLines(append(lines, e.Footer.Text)...), nil)
}

// addFiles adds the files of m, which is the message holder or a copy within it.
func (r *reader) addFiles(holder message, m content, quoted bool) {
	const flagVoice = 1 << 13
	for _, a := range m.Attachments {
		if len(r.in.Attachments) == sdk.MaxAttachments {
			r.omit("the files after the first %d", sdk.MaxAttachments)
			return
		}
		if m.Flags&flagVoice != 0 {
			a.MediaType = cmp.Or(a.MediaType, "audio/ogg")
		}
		r.in.Attachments = append(r.in.Attachments, sdk.Attachment{
			Ref: holder.Channel + "/" + holder.ID + "/" + a.ID, Name: a.Filename, MediaType: a.MediaType, Size: a.Size, Quoted: quoted, Voice: m.Flags&flagVoice != 0,
		})
	}
}

// read sets the message's text and files, and quotes what it forwards or previews.
func (r *reader) read(m message) {
	r.in.Text = r.text(m.content)
	r.addFiles(m, m.content, false)
	for _, e := range m.Embeds {
		if text := r.embed(e); text != "" {
			r.in.Quotes = append(r.in.Quotes, sdk.Quote{Text: text, SenderName: "the preview of " + cmp.Or(e.URL, "an app"), Forwarded: true})
		}
	}
	r.quoteForwards(m)
}

// quoteForwards gives no author, since Discord leaves it out.
func (r *reader) quoteForwards(m message) {
	for _, snapshot := range m.Snapshots {
		r.quote(m, snapshot.Message, sdk.Quote{Forwarded: true})
	}
}

// quoteParent quotes the message that a reply answers.
func (r *reader) quoteParent(parent message) {
	r.quote(parent, parent.content, sdk.Quote{SenderName: cmp.Or(parent.Author.Name, parent.Author.Username)})
	r.quoteForwards(parent)
}

func (r *reader) quote(holder message, m content, quote sdk.Quote) {
	quote.Text = r.text(m)
	for _, e := range m.Embeds {
		quote.Text = joinLines(quote.Text, r.embed(e), e.URL)
	}
	r.in.Quotes = append(r.in.Quotes, quote)
	r.addFiles(holder, m, true)
}
