package model_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

var tools = []model.Tool{
	{Name: "read", Description: "Reads a file.", Schema: json.RawMessage(`{"type":"object","properties":{"path":{"type":"string"}}}`)},
	{Name: "list"},
}

type fixture struct {
	*modeltest.Server
	t        *testing.T
	settings model.Settings
	client   *model.Client
	system   string
	tools    []model.Tool
	// shown is what a person watching the stream would be left with.
	shown string
}

func setup(t *testing.T, provider model.Provider) *fixture {
	f := &fixture{Server: modeltest.Start(t, string(provider)), t: t, system: "Be brief.", tools: tools}
	f.settings = model.Settings{Provider: provider, BaseURL: f.URL, Model: f.Model, Key: f.Key}
	f.connect()
	return f
}

func (f *fixture) connect() {
	f.client = model.New(f.settings, nil)
	f.client.Backoff = time.Millisecond
}

var providers = []model.Provider{model.Anthropic, model.OpenAI, model.OpenAIResponses}

func eachProvider(t *testing.T, test func(*testing.T, *fixture)) {
	for _, provider := range providers {
		t.Run(string(provider), func(t *testing.T) { test(t, setup(t, provider)) })
	}
}

func (f *fixture) try(messages ...model.Message) (model.Reply, error) {
	f.shown = ""
	return f.client.Complete(f.t.Context(), model.Request{System: f.system, Messages: messages, Tools: f.tools}, model.Stream{
		Text:    func(delta string) { f.shown += delta },
		Restart: func() { f.shown = "" },
	})
}

func (f *fixture) ask(messages ...model.Message) model.Reply {
	f.t.Helper()
	reply, err := f.try(messages...)
	if err != nil {
		f.t.Fatalf("%#v", err)
	}
	return reply
}

func (f *fixture) failure() *model.Error {
	f.t.Helper()
	_, err := f.try(user("hi"))
	failure, ok := errors.AsType[*model.Error](err)
	if !ok {
		f.t.Fatalf("got %v, want a failure", err)
	}
	return failure
}

func (f *fixture) last() modeltest.Request {
	requests := f.Requests()
	return requests[len(requests)-1]
}

func user(text string) model.Message { return model.Message{Role: model.RoleUser, Text: text} }

func result(call model.Call, text string) model.Message {
	return model.Message{Role: model.RoleTool, CallID: call.ID, Text: text}
}

func TestAnAnswerIsStreamedAndCounted(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		const text = "Grüße, 世界, and more"
		f.Play(modeltest.Say(text), modeltest.Say(text))
		reply := f.ask(user("hi"))
		if reply.Message.Text != text || f.shown != text || reply.Stop != model.StopDone || f.last().System != "Be brief." {
			t.Errorf("%+v, shown %q", reply, f.shown)
		}
		if want := (model.Usage{Input: int64(len(f.last().Body)/4 + 1), Output: int64(len(text)/4 + 1)}); reply.Usage != want {
			t.Errorf("usage %v, want %v", reply.Usage, want)
		}
		f.Imitate(modeltest.Quirks{NoUsage: true})
		if estimate := f.ask(user("hi")).Usage; estimate.Input <= 0 || estimate.Output <= 0 {
			t.Errorf("estimate %v", estimate)
		}
	})
}

func TestPassingFailuresAreRetried(t *testing.T) {
	half := modeltest.Calls(modeltest.Say("This is void."), modeltest.Call("read", `{"path":"void"}`))
	for name, step := range map[string]modeltest.Step{
		"429": modeltest.Fail(429), "500": modeltest.Fail(500), "529": modeltest.Fail(529),
		"cut": modeltest.Cut(half), "closed": modeltest.Close(half), "overloaded": modeltest.Overload(half),
	} {
		t.Run(name, func(t *testing.T) {
			eachProvider(t, func(t *testing.T, f *fixture) {
				f.Play(step, step, modeltest.Say("Whole."))
				if reply := f.ask(user("hi")); reply.Message.Text != "Whole." || f.shown != "Whole." || len(reply.Message.Calls) > 0 {
					t.Errorf("%+v, shown %q", reply, f.shown)
				}
			})
		})
	}
}

func TestASilentStreamIsRetried(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.client.Stall = 300 * time.Millisecond
		f.Play(modeltest.Stall(modeltest.Say("This is void.")))
		f.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("Whole.") })
		if f.ask(user("hi")); f.shown != "Whole." || len(f.Requests()) < 2 {
			t.Errorf("shown %q", f.shown)
		}
	})
}

func TestFailuresAreToldPlainlyAndWithoutTheKey(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		fail := func(status int) modeltest.Step { return modeltest.Fail(status, "about", f.Key) }
		for _, c := range []struct {
			step     modeltest.Step
			want     string
			requests int
		}{
			{fail(429), "too many requests", 5},
			{fail(429).Header("Retry-After-Ms", "").Header("Retry-After", "3600"), "too many requests", 1},
			{fail(429).Code("insufficient_quota"), "out of quota", 1},
			{fail(500).Header("X-Should-Retry", "false"), "had an error", 1},
			{fail(400), "rejected the request", 1},
			{fail(401), "API key", 1},
			{fail(307).Header("Location", f.URL+"/elsewhere"), "redirects", 1},
			{modeltest.Cut(modeltest.Say("Half of it.")), "broke off", 5},
		} {
			before := len(f.Requests())
			f.Respond(func(modeltest.Request) modeltest.Step { return c.step })
			got := f.failure()
			if sent := len(f.Requests()) - before; !strings.Contains(got.Message, c.want) || sent != c.requests || f.shown != "" {
				t.Errorf("%#v after %d requests, want %q after %d", got, sent, c.want, c.requests)
			}
			if strings.Contains(fmt.Sprintf("%#v", got), f.Key) || strings.Contains(got.Message, "about") || got.Detail == "" {
				t.Errorf("%#v", got)
			}
		}
	})
}

func TestWrongSettingsAreNamed(t *testing.T) {
	gone := httptest.NewServer(http.NotFoundHandler())
	gone.Close()
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.ExpectRejections()
		right := f.settings
		for want, change := range map[string]func(*model.Settings){
			"did not accept the API key": func(s *model.Settings) { s.Key = "sk-mistyped" },
			"not set up correctly":       func(s *model.Settings) { s.BaseURL = s.Key },
			"does not know":              func(s *model.Settings) { s.Model = s.Key },
			"does not answer like":       func(s *model.Settings) { s.BaseURL += "/wrong" },
			"could not be reached":       func(s *model.Settings) { s.BaseURL = gone.URL + "/" + s.Key },
		} {
			f.settings = right
			change(&f.settings)
			f.connect()
			if got := f.failure(); !strings.Contains(got.Message, want) || strings.Contains(got.Detail, f.settings.Key) {
				t.Errorf("%#v, want %q", got, want)
			}
		}
	})
}

func TestAddressesWorkAsPeoplePasteThem(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		endpoint := map[model.Provider]string{model.Anthropic: "/v1/messages", model.OpenAI: "/v1/chat/completions", model.OpenAIResponses: "/v1/responses"}
		for _, tail := range []string{"/", "/v1", "/v1/ \n", endpoint[f.settings.Provider]} {
			f.settings.BaseURL, f.settings.Key = f.URL+tail, " Bearer "+f.Key+"\n"
			f.connect()
			f.Play(modeltest.Say("Here."))
			f.ask(user("hi"))
		}
	})
}

func TestCancellingEndsTheRequest(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.Play(modeltest.Stall(modeltest.Say("A long answer.")))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := f.client.Complete(ctx, model.Request{Messages: []model.Message{user("hi")}}, model.Stream{Text: func(string) { cancel() }})
		if !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		<-f.last().Done
	})
}

func TestParallelCallsAndInvalidArgumentsMakeTheRoundTrip(t *testing.T) {
	for _, quirks := range []modeltest.Quirks{
		{}, {Sloppy: true, CompletionTokens: true, NoStreamOptions: true}, {SignedCalls: true, PlainReasoning: true},
	} {
		eachProvider(t, func(t *testing.T, f *fixture) {
			f.Imitate(quirks)
			f.Play(modeltest.Calls(modeltest.Say("Looking."), modeltest.Call("read", `{"path":"a"}`),
				modeltest.Call("read", `{"path": oops`), modeltest.Call("list", "")).Thinking("Which file?"), modeltest.Say("Done."))
			reply := f.ask(user("hi"))
			calls := reply.Message.Calls
			if reply.Stop != model.StopTools || len(calls) != 3 ||
				calls[0].Arguments != `{"path":"a"}` || calls[1].Arguments != `{"path": oops` || calls[2].Arguments != "{}" {
				t.Fatalf("%+v", reply)
			}
			refusal := result(calls[1], "not JSON")
			refusal.IsError = true
			f.ask(user("hi"), reply.Message, result(calls[2], "third"), refusal, result(calls[0], "first"))
			sent := f.last().Messages
			if sent[1].Thinking != "Which file?" || !strings.Contains(sent[1].Calls[1].Arguments, "oops") {
				t.Errorf("%+v", sent[1])
			}
			for i, want := range []string{"first", "not JSON", "third"} {
				if got := sent[2+i]; got.Text != want || got.CallID != sent[1].Calls[i].ID || got.IsError != (i == 1) {
					t.Errorf("result %d: %+v", i, got)
				}
			}
		})
	}
}

func TestCallsOfAnAnswerCutShortAreDropped(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		call := modeltest.Call("read", `{"path":"a"}`)
		f.Play(modeltest.Truncated(call), modeltest.Refused(call))
		for _, want := range []model.Stop{model.StopLength, model.StopRefused} {
			if reply := f.ask(user("hi")); reply.Stop != want || len(reply.Message.Calls) > 0 {
				t.Errorf("%+v, want %s", reply, want)
			}
		}
	})
}
