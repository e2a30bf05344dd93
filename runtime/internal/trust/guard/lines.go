package guard

import (
	"bytes"
	"slices"
)

// RedactAcrossLines is like Redact, but also finds a secret that has line feeds inside it. It is for data that
// the host has joined from several lines, where the sender may have broken a line anywhere.
func (g *Guard) RedactAcrossLines(data []byte) []byte {
	spans := g.findToRedact(data)
	if bytes.IndexByte(data, '\n') >= 0 {
		spans = append(spans, withLineFeeds(data, g.findToRedact(bytes.ReplaceAll(data, []byte("\n"), nil)))...)
	}
	return redact(data, spans)
}

// RedactAcrossLines is like Redact, but also finds a value that has line feeds inside it.
func (e *Echoes) RedactAcrossLines(data []byte) []byte {
	return e.words.RedactAcrossLines(e.long.RedactAcrossLines(data))
}

// withLineFeeds maps spans of data without its line feeds back to spans of data.
func withLineFeeds(data []byte, spans []span) []span {
	if len(spans) == 0 {
		return nil
	}
	// feeds holds, for each line feed, how many other bytes come before it.
	var feeds []int32
	for at, b := range data {
		if b == '\n' {
			feeds = append(feeds, int32(at-len(feeds)))
		}
	}
	original := func(at int) int {
		before, _ := slices.BinarySearch(feeds, int32(at+1))
		return at + before
	}
	for i, s := range spans {
		spans[i] = span{original(s.start), original(s.end-1) + 1}
	}
	return spans
}
