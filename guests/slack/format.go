package main

import (
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/markdown"
)

// Slack advises 4,000 characters and does not say how it counts them, so maxText is in bytes. Each run also counts
// its address, and runCost for the element that holds it.
const maxText, runCost = 3900, 20

// formatted is one message in Slack's rich text. Unlike mrkdwn, rich text needs no escapes, and its text elements
// cannot mention anyone.
type formatted struct {
	Sections []section `json:"sections"`
	// Prompt is the handle of the approval that this message has buttons for.
	Prompt string `json:"prompt,omitempty"`
}

type section struct {
	Type     string    `json:"type"`
	Elements []element `json:"elements"`
}

type element struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	URL   string `json:"url,omitempty"`
	Style *style `json:"style,omitempty"`
}

type style struct {
	Bold   bool `json:"bold,omitempty"`
	Italic bool `json:"italic,omitempty"`
	Strike bool `json:"strike,omitempty"`
	Code   bool `json:"code,omitempty"`
}

// format returns the parts of a text, with the buttons of any prompt on the last.
// A part's Text is the plain fallback that notifications show.
func format(source, prompt string) []sdk.Part {
	text := markdown.Parse(source).SpellLinks(markdown.Web).LinkAddresses()
	texts := markdown.Parts(text, maxText, measure, func(t markdown.Text) markdown.Text { return t })
	parts := make([]sdk.Part, len(texts))
	for i, text := range texts {
		message := formatted{Sections: sections(text)}
		if i == len(texts)-1 {
			message.Prompt = prompt
		}
		parts[i] = sdk.Part{Text: escape(text.String()), Data: sdk.Pack(message)}
	}
	return parts
}

var escape = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace

func measure(text markdown.Text) (size int) {
	for _, run := range text {
		size += runCost + len(run.URL) + len(escape(run.Text))
	}
	return size
}

func sectionType(run markdown.Run) string {
	switch {
	case run.Style.Has(markdown.CodeBlock):
		return "rich_text_preformatted"
	case run.Style.Has(markdown.Quote):
		return "rich_text_quote"
	}
	return "rich_text_section"
}

func sections(text markdown.Text) (all []section) {
	for len(text) > 0 {
		kind, length := sectionType(text[0]), 1
		for length < len(text) && sectionType(text[length]) == kind {
			length++
		}
		current := section{Type: kind}
		for i, run := range text[:length] {
			// A section starts on a line of its own, so line feeds at its edges would add blank lines.
			if i == 0 && kind != "rich_text_preformatted" {
				run.Text = strings.TrimLeft(run.Text, "\n")
			}
			if i == length-1 {
				run.Text = strings.TrimRight(run.Text, "\n")
			}
			if run.Text != "" {
				current.Elements = append(current.Elements, inline(run))
			}
		}
		if text = text[length:]; len(current.Elements) > 0 {
			all = append(all, current)
		}
	}
	return all
}

func inline(run markdown.Run) element {
	e := element{Type: "text", Text: run.Text, URL: run.URL}
	if run.URL != "" {
		e.Type = "link"
	}
	has := run.Style.Has
	if s := (style{has(markdown.Bold), has(markdown.Italic), has(markdown.Strike), has(markdown.Code)}); s != (style{}) {
		e.Style = &s
	}
	return e
}
