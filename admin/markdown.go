package admin

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/renderer"
	"github.com/yuin/goldmark/renderer/html"
	"github.com/yuin/goldmark/util"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const (
	maxTexts = 32
	// goldmark may scan a whole text for each mark in it, and gives every row of a table all of its columns.
	maxScan  = 128 << 20
	maxCells = 50_000
)

var safeLink = regexp.MustCompile(`(?i)^(https?://|mailto:)`)

// markdown does not parse HTML or link definitions, so both are shown as plain text.
var markdown = goldmark.New(
	goldmark.WithParser(parser.NewParser(
		parser.WithBlockParsers(inOrder(parser.NewSetextHeadingParser(), parser.NewThematicBreakParser(), parser.NewListParser(),
			parser.NewListItemParser(), parser.NewCodeBlockParser(), parser.NewATXHeadingParser(), parser.NewFencedCodeBlockParser(),
			parser.NewBlockquoteParser(), parser.NewParagraphParser())...),
		parser.WithInlineParsers(inOrder(parser.NewCodeSpanParser(), parser.NewLinkParser(), parser.NewAutoLinkParser(), parser.NewEmphasisParser())...),
	)),
	goldmark.WithExtensions(extension.Strikethrough, extension.Linkify,
		extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignAttribute))),
	goldmark.WithRendererOptions(html.WithHardWraps(), renderer.WithNodeRenderers(util.Prioritized(links{}, 1))),
)

func inOrder(parsers ...any) (list []util.PrioritizedValue) {
	for i, p := range parsers {
		list = append(list, util.Prioritized(p, i))
	}
	return list
}

// links writes only links to the web and to mail. An image becomes a link too, since loading it could leak a secret in its address.
type links struct{}

func (links) RegisterFuncs(r renderer.NodeRendererFuncRegisterer) {
	for _, kind := range []ast.NodeKind{ast.KindLink, ast.KindImage, ast.KindAutoLink} {
		r.Register(kind, renderLink)
	}
}

func renderLink(w util.BufWriter, source []byte, node ast.Node, entering bool) (ast.WalkStatus, error) {
	var address, label []byte
	switch n := node.(type) {
	case *ast.Link:
		address = n.Destination
	case *ast.Image:
		address = n.Destination
	case *ast.AutoLink:
		if address, label = n.URL(source), n.Label(source); n.AutoLinkType == ast.AutoLinkEmail {
			address = fmt.Appendf(nil, "mailto:%s", address)
		}
	}
	if label == nil && !node.HasChildren() {
		label = address
	}
	opening, closing := "", ""
	if address = util.URLEscape(address, true); safeLink.Match(address) {
		opening, closing = fmt.Sprintf(`<a href="%s">`, util.EscapeHTML(address)), "</a>"
	}
	var err error
	if entering {
		_, err = w.WriteString(opening + string(util.EscapeHTML(label)))
	} else {
		_, err = w.WriteString(closing)
	}
	return ast.WalkContinue, err
}

// tooComplex reports whether rendering the text could exceed maxScan or maxCells.
func tooComplex(text string) bool {
	marks, lines, columns := 0, 0, 0
	for _, mark := range "\n*_~`[]<>|+-.)@" {
		marks += strings.Count(text, string(mark))
	}
	for line := range strings.Lines(text) {
		lines, columns = lines+1, max(columns, strings.Count(line, "|"))
	}
	return marks > maxScan/max(len(text), 1) || columns > maxCells/max(lines, 1)
}

type markdownTexts struct {
	Texts []string `json:"texts"`
}

// renderMarkdown answers with one section of HTML for each text. It is labelled as plain text, so that no browser shows it as a page.
func renderMarkdown(r *request) error {
	var in markdownTexts
	if err := r.decode(&in); err != nil {
		return err
	} else if len(in.Texts) > maxTexts {
		return fault.Request("texts", `"texts" may hold %d texts`, maxTexts)
	}
	var out bytes.Buffer
	for _, text := range in.Texts {
		out.WriteString("<section>")
		if tooComplex(text) {
			fmt.Fprintf(&out, "<pre>%s</pre>", util.EscapeHTML([]byte(text)))
		} else if err := markdown.Convert([]byte(text), &out); err != nil {
			return err
		}
		out.WriteString("</section>")
	}
	r.Set("Content-Type", "text/plain; charset=utf-8")
	return r.Send(out.Bytes())
}
