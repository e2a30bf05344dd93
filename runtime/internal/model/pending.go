package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

const maxShrinks = 8

// prompt is the content of one attempt, in a form that is valid for every API.
type prompt struct {
	system    string
	tools     []Tool
	entries   []entry
	maxTokens int
	adapted   adaptations
	window    window
	cut       Cut

	// These are stored with the answer; see reasoning.
	prefix           string
	fresh, continued bool
}

// pendingRequest is the state of one Complete call across its attempts.
type pendingRequest struct {
	client  *Client
	request Request
	fixed   prompt // the system prompt and the tools
	usage   Usage
	// firstContext is the context size that Room gave the caller.
	firstContext int
	// shrinks counts refusals for length. Those that no context size explains lower maxBudget or maxAnswer, for this request only.
	shrinks, maxBudget, maxAnswer int

	adapted                        adaptations
	noImages, noThoughts, hadEmpty bool
}

func (c *Client) prepare(ctx context.Context, request Request) (*pendingRequest, error) {
	fixed, err := fixedPrompt(request)
	if err != nil {
		return nil, &Error{Message: "One of the agent's tools cannot be offered to the model.", Detail: err.Error()}
	}
	r := &pendingRequest{client: c, request: request, fixed: fixed, maxBudget: unlimited, maxAnswer: unlimited}
	r.firstContext = r.window().context
	c.probeIfDue(ctx)
	return r, nil
}

func fixedPrompt(request Request) (p prompt, err error) {
	if !blank(request.System) {
		p.system = validText(request.System)
	}
	p.tools, err = portableTools(request.Tools)
	return p, err
}

func (r *pendingRequest) window() window { return r.client.window(r.fixed.tokens()) }

// entries returns the whole transcript as it would be sent.
func (r *pendingRequest) entries() []entry {
	entries := repair(r.request.Messages, r.client.settings)
	if len(r.fixed.tools) == 0 {
		callsToText(entries)
	}
	dropRefusedThoughts(entries, r.noThoughts || r.adapted.has(noReasoningReplay))
	limitImages(entries, !r.noImages && !r.adapted.has(noVision))
	return entries
}

// prompt builds the next attempt from all that is known by now.
func (r *pendingRequest) prompt() (prompt, error) {
	r.adapted |= r.client.memory.recall().adapted
	p, w, entries := r.fixed, r.window(), r.entries()
	if r.request.Refits && w.context < r.firstContext && (r.shrinks > 0 || entriesTokens(entries, unlimited) > w.budget) {
		return p, ErrContextShrank
	} else if w.budget < minBudget {
		return p, &Error{
			Message: "The agent's instructions and tools leave no room for the conversation in the model's context.",
			Detail:  fmt.Sprintf("They take about %d tokens, and %d are kept for the answer. %s", r.fixed.tokens(), w.answer, w.advice()),
		}
	}
	p.window, p.maxTokens, p.adapted, p.fresh = w, min(w.answer, r.maxAnswer), r.adapted, r.noThoughts
	entries, p.cut = fit(entries, min(w.budget, r.maxBudget))
	switch lostImages := slices.ContainsFunc(entries[lastTurn(entries):], func(e entry) bool { return e.lostImages }); {
	case r.shrinks > 0 && w.source != FromServer:
		p.cut.Advice = "The server refused the request as too long, and did not tell its limit; set context_tokens to the model's context size."
		p.cut.Images = p.cut.Images || lostImages
	case lostImages && p.cut == Cut{}:
		p.cut = Cut{Images: true, Advice: imageAdvice(r.noImages || r.adapted.has(noVision))}
	default:
		p.cut.Images, p.cut.Advice = p.cut.Images || lostImages, w.advice()
	}
	p.entries, p.continued = frame(entries)
	if r.client.settings.signsPrefix() && !r.adapted.has(reasoningRequired) {
		p.prefix = dropStaleThoughts(p)
	}
	return p, nil
}

// checkLoadedContext runs when the server begins to answer. Ollama tells a model's context size only once the model
// is loaded, and shortens a longer request in silence. Such an answer is abandoned before any of it is shown.
func (r *pendingRequest) checkLoadedContext(ctx context.Context, p prompt) error {
	r.client.probeIfLoading(ctx)
	if w := r.window(); w.context < p.window.context && max(entriesTokens(p.entries, unlimited), minBudget) > w.budget {
		return &failure{text: fmt.Sprintf("the request is longer than the model's context length, which is %d tokens", w.context)}
	}
	return nil
}

func (r *pendingRequest) count(usage Usage) {
	r.usage = Usage{Input: r.usage.Input + usage.Input, Output: r.usage.Output + usage.Output, Cached: r.usage.Cached + usage.Cached}
}

// accept counts a complete answer, and returns an error if it must be discarded.
func (r *pendingRequest) accept(ctx context.Context, a *answer, p prompt, usage Usage) error {
	r.count(usage)
	size := truncatedTo(a, p, r.window())
	if size > 0 {
		r.client.memory.learnOllama()
	} else if r.countLooksCut(a, p) {
		size = r.measureContext(ctx, p)
	}
	if size > 0 {
		r.client.memory.learnSize(size)
		return &failure{text: fmt.Sprintf("the server shortened the request to its context length, which is %d tokens", size)}
	}
	r.client.memory.calibrate(p, int(a.usage.Input))
	if a.empty() && !r.request.MayBeEmpty {
		return errEmpty
	}
	return nil
}

// revise changes what the server refused, and reports whether to send the request again at once.
// Without it, one bad image or signature would fail every later turn of a conversation.
func (r *pendingRequest) revise(f *failure, sent prompt) bool {
	if adaptation := adaptationFor(f, r.client.settings, sent); adaptation != 0 {
		r.adapted |= adaptation
		r.client.memory.adapt(adaptation)
		return true
	}
	switch {
	case errors.Is(f.cause, errEmpty) && !r.hadEmpty:
		r.hadEmpty = true
	case f.tooLong():
		return r.shrink(sent)
	case f.rejectsImages() && sent.hasImages():
		r.noImages = true
	case f.rejectsThoughts() && sent.hasThoughts():
		r.noThoughts = true
	default:
		return false
	}
	return true
}

// shrink makes the next attempt smaller than one that was too long, if it can.
func (r *pendingRequest) shrink(sent prompt) bool {
	r.shrinks++
	if r.shrinks > maxShrinks {
		return false
	} else if r.window().context < sent.window.context {
		return true
	}
	size := min(entriesTokens(sent.entries, unlimited), r.maxBudget)
	// The answer's share counts too, and may be what does not fit.
	if sent.window.source != FromServer && sent.maxTokens > max(size, minPromptTokens) {
		r.maxAnswer = max(sent.maxTokens/4, minPromptTokens)
		return true
	}
	r.maxBudget = max(size/2, minBudget)
	return size > minBudget
}
