package model

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// ErrContextShrank tells a caller that set Request.Refits to ask Room again, and to build a smaller request.
var ErrContextShrank = errors.New("the model's context is smaller than was thought")

// The values of Room.Source.
const (
	FromSettings = "settings"
	FromServer   = "server"
	FromDefault  = "default"
)

// Room says how a request fits the model's context. The counts of tokens are estimates.
type Room struct {
	Context int    // the size in effect, for a request and its answer together
	Source  string // where that size came from
	Answer  int    // the part of the context that is kept for the answer
	Fixed   int    // the system prompt and the tools
	Used    int    // the messages
	Budget  int    // what the messages may have; it may be negative
	Advice  string // one sentence with the size, where it came from and what to raise
}

// Room measures a request against the model's context. Now and then it asks the server for the size, which takes
// 3 seconds at most. Budget is in the unit of Tokens, so it grows if the server counts fewer tokens than that does.
func (c *Client) Room(ctx context.Context, request Request) Room {
	if c.settingsErr == nil {
		c.probeIfDue(ctx)
	}
	fixed, _ := fixedPrompt(request) // Complete reports a bad tool.
	r := pendingRequest{client: c, request: request, fixed: fixed, adapted: c.memory.recall().adapted}
	w := r.window()
	return Room{Context: w.context, Source: w.source, Answer: w.answer, Fixed: fixed.tokens(), Used: entriesTokens(r.entries(), unlimited), Budget: w.budget, Advice: w.advice()}
}

// Tokens estimates the size of messages, with their reasoning.
func Tokens(messages ...Message) int {
	total := 0
	for _, m := range messages {
		var stored reasoning
		_ = json.Unmarshal(m.Opaque, &stored) // what cannot be read is not sent
		total += messageTokens(m, unlimited) + stored.tokens()
	}
	return total
}

// window divides the context between the answer and the messages.
type window struct {
	context, answer, budget int
	told                    int // the server's size, or zero
	source                  string
	server                  serverKind
}

// window uses the smallest size that is known, since a setting cannot make the server take more.
func (c *Client) window(fixed int) window {
	known, s := c.memory.recall(), c.settings
	w := window{context: s.ContextTokens, source: FromSettings, server: known.kind}
	for _, told := range []int{known.context, known.refusedSize} {
		if told > 0 {
			w.told = min(told, cmp.Or(w.told, told))
		}
	}
	if w.told > 0 && (w.context == 0 || w.told <= w.context) {
		w.context, w.source = w.told, FromServer
	} else if w.context == 0 {
		w.context, w.source = defaultContextTokens, FromDefault
	}
	if w.answer = s.MaxTokens; w.answer == 0 {
		// In a small context the answer gives up to half of its share to the question.
		share := min(defaultMaxTokens, w.context/4, cmp.Or(known.answer, unlimited))
		w.answer = min(share, max(share/2, w.context-fixed-minPromptTokens))
	} else if w.source == FromServer && w.context != s.ContextTokens {
		w.answer = min(w.answer, w.context/2)
	}
	w.budget = (w.context-w.answer)*100/cmp.Or(known.density, 100) - fixed
	return w
}

// howToRaise names the setting of each kind of server.
var howToRaise = map[serverKind]string{
	ollama:     "raise OLLAMA_CONTEXT_LENGTH, or the model's num_ctx",
	vLLM:       "raise vLLM's --max-model-len",
	llamaCpp:   "raise llama-server's -c",
	lmStudio:   "load the model in LM Studio with a larger context length",
	hosted:     "choose a model with a larger one",
	openRouter: "choose a model with a larger one",
}

// advice is one sentence with the context size, where it came from and what to raise.
func (w window) advice() string {
	switch w.source {
	case FromSettings:
		return fmt.Sprintf("The settings give a context of %d tokens; raise context_tokens or lower max_tokens.", w.context)
	case FromDefault:
		return fmt.Sprintf("The server does not tell its context size, so %d tokens are assumed; set context_tokens if the model takes more.", w.context)
	}
	return fmt.Sprintf("The server gives a context of %d tokens; %s.", w.context,
		cmp.Or(howToRaise[w.server], "raise it there (OLLAMA_CONTEXT_LENGTH for Ollama, --max-model-len for vLLM, -c for llama.cpp)"))
}
