package main

import (
	"bytes"
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/html"
)

// maxDepth is the deepest nesting of tags that the specification allows.
const maxDepth = 100

// formatted is a formatted_body, rewritten as Markdown.
type formatted struct {
	body string
	bot  account
	out  []byte
	open []element
	// most bounds out, so that markup cannot make a batch of events too large to return.
	most int

	// saysMore is set if the HTML has an address, a spoiler or a mark that the plain body lacks.
	saysMore    bool
	own, quoted strings.Builder
	linksToBot  bool
	omitted     []string
}

// element is a tag that has not been closed yet.
type element struct {
	name, closing string
	// next is the number of an ordered list's next item.
	next int
}

func readFormatted(source, body string, bot account) *formatted {
	f := &formatted{body: body, bot: bot, most: len(source) + len(body)}
	for tokens := html.NewTokenizer(strings.NewReader(source)); tokens.Next() != html.ErrorToken; {
		switch token := tokens.Token(); {
		case token.Type == html.EndTagToken:
			f.end(token.Data)
		case f.within("mx-reply"): // an older client's copy of the replied-to message
		case token.Type == html.TextToken:
			f.words(token.Data)
		case token.Type == html.StartTagToken || token.Type == html.SelfClosingTagToken:
			f.start(token)
		}
	}
	if len(f.open) > 0 {
		f.end(f.open[0].name)
	}
	return f
}

func (f *formatted) text() string { return cmp.Or(strings.TrimSpace(string(f.out)), f.body) }

func (f *formatted) within(name string) bool {
	return slices.ContainsFunc(f.open, func(e element) bool { return e.name == name })
}

func (f *formatted) atLineStart() bool { return len(f.out) == 0 || f.out[len(f.out)-1] == '\n' }

func (f *formatted) write(text string) {
	for line := range strings.Lines(text) {
		if len(f.out) > f.most {
			f.omit("the end of the formatted text")
			return
		}
		if f.atLineStart() && f.within("blockquote") {
			f.out = append(f.out, "> "...)
		}
		f.out = append(f.out, line...)
	}
}

func (f *formatted) newLine() {
	if !f.atLineStart() {
		f.out = append(bytes.TrimRight(f.out, " "), '\n')
	}
}

func (f *formatted) omit(what string) {
	if !slices.Contains(f.omitted, what) {
		f.omitted = append(f.omitted, what)
	}
}

func (f *formatted) words(text string) {
	if !f.within("pre") {
		if text = strings.ReplaceAll(text, "\n", " "); f.atLineStart() {
			text = strings.TrimLeft(text, " ")
		}
	}
	f.write(text)
	if f.within("blockquote") {
		f.quoted.WriteString(text)
	} else {
		f.own.WriteString(text)
	}
}

// needs notes that the HTML says more, unless the body has one of these.
func (f *formatted) needs(parts ...string) {
	f.saysMore = f.saysMore || !slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(f.body, part) })
}

func attribute(token html.Token, name string) (value string, found bool) {
	for _, a := range token.Attr {
		if a.Key == name {
			return a.Val, true
		}
	}
	return "", false
}

var blockTags = []string{"p", "div", "blockquote", "pre", "ul", "ol", "li", "tr", "caption", "summary", "hr", "h1", "h2", "h3", "h4", "h5", "h6"}

func (f *formatted) start(token html.Token) {
	e := element{name: token.Data}
	if slices.Contains(blockTags, e.name) {
		f.newLine()
	}
	opening := ""
	switch e.name {
	case "br":
		f.write("\n")
		return
	case "hr":
		f.write("---\n")
		return
	case "img":
		f.image(token)
		return
	case "a":
		address, _ := attribute(token, "href")
		opening, e.closing = f.link(address)
	case "del", "s", "strike":
		f.needs("~~", "<"+e.name+">")
		opening, e.closing = "~~", "~~"
	case "span":
		if _, hidden := attribute(token, "data-mx-spoiler"); hidden {
			f.needs("||")
			opening, e.closing = "||", "||"
		}
	case "blockquote":
		f.needs(">")
	case "pre":
		opening, e.closing = "```\n", "```"
	case "code":
		if !f.within("pre") {
			opening, e.closing = "`", "`"
		}
	case "ol":
		first, _ := attribute(token, "start")
		e.next, _ = strconv.Atoi(cmp.Or(first, "1"))
	case "li":
		opening = f.marker()
	case "td", "th":
		e.closing = " | "
	}
	if len(f.open) < maxDepth {
		f.write(opening)
		f.open = append(f.open, e)
	}
}

// end closes the innermost element with this name, and any that were left open within it.
func (f *formatted) end(name string) {
	// The start tags within mx-reply are not recorded, so their end tags must close nothing.
	if !f.within(name) || name != "mx-reply" && f.within("mx-reply") {
		return
	}
	for closed := ""; closed != name; f.open = f.open[:len(f.open)-1] {
		e := f.open[len(f.open)-1]
		if closed = e.name; closed == "pre" {
			f.newLine()
		}
		if f.write(e.closing); slices.Contains(blockTags, closed) {
			f.newLine()
		}
	}
}

func (f *formatted) marker() string {
	if len(f.open) == 0 || f.open[len(f.open)-1].name != "ol" {
		return "- "
	}
	list := &f.open[len(f.open)-1]
	list.next++
	return strconv.Itoa(list.next-1) + ". "
}

// link returns the marks around a link's label. A pill, which is how clients mention a person or a room, gets its id.
func (f *formatted) link(address string) (opening, closing string) {
	if target, isPill := strings.CutPrefix(address, "https://matrix.to/#/"); isPill {
		target, _, _ = strings.Cut(target, "?")
		if id, err := url.PathUnescape(target); err == nil && !strings.Contains(id, "/") {
			address = id
		}
	}
	switch {
	case address == f.bot.ID && f.within("blockquote"):
		f.quoted.WriteString(address)
	case address == f.bot.ID:
		f.linksToBot = true
	case address != "":
		f.needs(address)
		return "[", "](" + address + ")"
	}
	return "", ""
}

func (f *formatted) image(token html.Token) {
	description, _ := attribute(token, "alt")
	f.needs(description)
	f.write(description)
	if _, isEmoji := attribute(token, "data-mx-emoticon"); !isEmoji {
		f.omit("a picture within the text")
	}
}
