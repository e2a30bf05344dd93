package page

import (
	"slices"
	"strings"
)

// words returns the words of Search in one letter case, without the marks that a page puts between its parts.
func (r Request) words() (words []string) {
	for word := range strings.FieldsSeq(Fold(r.Search)) {
		if word = strings.Trim(word, ",·…"); word != "" {
			words = append(words, word)
		}
	}
	return words
}

// WordsIn reports whether each word of Search occurs somewhere in the text, in any case.
func (r Request) WordsIn(text string) bool {
	text = Fold(text)
	return !slices.ContainsFunc(r.words(), func(word string) bool { return !strings.Contains(text, word) })
}

// WordPatterns returns the words of Search as the right side of PostgreSQL's ~ ALL.
func (r Request) WordPatterns() []string {
	patterns := []string{}
	for _, word := range r.words() {
		patterns = append(patterns, AnyCase(word))
	}
	return patterns
}
