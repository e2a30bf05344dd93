package model

import (
	"math"
	"net/http"
	"slices"
	"sort"
	"strings"
)

// Sizes are estimates that err on the large side: English has about four bytes
// to a token, JSON and Chinese about three.
const (
	bytesPerToken = 3
	imageTokens   = 1600
	frameTokens   = 8 // around each message, call and tool
	minBudget     = 256
	minPiece      = 128 // tokens: no text is made shorter than this
	unlimited     = math.MaxInt32
)

func tokens(text string) int { return (len(text) + bytesPerToken - 1) / bytesPerToken }

func (p prompt) tokens() int {
	total := tokens(p.system) + entriesTokens(p.entries, unlimited)
	for _, tool := range p.tools {
		total += frameTokens + tokens(tool.Name) + tokens(tool.Description) + len(tool.Schema)/bytesPerToken
	}
	return total
}

// messageTokens is the size of m once shorten has held it to piece tokens.
func messageTokens(m Message, piece int) int {
	total := frameTokens + min(tokens(m.Text), piece)
	if images := len(m.Images) * imageTokens; images <= piece {
		total += images
	} else {
		total += tokens(imageOmitted) + 1
	}
	for _, call := range m.Calls {
		total += frameTokens + tokens(call.ID) + tokens(call.Name) + min(tokens(call.Arguments), piece)
	}
	return total
}

func entriesTokens(entries []entry, piece int) int {
	total := 0
	for _, e := range entries {
		total += messageTokens(e.Message, piece)
		for _, result := range e.results {
			total += messageTokens(result, piece)
		}
		for _, t := range e.thoughts {
			total += tokens(t.Text) + tokens(t.Redacted)
		}
	}
	return total
}

// fit returns the newest whole turns that the budget has room for. A turn
// begins with a user's message. The last one is kept even if it must be shortened.
func fit(entries []entry, budget int) []entry {
	start, size := len(entries), 0
	for i := range slices.Backward(entries) {
		size += entriesTokens(entries[i:i+1], unlimited)
		if entries[i].Role != RoleUser && i > 0 {
			continue
		}
		if size > budget && start == len(entries) {
			return squeeze(entries[i:], budget)
		}
		if size > budget {
			break
		}
		start = i
	}
	return entries[start:]
}

// squeeze shortens the largest pieces of one turn to a common length. If the
// shortest length is not enough, the oldest steps after the question go.
func squeeze(turn []entry, budget int) []entry {
	next := 1
	for size := entriesTokens(turn, minPiece); size > budget && next < len(turn)-1; next++ {
		size -= entriesTokens(turn[next:next+1], minPiece)
	}
	turn = slices.Concat(turn[:1], turn[next:])
	piece := minPiece + sort.Search(budget, func(n int) bool { return entriesTokens(turn, minPiece+n+1) > budget })
	for i := range turn {
		e := &turn[i]
		e.Message, e.results = shorten(e.Message, piece), slices.Clone(e.results)
		for j := range e.results {
			e.results[j] = shorten(e.results[j], piece)
		}
	}
	return turn
}

func shorten(m Message, piece int) Message {
	m.Text = abridge(m.Text, piece*bytesPerToken)
	if len(m.Images)*imageTokens > piece {
		m.Text, m.Images = paragraphs(m.Text, imageOmitted), nil
	}
	m.Calls = slices.Clone(m.Calls)
	for i, call := range m.Calls {
		if tokens(call.Arguments) > piece {
			// A third of the room, since quoting makes the text longer.
			m.Calls[i].Arguments = wrapArguments("shortened_arguments", abridge(call.Arguments, piece))
		}
	}
	return m
}

// abridge keeps the beginning and the end of text, in at most size bytes.
func abridge(text string, size int) string {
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

// limitImages keeps the newest images that a model can take, and leaves a note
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
