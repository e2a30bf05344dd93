// Package model asks a language model for its next message, over Anthropic's Messages API, OpenAI's
// Responses API, or a Chat Completions API that is compatible with OpenAI's. It also transcribes speech.
//
// Start at Client.Complete. For each attempt, pending.go makes the stored transcript valid for every
// API (repair.go) and cuts it (fit.go) to the context size (room.go), which the server may tell
// (probe.go) or show (measure.go). Each API has a file that builds its request (anthropic.go, openai.go,
// responses.go) and one that reads its answer; stream.go does the HTTP for all. When an attempt fails,
// failure.go classifies the error, and Complete changes the request (adapt.go), retries it or gives up. A
// stream that breaks midway is retried too, so a caller that shows streamed text must handle Stream.Restart.
//
// While a transcript only grows, each request only appends to the one before. Providers' caches need
// that, and so do Claude's thinking signatures (thoughts.go). The list of messages is therefore the
// last field of a request, and whatever must be dropped from it is dropped in large steps.
package model

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	mathrand "math/rand/v2"
	"net/http"
	"strings"
	"time"
)

const (
	maxRetries     = 4
	maxRetryAfter  = time.Minute // someone is waiting, so a longer Retry-After fails the request
	maxAttemptTime = 30 * time.Minute
)

// Client asks one model, and remembers for a while what it learns about the server.
// It is safe for concurrent use; set its fields first.
type Client struct {
	Backoff  time.Duration // the wait before the first retry, doubled for each later one; default 500 ms
	Stall    time.Duration // how long the server may be silent, or twice that with keep-alives; default 2 minutes, as local models load slowly
	Patience time.Duration // no further attempt begins once a request has taken this long; default 3 minutes

	settings    Settings
	settingsErr error
	http        *http.Client
	memory      memory
	probing     chan struct{} // holds a value while the server is being asked for its context size
}

var defaultTransport = &http.Transport{ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute}

// New returns a client that reads no environment variables and follows no
// redirect. A nil transport connects directly. If the settings are not valid,
// Complete returns the error.
func New(s Settings, transport http.RoundTripper) *Client {
	c := &Client{
		Backoff: 500 * time.Millisecond, Stall: 2 * time.Minute, Patience: 3 * time.Minute,
		http: newHTTPClient(transport), probing: make(chan struct{}, 1),
	}
	c.settings, c.settingsErr = s.Normalize()
	return c
}

// api is what differs between the providers.
type api struct {
	request func(Settings, prompt) any
	read    func(*eventStream, *answer) error
}

var apis = map[Provider]api{
	Anthropic:       {newAnthropicRequest, readAnthropic},
	OpenAI:          {newOpenAIRequest, readOpenAI},
	OpenAIResponses: {newResponsesRequest, readResponses},
}

var errEmpty = errors.New("the answer had no text and no tool call, twice in a row")

// Complete streams the assistant's next message. It does not change the request. Its error is the context's if that
// ended, and the reply then has the text so far. Otherwise it is ErrContextShrank or an *Error. A reply that comes
// with an error has the usage of the answers that were discarded.
func (c *Client) Complete(ctx context.Context, request Request, stream Stream) (Reply, error) {
	if c.settingsErr != nil {
		return Reply{}, &Error{Message: "The model is not set up correctly.", Detail: c.settingsErr.Error()}
	}
	pending, err := c.prepare(ctx, request)
	if err != nil {
		return Reply{}, err
	}
	for retries, began := 0, time.Now(); ; {
		p, err := pending.prompt()
		if err != nil {
			return Reply{Usage: pending.usage}, err
		}
		reply, err := c.attempt(ctx, pending, p, stream)
		if reply.Usage = pending.usage; err == nil {
			return reply, nil
		} else if ctx.Err() != nil {
			return reply, ctx.Err()
		}
		f, ok := errors.AsType[*failure](err)
		if !ok {
			f = &failure{cause: err}
		}
		if pending.revise(f, p) {
			continue
		}
		message, transient := f.explain()
		if !transient || retries == maxRetries || f.retryAfter > maxRetryAfter || time.Since(began) > c.Patience {
			return Reply{Usage: pending.usage}, c.giveUp(f, p, message)
		} else if stream.Retry != nil {
			cause, _, _ := strings.Cut(message, " Please")
			stream.Retry(retries+2, cause)
		}
		backoff := time.Duration(float64(c.Backoff<<retries) * (1 - mathrand.Float64()/4))
		select {
		case <-time.After(cmp.Or(f.retryAfter, backoff)):
			retries++
		case <-ctx.Done():
			return Reply{Usage: pending.usage}, ctx.Err()
		}
	}
}

// attempt makes one request. If it fails after streaming text, it calls stream.Restart.
func (c *Client) attempt(ctx context.Context, pending *pendingRequest, p prompt, stream Stream) (Reply, error) {
	untagged := c.settings.expectsUntaggedThinking(p)
	a := &answer{stop: StopDone, text: answerText{show: stream.Text, restart: stream.Restart, mayBeReasoning: untagged}}
	err := c.ask(ctx, pending, p, a)
	if err == nil {
		if untagged {
			c.memory.adapt(a.dropUntaggedThinking())
		}
		a.correctStop(c.settings.Provider, p)
		reply := a.reply(c.settings, p, pending.request.Messages)
		if err = pending.accept(ctx, a, p, reply.Usage); err == nil {
			a.text.release()
			return reply, nil
		}
	}
	if ctx.Err() == nil {
		a.text.withdraw()
	}
	return Reply{Message: Message{Text: a.text.shown()}}, err
}

func (c *Client) ask(ctx context.Context, pending *pendingRequest, p prompt, a *answer) error {
	ctx, cancel := context.WithTimeout(ctx, maxAttemptTime)
	defer cancel()
	api, service := apis[c.settings.Provider], c.settings.service()
	body, err := json.Marshal(api.request(c.settings, p))
	if err != nil {
		return err
	}
	header := service.header()
	if c.settings.Provider == OpenAI {
		header.Set("Cache-Control", cmp.Or(header.Get("Cache-Control"), "no-cache"))
		header.Set("Connection", "keep-alive")
	}
	events, err := c.post(ctx, service.url(endpointOf[c.settings.Provider]), header, body)
	if err == nil {
		defer events.close()
		if err = pending.checkLoadedContext(ctx, p); err == nil {
			err = api.read(events, a)
		}
	}
	if f, ok := errors.AsType[*failure](err); ok {
		c.memory.learnSize(f.contextSize(body))
	} else if err == nil {
		a.text.flush()
	}
	return err
}

// giveUp returns the error for a request's last failure.
func (c *Client) giveUp(f *failure, p prompt, message string) *Error {
	e := &Error{Message: message, Detail: f.detail(c.settings.service()), Needs: c.neededAPI(f, p), OfService: f.ofService()}
	switch {
	case e.Needs == OpenAIResponses:
		e.Message = "The model needs OpenAI's Responses API. An operator needs to change the provider."
		e.Detail = `Choose the provider "openai-responses". ` + e.Detail
	case e.Needs == OpenAI:
		e.Message = "The model needs the Chat Completions API. An operator needs to change the provider."
		e.Detail = `Choose the provider "openai". ` + e.Detail
	case f.tooLong():
		e.Detail += " " + p.cut.Advice
	}
	e.Detail = strings.TrimSpace(e.Detail)
	return e
}
