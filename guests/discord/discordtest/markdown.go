package discordtest

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// A rule matches at the start of the rest of a message. Its first group is what shows.
type rule struct {
	pattern *regexp.Regexp
	// nested says that the group holds more Markdown. lineStart limits the rule to the start of a line.
	nested, lineStart bool
}

func at(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?s:` + pattern + `)`) }

// Discord publishes no grammar. These are the forms that its help pages show.
var rules = []rule{
	{pattern: at(`\\([^0-9A-Za-z\s])`)},
	{pattern: at("```(?:[\\w+#.-]+\n)?(.+?)```")},
	{pattern: at("``(.+?)``")},
	{pattern: at("`([^`]+)`")},
	{pattern: at(`<(https?://[^\s>]+)>`)},
	{pattern: at(`(https?://[^\s<]+)`)},
	{pattern: at(`\[((?:\\.|[^\\\[\]])+)\]\(<?https?://[^\s)]+\)`), nested: true},
	{pattern: at(`\*\*\*(\S(?:\\.|[^\\])*?|\\.(?:\\.|[^\\])*?)\*\*\*`), nested: true},
	{pattern: at(`\*\*((?:\\.|[^\\])+?)\*\*`), nested: true},
	{pattern: at(`\*((?:\\.|[^\\*\s])(?:(?:\\.|[^\\*])*(?:\\.|[^\\*\s]))?)\*`), nested: true},
	{pattern: at(`~~((?:\\.|[^\\])+?)~~`), nested: true},
	{pattern: at(`<[@#][!&]?\d+>()`)},
	{pattern: at(`(?:>>> |> |#{1,3} |-# | *[-*] )()`), lineStart: true},
}

// readMarkdown returns what a message shows, and an error if a mark is left over.
func readMarkdown(content string) (string, error) { return readSpan(content, true) }

func readSpan(rest string, lineStart bool) (string, error) {
	var shown strings.Builder
next:
	for rest != "" {
		for _, r := range rules {
			if !lineStart && r.lineStart || !strings.ContainsRune("\\`<h[*~>#- ", rune(rest[0])) {
				continue
			}
			match := r.pattern.FindStringSubmatch(rest)
			if match == nil {
				continue
			}
			text := match[1]
			if r.nested {
				var err error
				if text, err = readSpan(text, false); err != nil {
					return "", err
				}
			}
			shown.WriteString(text)
			rest, lineStart = rest[len(match[0]):], false
			continue next
		}
		c, size := utf8.DecodeRuneInString(rest)
		if strings.ContainsRune("*_~`|", c) {
			return "", fmt.Errorf("the mark at %.60q is neither closed nor escaped", rest)
		}
		shown.WriteRune(c)
		rest, lineStart = rest[size:], c == '\n'
	}
	return shown.String(), nil
}
