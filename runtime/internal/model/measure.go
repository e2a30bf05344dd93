package model

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// A server that counts far fewer tokens than were sent may have cut the prompt. It may also count only what it had
// not cached, or report a constant, or the text may pack well. A prompt of known length tells these apart.

// measuredLifetime is long, since a hosted server bills the measurement.
const measuredLifetime = time.Hour

// fillerWords take at least one token each.
var fillerWords = strings.Fields("time year work life hand part home room book word city name")

// countLooksCut reports whether a Chat Completions server's count of the prompt is low enough to call for a measurement.
func (r *pendingRequest) countLooksCut(a *answer, p prompt) bool {
	s, known := r.client.settings, r.client.memory.recall()
	refusesLongPrompts := s.service().isOpenAI() || s.service().isAzure() || slices.Contains([]serverKind{openRouter, vLLM, llamaCpp}, known.kind)
	counted, estimated := int(a.usage.Input), p.tokensWithoutImages()
	// A measurement is billed, so it is not made for a count that no context would leave, or for a prompt that fits any usual one.
	if s.Provider != OpenAI || refusesLongPrompts || counted < minContextTokens/2 || estimated/2 <= known.passedSize {
		return false
	}
	return counted+int(a.usage.Cached) < estimated/2 && estimated > defaultOllamaContext || counted < estimated*2/3 && usualSizeFor(counted) > 0
}

func (p prompt) tokensWithoutImages() int {
	total := p.textTokens()
	for _, e := range p.entries {
		total -= len(e.Images) * imageTokens
		for _, result := range e.results {
			total -= len(result.Images) * imageTokens
		}
	}
	return total
}

// measureContext returns the size that the server cuts a prompt as long as p to, or zero if no cut shows.
func (r *pendingRequest) measureContext(ctx context.Context, p prompt) int {
	words := p.tokensWithoutImages()
	long, err := r.countFiller(ctx, p, words)
	if err == nil && long >= words*9/10 {
		r.client.memory.learnPassed(words, measuredLifetime)
		return 0
	}
	short := long
	if err == nil && long >= minToldTokens {
		short, err = r.countFiller(ctx, p, 1)
	}
	f, failed := errors.AsType[*failure](err)
	switch {
	case err == nil && short < long/2:
		return max(usualSizeFor(long), long)
	case err == nil || failed && f.tooLong(): // its counts mean nothing, or it refuses what is too long
		r.client.memory.learnPassed(unlimited, measuredLifetime)
	case ctx.Err() == nil:
		r.client.memory.learnPassed(words, learnedLifetime)
	}
	return 0
}

// countFiller returns the server's count of a prompt of random words, which no cache can have.
func (r *pendingRequest) countFiller(ctx context.Context, like prompt, words int) (int, error) {
	var text strings.Builder
	for range words {
		text.WriteString(fillerWords[rand.IntN(len(fillerWords))] + " ")
	}
	message := Message{Role: RoleUser, Text: text.String() + "\nAnswer with OK."}
	p := prompt{entries: []entry{{Message: message}}, maxTokens: minOutputTokens, adapted: like.adapted, window: like.window}
	var a answer
	err := r.client.ask(ctx, r, p, &a)
	r.count(a.usage)
	return int(a.usage.Input), err
}
