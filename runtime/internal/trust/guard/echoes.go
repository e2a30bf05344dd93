package guard

import (
	"bytes"
	"strings"
)

// The lengths from which Echoes finds a value.
const (
	// MinAnywhere is that of the shortest value that is found anywhere, in every form that a Guard knows.
	MinAnywhere = 6
	// minWord is that of the shortest value that is found at all: as a whole word, plain or escaped.
	minWord = 3
)

// Echoes redacts values that a Guard cannot safely take: short secrets, and the tokens in an address. They may also be
// ordinary text, so Echoes is applied only to what a platform sends, and a match withholds nothing else.
type Echoes struct{ long, words *Guard }

// NewEchoes returns the Echoes for the values.
func NewEchoes(values ...string) *Echoes {
	var long, words []secret
	for _, text := range distinct(values) {
		if len(text) >= MinAnywhere {
			long = append(long, newSecret(text))
		} else if len(text) >= minWord {
			words = append(words, newWord(text))
		}
	}
	return &Echoes{long: guardOf(long), words: guardOf(words)}
}

// Redact replaces each value in data with Placeholder. Clean data is returned without a copy.
func (e *Echoes) Redact(data []byte) []byte { return e.words.Redact(e.long.Redact(data)) }

// RedactString is Redact for text.
func (e *Echoes) RedactString(text string) string { return string(e.Redact([]byte(text))) }

// RedactDocument is Redact without the values below MinAnywhere. It is for a description of an API, in which a
// password such as "admin" is far more likely a part of a path than an echo.
func (e *Echoes) RedactDocument(data []byte) []byte { return e.long.Redact(data) }

// distinctive reports whether a secret is unlikely to be ordinary text, so that it can be searched for in any text.
func distinctive(text string) bool {
	return len(text) >= MinLength ||
		len(text) >= MinAnywhere && strings.ContainsAny(text, "0123456789") && strings.ToLower(text) != strings.ToUpper(text)
}

// NewForAnyText is like New, but also takes the shorter secrets that mix letters and digits.
func NewForAnyText(secrets ...string) *Guard {
	var known []secret
	for _, text := range secrets {
		if distinctive(text) {
			known = append(known, newSecret(text))
		}
	}
	return guardOf(known)
}

// newWord returns a secret that has no prefilter, and so is searched for by findWords.
func newWord(text string) secret {
	s := secret{text: text}
	for _, form := range distinct(append(escapes(text), text)) {
		s.forms = append(s.forms, []byte(form))
	}
	return s
}

// findWords finds the forms that have no letter or digit on either side.
func findWords(forms [][]byte, data []byte) (spans []span) {
	joins := func(at int) bool {
		if at < 0 || at >= len(data) {
			return false
		}
		lower := data[at] | 0x20
		return 'a' <= lower && lower <= 'z' || '0' <= data[at] && data[at] <= '9'
	}
	for _, form := range forms {
		for from := 0; ; {
			index := bytes.Index(data[from:], form)
			if index < 0 {
				break
			}
			start := from + index
			afterEscape := start >= 2 && data[start-2] == '\\' // as in "\n"
			if from = start + 1; (afterEscape || !joins(start-1)) && !joins(start+len(form)) {
				spans = append(spans, span{start, start + len(form)})
			}
		}
	}
	return spans
}
