package main

import "strings"

// marks has the Markdown for the styles that change what words mean: strikethrough and monospace.
var marks = map[byte]string{'\x1e': "~~", '\x11': "`"}

// plainText drops style codes, with the colours that follow them.
func plainText(text string) string { return restyle(text, nil) }

// markedText is like plainText, but writes the styles in marks as Markdown.
func markedText(text string) string {
	if plain := plainText(text); strings.TrimSpace(plain) == "" {
		return plain
	}
	return restyle(text, marks)
}

func restyle(text string, marks map[byte]string) string {
	const reset = '\x0f'
	var out strings.Builder
	// closing has the marks that are open, innermost first.
	closing := ""
	for text != "" {
		b := text[0]
		text = text[1:]
		switch {
		case b >= ' ' || b == '\t' || b == '\n':
			out.WriteByte(b)
		case b == '\x03':
			text = skipColours(text, "0123456789", 2)
		case b == '\x04':
			text = skipColours(text, "0123456789abcdefABCDEF", 6)
		case b == reset:
			out.WriteString(closing)
			closing = ""
		case marks[b] != "":
			out.WriteString(marks[b])
			if strings.Contains(closing, marks[b]) {
				closing = strings.Replace(closing, marks[b], "", 1)
			} else {
				closing = marks[b] + closing
			}
		}
	}
	return out.String() + closing
}

// skipColours skips "foreground" or "foreground,background", each of up to width digits.
func skipColours(text, digits string, width int) string {
	count := func(s string) int {
		s = s[:min(len(s), width)]
		return len(s) - len(strings.TrimLeft(s, digits))
	}
	foreground := count(text)
	text = text[foreground:]
	if rest, ok := strings.CutPrefix(text, ","); ok && foreground > 0 && count(rest) > 0 {
		return rest[count(rest):]
	}
	return text
}
