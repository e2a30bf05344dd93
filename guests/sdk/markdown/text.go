// Package markdown turns the Markdown of an outgoing message into a platform's
// own markup, in parts that fit the platform's size limit.
//
// [Parse] flattens Markdown into a [Text], which is a list of styled runs. Each
// run carries its whole style, so the markup stays balanced wherever the text is
// cut. [Parts] cuts it and writes each part. For a platform that accepts 4,000
// bytes of HTML:
//
//	html := markdown.HTML{}
//	text := markdown.Parse(message.Text).SpellLinks(markdown.Web)
//	parts := markdown.Parts(text, 4000,
//		func(t markdown.Text) int { return len(html.Render(t)) },
//		func(t markdown.Text) sdk.Part { return sdk.Part{Text: html.Render(t)} })
//
// For any other markup, loop over the runs and put [Marks] around each. A run's
// text is literal, so the connector must escape it.
package markdown

import (
	"slices"
	"strings"
	"unicode"
)

// Style is a bit set of text styles.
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

// Format is the style, link and language of a run.
type Format struct {
	// Style holds every style that applies to the run.
	Style Style
	// URL is the target of a link or image. It may have any scheme.
	URL string
	// Language is the language of a CodeBlock, if it names one. It has only letters, digits and "+#._-".
	Language string
}

// Run is a piece of text in one format.
type Run struct {
	// Text is valid UTF-8, with no ASCII control character except tab and line feed.
	Text string
	// Format is embedded, so Style, URL and Language are fields of the run too.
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

// SpellLinks turns each link into the plain text "label (address)", unless keep accepts its address. A nil keep
// accepts none.
func (t Text) SpellLinks(keep func(url string) bool) Text {
	result := make(Text, 0, len(t))
	for len(t) > 0 {
		url, length := t[0].URL, 1
		for length < len(t) && t[length].URL == url {
			length++
		}
		label := t[:length]
		t = t[length:]
		if url == "" || keep != nil && keep(url) {
			result = append(result, label...)
			continue
		}
		for _, run := range label {
			result = append(result, Run{run.Text, Format{Style: run.Style}})
		}
		if shown := label.String(); shown != url && "mailto:"+shown != url {
			result = append(result, Run{" (" + url + ")", Format{Style: label[0].Style & Quote}})
		}
	}
	return result
}

// Web reports whether url is an http or https address of at most 800 bytes, with no character that could end a
// link in common markup. Pass it to [Text.SpellLinks].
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

// LinkAddresses turns each bare [Web] address outside code into a link. Use it where the platform would not link
// the address, or where escaping it as text would break it.
func (t Text) LinkAddresses() Text {
	capacity := len(t)
	for _, run := range t {
		capacity += 2 * strings.Count(run.Text, "://")
	}
	linked := make(Text, 0, capacity)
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
	// Punctuation that ends a sentence or closes a bracket is not part of the address.
	closers := ".,:;!?']"
	if !strings.Contains(text[:length], "(") {
		closers += ")"
	}
	if url = strings.TrimRight(text[:length], closers); !Web(url) {
		return "", length
	}
	return url, length
}
