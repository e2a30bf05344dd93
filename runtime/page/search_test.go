package page

import (
	"regexp"
	"testing"
	"unicode"
)

func TestAnyCaseMatchesEveryCaseOfEveryLetter(t *testing.T) {
	for _, cases := range unicode.CaseRanges {
		for letter := rune(cases.Lo); letter <= rune(cases.Hi); letter++ {
			pattern := regexp.MustCompile("^" + AnyCase(string(letter)) + "$")
			for _, other := range []rune{letter, unicode.ToLower(letter), unicode.ToUpper(letter), unicode.ToTitle(letter)} {
				if !pattern.MatchString(string(other)) {
					t.Errorf("%s, for %c, does not match %c", pattern, letter, other)
				}
			}
		}
	}
}
