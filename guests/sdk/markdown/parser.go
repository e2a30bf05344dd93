package markdown

import (
	"bytes"
	"strings"

	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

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
