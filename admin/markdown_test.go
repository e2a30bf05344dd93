package admin

import (
	"bytes"
	"io"
	"strings"
	"testing"
)

func TestMarkdownMakesOnlySafeElements(t *testing.T) {
	for source, want := range map[string]string{
		"**a**\nb":                          "<strong>a</strong><br>\nb",
		"<script>x</script>":                "&lt;script&gt;x&lt;/script&gt;",
		"</section><!-- c -->":              "&lt;/section&gt;&lt;!-- c --&gt;",
		"[a](javascript:x) <vbscript:y>":    "a vbscript:y",
		"[a](&#106;avascript:x) [b](//c.d)": "a b",
		`[a](https://b.c/"d "title")`:       `<a href="https://b.c/%22d">a</a>`,
		"![a](https://b.c/d.png)":           `<a href="https://b.c/d.png">a</a>`,
		"![](data:image/png;base64,AA)":     "data:image/png;base64,AA",
		"[a]: https://b.c":                  `[a]: <a href="https://b.c">https://b.c</a>`,
		"<a@b.cd>":                          `<a href="mailto:a@b.cd">a@b.cd</a>`,
	} {
		var out bytes.Buffer
		if err := markdown.Convert([]byte(source), &out); err != nil || out.String() != "<p>"+want+"</p>\n" {
			t.Errorf("%q became %q, %v; want %q", source, out.String(), err, want)
		}
	}
}

func TestOnlyExtremeMarkdownIsTooIntricate(t *testing.T) {
	for text, want := range map[string]bool{
		strings.Repeat("- **An item** with `code`, a [link](https://example.com), and a sentence that goes on about it.\n", 300): false,
		strings.Repeat("| Kettle | 1001 | shipped | Monday |\n", 500):                                                            false,
		strings.Repeat("[a](", 50_000): true,
		strings.Repeat("|a", 500) + "\n" + strings.Repeat("|-", 500) + strings.Repeat("\nb", 500): true,
	} {
		if tooComplex(text) != want {
			t.Errorf("%.40q…: want %v", text, want)
		}
	}
}

// BenchmarkWorstMarkdown renders the longest repeat of each pattern that is let through.
func BenchmarkWorstMarkdown(b *testing.B) {
	for _, pattern := range []string{"[a](", "[", "> ", "- ", "1. ", "*a ", "a_*", "`a``", "<a", "a@", "www.a "} {
		text := pattern
		for len(text) < 512<<10 && !tooComplex(text+text) {
			text += text
		}
		b.Run(pattern, func(b *testing.B) {
			for b.Loop() {
				if err := markdown.Convert([]byte(text), io.Discard); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
