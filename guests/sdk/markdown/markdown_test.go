package markdown

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// show writes each run that has a format as {letters:text}.
func show(text Text) string {
	var out strings.Builder
	for _, run := range text {
		tag := ""
		for i, letter := range "biscpq" {
			if run.Style.Has(1 << i) {
				tag += string(letter)
			}
		}
		if tag = strings.TrimSpace(tag + " " + run.URL + run.Language); tag != "" {
			run.Text = "{" + tag + ":" + run.Text + "}"
		}
		out.WriteString(run.Text)
	}
	return out.String()
}

func TestParse(t *testing.T) {
	for source, want := range map[string]string{
		"":                                    "",
		"**a *b*** ~~c~~ `d*\\*`":             `{b:a }{bi:b} {s:c} {c:d*\*}`,
		"# Title\ntext\nmore\r\n\r\nnext\rup": "{b:Title}\n\ntext\nmore\n\nnext\nup",
		"- a\n  - b\n- c\n\n3. x\n4. y":       "• a\n  • b\n• c\n\n3. x\n4. y",
		"> a\n>\n> **b**\n\nc":                "{q:a\n\n}{bq:b}\n\nc",
		"```go\na < b\n\n\tc\n```":            "{p go:a < b\n\n\tc}",
		"```\"><x\na\n```":                    "{p:\"><x\na}",
		"[a](http://x/?a&amp;b) ![](y)":       "{http://x/?a&b:a} {y:y}",
		"<http://x> <a@b.example>":            "{http://x:http://x} {mailto:a@b.example:a@b.example}",
		"<script>x</script>\n<!-- y -->":      "<script>x</script>\n<!-- y -->",
		`\*a\* &lt; \&lt; &#38;lt; R&D;`:      "*a* < &lt; &lt; R&D;",
		"a&#13;b&#1;\x00\x01\xff":             "a\nb\uFFFD",
		"[1]: http://x":                       "[1]: http://x",
		"snake_case_name and 2 * 3 * 4 [x":    "snake_case_name and 2 * 3 * 4 [x",
		"#":                                   "#",
	} {
		if got := show(Parse(source)); got != want {
			t.Errorf("Parse(%q) = %q, want %q", source, got, want)
		}
	}
}

func TestSpellLinks(t *testing.T) {
	text := Parse("[a **b**](ftp://x) [c](https://y) <ftp://z>")
	got := show(text.SpellLinks(func(url string) bool { return strings.HasPrefix(url, "https:") }))
	if want := "a {b:b} (ftp://x) {https://y:c} ftp://z"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func length(text Text) int { return len(text.String()) }

func TestSplitPrefersLargerBoundaries(t *testing.T) {
	for source, want := range map[string][]string{
		"aaaaaa\n\nb\nc ddd":  {"aaaaaa\n\n", "b\nc ddd"},
		"aaaaaa\nb c dddd":    {"aaaaaa\n", "b c dddd"},
		"**aaaa bbb cccccc**": {"{b:aaaa bbb }", "{b:cccccc}"},
		"aяяяяяяя":            {"aяяяяя", "яя"},
	} {
		var got []string
		for _, part := range Parse(source).Split(12, length) {
			got = append(got, show(part))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q splits into %q, want %q", source, got, want)
		}
	}
}

func byByte(text Text) (formats []Format) {
	for _, run := range text {
		formats = append(formats, slices.Repeat([]Format{run.Format}, len(run.Text))...)
	}
	return formats
}

func TestNothingIsLost(t *testing.T) {
	marks := []string{
		"*", "**", "_", "~~", "`", "\n```\n", "[", "](u)", "![", "<b>", "\\", "&amp;", "&#13;", "# ", "> ", "- ", "1. ",
		" ", "    ", "\t", "\n", "\n\n", "\r", "\x00", "\xff", "я", "👋", "WÖRD", "WÖRD", "WÖRD",
	}
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOfN(rapid.SampledFrom(marks), 0, 200).Draw(t, "pieces")
		source := strings.Join(pieces, "")
		text := Parse(source)
		if got, want := strings.Count(text.String(), "WÖRD"), strings.Count(source, "WÖRD"); got != want {
			t.Fatalf("%d of %d words are in %q", got, want, text.String())
		}
		limit := rapid.IntRange(20, 100).Draw(t, "limit")
		measure := func(part Text) int { return length(part) + 7*len(part) }
		var joined Text
		for _, part := range text.Split(limit, measure) {
			if s := part.String(); s == "" || measure(part) > limit || !utf8.ValidString(s) || strings.ContainsAny(s, "\r\x00") {
				t.Fatalf("bad part %q", show(part))
			}
			joined = append(joined, part...)
		}
		if joined.String() != text.String() || !slices.Equal(byByte(joined), byByte(text)) {
			t.Fatalf("the parts join to %q, not %q", show(joined), show(text))
		}
	})
}

func TestMarkupBeyondTheLimitsStaysLiteral(t *testing.T) {
	for source, ending := range map[string]string{
		strings.Repeat("*a* ", 2000) + "*z*":              "*z*",
		strings.Repeat("> ", maxDepth+2) + "z":            "> > z",
		strings.Repeat("a\n", maxLines+1) + "*z*":         "*z*",
		strings.Repeat("*a* *a*\n\n", maxMarks/4) + "*z*": "*z*",
	} {
		if got := Parse(source).String(); !strings.HasSuffix(got, ending) {
			t.Errorf("%.20q ends in %q, want %q", source, got[max(len(got)-10, 0):], ending)
		}
	}
}

func TestSplitMeasuresEachByteAFewTimes(t *testing.T) {
	even := func(part Text) (size int) {
		for _, run := range part {
			size += 20 + len(run.URL) + len(run.Text)
		}
		return size
	}
	// stepped says only whether a part fits, so the search cannot interpolate.
	stepped := func(part Text) int { return 4096 + min(even(part)/4097, 1) }
	for _, unit := range []string{"word ", "я", "http://a ", "Some **bold** prose, and more of it.\n\n"} {
		text := Parse(strings.Repeat(unit, 64<<10/len(unit))).LinkAddresses()
		for most, measure := range map[int]func(Text) int{6: even, 20: stepped} {
			measured := 0
			text.Split(4096, func(part Text) int {
				measured += length(part)
				return measure(part)
			})
			if measured > most*length(text) {
				t.Errorf("%q: measured each byte %d times, and not at most %d", unit, measured/length(text), most)
			}
		}
	}
}

func TestAPartWithNoBoundaryIsAsLongAsFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, limit := Text{{Text: rapid.StringMatching(`[a&я👋]{1,300}`).Draw(t, "text")}}, rapid.IntRange(0, 100).Draw(t, "limit")
		measure := func(part Text) int { return length(part) + 9*strings.Count(part.String(), "&") }
		parts := text.Split(limit, measure)
		for i, part := range parts {
			if measure(part) > limit && utf8.RuneCountInString(part.String()) > 1 {
				t.Fatalf("%q is too long", part.String())
			}
			if i > 0 && measure(Text{{Text: fmt.Sprintf("%s%.1s", parts[i-1], part)}}) <= limit {
				t.Fatalf("%q had room for more of %q", parts[i-1].String(), part.String())
			}
		}
	})
}

func BenchmarkParseAndSplit(b *testing.B) {
	for _, unit := range []string{"Some **bold** prose, and more of it.\n\n", "[a](", "[", "*a_ ", "> ", "- ", "`a``", "<a", "&a", "a"} {
		for _, size := range []int{64 << 10, 256 << 10} {
			source := strings.Repeat(unit, size/len(unit))
			b.Run(fmt.Sprintf("%.4s/%d", unit, size), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					Parse(source).Split(4096, length)
				}
			})
		}
	}
}
