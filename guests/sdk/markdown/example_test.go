package markdown_test

import (
	"fmt"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk/markdown"
)

// A style that is cut in two is closed in the first part, and opened again in the second.
func Example() {
	html := markdown.HTML{}
	measure := func(t markdown.Text) int { return len(html.Render(t)) }
	for _, part := range markdown.Parts(markdown.Parse("Orders are **late in two regions** today."), 40, measure, html.Render) {
		fmt.Println(part)
	}
	// Output:
	// Orders are <strong>late in two </strong>
	// <strong>regions</strong> today.
}

func ExampleParts() {
	length := func(t markdown.Text) int { return markdown.UTF16Len(t.String()) }
	text := markdown.Text{{Text: "👋👋👋" + strings.Repeat(" ", 7) + "bye"}}
	fmt.Printf("%q\n", markdown.Parts(text, 4, length, markdown.Text.String))
	// Output: ["👋👋" "👋  " " bye"]
}

func ExampleParse() {
	for _, run := range markdown.Parse("**See** [this](https://example.com)") {
		fmt.Printf("%q bold=%t url=%q\n", run.Text, run.Style.Has(markdown.Bold), run.URL)
	}
	// Output:
	// "See" bold=true url=""
	// " " bold=false url=""
	// "this" bold=false url="https://example.com"
}

func ExampleHTML() {
	text := markdown.Parse("**`a<b`**\nnext\n\n```\ncode\n```")
	fmt.Printf("%q\n", markdown.HTML{}.Render(text))
	fmt.Printf("%q\n", markdown.HTML{LineFeeds: true, PlainCode: true}.Render(text))
	// Output:
	// "<strong><code>a&lt;b</code></strong><br/>next<pre><code>code</code></pre>"
	// "<code>a&lt;b</code>\nnext\n\n<pre>code</pre>"
}

func ExampleMarks() {
	marks := markdown.Marks{{Style: markdown.Bold, Start: "*", End: "*"}, {Style: markdown.Italic, Start: "_", End: "_"}}
	for _, run := range markdown.Parse("***Both***, **bold** and ~~neither~~") {
		start, end := marks.For(run.Style)
		fmt.Print(start, run.Text, end)
	}
	// Output: *_Both_*, *bold* and neither
}

func ExampleText_SpellLinks() {
	text := markdown.Parse("[Docs](https://example.com) or [call](tel:123)").SpellLinks(markdown.Web)
	fmt.Println(markdown.HTML{}.Render(text))
	// Output: <a href="https://example.com">Docs</a> or call (tel:123)
}
