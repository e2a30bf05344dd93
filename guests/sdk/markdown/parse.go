package markdown

import (
	"strconv"
	"strings"

	"github.com/yuin/goldmark/ast"
	extension "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/text"
)

// maxURL bounds an address, which a connector may repeat for each run of its
// label. A longer one is written out as text.
const maxURL = 2048

// Parse reads CommonMark with ~~strikethrough~~. Line breaks are kept, as people expect in a chat. HTML, tables
// and link definitions stay as literal text. So does a whole message that has over 10,000 lines, or whose markup
// would show nothing.
func Parse(source string) Text {
	source = clean(source)
	if strings.Count(source, "\n") <= maxLines {
		w := writer{source: []byte(source)}
		w.blocks(newParser().Parse(text.NewReader(w.source)), Format{}, "", "\n\n")
		if w.flush(); !w.runs.Blank() {
			return w.runs
		}
	}
	if source == "" {
		return nil
	}
	return Text{{Text: source}}
}

// writer flattens a syntax tree into runs.
type writer struct {
	source []byte
	runs   Text
	// pending is the text of the run being built, in format.
	pending strings.Builder
	format  Format
	written int
}

func (w *writer) write(content string, format Format) {
	if content == "" {
		return
	}
	if format != w.format {
		w.flush()
		w.format = format
	}
	w.pending.WriteString(content)
	w.written += len(content)
}

func (w *writer) flush() {
	if w.pending.Len() > 0 {
		w.runs = append(w.runs, Run{w.pending.String(), w.format})
		w.pending.Reset()
	}
}

func (w *writer) blocks(parent ast.Node, format Format, indent, separator string) {
	for node := parent.FirstChild(); node != nil; node = node.NextSibling() {
		if node != parent.FirstChild() {
			w.write(separator, format)
			if node.Kind() == ast.KindParagraph || node.Kind() == ast.KindTextBlock {
				w.write(indent, format)
			}
		}
		w.block(node, format, indent)
	}
}

func (w *writer) block(node ast.Node, format Format, indent string) {
	switch node := node.(type) {
	case *ast.Heading:
		w.inlines(node, format.with(Bold))
	case *ast.Blockquote:
		w.blocks(node, format.with(Quote), "", "\n\n")
	case *ast.List:
		w.list(node, format, indent)
	case *ast.ThematicBreak:
		w.write("———", format)
	case *ast.FencedCodeBlock:
		w.fence(node, format)
	case *ast.CodeBlock:
		w.code(node, format)
	default:
		w.inlines(node, format)
	}
}

func (w *writer) list(list *ast.List, format Format, indent string) {
	number := list.Start
	for item := list.FirstChild(); item != nil; item = item.NextSibling() {
		if item != list.FirstChild() {
			w.write("\n", format)
		}
		marker := "• "
		if list.IsOrdered() {
			marker = strconv.Itoa(number) + string(list.Marker) + " "
			number++
		}
		w.write(indent+marker, format)
		w.blocks(item, format, indent+"  ", "\n")
	}
}

// fence writes a fenced code block. Its info string becomes a line of code, unless it only names a language.
func (w *writer) fence(node *ast.FencedCodeBlock, format Format) {
	if node.Info != nil {
		if info := string(node.Info.Value(w.source)); isLanguage(info) && node.Lines().Len() > 0 {
			format.Language = info
		} else {
			w.write(info+"\n", format.with(CodeBlock))
		}
	}
	w.code(node, format)
}

func (w *writer) code(node ast.Node, format Format) {
	w.write(strings.TrimSuffix(string(node.Lines().Value(w.source)), "\n"), format.with(CodeBlock))
}

func (w *writer) inlines(parent ast.Node, format Format) {
	for node := parent.FirstChild(); node != nil; node = node.NextSibling() {
		switch node := node.(type) {
		case *ast.Text:
			w.text(node, format)
		case *ast.CodeSpan:
			w.inlines(node, format.with(Code))
		case *ast.Emphasis:
			style := Italic
			if node.Level == 2 {
				style = Bold
			}
			w.inlines(node, format.with(style))
		case *extension.Strikethrough:
			w.inlines(node, format.with(Strike))
		case *ast.Link:
			w.link(node, unescape(node.Destination), unescape(node.Title), format)
		case *ast.Image:
			w.link(node, unescape(node.Destination), unescape(node.Title), format)
		case *ast.AutoLink:
			w.autoLink(node, format)
		}
	}
}

func (w *writer) text(node *ast.Text, format Format) {
	if value := node.Value(w.source); node.IsRaw() {
		w.write(strings.ReplaceAll(string(value), "\n", " "), format)
	} else {
		w.write(unescape(value), format)
	}
	if node.SoftLineBreak() || node.HardLineBreak() {
		w.write("\n", format)
	}
}

func (w *writer) link(node ast.Node, url, title string, format Format) {
	linked, start := format.linked(url), w.written
	w.inlines(node, linked)
	if w.written == start {
		w.write(url, linked)
	} else if url != "" && linked.URL != url {
		w.write(" ("+url+")", format)
	}
	if title != "" {
		w.write(" ("+title+")", format)
	}
}

func (w *writer) autoLink(node *ast.AutoLink, format Format) {
	url := string(node.URL(w.source))
	if node.AutoLinkType == ast.AutoLinkEmail {
		url = "mailto:" + url
	}
	w.write(string(node.Label(w.source)), format.linked(url))
}

func (f Format) with(style Style) Format {
	f.Style |= style
	return f
}

func (f Format) linked(url string) Format {
	if f.URL == "" && len(url) <= maxURL && !strings.ContainsAny(url, "\n\t") {
		f.URL = url
	}
	return f
}
