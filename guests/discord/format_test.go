package main

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
)

func TestFormatting(t *testing.T) {
	for source, want := range map[string]string{
		"**a *b*** ~~c~~ **`d`**":           "**a** ***b*** ~~c~~ `d`",
		"**a**~~b~~ `` c`d ``":              "**a**" + zeroWidthSpace + "~~b~~ `` c`d ``",
		"snake_case <@&1> ||x||":            `snake\_case \<@&1\> \|\|x\|\|`,
		"> a\n> **b**\n\n- c":               "> a\n> **b**\n\n• c",
		"````go\na```b\n````":               "```go\na`" + zeroWidthSpace + "`" + zeroWidthSpace + "`b\n```",
		"see https://x.example/a_b_c.":      "see <https://x.example/a_b_c>.",
		"[a](https://x.example) [b](tel:1)": "[a](<https://x.example>) b (tel:1)",
		"[y.example/](https://x.example)":   "y.example/ (<https://x.example>)",
	} {
		expect.Equal(t, format(source), []string{want})
	}
}

func TestTheLargestMessageRenders(t *testing.T) {
	c, _ := start(t)
	for _, unit := range []string{"Some **bold** prose, and then more of it, for the length of a usual line.\n\n", "[a](", "http://a ", "_", "я"} {
		if parts, err := c.Render(abi.Outgoing{ConversationID: general, Text: "x" + strings.Repeat(unit, 256<<10/len(unit))}); err != nil || len(parts) < 60 {
			t.Errorf("%q: %d parts, %v", unit, len(parts), err)
		}
	}
}

// BenchmarkFormat formats the largest message that the host accepts.
func BenchmarkFormat(b *testing.B) {
	for name, unit := range map[string]string{"prose": "Some **bold** prose, and more of it.\n\n", "addresses": "http://a "} {
		source := strings.Repeat(unit, 256<<10/len(unit))
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(source)))
			for b.Loop() {
				format(source)
			}
		})
	}
}
