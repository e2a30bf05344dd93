package schema

import (
	"cmp"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

// pattern is a JavaScript regular expression in the host's syntax, which is Go's. That has no lookaround, so the
// lookaheads that follow a leading "^" become patterns of their own. Any other makes the pattern unsupported.
type pattern struct {
	supported     bool
	must, mustNot []string
}

func (c *Converter) translate(text string) *pattern {
	p := c.patterns[text]
	if p != nil {
		return p
	}
	p = &pattern{}
	c.patterns[text] = p
	tokens := patternToken.FindAllString(text, -1)
	// In "(?=a)^b" the lookahead is at the start too.
	start := 0
	for start < len(tokens) && isLookahead(tokens[start]) && closing(tokens, start) > 0 {
		start = closing(tokens, start) + 1
	}
	if start > 0 && start < len(tokens) && tokens[start] == "^" {
		tokens = slices.Insert(tokens, 0, "^")
	}
	// With an alternative at the top, the lookahead would hold for the first one only.
	for len(tokens) > 1 && tokens[0] == "^" && isLookahead(tokens[1]) && !hasAlternative(tokens) {
		end := closing(tokens, 1)
		if end < 0 || end+1 < len(tokens) && strings.ContainsAny(tokens[end+1][:1], "*+?{") {
			return p
		}
		if ahead := "^(?:" + goSyntax(tokens[2:end]) + ")"; tokens[1] == "(?=" {
			p.must = append(p.must, ahead)
		} else {
			p.mustNot = append(p.mustNot, ahead)
		}
		tokens = slices.Delete(tokens, 1, end+1)
	}
	p.must = append(p.must, goSyntax(tokens))
	p.supported = !slices.ContainsFunc(slices.Concat(p.must, p.mustNot), func(expression string) bool {
		_, err := syntax.Parse(expression, syntax.Perl) // the only step of regexp.Compile that fails
		return err != nil
	})
	return p
}

// patternToken matches a class, an escape, the start of a lookahead, a count, or one character.
var patternToken = regexp.MustCompile(`(?s)\[(?:\\.|[^\]])*\]|\\u[0-9a-fA-F]{4}|\\[pPx]\{[^}]*\}|\\x[0-9a-fA-F]{2}|\\[pP].|\\.|\(\?[=!]|\{\d+(?:,\d*)?\}|.`)

func isLookahead(token string) bool { return token == "(?=" || token == "(?!" }

// closing returns the index of the parenthesis that closes the one at open, or -1.
func closing(tokens []string, open int) int {
	for i, depth := open, 0; i < len(tokens); i++ {
		if tokens[i][0] == '(' {
			depth++
		} else if tokens[i] == ")" {
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return -1
}

func hasAlternative(tokens []string) bool {
	for i := 0; i < len(tokens); i++ {
		if tokens[i][0] == '(' {
			i = max(i, closing(tokens, i))
		} else if tokens[i] == "|" {
			return true
		}
	}
	return false
}

var (
	unicodeEscape = regexp.MustCompile(`\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\.`)
	countToken    = regexp.MustCompile(`^\{(\d{1,4}),(\d{4,5})\}$`)
)

// goSyntax rewrites what Go lacks: "\u00e9", "\Z", and a count above 1000 after a class or a dot.
func goSyntax(tokens []string) string {
	const maxCount = 1000
	var out strings.Builder
	for i, token := range tokens {
		if token == `\Z` {
			token = `\z`
		}
		count := countToken.FindStringSubmatch(token)
		if count == nil || i == 0 || tokens[i-1][0] != '[' && tokens[i-1][0] != '\\' && tokens[i-1] != "." {
			out.WriteString(token)
			continue
		}
		most, _ := strconv.Atoi(count[2]) // The pattern has matched only digits.
		fmt.Fprintf(&out, "{%s,%d}", count[1], min(most, maxCount))
		for most -= maxCount; most > 0; most -= maxCount {
			fmt.Fprintf(&out, "%s{0,%d}", tokens[i-1], min(most, maxCount))
		}
	}
	return unicodeEscape.ReplaceAllStringFunc(out.String(), func(escape string) string {
		var units []uint16
		for digits := escape; len(digits) >= len(`\u0000`); digits = digits[len(`\u0000`):] {
			unit, _ := strconv.ParseUint(digits[2:6], 16, 16) // So has this one.
			units = append(units, uint16(unit))
		}
		switch len(units) {
		case 0:
			return escape
		case 1:
			return fmt.Sprintf(`\x{%x}`, units[0])
		}
		return fmt.Sprintf(`\x{%x}`, utf16.Decode(units)[0])
	})
}

const unsupportedPattern = "has the pattern %.120q, which cannot be checked in linear time or is not valid; write it without lookaround or backreferences"

// pattern writes a schema's pattern. Its lookaheads need "if" and "then", which the schema must not have itself.
func (w *writer) pattern(text string, node *tree.Node) {
	p := w.translate(text)
	last, lookaheads := len(p.must)-1, len(p.must)+len(p.mustNot) > 1
	if !p.supported || lookaheads && cmp.Or(node.Get("if"), node.Get("then"), node.Get("else")) != nil {
		w.fail(unsupportedPattern, text)
		return
	}
	w.key("pattern")
	w.out = tree.AppendString(w.out, p.must[last])
	if !lookaheads {
		return
	}
	w.raw(`,"if":{"type":"string"},"then":{"allOf":[`)
	for i, expression := range slices.Concat(p.must[:last], p.mustNot) {
		w.comma()
		rule := `{"pattern":` + string(tree.AppendString(nil, expression)) + "}"
		if i >= last {
			rule = `{"not":` + rule + "}"
		}
		w.raw(rule)
	}
	w.raw("]}")
}

// simplePattern returns a pattern for a place that holds only one.
func (w *writer) simplePattern(text string) string {
	if p := w.translate(text); p.supported && len(p.must)+len(p.mustNot) == 1 {
		return p.must[0]
	}
	w.fail(unsupportedPattern, text)
	return text
}
