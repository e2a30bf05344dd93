package markdown

import (
	"slices"
	"sort"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Split cuts the text into parts that measure at most limit. It prefers to cut after a paragraph, then a line,
// then a word, as long as the part stays at least half full. Otherwise it cuts between runes. Nothing is dropped,
// so a part may end in white space or be Blank.
//
// measure must not shrink as text is added, and must not keep its argument. Split is fastest when measure grows in
// proportion to the text. A single rune that is over the limit still becomes a part.
func (t Text) Split(limit int, measure func(Text) int) []Text {
	s := splitter{runs: t, plain: t.String(), ends: make([]int, len(t)), limit: limit, measure: measure}
	end := 0
	for i, run := range t {
		end += len(run.Text)
		s.ends[i] = end
	}
	var parts []Text
	for from, guess := 0, limit; from < len(s.plain); {
		to := s.furthest(from, guess)
		if guess = to - from; to < len(s.plain) {
			to = from + boundary(s.plain[from:to])
		}
		parts = append(parts, slices.Clone(s.slice(from, to)))
		from = to
	}
	return parts
}

// Parts splits the text as [Text.Split] does, drops the blank parts, and returns
// what write makes of each of the others.
func Parts[P any](text Text, limit int, measure func(Text) int, write func(Text) P) []P {
	var parts []P
	for _, part := range text.Split(limit, measure) {
		if !part.Blank() {
			parts = append(parts, write(part))
		}
	}
	return parts
}

// UTF16Len returns the length of text in UTF-16 code units, in which many platforms state their limits.
func UTF16Len(text string) (units int) {
	for _, r := range text {
		units += utf16.RuneLen(r)
	}
	return units
}

// splitter addresses runs by byte offsets into their joined text.
type splitter struct {
	runs    Text
	plain   string
	ends    []int
	limit   int
	measure func(Text) int
	scratch Text
}

// slice returns a text that is valid until the next call.
func (s *splitter) slice(from, to int) Text {
	first, last := sort.SearchInts(s.ends, from+1), sort.SearchInts(s.ends, to)
	s.scratch = append(s.scratch[:0], s.runs[first:last+1]...)
	s.scratch[last-first].Text = s.plain[s.ends[last]-len(s.runs[last].Text) : to]
	s.scratch[0].Text = s.plain[from:min(s.ends[first], to)]
	return s.scratch
}

// furthest returns the last offset that fits. Measuring is most of the cost of rendering, so each guess is
// interpolated from the last measurement. In case measure is uneven, the minimum step doubles each time, and a
// guess outside the known bounds is replaced by their midpoint.
func (s *splitter) furthest(from, guess int) int {
	fitting, over := s.nextRune(from), len(s.plain)+1
	try := min(from+guess, len(s.plain))
	for least := 1; fitting < len(s.plain) && s.nextRune(fitting) < over; least = min(2*least, len(s.plain)) {
		if try <= fitting || try >= over {
			try = (fitting + over) / 2
		}
		try = max(s.runeStart(try), s.nextRune(fitting))
		length, size := try-from, s.measure(s.slice(from, try))
		miss := int(int64(s.limit-size) * int64(length) / int64(max(size, 1)))
		if size <= s.limit {
			fitting, try = try, min(try+max(min(miss, length), least), len(s.plain))
		} else {
			over, try = try, try-max(-miss, least)
		}
	}
	return fitting
}

func (s *splitter) nextRune(offset int) int {
	_, size := utf8.DecodeRuneInString(s.plain[offset:])
	return offset + size
}

func (s *splitter) runeStart(offset int) int {
	for offset > 0 && offset < len(s.plain) && !utf8.RuneStart(s.plain[offset]) {
		offset--
	}
	return offset
}

func boundary(window string) int {
	for _, separator := range []string{"\n\n", "\n", " "} {
		if at := strings.LastIndex(window, separator); at >= len(window)/2 {
			return at + len(separator)
		}
	}
	return len(window)
}
