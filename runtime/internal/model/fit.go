package model

import (
	"math"
	"net/http"
	"slices"
	"sort"
	"strings"
)

// Token counts are estimates that err on the large side: English has about four
// bytes per token, JSON and Chinese about three.
const (
	bytesPerToken  = 3
	imageTokens    = 1600
	overheadTokens = 8 // for each message, call and tool
	minBudget      = 256
	minPartTokens  = 128 // no text is shortened below this
	unlimited      = math.MaxInt32
)

func tokens(text string) int { return (len(text) + bytesPerToken - 1) / bytesPerToken }

func (p prompt) tokens() int {
	total := tokens(p.system) + entriesTokens(p.entries, unlimited)
	for _, tool := range p.tools {
		total += overheadTokens + tokens(tool.Name) + tokens(tool.Description) + len(tool.Schema)/bytesPerToken
	}
	return total
}

// messageTokens is the size that m has after shorten(m, maxPart).
func messageTokens(m Message, maxPart int) int {
	total := overheadTokens + min(tokens(m.Text), maxPart)
	if images := len(m.Images) * imageTokens; images <= maxPart {
		total += images
	} else {
		total += tokens(imageOmitted) + 1
	}
	for _, call := range m.Calls {
		total += overheadTokens + tokens(call.ID) + tokens(call.Name) + min(tokens(call.Arguments), maxPart)
	}
	return total
}

func entriesTokens(entries []entry, maxPart int) int {
	total := 0
	for _, e := range entries {
		total += messageTokens(e.Message, maxPart)
		for _, result := range e.results {
			total += messageTokens(result, maxPart)
		}
		for _, t := range e.thoughts {
			total += tokens(t.Text) + tokens(t.Redacted)
		}
	}
	return total
}

// fit returns the newest whole turns that fit the budget. A turn
// begins with a user's message. The last one is kept even if it must be shortened.
func fit(entries []entry, budget int) []entry {
	start, size := len(entries), 0
	for i := range slices.Backward(entries) {
		size += entriesTokens(entries[i:i+1], unlimited)
		if entries[i].Role != RoleUser && i > 0 {
			continue
		}
		if size > budget && start == len(entries) {
			return shortenTurn(entries[i:], budget)
		}
		if size > budget {
			break
		}
		start = i
	}
	return entries[start:]
}

// shortenTurn cuts the largest parts of one turn to a common length. If even
// minPartTokens is too long, it drops the oldest steps after the user's message.
func shortenTurn(turn []entry, budget int) []entry {
	next := 1
	for size := entriesTokens(turn, minPartTokens); size > budget && next < len(turn)-1; next++ {
		size -= entriesTokens(turn[next:next+1], minPartTokens)
	}
	turn = slices.Concat(turn[:1], turn[next:])
	maxPart := minPartTokens + sort.Search(budget, func(n int) bool { return entriesTokens(turn, minPartTokens+n+1) > budget })
	for i := range turn {
		e := &turn[i]
		e.Message, e.results = shorten(e.Message, maxPart), slices.Clone(e.results)
		for j := range e.results {
			e.results[j] = shorten(e.results[j], maxPart)
		}
	}
	return turn
}

// shorten limits each part of m to maxPart tokens: its text, its images, and each call's arguments.
func shorten(m Message, maxPart int) Message {
	m.Text = cutMiddle(m.Text, maxPart*bytesPerToken)
	if len(m.Images)*imageTokens > maxPart {
		m.Text, m.Images = paragraphs(m.Text, imageOmitted), nil
	}
	m.Calls = slices.Clone(m.Calls)
	for i, call := range m.Calls {
		if tokens(call.Arguments) > maxPart {
			// Allow one byte per token and not three, since JSON quoting makes the text longer.
			m.Calls[i].Arguments = wrapArguments("shortened_arguments", cutMiddle(call.Arguments, maxPart))
		}
	}
	return m
}

// cutMiddle keeps the beginning and the end of text, in at most size bytes.
func cutMiddle(text string, size int) string {
	const gap = "\n[... shortened to fit ...]\n"
	if len(text) <= size {
		return text
	}
	tail := (size - len(gap)) / 3
	return strings.ToValidUTF8(text[:2*tail], "") + gap + strings.ToValidUTF8(text[len(text)-tail:], "")
}

// These keep a request within Anthropic's limits, the stricter of the two,
// once the images are in base64.
const (
	maxImages          = 20
	maxImageBytes      = 5 << 20 / 4 * 3
	maxTotalImageBytes = 15 << 20
)

const imageOmitted = "[An image was left out: the model cannot take its type or size, or there was no room for it.]"

// limitImages keeps the newest images that a model accepts, and leaves a note
// for the others. The type is read from the data, since chats mislabel files.
func limitImages(entries []entry, count int) {
	room := maxTotalImageBytes
	limit := func(m *Message) {
		var kept []Image
		for _, image := range slices.Backward(m.Images) {
			switch mediaType := http.DetectContentType(image.Data); mediaType {
			case "image/jpeg", "image/png", "image/gif", "image/webp":
				if count > 0 && len(image.Data) <= min(maxImageBytes, room) {
					kept = append(kept, Image{MediaType: mediaType, Data: image.Data})
					count, room = count-1, room-len(image.Data)
				}
			}
		}
		if len(kept) < len(m.Images) {
			m.Text = paragraphs(m.Text, imageOmitted)
		}
		slices.Reverse(kept)
		m.Images = kept
	}
	for i := range slices.Backward(entries) {
		for j := range slices.Backward(entries[i].results) {
			limit(&entries[i].results[j])
		}
		limit(&entries[i].Message)
	}
}

func (e entry) hasImages() bool {
	return len(e.Images) > 0 || slices.ContainsFunc(e.results, func(m Message) bool { return len(m.Images) > 0 })
}
