package page

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// maxSearch is how many characters a search may have. PostgreSQL refuses a regular expression that is much longer.
const maxSearch = 1000

// CheckSearch refuses a search that is too long.
func (r Request) CheckSearch() error {
	if utf8.RuneCountInString(r.Search) > maxSearch {
		return fault.Request("q", "a search may have %d characters; search for a part of this one", maxSearch)
	}
	return nil
}

// Pattern returns Search as the right side of PostgreSQL's ~. It is empty if there is no search.
func (r Request) Pattern() string { return AnyCase(strings.TrimSpace(r.Search)) }

// AnyCase returns a regular expression that matches a text in any letter case. It lists the cases of each letter, because
// ILIKE and ~* know only those of ASCII under the collation "C", which ids have, and so has all of a private cluster.
func AnyCase(text string) string {
	var pattern strings.Builder
	for _, first := range Fold(text) {
		cases := string(first)
		for other := unicode.SimpleFold(first); other != first; other = unicode.SimpleFold(other) {
			cases += string(other)
		}
		// Unicode leaves the Turkish letters out of its folding.
		if first == 'i' {
			cases += "İı"
		}
		if cases == string(first) {
			pattern.WriteString(regexp.QuoteMeta(cases))
		} else {
			pattern.WriteString("[" + cases + "]")
		}
	}
	return pattern.String()
}

// Fold returns a text in one letter case. Lower case alone would keep "ς" apart from "σ".
func Fold(text string) string { return strings.ToLower(strings.ToUpper(text)) }
