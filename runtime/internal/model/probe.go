package model

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	maxProbeTime  = 3 * time.Second
	maxProbeBytes = 8 << 20 // OpenRouter lists hundreds of models
)

// serverKind says whose program answers, where that changes the request or the advice.
type serverKind int

const (
	unknownServer serverKind = iota
	hosted
	openRouter
	ollama
	vLLM
	llamaCpp
	lmStudio
)

// serverInfo is what a server tells about the model. A size is zero if it is not told.
type serverInfo struct {
	kind            serverKind
	context, answer int
	listsModels     bool
	// loading means that the size may be told once the model has begun to answer.
	loading    bool
	unanswered bool
}

// lifetime is short where an operator may restart the server with another size.
func (i serverInfo) lifetime() time.Duration {
	if i.unanswered || i.kind != unknownServer && i.kind != hosted && i.kind != openRouter {
		return time.Minute
	}
	return time.Hour
}

func (c *Client) probeIfDue(ctx context.Context) { c.probe(ctx, c.memory.probeDue, true) }

func (c *Client) probeIfLoading(ctx context.Context) {
	c.probe(ctx, func() bool { return c.memory.recall().loading }, false)
}

// probe asks the server about the model if that is needed. Concurrent callers wait for one answer.
func (c *Client) probe(ctx context.Context, needed func() bool, mayBeLoading bool) {
	if !needed() {
		return
	}
	limited, cancel := context.WithTimeout(ctx, maxProbeTime)
	defer cancel()
	select {
	case c.probing <- struct{}{}:
		defer func() { <-c.probing }()
	case <-limited.Done():
		return
	}
	if needed() {
		p := prober{client: c, ctx: limited}
		p.run()
		p.unanswered = p.unanswered && p.context == 0 && !p.loading
		if p.loading = mayBeLoading && (p.loading || p.unanswered); ctx.Err() == nil {
			c.memory.learnProbe(p.serverInfo)
		}
	}
}

// prober makes the requests of one probe. All go to the origin of the model's address.
type prober struct {
	serverInfo
	client *Client
	ctx    context.Context
}

func (p *prober) run() {
	s := p.client.settings
	root, local := strings.CutSuffix(s.service().url(""), "/v1")
	switch {
	case s.service().isOpenAI() || s.service().isAzure():
		p.kind = hosted // their lists have no sizes
		return
	case s.Provider == Anthropic:
		p.askAnthropic(root)
		local = s.BaseURL != anthropicURL // local servers offer this API too
	default:
		p.askModelList(s.service().url("/models"))
	}
	for _, ask := range []func(root string){p.askOllama, p.askLlamaCpp, p.askLMStudio} {
		if local && p.kind == unknownServer {
			ask(root)
		}
	}
}

// get reports whether the address answered with JSON. A field of an unexpected type stays empty.
func (p *prober) get(address string, into any) bool {
	request, err := http.NewRequestWithContext(p.ctx, http.MethodGet, address, nil)
	if err != nil {
		return false
	}
	request.Header = p.client.settings.service().header()
	response, err := p.client.http.Do(request)
	if err != nil {
		p.unanswered = true
		return false
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || !strings.Contains(response.Header.Get("Content-Type"), "json") {
		p.unanswered = p.unanswered || response.StatusCode >= 500 || response.StatusCode == http.StatusTooManyRequests
		return false
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxProbeBytes))
	p.unanswered = p.unanswered || err != nil
	return unmarshalLeniently(body, into) == nil
}

func (p *prober) found(kind serverKind, size int) {
	if p.context = plausibleSize(size); p.context > 0 {
		p.kind = kind
	}
}

func (p *prober) askAnthropic(root string) {
	var info struct {
		Input  int `json:"max_input_tokens"`
		Answer int `json:"max_tokens"`
	}
	if p.get(root+"/v1/models/"+url.PathEscape(p.client.settings.Model), &info) {
		p.found(hosted, info.Input)
		p.answer = plausibleSize(info.Answer)
	}
}

func (p *prober) askModelList(address string) {
	var list struct {
		Data []struct {
			ID          string
			VLLM        int `json:"max_model_len"`
			OpenRouter  int `json:"context_length"`
			Groq        int `json:"context_window"`
			Mistral     int `json:"max_context_length"`
			TopProvider *struct {
				Answer int `json:"max_completion_tokens"`
			} `json:"top_provider"`
		}
	}
	p.listsModels = p.get(address, &list) && len(list.Data) > 0
	name := p.client.settings.Model
	for _, m := range list.Data {
		switch {
		case m.TopProvider != nil:
			// A suffix such as :nitro chooses a route, and is not listed.
			if p.kind = openRouter; m.ID == name || p.context == 0 && strings.HasPrefix(name, m.ID+":") {
				p.context, p.answer = plausibleSize(m.OpenRouter), plausibleSize(m.TopProvider.Answer)
			}
		case m.ID == name && m.VLLM > 0:
			p.found(vLLM, m.VLLM)
		case m.ID == name:
			p.found(hosted, cmp.Or(m.OpenRouter, m.Groq, m.Mistral))
		}
	}
}

// askOllama reads the size that the model is loaded with. The size that it was trained for is usually far larger.
func (p *prober) askOllama(root string) {
	var running struct {
		Models *[]struct {
			Name    string
			Context int `json:"context_length"`
		}
	}
	if !p.get(root+"/api/ps", &running) || running.Models == nil {
		return
	}
	p.kind, p.loading = ollama, true
	for _, m := range *running.Models {
		if name := p.client.settings.Model; strings.EqualFold(m.Name, name) || strings.EqualFold(m.Name, name+":latest") {
			p.context, p.loading = plausibleSize(m.Context), false
		}
	}
}

// askLlamaCpp reads the size of one slot. The query is for a server with several models.
func (p *prober) askLlamaCpp(root string) {
	var props struct {
		Slot struct {
			Context int `json:"n_ctx"`
		} `json:"default_generation_settings"`
	}
	if p.get(root+"/props?autoload=false&model="+url.QueryEscape(p.client.settings.Model), &props) {
		p.found(llamaCpp, props.Slot.Context)
	}
}

func (p *prober) askLMStudio(root string) {
	var list struct {
		Data []struct {
			ID, State string
			Context   int `json:"loaded_context_length"`
		}
	}
	if !p.get(root+"/api/v0/models", &list) {
		return
	}
	for _, m := range list.Data {
		if m.ID == p.client.settings.Model && m.State != "" {
			p.kind, p.context, p.loading = lmStudio, plausibleSize(m.Context), m.State != "loaded"
		}
	}
}
