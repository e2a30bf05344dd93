package markdown

import "strings"

// Mark is how a markup language writes one style.
type Mark struct {
	// Style is the style that the mark stands for.
	Style Style
	// Start goes before the text, and End after it.
	Start, End string
}

// Marks lists the inline styles of a markup language, from the outermost to the innermost.
type Marks []Mark

// For returns what goes before and after text in a style. It ignores styles that have no mark.
func (m Marks) For(style Style) (start, end string) {
	for _, mark := range m {
		if style.Has(mark.Style) {
			start, end = start+mark.Start, mark.End+end
		}
	}
	return start, end
}

// HTML is a dialect of HTML. The zero value is standard HTML, with the elements
// a, blockquote, br, code, del, em, pre and strong.
type HTML struct {
	// Marks replaces the standard elements for Strike, Italic, Bold and Code.
	Marks Marks
	// LineFeeds is for a platform that shows line feeds as they are. Without it,
	// they become <br/>, and are dropped at the edge of a quote or code block.
	LineFeeds bool
	// PlainCode is for a platform that cannot nest code with other elements.
	// Inline code then has no other style, a link has no code, and a code block
	// that names no language is a bare <pre>.
	PlainCode bool
}

var standardMarks = Marks{{Strike, "<del>", "</del>"}, {Italic, "<em>", "</em>"}, {Bold, "<strong>", "</strong>"}, {Code, "<code>", "</code>"}}

// Render returns the text as escaped HTML. It keeps links of any scheme, so
// remove unwanted ones first with [Text.SpellLinks].
func (h HTML) Render(text Text) string {
	var out strings.Builder
	quoted := false
	for i, run := range text {
		if quote := run.Style.Has(Quote); quote && !quoted {
			out.WriteString("<blockquote>")
		} else if quoted && !quote {
			out.WriteString("</blockquote>")
		}
		quoted = run.Style.Has(Quote)
		// A block element has its own margins, so line breaks beside it would add blank lines.
		if !h.LineFeeds && i > 0 && blockEdge(text[i-1], run) {
			run.Text = strings.TrimLeft(run.Text, "\n")
		}
		if !h.LineFeeds && i+1 < len(text) && blockEdge(run, text[i+1]) {
			run.Text = strings.TrimRight(run.Text, "\n")
		}
		content := EscapeHTML(run.Text)
		if !h.LineFeeds && !run.Style.Has(CodeBlock) {
			content = strings.ReplaceAll(content, "\n", "<br/>")
		}
		start, end := h.tags(run.Format)
		out.WriteString(start)
		out.WriteString(content)
		out.WriteString(end)
	}
	if quoted {
		out.WriteString("</blockquote>")
	}
	return out.String()
}

func blockEdge(a, b Run) bool { return (a.Style ^ b.Style).Has(Quote | CodeBlock) }

func (h HTML) tags(format Format) (start, end string) {
	switch {
	case format.Language != "":
		return `<pre><code class="language-` + EscapeHTML(format.Language) + `">`, "</code></pre>"
	case format.Style.Has(CodeBlock) && h.PlainCode:
		return "<pre>", "</pre>"
	case format.Style.Has(CodeBlock):
		return "<pre><code>", "</code></pre>"
	case h.PlainCode && format.URL != "":
		format.Style &^= Code
	case h.PlainCode && format.Style.Has(Code):
		format.Style = Code
	}
	if h.Marks == nil {
		h.Marks = standardMarks
	}
	start, end = h.Marks.For(format.Style)
	if format.URL != "" {
		return `<a href="` + EscapeHTML(format.URL) + `">` + start, end + "</a>"
	}
	return start, end
}

// EscapeHTML escapes &, <, > and ", for an element's content or a double-quoted attribute.
func EscapeHTML(text string) string {
	// A package-level Replacer would be linked into modules that write no HTML.
	text = strings.ReplaceAll(text, "&", "&amp;")
	text = strings.ReplaceAll(text, "<", "&lt;")
	text = strings.ReplaceAll(text, ">", "&gt;")
	return strings.ReplaceAll(text, `"`, "&quot;")
}
