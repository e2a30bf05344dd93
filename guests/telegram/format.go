package main

import (
	"math/bits"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk/markdown"
)

const (
	maxText = 4096 // UTF-16 units, once markup is parsed
	// Telegram ignores the entities after about 100.
	maxEntities = 100
	// Telegram refuses over 32 KiB of HTML. After escaped text and tags, about this many bytes are left for links.
	maxAddresses = 4096
)

// formatted is one message's worth of text, and what to send if Telegram refuses its markup.
type formatted struct {
	HTML  string `json:"-"`
	Plain string `json:"plain"`
	// Prompt is the handle of the approval that this message has buttons for.
	Prompt string `json:"prompt,omitempty"`
}

func format(source string) []formatted {
	return markdown.Parts(markdown.Parse(source).SpellLinks(isWebLink), maxText, measure, func(text markdown.Text) formatted {
		return formatted{HTML: html.Render(mentionsAsCode(text)), Plain: breakMentions(text.SpellLinks(nil).String())}
	})
}

// isWebLink accepts http and https links that fit a message. Other links are spelled out, since a tg: link can
// notify the user that it names.
func isWebLink(url string) bool {
	scheme, _, _ := strings.Cut(url, "://")
	web := strings.EqualFold(scheme, "https") || strings.EqualFold(scheme, "http")
	return web && len(markdown.EscapeHTML(url)) <= maxAddresses
}

// measure returns the highest of the three limits' usage, scaled to maxText. It counts the plain form, which is
// never shorter than what the HTML shows. It runs often, so it estimates the markup without writing it.
func measure(text markdown.Text) int {
	entities, addresses := 0, 0
	for _, run := range text {
		tags := bits.OnesCount8(uint8(run.Style))
		if run.URL != "" {
			tags++
			addresses += len(markdown.EscapeHTML(run.URL))
		} else if !run.Style.Has(markdown.Code | markdown.CodeBlock) {
			// Each mention is an entity, and the run's own entities reopen after it.
			tags += strings.Count(run.Text, "@") * (tags + 1)
		}
		entities += tags
	}
	shown := text.SpellLinks(nil).String()
	units := markdown.UTF16Len(shown) + strings.Count(shown, "@") // each "@" gets a word joiner
	return max(units, entities*maxText/maxEntities, addresses*maxText/maxAddresses)
}

var html = markdown.HTML{LineFeeds: true, PlainCode: true, Marks: markdown.Marks{
	{Style: markdown.Bold, Start: "<b>", End: "</b>"},
	{Style: markdown.Italic, Start: "<i>", End: "</i>"},
	{Style: markdown.Strike, Start: "<s>", End: "</s>"},
	{Style: markdown.Code, Start: "<code>", End: "</code>"},
}}

// mentionsAsCode shows each @name as code, where it notifies nobody.
func mentionsAsCode(text markdown.Text) markdown.Text {
	var result markdown.Text
	for _, run := range text {
		if run.URL != "" {
			run.Text = breakMentions(run.Text)
		}
		for run.URL == "" && !run.Style.Has(markdown.Code|markdown.CodeBlock) {
			before, mention, after := cutMention(run.Text)
			if mention == "" {
				break
			}
			if before != "" {
				result = append(result, markdown.Run{Text: before, Format: run.Format})
			}
			result = append(result, markdown.Run{Text: mention, Format: markdown.Format{Style: run.Style | markdown.Code}})
			run.Text = after
		}
		if run.Text != "" {
			result = append(result, run)
		}
	}
	return result
}

// cutMention finds the first @name that is not the middle of an email address. An "@" at the very end counts too,
// since its name may follow in the next run.
func cutMention(text string) (before, mention, after string) {
	for at := range len(text) {
		if text[at] != '@' || at > 0 && strings.IndexByte(nameCharacters, text[at-1]) >= 0 {
			continue
		}
		end := at + 1
		for end < len(text) && strings.IndexByte(nameCharacters, text[end]) >= 0 {
			end++
		}
		if (end > at+1 || end == len(text)) && !inAddress(text[:at]) {
			return text[:at], text[at:end], text[end:]
		}
	}
	return text, "", ""
}

// inAddress reports whether text ends in a web address and a slash, so that an "@" after it is part of the path.
func inAddress(text string) bool {
	text, slashed := strings.CutSuffix(text[max(len(text)-100, 0):], "/")
	word := text[strings.LastIndexAny(text, " \n\t(")+1:]
	return slashed && isWebLink(word) && strings.Contains(word, ".")
}

// breakMentions puts an invisible word joiner after each "@", for text that cannot hold code.
func breakMentions(text string) string { return strings.ReplaceAll(text, "@", "@\u2060") }
