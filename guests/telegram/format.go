package main

import (
	"math/bits"
	"strings"
	"unicode/utf16"

	"github.com/bulkhead-host/bulkhead/guests/sdk/markdown"
)

const (
	maxText = 4096 // UTF-16 units, once markup is parsed
	// Telegram ignores the entities after about 100.
	maxEntities = 100
	// It refuses over 32 KiB of HTML. Escaped text and tags leave about this many bytes.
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
	var parts []formatted
	for _, part := range markdown.Parse(source).SpellLinks(opens).Split(maxText, measure) {
		if !part.Blank() {
			parts = append(parts, formatted{HTML: html(part), Plain: plain(part)})
		}
	}
	return parts
}

// opens accepts web links that fit a message. A tg: link can notify the user that it names.
func opens(url string) bool {
	scheme, _, _ := strings.Cut(url, "://")
	web := strings.EqualFold(scheme, "https") || strings.EqualFold(scheme, "http")
	return web && len(escape(url)) <= maxAddresses
}

// measure counts the plain form, which is never shorter than what the HTML
// shows, and the other two limits as shares of maxText. It runs often, so it
// bounds the markup without writing it.
func measure(text markdown.Text) int {
	entities, addresses := 0, 0
	for _, run := range text {
		tags := bits.OnesCount8(uint8(run.Style))
		if run.URL != "" {
			tags++
			addresses += len(escape(run.URL))
		} else if !run.Style.Has(markdown.Code | markdown.CodeBlock) {
			// A mention is an entity, and the run's own open again after it.
			tags += strings.Count(run.Text, "@") * (tags + 1)
		}
		entities += tags
	}
	shown := text.SpellLinks(nil).String()
	units := strings.Count(shown, "@") // each gets a word joiner
	for _, r := range shown {
		units += utf16.RuneLen(r)
	}
	return max(units, entities*maxText/maxEntities, addresses*maxText/maxAddresses)
}

func plain(text markdown.Text) string { return breakMentions(text.SpellLinks(nil).String()) }

var escape = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;").Replace

func html(text markdown.Text) string {
	var out strings.Builder
	quoted := false
	for _, run := range quietMentions(text) {
		if quote := run.Style.Has(markdown.Quote); quote && !quoted {
			out.WriteString("<blockquote>")
		} else if quoted && !quote {
			out.WriteString("</blockquote>")
		}
		quoted = run.Style.Has(markdown.Quote)
		start, end := tags(run.Format)
		out.WriteString(start)
		out.WriteString(escape(run.Text))
		out.WriteString(end)
	}
	if quoted {
		out.WriteString("</blockquote>")
	}
	return out.String()
}

// tags gives code no other style, since Telegram allows none.
func tags(format markdown.Format) (start, end string) {
	switch {
	case format.Language != "":
		return `<pre><code class="language-` + format.Language + `">`, "</code></pre>"
	case format.Style.Has(markdown.CodeBlock):
		return "<pre>", "</pre>"
	case format.URL != "":
		start, end = `<a href="`+escape(format.URL)+`">`, "</a>"
	case format.Style.Has(markdown.Code):
		return "<code>", "</code>"
	}
	if format.Style.Has(markdown.Bold) {
		start, end = start+"<b>", "</b>"+end
	}
	if format.Style.Has(markdown.Italic) {
		start, end = start+"<i>", "</i>"+end
	}
	if format.Style.Has(markdown.Strike) {
		start, end = start+"<s>", "</s>"+end
	}
	return start, end
}

// quietMentions shows each @name as code, where it notifies nobody.
func quietMentions(text markdown.Text) markdown.Text {
	var quiet markdown.Text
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
				quiet = append(quiet, markdown.Run{Text: before, Format: run.Format})
			}
			quiet = append(quiet, markdown.Run{Text: mention, Format: markdown.Format{Style: run.Style | markdown.Code}})
			run.Text = after
		}
		if run.Text != "" {
			quiet = append(quiet, run)
		}
	}
	return quiet
}

// cutMention finds the first @name that is not the middle of an email address.
// A last "@" counts too, since its name may follow in another style.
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

// inAddress reports whether text ends as "https://example.com/" does before "@name".
func inAddress(text string) bool {
	text, slashed := strings.CutSuffix(text[max(len(text)-100, 0):], "/")
	word := text[strings.LastIndexAny(text, " \n\t(")+1:]
	return slashed && opens(word) && strings.Contains(word, ".")
}

// breakMentions uses an invisible word joiner, where there can be no code.
func breakMentions(text string) string { return strings.ReplaceAll(text, "@", "@\u2060") }
