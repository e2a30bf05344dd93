// Package model asks a language model for its next message, over the Anthropic
// API or an OpenAI-compatible one.
//
// A stored transcript goes through three steps: repair makes it well formed,
// fit makes it short enough, and the provider's file puts it on the wire.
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
	maxRetryAfter  = time.Minute // a person is waiting: a longer wait is reported instead
	maxAttemptTime = 30 * time.Minute
)

// Client asks one model. It is safe for concurrent use; set its fields first.
type Client struct {
	Backoff time.Duration // the wait before the first retry, doubled for each later one; default 500 ms
	Stall   time.Duration // how long the server may be silent; default 3 minutes, as local models load slowly

	settings Settings
	invalid  error
	http     *http.Client

	// What an OpenAI-compatible server was found to need.
	useCompletionTokens, noStreamOptions atomic.Bool
}

var direct = &http.Transport{ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute}

// New returns a client that takes nothing from the environment and follows no
// redirect. A nil transport connects directly. If the settings are not valid,
// Complete says so.
func New(s Settings, transport http.RoundTripper) *Client {
	if transport == nil {
		transport = direct
	}
	c := &Client{Backoff: 500 * time.Millisecond, Stall: 3 * time.Minute}
	c.settings, c.invalid = s.Normalize()
	c.http = &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return c
}

// prompt is a request that either API accepts.
type prompt struct {
	system  string
	tools   []Tool
	entries []entry
}

// Complete streams the assistant's next message. It does not change the
// request. Its error is the context's if that ended, and otherwise an *Error.
func (c *Client) Complete(ctx context.Context, request Request, stream Stream) (Reply, error) {
	if c.invalid != nil {
		return Reply{}, &Error{Message: "The model is not set up correctly.", Detail: c.invalid.Error()}
	}
	draft, err := c.draft(request)
	if err != nil {
		return Reply{}, err
	}
	for retries := 0; ; {
		p := draft.prompt()
		reply, err := c.attempt(ctx, p, stream)
		if err == nil {
			return finish(reply, p, request.Messages), nil
		}
		if ctx.Err() != nil {
			return Reply{}, ctx.Err()
		}
		f := asFailure(err)
		if draft.adapt(f, p) || c.adapt(f, &draft) {
			continue
		}
		message, transient := f.explain()
		if !transient || retries == maxRetries || f.retryAfter > maxRetryAfter {
			return Reply{}, &Error{Message: message, Detail: f.detail(c.settings.Key)}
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

// attempt makes one request. If that fails, it takes back the text it streamed.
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

// adapt learns from a refusal which parameters the server takes, once for each.
func (c *Client) adapt(f *failure, d *draft) bool {
	switch {
	case c.settings.Provider != OpenAI || !f.rejected() || f.tooLong():
		return false
	case f.mentions("max_completion_tokens") && !d.triedCompletionTokens && f.mentions("support", "instead"):
		d.triedCompletionTokens = true
		c.useCompletionTokens.Store(true)
	case f.mentions("stream_options", "include_usage") && !d.triedNoStreamOptions:
		d.triedNoStreamOptions = true
		c.noStreamOptions.Store(true)
	default:
		return false
	}
	return true
}

// finish supplies what servers leave out: usage, the reason to stop, and call
// ids that are unique in the transcript.
func finish(reply Reply, p prompt, earlier []Message) Reply {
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
	taken := map[string]bool{"": true}
	for _, m := range earlier {
		for _, call := range m.Calls {
			taken[call.ID] = true
		}
	}
	for i := range reply.Message.Calls {
		call := &reply.Message.Calls[i]
		if taken[call.ID] {
			call.ID = "call_" + rand.Text()
		}
		taken[call.ID] = true
		if blank(call.Arguments) {
			call.Arguments = "{}"
		}
	}
	return reply
}

// draft is a request across its attempts: a refusal can make the next one
// smaller or plainer.
type draft struct {
	whole   prompt
	budget  int // tokens for the transcript
	shrinks int

	triedCompletionTokens, triedNoStreamOptions bool
}

func (c *Client) draft(request Request) (draft, error) {
	tools, err := portableTools(request.Tools)
	if err != nil {
		return draft{}, &Error{Message: "One of the agent's tools cannot be offered to the model.", Detail: err.Error()}
	}
	d := draft{whole: prompt{tools: tools}}
	if !blank(request.System) {
		d.whole.system = validText(request.System)
	}
	fixed := d.whole.tokens()
	d.budget = c.settings.ContextTokens - c.settings.MaxTokens - fixed
	if d.budget < minBudget {
		return draft{}, &Error{
			Message: "The agent's instructions and tools leave no room for the conversation in the model's context.",
			Detail:  fmt.Sprintf("They take about %d tokens. Raise context_tokens or lower max_tokens.", fixed),
		}
	}
	d.whole.entries = repair(request.Messages, c.settings)
	if len(tools) == 0 {
		narrate(d.whole.entries)
	}
	limitImages(d.whole.entries, maxImages)
	return d, nil
}

func (d *draft) prompt() prompt {
	p := d.whole
	p.entries = alternate(fit(p.entries, d.budget))
	return p
}

// adapt gives up what the server objects to in the prompt that was sent, and
// reports whether the next one will differ. Otherwise one bad image or stale
// signature would fail every later turn of a conversation.
func (d *draft) adapt(f *failure, sent prompt) bool {
	switch {
	case f.tooLong():
		size := entriesTokens(sent.entries, unlimited)
		if d.shrinks == maxShrinks || min(size, d.budget) <= minBudget {
			return false
		}
		d.shrinks++
		d.budget = max(min(size, d.budget)/2, minBudget)
	case f.refusesImages() && slices.ContainsFunc(sent.entries, entry.hasImages):
		limitImages(d.whole.entries, 0)
	case f.rejected() && f.mentions("thinking", "reasoning", "extra_content") && slices.ContainsFunc(sent.entries, entry.hasThoughts):
		for i := range d.whole.entries {
			d.whole.entries[i].thoughts = nil
		}
	default:
		return false
	}
	return true
}

// portableTools gives each schema the shape that both APIs demand. What they
// refuse at the top level is left out, so a tool must check its own arguments.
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
			if string(value) != "null" { // as a nil map or slice is encoded
				schema[keyword] = value
			}
		default:
			schema[keyword] = value
		}
	}
	schema["type"] = json.RawMessage(`"object"`)
	return json.Marshal(schema)
}
