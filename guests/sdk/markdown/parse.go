package markdown

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	extensionast "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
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
		case *extensionast.Strikethrough:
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

// goldmark may scan a whole paragraph for each mark in it, and a whole line for
// each level of nesting. These limits cap that work, and keep its tree within
// a guest's memory. Markup beyond them stays as it was written.
const (
	maxLines = 10_000
	maxMarks = 20_000
	maxDepth = 16
	// maxScan is in bytes. Each mark counts as the length of its paragraph.
	maxScan = 12 << 20
)

// newParser returns a parser for one message. It knows no HTML and no link
// definitions, since either would hide text that the author wrote.
func newParser() parser.Parser {
	b := &budget{}
	return parser.NewParser(
		parser.WithBlockParsers(
			util.Prioritized(parser.NewSetextHeadingParser(), 1),
			util.Prioritized(parser.NewThematicBreakParser(), 2),
			util.Prioritized(boundedBlock{parser.NewListParser(), b}, 3),
			util.Prioritized(parser.NewListItemParser(), 4),
			util.Prioritized(parser.NewCodeBlockParser(), 5),
			util.Prioritized(parser.NewATXHeadingParser(), 6),
			util.Prioritized(parser.NewFencedCodeBlockParser(), 7),
			util.Prioritized(boundedBlock{parser.NewBlockquoteParser(), b}, 8),
			util.Prioritized(parser.NewParagraphParser(), 9),
		),
		parser.WithInlineParsers(
			util.Prioritized(boundedInline{parser.NewCodeSpanParser(), b}, 1),
			util.Prioritized(boundedInline{parser.NewLinkParser(), b}, 2),
			util.Prioritized(boundedInline{parser.NewAutoLinkParser(), b}, 3),
			util.Prioritized(boundedInline{parser.NewEmphasisParser(), b}, 4),
			util.Prioritized(boundedInline{extension.NewStrikethroughParser(), b}, 5),
		),
	)
}

type budget struct{ marks, scanned int }

type boundedBlock struct {
	parser.BlockParser
	*budget
}

func (b boundedBlock) Open(parent ast.Node, reader text.Reader, pc parser.Context) (ast.Node, parser.State) {
	depth := 0
	for node := parent; node != nil; node = node.Parent() {
		depth++
	}
	// Under a list the parser opens nothing, but has to see the line.
	if parent.Kind() != ast.KindList && (depth > maxDepth || b.marks >= maxMarks) {
		return nil, parser.NoChildren
	}
	node, state := b.BlockParser.Open(parent, reader, pc)
	if node != nil {
		b.marks++
	}
	return node, state
}

type boundedInline struct {
	parser.InlineParser
	*budget
}

func (b boundedInline) Parse(parent ast.Node, reader text.Reader, pc parser.Context) ast.Node {
	lines := parent.Lines()
	length := lines.At(lines.Len()-1).Stop - lines.At(0).Start
	if b.marks >= maxMarks || b.scanned+length > maxScan {
		return nil
	}
	b.marks++
	b.scanned += length
	return b.InlineParser.Parse(parent, reader, pc)
}

func (b boundedInline) CloseBlock(parent ast.Node, reader text.Reader, pc parser.Context) {
	if closer, ok := b.InlineParser.(parser.CloseBlocker); ok {
		closer.CloseBlock(parent, reader, pc)
	}
}

// clean makes every line end in a line feed, and drops other control characters.
func clean(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\r':
			return '\n'
		case r < ' ' && r != '\n' && r != '\t', r == 0x7f:
			return -1
		}
		return r // Map replaces a byte that is not UTF-8
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

// unescape undoes backslash escapes and character references in one pass, so
// that the result of one is never read as another.
func unescape(source []byte) string {
	if !bytes.ContainsAny(source, `\&`) {
		return string(source)
	}
	var out strings.Builder
	for i := 0; i < len(source); i++ {
		if source[i] == '\\' && i+1 < len(source) && util.IsPunct(source[i+1]) {
			i++
		} else if name := reference(source[i:]); name != nil {
			if name[1] == '#' {
				out.Write(util.ResolveNumericReferences(name))
			} else {
				out.Write(util.ResolveEntityNames(name))
			}
			i += len(name) - 1
			continue
		}
		out.WriteByte(source[i])
	}
	return clean(out.String())
}

// reference returns the "&name;" that source starts with, if any.
func reference(source []byte) []byte {
	if source[0] != '&' {
		return nil
	}
	for i := 1; i < len(source); i++ {
		if source[i] == ';' {
			return source[:i+1]
		}
		if !util.IsAlphaNumeric(source[i]) && source[i] != '#' {
			break
		}
	}
	return nil
}

func isLanguage(name string) bool {
	return len(name) <= 32 && !strings.ContainsFunc(name, func(r rune) bool {
		return r > 'z' || !util.IsAlphaNumeric(byte(r)) && !strings.ContainsRune("+#._-", r)
	})
}
