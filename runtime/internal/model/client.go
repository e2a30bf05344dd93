// Package model asks a language model for its next message, over Anthropic's
// Messages API or an OpenAI-compatible Chat Completions API.
//
// Start at Client.Complete. It makes the stored transcript valid for either API
// (repair.go) and cuts it to the context size (fit.go). A provider's file
// (anthropic.go, openai.go) holds that API's wire types, builds the request and
// accumulates the answer; stream.go does the HTTP and reads the events for both.
// When an attempt fails, failure.go classifies the error, and Complete changes
// the request, retries it or gives up. A stream that breaks midway is retried
// too, so a caller that shows streamed text must handle Stream.Restart.
package model

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	maxRetries     = 4
	maxShrinks     = 8
	maxRetryAfter  = time.Minute // someone is waiting, so a longer Retry-After fails the request
	maxAttemptTime = 30 * time.Minute
)

// Client asks one model. It is safe for concurrent use; set its fields first.
type Client struct {
	Backoff  time.Duration // the wait before the first retry, doubled for each later one; default 500 ms
	Stall    time.Duration // how long the server may be silent, or twice that with keep-alives; default 2 minutes, as local models load slowly
	Patience time.Duration // no further attempt begins once a request has taken this long; default 3 minutes

	settings    Settings
	settingsErr error
	http        *http.Client

	// Set once an OpenAI-compatible server has rejected max_tokens or stream_options.
	useCompletionTokens, noStreamOptions atomic.Bool
}

var defaultTransport = &http.Transport{ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute}

// New returns a client that reads no environment variables and follows no
// redirect. A nil transport connects directly. If the settings are not valid,
// Complete returns the error.
func New(s Settings, transport http.RoundTripper) *Client {
	c := &Client{Backoff: 500 * time.Millisecond, Stall: 2 * time.Minute, Patience: 3 * time.Minute}
	c.settings, c.settingsErr = s.Normalize()
	c.http = newHTTPClient(transport)
	return c
}

// prompt is the content of one attempt, in a form that is valid for either API.
type prompt struct {
	system  string
	tools   []Tool
	entries []entry
}

// Complete streams the assistant's next message. It does not change the
// request. Its error is the context's if that ended, and the reply then has the text so far. Otherwise it is an *Error.
func (c *Client) Complete(ctx context.Context, request Request, stream Stream) (Reply, error) {
	if c.settingsErr != nil {
		return Reply{}, &Error{Message: "The model is not set up correctly.", Detail: c.settingsErr.Error()}
	}
	pending, err := c.prepare(request)
	if err != nil {
		return Reply{}, err
	}
	for retries, began := 0, time.Now(); ; {
		p := pending.prompt()
		reply, err := c.attempt(ctx, p, stream)
		if err == nil {
			return normalizeReply(reply, p, request.Messages), nil
		}
		if ctx.Err() != nil {
			return Reply{Message: Message{Text: reply.Message.Text}}, ctx.Err()
		}
		f, ok := errors.AsType[*failure](err)
		if !ok {
			f = &failure{cause: err}
		}
		if pending.reduce(f, p) || c.learnParameters(f, &pending) {
			continue
		}
		message, transient := f.explain()
		if !transient || retries == maxRetries || f.retryAfter > maxRetryAfter || time.Since(began) > c.Patience {
			return Reply{}, &Error{Message: message, Detail: f.detail(c.settings.Secrets())}
		} else if stream.Retry != nil {
			cause, _, _ := strings.Cut(message, " Please")
			stream.Retry(retries+2, cause)
		}
		backoff := time.Duration(float64(c.Backoff<<retries) * (1 - mathrand.Float64()/4))
		select {
		case <-time.After(cmp.Or(f.retryAfter, backoff)):
			retries++
		case <-ctx.Done():
			return Reply{}, ctx.Err()
		}
	}
}

// attempt makes one request. If it fails after streaming text, it calls stream.Restart.
func (c *Client) attempt(ctx context.Context, p prompt, stream Stream) (Reply, error) {
	limited, cancel := context.WithTimeout(ctx, maxAttemptTime)
	defer cancel()
	var text strings.Builder
	write := func(delta string) {
		text.WriteString(delta)
		if delta != "" && stream.Text != nil {
			stream.Text(delta)
		}
	}
	ask := c.askOpenAI
	if c.settings.Provider == Anthropic {
		ask = c.askAnthropic
	}
	reply, err := ask(limited, p, write)
	if err != nil && ctx.Err() == nil && text.Len() > 0 && stream.Restart != nil {
		stream.Restart()
	}
	reply.Message.Role, reply.Message.Text = RoleAssistant, text.String()
	return reply, err
}

// learnParameters remembers a parameter that the server rejected, and reports
// whether to resend without it. Each parameter causes one resend at most.
func (c *Client) learnParameters(f *failure, r *pendingRequest) bool {
	switch {
	case c.settings.Provider != OpenAI || !f.rejected() || f.tooLong():
		return false
	case f.mentions("max_completion_tokens") && !r.triedCompletionTokens && f.mentions("support", "instead"):
		r.triedCompletionTokens = true
		c.useCompletionTokens.Store(true)
	case f.mentions("stream_options", "include_usage") && !r.triedNoStreamOptions:
		r.triedNoStreamOptions = true
		c.noStreamOptions.Store(true)
	default:
		return false
	}
	return true
}

// normalizeReply fills in what some servers leave out: usage, the stop reason,
// and call ids that are unique in the transcript.
func normalizeReply(reply Reply, p prompt, earlier []Message) Reply {
	if reply.Usage.Input <= 0 {
		reply.Usage.Input = int64(p.tokens())
	}
	if reply.Usage.Output <= 0 {
		reply.Usage.Output = int64(messageTokens(reply.Message, unlimited))
	}
	if reply.Stop != StopDone {
		reply.Message.Calls = nil
	}
	if len(reply.Message.Calls) == 0 {
		return reply
	}
	reply.Stop = StopTools
	used := map[string]bool{"": true}
	for _, m := range earlier {
		for _, call := range m.Calls {
			used[call.ID] = true
		}
	}
	for i := range reply.Message.Calls {
		call := &reply.Message.Calls[i]
		if used[call.ID] {
			call.ID = "call_" + rand.Text()
		}
		used[call.ID] = true
		if blank(call.Arguments) {
			call.Arguments = "{}"
		}
	}
	return reply
}

// pendingRequest is the state of one Complete call across its attempts.
type pendingRequest struct {
	full    prompt
	budget  int // tokens for the transcript
	shrinks int

	triedCompletionTokens, triedNoStreamOptions bool
}

func (c *Client) prepare(request Request) (pendingRequest, error) {
	tools, err := portableTools(request.Tools)
	if err != nil {
		return pendingRequest{}, &Error{Message: "One of the agent's tools cannot be offered to the model.", Detail: err.Error()}
	}
	r := pendingRequest{full: prompt{tools: tools}}
	if !blank(request.System) {
		r.full.system = validText(request.System)
	}
	fixed := r.full.tokens()
	r.budget = c.settings.WithDefaults().ContextTokens - c.settings.WithDefaults().MaxTokens - fixed
	if r.budget < minBudget {
		return pendingRequest{}, &Error{
			Message: "The agent's instructions and tools leave no room for the conversation in the model's context.",
			Detail:  fmt.Sprintf("They take about %d tokens. Raise context_tokens or lower max_tokens.", fixed),
		}
	}
	r.full.entries = repair(request.Messages, c.settings)
	if len(tools) == 0 {
		callsToText(r.full.entries)
	}
	limitImages(r.full.entries, maxImages)
	return r, nil
}

func (r *pendingRequest) prompt() prompt {
	p := r.full
	p.entries = alternateRoles(fit(p.entries, r.budget))
	return p
}

// reduce drops what the server rejected (length, images or reasoning), and
// reports whether the next prompt will differ. Without it, one bad image or
// stale signature would fail every later turn of a conversation.
func (r *pendingRequest) reduce(f *failure, sent prompt) bool {
	switch {
	case f.tooLong():
		size := entriesTokens(sent.entries, unlimited)
		if r.shrinks == maxShrinks || min(size, r.budget) <= minBudget {
			return false
		}
		r.shrinks++
		r.budget = max(min(size, r.budget)/2, minBudget)
	case f.rejectsImages() && slices.ContainsFunc(sent.entries, entry.hasImages):
		limitImages(r.full.entries, 0)
	case f.rejected() && f.mentions("thinking", "reasoning", "extra_content") && slices.ContainsFunc(sent.entries, entry.hasThoughts):
		for i := range r.full.entries {
			r.full.entries[i].thoughts = nil
		}
	default:
		return false
	}
	return true
}

// portableTools gives each schema the shape that both APIs require. It drops the
// top-level keywords that they reject, so a tool must check its own arguments.
func portableTools(tools []Tool) ([]Tool, error) {
	portable := slices.Clone(tools)
	names := map[string]bool{}
	for i, tool := range tools {
		if tool.Name != portableName(tool.Name) || names[tool.Name] {
			return nil, fmt.Errorf("the tool name %q is repeated, or is not 1 to 64 letters, digits, _ or -", tool.Name)
		}
		names[tool.Name] = true
		var err error
		if portable[i].Schema, err = portableSchema(tool.Schema); err != nil {
			return nil, fmt.Errorf("the schema of %s: %w", tool.Name, err)
		}
	}
	return portable, nil
}

func portableSchema(raw json.RawMessage) (json.RawMessage, error) {
	var given map[string]json.RawMessage
	if len(raw) > 0 && json.Unmarshal(raw, &given) != nil {
		return nil, errors.New("it is not a JSON object")
	}
	schema := map[string]json.RawMessage{"properties": json.RawMessage("{}")}
	for keyword, value := range given {
		switch keyword {
		case "oneOf", "anyOf", "allOf", "enum", "not":
		case "properties", "required":
			if string(value) != "null" { // a nil map or slice encodes as null
				schema[keyword] = value
			}
		default:
			schema[keyword] = value
		}
	}
	schema["type"] = json.RawMessage(`"object"`)
	return json.Marshal(schema)
}
