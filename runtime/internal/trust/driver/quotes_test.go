package driver

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/abi"
)

func TestQuotesAtTheLimitStayWhole(t *testing.T) {
	text := strings.Repeat("x", maxQuoteBytes/maxQuotes)
	m := abi.Message{Quotes: slices.Repeat([]abi.Quote{{Text: text}}, maxQuotes), Omitted: slices.Repeat([]string{"a story"}, maxOmitted)}
	limitQuotes(&m)
	equal(t, "the last quote", m.Quotes[maxQuotes-1].Text, text)
	equal(t, "omissions", len(m.Omitted), maxOmitted)
}

func TestLongQuotesAreCutAndTheCutIsNamed(t *testing.T) {
	long := strings.Repeat("漢", maxQuoteBytes)
	m := abi.Message{
		ForwardedFrom: long, Omitted: slices.Repeat([]string{long}, maxOmitted+5),
		Quotes: []abi.Quote{{Text: "short"}, {Text: long, SenderName: long}, {Text: "no room", SenderName: "Ann"}},
	}
	limitQuotes(&m)
	equal(t, "the first quote", m.Quotes[0].Text, "short")
	equal(t, "the last quote", m.Quotes[2], abi.Quote{Text: "…", SenderName: "Ann"})
	for text, most := range map[*string]int{&m.Quotes[1].Text: maxQuoteBytes, &m.Quotes[1].SenderName: maxName, &m.ForwardedFrom: maxName, &m.Omitted[0]: maxName} {
		if len(*text) > most+len("…") || !strings.HasSuffix(*text, "漢…") || !utf8.ValidString(*text) {
			t.Errorf("a text with the limit %d was cut to %d bytes", most, len(*text))
		}
	}
	equal(t, "what the host adds", strings.Join(m.Omitted[maxOmitted:], "; "), "more things; the rest of the quoted text, which is too long")
}
