package model_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
)

// fakeTransport answers every request alike and opens no socket, so it can send any bytes and run under synctest.
type fakeTransport struct {
	status    int // default 200
	header    http.Header
	body      string
	hang      bool // after the body, block until the request is cancelled
	keepAlive bool // send a comment every ten seconds, for a quarter of an hour

	// pages has the JSON that a GET of each path returns.
	pages map[string]string

	requests []sentRequest
	probes   []*http.Request
}

type sentRequest struct {
	at     time.Time
	url    string
	header http.Header
	body   string
}

func (f *fakeTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		return f.probe(r), nil
	}
	sent, err := io.ReadAll(r.Body)
	f.requests = append(f.requests, sentRequest{time.Now(), r.URL.String(), r.Header, string(sent)})
	var body io.Reader = strings.NewReader(f.body)
	if f.keepAlive {
		body = io.LimitReader(keepAliveReader{}, 90*3)
	} else if f.hang {
		body = io.MultiReader(body, hangingReader{r.Context()})
	}
	return &http.Response{StatusCode: max(f.status, http.StatusOK), Header: f.header, Body: io.NopCloser(body)}, err
}

func (f *fakeTransport) probe(r *http.Request) *http.Response {
	f.probes = append(f.probes, r)
	page, found := f.pages[r.URL.Path]
	if !found {
		return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(page))}
}

type keepAliveReader struct{}

func (keepAliveReader) Read(p []byte) (int, error) {
	time.Sleep(10 * time.Second)
	return copy(p, ":\n\n"), nil
}

type hangingReader struct{ ctx context.Context }

func (h hangingReader) Read([]byte) (int, error) {
	<-h.ctx.Done()
	return 0, h.ctx.Err()
}

// complete makes one call with the default timeouts, on a fake clock. It returns the reply, or the error's message.
func (f *fakeTransport) complete(t *testing.T, provider model.Provider, name string, request model.Request) (reply model.Reply, failure string) {
	synctest.Test(t, func(t *testing.T) {
		client := model.New(model.Settings{Provider: provider, BaseURL: "http://127.0.0.1", Model: name, Key: "sk-key"}, f)
		var err error
		if reply, err = client.Complete(t.Context(), request, model.Stream{}); err != nil {
			failure = err.Error()
			if _, ok := errors.AsType[*model.Error](err); !ok {
				t.Errorf("%#v is not a *model.Error", err)
			}
		}
	})
	return reply, failure
}

const (
	openAIHi    = `data: {"choices":[{"delta":{"content":"Hi"}}]}` + "\n\n"
	openAIStop  = `data: {"choices":[{"delta":{},"finish_reason":"stop"}]}` + "\n\n"
	openAIDone  = "data: [DONE]\n\n"
	anthropicHi = "event: content_block_start\n" +
		`data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":"Hi"}}` + "\n\n"
	anthropicStop = "event: message_stop\n" + `data: {"type":"message_stop"}` + "\n\n"
	responsesHi   = `data: {"type":"response.output_text.delta","delta":"Hi"}` + "\n\n"
	responsesStop = `data: {"type":"response.completed","response":{"status":"completed"}}` + "\n\n"
)

var saysHi = map[model.Provider]string{
	model.OpenAI: openAIHi + openAIStop + openAIDone, model.Anthropic: anthropicHi + anthropicStop, model.OpenAIResponses: responsesHi + responsesStop,
}

func TestRequestsHaveExactlyTheseHeaders(t *testing.T) {
	for provider, want := range map[model.Provider]http.Header{
		model.Anthropic:       {"X-Api-Key": {"sk-key"}, "Anthropic-Version": {"2023-06-01"}},
		model.OpenAI:          {"Authorization": {"Bearer sk-key"}, "Cache-Control": {"no-cache"}, "Connection": {"keep-alive"}},
		model.OpenAIResponses: {"Authorization": {"Bearer sk-key"}},
	} {
		want.Set("Content-Type", "application/json")
		want.Set("Accept", "text/event-stream")
		server := &fakeTransport{body: saysHi[provider]}
		server.complete(t, provider, "m", model.Request{})
		if got := server.requests[0].header; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v", provider, got)
		}
	}
}

func TestStreamsAreReadAsServersFrameThem(t *testing.T) {
	check := func(provider model.Provider, body string) {
		t.Helper()
		if reply, failure := (&fakeTransport{body: body}).complete(t, provider, "m", model.Request{}); reply.Message.Text != "Hi" {
			t.Errorf("%s: %+v, %q from\n%.500s", provider, reply, failure, body)
		}
	}
	for provider, body := range saysHi {
		check(provider, strings.ReplaceAll(body, "\n", "\r\n"))
		check(provider, strings.ReplaceAll(body, ": ", ":"))
		check(provider, strings.Repeat(": keep-alive\n\n", 1000)+body)
		check(provider, strings.Replace(body, "{", `{"padding":"`+strings.Repeat("x", 1<<20)+`",`, 1))
	}
	check(model.OpenAI, strings.ReplaceAll(saysHi[model.OpenAI], "\n\n", "\n"))
	check(model.OpenAI, openAIHi+openAIStop)
	const message = `{"type":"message","content":[{"type":"output_text","text":"Hi"}]}`
	check(model.OpenAIResponses, `data: {"type":"response.output_item.done","item":`+message+"}\n\n"+responsesStop)
	check(model.OpenAIResponses, `data: {"type":"response.completed","response":{"error":null,"output":[`+message+"]}}\n\n")
	check(model.OpenAIResponses, `data: {"type":"future","delta":{}}`+"\n\n"+saysHi[model.OpenAIResponses])
	check(model.OpenAI, `data: {"error":null,"choices":[{"delta":{"reasoning":{}}}]}`+"\n\n"+openAIHi+openAIDone)
	check(model.Anthropic, strings.ReplaceAll(saysHi[model.Anthropic], `,"`, ",\ndata: \""))
	check(model.Anthropic, "event: future\n"+`data: {"type":"future","delta":"text"}`+"\n\n"+saysHi[model.Anthropic])
}

func TestAnErrorInAStreamIsReportedByItsCause(t *testing.T) {
	const quota = `{"error":{"code":"insufficient_quota"}}`
	for _, c := range []struct {
		provider   model.Provider
		body, want string
	}{
		{model.OpenAI, ": keep-alive\n\n" + openAIHi + "data: " + quota + "\n\n", "out of quota"},
		{model.OpenAI, openAIHi + openAIStop + `data: {"id":"1","error":"Overloaded"}` + "\n\n", "overloaded"},
		{model.OpenAI, quota + "\n", "out of quota"},
		{model.OpenAI, openAIHi + "data: {oops\n\n" + openAIDone, "broke off"},
		{model.OpenAI, openAIHi + `data: {"choices":[{"finish_reason":"error","error":{"code":"insufficient_quota"}}]}` + "\n\n", "out of quota"},
		{model.OpenAIResponses, responsesHi + `data: {"type":"response.failed","response":` + quota + "}\n\n", "out of quota"},
		{model.OpenAIResponses, responsesHi + `data: {"type":"error","code":"insufficient_quota"}` + "\n\n", "out of quota"},
		{model.OpenAIResponses, responsesHi + openAIDone, "broke off"},
		{model.Anthropic, anthropicHi + "event: error\ndata: " + quota + "\n\n", "out of quota"},
		{model.Anthropic, anthropicHi + "event: message_delta\ndata: {oops\n\n" + anthropicStop, "broke off"},
	} {
		if _, failure := (&fakeTransport{body: c.body}).complete(t, c.provider, "m", model.Request{}); !strings.Contains(failure, c.want) {
			t.Errorf("%s: got %q, want %q from\n%s", c.provider, failure, c.want, c.body)
		}
	}
}

func TestRetriesWaitAsLongAsTheyShould(t *testing.T) {
	const stall = 2 * time.Minute
	for name, c := range map[string]struct {
		server fakeTransport
		// The wait before each retry is fixed, plus backoff, which doubles and has up to a quarter taken off.
		fixed, backoff time.Duration
		want           string
		attempts       int
	}{
		"backoff":     {fakeTransport{status: 500}, 0, 500 * time.Millisecond, "had an error", 5},
		"Retry-After": {fakeTransport{status: 429, header: http.Header{"Retry-After": {"7"}}}, 7 * time.Second, 0, "too many requests", 5},
		"stall":       {fakeTransport{body: openAIHi, hang: true}, stall, 500 * time.Millisecond, "took too long", 2},
		"keep-alives": {fakeTransport{keepAlive: true}, 0, 0, "took too long", 1},
	} {
		_, failure := c.server.complete(t, model.OpenAI, "m", model.Request{})
		sent := c.server.requests
		if !strings.Contains(failure, c.want) || len(sent) != c.attempts {
			t.Fatalf("%s: %q after %d requests", name, failure, len(sent))
		}
		for i := range c.attempts - 1 {
			if wait := sent[i+1].at.Sub(sent[i].at) - c.fixed; wait > c.backoff<<i || wait < c.backoff<<i*3/4 {
				t.Errorf("%s: retry %d waited %s more than %s", name, i+1, wait, c.fixed)
			}
		}
	}
}
