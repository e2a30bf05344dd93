package main

import (
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk/markdown"
)

const (
	// maxText is in characters, with markup. Counting UTF-16 units is safe however Discord counts.
	maxText = 2000
	// zeroWidthSpace keeps two adjacent marks from being read as one.
	zeroWidthSpace = "\u200b"
)

func format(source string) []string {
	// Discord would read an escape inside a bare address as part of it, so addresses become links.
	keep := func(url string) bool { return markdown.Web(url) && !strings.ContainsAny(url, "()") }
	measure := func(text markdown.Text) int { return markdown.UTF16Len(markup(text)) }
	return markdown.Parts(markdown.Parse(source).SpellLinks(keep).LinkAddresses(), maxText, measure, markup)
}

// markup writes Discord's Markdown. Each line closes its own styles.
func markup(text markdown.Text) string {
	var w writer
	for _, run := range text {
		if run.Style.Has(markdown.CodeBlock) {
			w.codeBlock(run)
			continue
		}
		for piece := range strings.Lines(run.Text) {
			content, ended := strings.CutSuffix(piece, "\n")
			if !w.inLine && run.Style.Has(markdown.Quote) {
				w.plain("> ")
			}
			if w.inline(content, run.Format); ended {
				w.WriteString("\n")
				w.inLine, w.afterMark = false, false
			}
		}
	}
	return w.String()
}

type writer struct {
	strings.Builder
	inLine, afterMark bool
}

func (w *writer) plain(text string) {
	if text != "" {
		w.WriteString(text)
		w.inLine, w.afterMark = true, false
	}
}

func (w *writer) marked(text string) {
	if w.afterMark {
		w.WriteString(zeroWidthSpace)
	}
	w.plain(text)
	w.afterMark = true
}

// Code has no escapes, so a fence within it is broken up.
var breakFences = strings.NewReplacer("``", "`"+zeroWidthSpace+"`"+zeroWidthSpace).Replace

func (w *writer) codeBlock(run markdown.Run) {
	if w.inLine {
		w.plain("\n")
	}
	w.marked("```" + run.Language + "\n" + breakFences(run.Text) + "\n```")
}

// escape also breaks up any address that is not a link, since Discord would show the backslashes inside one.
var escape = strings.NewReplacer(
	`\`, `\\`, "*", `\*`, "_", `\_`, "~", `\~`, "`", "\\`", "|", `\|`, "[", `\[`, "]", `\]`,
	"<", `\<`, ">", `\>`, "#", `\#`, "://", ":"+zeroWidthSpace+"//",
).Replace

func (w *writer) inline(text string, format markdown.Format) {
	// Discord ignores a mark next to white space, so the space stays outside the marks.
	core := strings.TrimSpace(text)
	if core == "" {
		w.plain(text)
		return
	}
	before, after, _ := strings.Cut(text, core)
	w.plain(before)
	defer w.plain(after)
	switch {
	case core == format.URL:
		w.marked("<" + core + ">")
	case format.URL != "" && strings.ContainsAny(core, "[]/@"):
		// Discord does not link a label that looks like an address or a mention.
		w.styled(core, format.Style)
		w.plain(" (<" + format.URL + ">)")
	case format.URL != "":
		w.marked("[" + escape(core) + "](<" + format.URL + ">)")
	default:
		w.styled(core, format.Style)
	}
}

var marks = markdown.Marks{
	{Style: markdown.Strike, Start: "~~", End: "~~"},
	{Style: markdown.Bold, Start: "**", End: "**"},
	{Style: markdown.Italic, Start: "*", End: "*"},
}

func (w *writer) styled(text string, style markdown.Style) {
	if style.Has(markdown.Code) {
		if strings.Contains(text, "`") {
			w.marked("`` " + breakFences(text) + " ``")
		} else {
			w.marked("`" + text + "`")
		}
		return
	}
	start, end := marks.For(style)
	if text = escape(text); start != "" {
		w.marked(start + text + end)
	} else if !w.inLine && text[0] == '-' {
		w.plain(`\` + text) // or it would start a list
	} else {
		w.plain(text)
	}
}
