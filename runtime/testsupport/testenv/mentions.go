package testenv

import (
	"regexp"
	"strings"
)

// varying matches what differs from run to run: times, the host's random ids, and ports.
var varying = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+|\b[a-z2-7]{16}\b|127\.0\.0\.1:\d+`)

// Mentions reports whether an answer has a text. A short text, such as "1002" or "ada", does not
// count inside a time, an id or a port, where it turns up by chance.
func Mentions(answer, text string) bool {
	const short = 5
	if len(text) <= short {
		answer = varying.ReplaceAllString(answer, "…")
	}
	return strings.Contains(answer, text)
}
