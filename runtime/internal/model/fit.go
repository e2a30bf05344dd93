package model

import (
	"math"
	"slices"
	"sort"
	"strings"
)

// Token counts are estimates that err on the large side: English has about four
// bytes per token, JSON and Chinese about three. Many models take a token for each digit.
const (
	BytesPerToken  = 3
	imageTokens    = 1600
	overheadTokens = 8 // for each message, call and tool
	minBudget      = 256
	minPartTokens  = 128 // no text is shortened below this
	unlimited      = math.MaxInt32
)

func tokens(text string) int {
	digits := 0
	for i := range len(text) {
		if text[i] >= '0' && text[i] <= '9' {
			digits++
		}
	}
	return digits + (len(text)-digits+BytesPerToken-1)/BytesPerToken
}

func (p prompt) tokens() int {
	total := tokens(p.system) + entriesTokens(p.entries, unlimited)
	for _, tool := range p.tools {
		total += overheadTokens + tokens(tool.Name) + tokens(tool.Description) + len(tool.Schema)/BytesPerToken
	}
	return total
}

// textTokens leaves out reasoning, which a server may not count.
func (p prompt) textTokens() int {
	total := p.tokens()
	for _, e := range p.entries {
		total -= e.reasoning.tokens()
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
		total += e.reasoning.tokens()
	}
	return total
}

// lastTurn returns where the last turn begins. A turn begins with a user's message.
func lastTurn(entries []entry) int {
	for i, e := range slices.Backward(entries) {
		if e.Role == RoleUser {
			return i
		}
	}
	return 0
}

// fit drops the oldest turns until the rest fit the budget. The last one is kept even if it must be shortened.
// It drops a third of the budget at a time, so the next requests of a growing transcript begin at the same turn.
func fit(entries []entry, budget int) (kept []entry, cut Cut) {
	size := entriesTokens(entries, unlimited)
	if size <= budget {
		return entries, cut
	}
	step, last := budget/3, lastTurn(entries)
	start, keep := 0, size-(size-budget+step-1)/step*step
	for ; start < last && (size > keep || entries[start].Role != RoleUser); start++ {
		size -= entriesTokens(entries[start:start+1], unlimited)
		if start == 0 || entries[start].Role == RoleUser {
			cut.Turns++
		}
	}
	if size > budget {
		kept = shortenTurn(entries[start:], budget, &cut)
		return kept, cut
	}
	return entries[start:], cut
}

// shortenTurn drops one turn's reasoning, and cuts its largest parts to a common length.
// If even minPartTokens is too long, it drops the oldest steps after the user's message.
func shortenTurn(turn []entry, budget int, cut *Cut) []entry {
	turn = slices.Clone(turn)
	for i := range turn {
		turn[i].reasoning.Thoughts = turn[i].reasoning.callSignatures()
	}
	next := 1
	for size := entriesTokens(turn, minPartTokens); size > budget && next < len(turn)-1; next++ {
		size -= entriesTokens(turn[next:next+1], minPartTokens)
		cut.Results = true
	}
	turn = slices.Delete(turn, 1, next)
	maxPart := minPartTokens + sort.Search(budget, func(n int) bool { return entriesTokens(turn, minPartTokens+n+1) > budget })
	limit := func(m *Message, textCut *bool) {
		*textCut = *textCut || tokens(m.Text) > maxPart
		short := shorten(*m, maxPart)
		cut.Images = cut.Images || len(short.Images) < len(m.Images)
		cut.Results = cut.Results || !slices.Equal(short.Calls, m.Calls)
		*m = short
	}
	for i := range turn {
		e := &turn[i]
		if e.Role == RoleUser {
			limit(&e.Message, &cut.Message)
		} else {
			limit(&e.Message, &cut.Results)
		}
		e.results = slices.Clone(e.results)
		for j := range e.results {
			limit(&e.results[j], &cut.Results)
		}
	}
	return turn
}

// shorten limits each part of m to maxPart tokens: its text, its images, and each call's arguments.
func shorten(m Message, maxPart int) Message {
	for whole, size := m.Text, maxPart*BytesPerToken; tokens(m.Text) > maxPart; size -= size / 8 {
		m.Text = CutMiddle(whole, size)
	}
	if len(m.Images)*imageTokens > maxPart {
		m.Text, m.Images = paragraphs(m.Text, imageOmitted), nil
	}
	m.Calls = slices.Clone(m.Calls)
	for i, call := range m.Calls {
		if tokens(call.Arguments) > maxPart {
			// Allow one byte per token and not three, since JSON quoting makes the text longer.
			m.Calls[i].Arguments = wrapArguments("shortened_arguments", CutMiddle(call.Arguments, maxPart))
		}
	}
	return m
}

// CutMiddle keeps the beginning and the end of text, in at most size bytes.
func CutMiddle(text string, size int) string {
	const gap = "\n[... shortened to fit ...]\n"
	if len(text) <= size {
		return text
	}
	tail := (size - len(gap)) / 3
	return strings.ToValidUTF8(text[:2*tail], "") + gap + strings.ToValidUTF8(text[len(text)-tail:], "")
}
