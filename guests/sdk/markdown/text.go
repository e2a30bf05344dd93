// Package markdown turns the Markdown of an outgoing message into styled runs,
// which a connector writes in its platform's own markup.
//
//	for _, part := range markdown.Parse(message.Text).Split(limit, measure) {
//		parts = append(parts, sdk.Part{Text: render(part)})
//	}
//
// Each run carries its whole style, so markup is balanced wherever text is cut.
// A run's text is literal: escaping it is the connector's job.
package markdown

import (
	"slices"
	"strings"
	"unicode"
)

// Style is a set of ways to show text.
type Style uint8

// The styles. Headings are Bold; lists are plain text with their markers.
const (
	Bold Style = 1 << iota
	Italic
	Strike
	Code      // within a line
	CodeBlock // whole lines
	Quote     // whole lines
)

// Has reports whether s has any of the given styles.
func (s Style) Has(styles Style) bool { return s&styles != 0 }

// Format is all that is known of a run besides its text.
type Format struct {
	Style Style
	// URL is the target of a link or image. It may have any scheme.
	URL string
	// Language is that of a CodeBlock, in letters, digits and "+#._-".
	Language string
}

// Run is a stretch of text in one format. It is valid UTF-8, and has no ASCII
// control character but tab and line feed.
type Run struct {
	Text string
	Format
}

// Text is a message, or a part of one. A blank line separates paragraphs.
type Text []Run

// String returns the text without its formats.
func (t Text) String() string {
	var out strings.Builder
	for _, run := range t {
		out.WriteString(run.Text)
	}
	return out.String()
}

// Blank reports whether there is only white space, which most platforms refuse.
func (t Text) Blank() bool {
	return !slices.ContainsFunc(t, func(run Run) bool { return strings.TrimSpace(run.Text) != "" })
}

// Lines cuts the text at each line feed, and drops the line feeds.
func (t Text) Lines() []Text {
	lines := []Text{nil}
	for _, run := range t {
		for piece := range strings.Lines(run.Text) {
			content, ended := strings.CutSuffix(piece, "\n")
			if last := len(lines) - 1; content != "" {
				lines[last] = append(lines[last], Run{content, run.Format})
			}
			if ended {
				lines = append(lines, nil)
			}
		}
	}
	return lines
}

// SpellLinks writes links as "label (address)", except those that keep
// accepts. With a nil keep, no link is left.
func (t Text) SpellLinks(keep func(url string) bool) Text {
	spelt := make(Text, 0, len(t))
	for len(t) > 0 {
		url, length := t[0].URL, 1
		for length < len(t) && t[length].URL == url {
			length++
		}
		label := t[:length]
		t = t[length:]
		if url == "" || keep != nil && keep(url) {
			spelt = append(spelt, label...)
			continue
		}
		for _, run := range label {
			spelt = append(spelt, Run{run.Text, Format{Style: run.Style}})
		}
		if shown := label.String(); shown != url && "mailto:"+shown != url {
			spelt = append(spelt, Run{" (" + url + ")", Format{Style: label[0].Style & Quote}})
		}
	}
	return spelt
}

// Web reports whether an address is a short http or https one, with nothing in
// it that could end a link in some markup. It suits SpellLinks.
func Web(url string) bool {
	const longest = 800
	rest := strings.TrimPrefix(strings.TrimPrefix(url, "https://"), "http://")
	return rest != url && rest != "" && len(url) <= longest && !strings.ContainsFunc(url, endsAddress)
}

func endsAddress(r rune) bool {
	switch r {
	case '<', '>', '"', '`', '\\', '|':
		return true
	}
	return unicode.IsSpace(r) || !unicode.IsGraphic(r)
}

// LinkAddresses makes a link of each Web address that stands as text outside
// code, for platforms that would not, or whose escapes would break it.
func (t Text) LinkAddresses() Text {
	most := len(t)
	for _, run := range t {
		most += 2 * strings.Count(run.Text, "://")
	}
	linked := make(Text, 0, most)
	for _, run := range t {
		for from := 0; run.URL == "" && !run.Style.Has(Code|CodeBlock); {
			start := strings.Index(run.Text[from:], "http")
			if start < 0 {
				break
			}
			start += from
			url, length := addressAt(run.Text[start:])
			if from = start + length; url == "" {
				continue
			}
			if start > 0 {
				linked = append(linked, Run{run.Text[:start], run.Format})
			}
			linked = append(linked, Run{url, Format{Style: run.Style, URL: url}})
			run.Text, from = run.Text[start+len(url):], 0
		}
		if run.Text != "" {
			linked = append(linked, run)
		}
	}
	return linked
}

// addressAt returns the address that text starts with, if any, and the length of its first word.
func addressAt(text string) (url string, length int) {
	if length = strings.IndexFunc(text, endsAddress); length < 0 {
		length = len(text)
	}
	// What ends a sentence or a bracket around the address is not part of it.
	closers := ".,:;!?']"
	if !strings.Contains(text[:length], "(") {
		closers += ")"
	}
	if url = strings.TrimRight(text[:length], closers); !Web(url) {
		return "", length
	}
	return url, length
}
