package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// reading collects what a message shows.
type reading struct {
	bot     user
	lines   []string
	files   []sdk.Attachment
	omitted []string
	// mentionsBot is not set by a mention in a block quotation.
	mentionsBot bool
}

func (r *reading) text() string { return strings.Join(r.lines, "\n") }

func (r *reading) empty() bool { return len(r.lines)+len(r.files)+len(r.omitted) == 0 }

func (r *reading) line(text string) {
	if text != "" {
		r.lines = append(r.lines, text)
	}
}

func (r *reading) omit(what string) {
	if !slices.Contains(r.omitted, what) {
		r.omitted = append(r.omitted, what)
	}
}

// joined joins the parts that are not empty.
func joined(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// typed returns the text or the caption, without markup.
func (m *content) typed() (string, []entity) {
	if m.Text != "" {
		return m.Text, m.Entities
	}
	return m.Caption, m.CaptionEntities
}

func (m *content) read(bot user) *reading {
	text, entities := m.typed()
	r := &reading{bot: bot, mentionsBot: mentions(text, entities, bot)}
	r.line(marked(text, entities))
	if m.Rich != nil {
		r.line(r.blocks(m.Rich.Blocks, "\n\n"))
	}
	// A person can delete an address from the text and keep its preview.
	if m.Preview != nil && !strings.Contains(r.text(), bareAddress(m.Preview.URL)) {
		r.line(m.Preview.URL)
	}
	r.media(&m.media)
	r.otherKinds(m)
	if m.Keyboard != nil {
		for _, button := range slices.Concat(m.Keyboard.Rows...) {
			r.line(joined(" ", "Button:", button.Text, button.URL))
		}
	}
	return r
}

// bareAddress removes what Telegram adds to an address that was typed as "example.com".
func bareAddress(address string) string {
	return strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(address, "https://"), "http://"), "/")
}

// otherKinds reads the kinds of message that are neither text nor a single file.
func (r *reading) otherKinds(m *content) {
	switch {
	case m.Paid != nil:
		for _, item := range m.Paid.Items {
			r.media(&item)
		}
		if len(r.files) < max(len(m.Paid.Items), 1) {
			r.omit("paid media that is locked")
		}
	case m.Contact != nil:
		r.line("Contact: " + joined(", ", m.Contact.name(), m.Contact.Phone))
		r.line(m.Contact.VCard)
	case m.Poll != nil:
		r.survey(m.Poll)
	case m.Checklist != nil:
		r.line("Checklist: " + m.Checklist.Title)
		for _, task := range m.Checklist.Tasks {
			r.line("- " + checkbox(task.DoneAt != 0) + " " + marked(task.Text, task.Entities))
		}
	case m.Dice != nil:
		r.line("Dice: " + m.Dice.Emoji + " shows " + decimal(m.Dice.Value))
	case m.Game != nil:
		r.line("Game: " + joined("\n", m.Game.Title, m.Game.Description, m.Game.Text))
	case m.Invoice != nil:
		r.line("Invoice: " + joined("\n", m.Invoice.Title, m.Invoice.Description))
		r.line("Total: " + decimal(m.Invoice.Amount) + " in the smallest unit of " + m.Invoice.Currency)
	case m.Story != nil:
		r.omit("a story")
	case m.Giveaway != nil:
		r.omit("a giveaway")
	case m.Winners != nil:
		r.omit("the winners of a giveaway")
	}
	if m.Suggested != nil {
		r.omit("the price and date of a suggested post")
	}
}

func checkbox(checked bool) string {
	if checked {
		return "[x]"
	}
	return "[ ]"
}

func (r *reading) survey(s *survey) {
	r.line("Poll: " + s.Question)
	r.line(marked(s.Description, s.DescriptionEntities))
	r.media(&s.Media)
	for i, option := range s.Options {
		text := "- " + option.Text
		if option.Votes > 0 {
			text += " (votes: " + decimal(option.Votes) + ")"
		}
		if slices.Contains(s.Correct, i) {
			text += " (correct)"
		}
		r.line(text)
		r.media(&option.Media)
	}
	r.line(marked(s.Explanation, s.ExplanationEntities))
	r.media(&s.ExplanationMedia)
}

// place adds a venue or a location. Either may be nil.
func (r *reading) place(v *venue, at *location) {
	if v != nil {
		r.line("Place: " + joined(", ", v.Title, v.Address))
		at = cmp.Or(at, &v.Location)
	}
	if at == nil {
		return
	}
	r.line(fmt.Sprintf("geo:%.6f,%.6f", at.Latitude, at.Longitude))
	if at.LivePeriod != 0 {
		r.omit("the later positions of a live location")
	}
}
