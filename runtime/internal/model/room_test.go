package model_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func (f *fixture) room(messages ...model.Message) model.Room {
	return f.client.Room(f.t.Context(), model.Request{System: f.system, Tools: f.tools, Messages: messages})
}

func (f *fixture) wantContext(size int, source string) {
	f.t.Helper()
	if room := f.room(); room.Context != size || room.Source != source {
		f.t.Errorf("%+v, want %d from %s", room, size, source)
	}
}

var longMessage = user("start " + strings.Repeat("many words ", 8000) + "end")

func TestTheSizeThatAServerTellsIsUsedAndACutSaysWhatToRaise(t *testing.T) {
	for product, raise := range map[modeltest.Product]string{
		modeltest.Ollama: "OLLAMA_CONTEXT_LENGTH", modeltest.VLLM: "--max-model-len", modeltest.LlamaCpp: "-c", modeltest.LMStudio: "LM Studio",
		modeltest.OpenRouter: "choose a model", modeltest.Mistral: "choose a model", "": "choose a model",
	} {
		f := setup(t, map[bool]model.Provider{true: model.Anthropic, false: model.OpenAI}[product == ""])
		f.Imitate(modeltest.Quirks{Like: product, Context: 4096})
		f.alwaysAnswer()
		f.wantContext(4096, model.FromServer)
		probes := len(f.Probes())
		cut := f.ask(user("first"), model.Message{Role: model.RoleAssistant, Text: "answer"}, longMessage).Cut
		if sent := f.last(); sent.Truncated || sent.MaxTokens != 1024 || !strings.HasSuffix(sent.Last().Text, "end") || len(f.Probes()) != probes {
			t.Errorf("%s: %d bytes for %d tokens, after the probes %v", product, len(sent.Body), sent.MaxTokens, f.Probes())
		}
		const said = "The oldest turn was left out and the middle of the last message was left out: the server gives a context of 4096 tokens; "
		if cut.Turns != 1 || !cut.Message || cut.Results || !strings.HasPrefix(cut.String(), said) || !strings.Contains(cut.String(), raise) {
			t.Errorf("%s: %+v, %q", product, cut, cut.String())
		}
		if cut := f.ask(user("hi")).Cut; cut != (model.Cut{}) || cut.String() != "" {
			t.Errorf("%s: %+v", product, cut)
		}
		f.system = strings.Repeat("Be brief. ", 1600)
		if got := f.failure(); !strings.Contains(got.Message, "no room") || !strings.Contains(got.Detail, "4096") || !strings.Contains(got.Detail, raise) {
			t.Errorf("%s: %#v", product, got)
		}
		f.wantRejections(0)
	}
}

func TestRoomAgreesWithWhatIsSent(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.wantContext(128_000, model.FromDefault)
		f.Imitate(modeltest.Quirks{NoUsage: true})
		f.limitContext()
		f.wantContext(8000, model.FromSettings)
		var messages []model.Message
		for f.room(messages...).Used < 8000 {
			messages = append(messages, user(strings.Repeat("words ", 300)))
			room := f.room(messages...)
			f.Play(modeltest.Say("Yes.").Thinking("Some thought."))
			reply := f.ask(messages...)
			if room.Used != model.Tokens(messages...) || room.Fixed+room.Budget != 7000 || (reply.Cut.Turns > 0) != (room.Used > room.Budget) {
				t.Fatalf("%+v for %d tokens, with %+v", room, model.Tokens(messages...), reply.Cut)
			}
			messages = append(messages, reply.Message)
		}
	})
}

func TestTheSmallerOfTheSettingAndTheServersSizeHolds(t *testing.T) {
	f := like(t, modeltest.Quirks{Like: modeltest.VLLM, Context: 8192})
	f.alwaysAnswer()
	f.settings.ContextTokens = 4000
	f.connect()
	f.wantContext(4000, model.FromSettings)
	f.settings.ContextTokens, f.settings.MaxTokens = 128_000, 8192
	f.connect()
	f.wantContext(8192, model.FromServer)
	if cut := f.ask(history(1)[0], history(1)[1], result(history(1)[1].Calls[0], longMessage.Text)).Cut; !cut.Results || cut.Message || f.last().MaxTokens != 4096 {
		t.Errorf("%+v, with max_tokens %d", cut, f.last().MaxTokens)
	}
	f.wantRejections(0)
}

func TestASizeThatIsLearnedLateIsUsedBeforeAnythingIsKept(t *testing.T) {
	for name, quirks := range map[string]modeltest.Quirks{
		"cold Ollama":      {Like: modeltest.Ollama, Unloaded: true},
		"cold LM Studio":   {Like: modeltest.LMStudio, Unloaded: true},
		"hidden Ollama":    {Like: modeltest.Ollama, HidesContext: true},
		"hidden vLLM":      {Like: modeltest.VLLM, HidesContext: true},
		"hidden llama.cpp": {Like: modeltest.LlamaCpp, HidesContext: true},
	} {
		for _, messages := range [][]model.Message{{longMessage}, history(100)} {
			for _, refits := range []bool{false, true} {
				quirks.Context = 4096
				f := like(t, quirks)
				f.Respond(func(r modeltest.Request) modeltest.Step { return modeltest.Say(fmt.Sprint("truncated: ", r.Truncated)) })
				f.wantContext(128_000, model.FromDefault)
				stream := model.Stream{Text: func(delta string) { f.shown += delta }}
				if quirks.HidesContext { // only the answer's last chunk shows the cut
					stream.Restart = func() { f.shown = "" }
				}
				reply, err := f.client.Complete(t.Context(), model.Request{Messages: messages, Tools: tools, Refits: refits}, stream)
				if refits && (!errors.Is(err, model.ErrContextShrank) || f.shown != "") || !refits && (f.shown != "truncated: false" || reply.Cut.String() == "") {
					t.Errorf("%s, refits %t: %+v, %v, shown %q", name, refits, reply, err, f.shown)
				}
				f.wantContext(4096, model.FromServer)
			}
		}
	}
}

func TestAColdModelWithNoRoomFailsEvenAShortQuestion(t *testing.T) {
	f := like(t, modeltest.Quirks{Like: modeltest.Ollama, Context: 4096, Unloaded: true})
	f.alwaysAnswer()
	f.system = strings.Repeat("Be brief. ", 1030)
	if got := f.failure(); !strings.Contains(got.Detail, "OLLAMA_CONTEXT_LENGTH") {
		t.Errorf("%#v", got)
	}
}

func TestACountThatOnlyLooksLikeACutIsNotOne(t *testing.T) {
	const usage = `data: {"system_fingerprint":"fp_ollama","usage":{"prompt_tokens":2048}}` + "\n\n"
	server := &fakeTransport{body: openAIHi + openAIStop + usage + openAIDone}
	request := model.Request{Messages: []model.Message{user(strings.Repeat("word ", 2000))}}
	if reply, failure := server.complete(t, model.OpenAI, "m", request); reply.Message.Text != "Hi" || reply.Cut.Message {
		t.Errorf("%q after %d requests", failure, len(server.requests))
	}
}

func TestAColdModelsAnswerIsKeptIfTheRequestFitted(t *testing.T) {
	f := like(t, modeltest.Quirks{Like: modeltest.Ollama, Context: 4096, Unloaded: true})
	f.Play(modeltest.Say("Hello"))
	if reply, err := f.client.Complete(t.Context(), model.Request{Refits: true}, model.Stream{}); reply.Message.Text != "Hello" {
		t.Errorf("%+v, %v", reply, err)
	}
	f.wantContext(4096, model.FromServer)
}

func TestSizesAreReadFromErrors(t *testing.T) {
	for _, message := range []string{
		"prompt is too long: 9001 tokens > 8192 maximum",
		"input length and `max_tokens` exceed context limit: 7000 + 2000 > 8192, decrease input length",
		"This model's maximum context length is 8192 tokens. However, you requested 9092 tokens (6000 in the messages, 3092 in the completion).",
		"You passed 9001 input tokens and requested 10 output tokens. However, the model's context length is only 8192 tokens",
		"The decoder prompt (length 9001) is longer than the maximum model length of 8192.",
		"request (9001 tokens) exceeds the available context size (8192 tokens), try increasing it",
		"Prompt contains 9001 tokens, too large for model with 8192 maximum context length",
		"The input token count (9001) exceeds the maximum number of tokens allowed (8192).",
	} {
		f := setup(t, model.OpenAI)
		f.alwaysAnswer()
		// A server may be quoting the person.
		f.Play(modeltest.Fail(400, message))
		f.ask(user(message))
		f.wantContext(128_000, model.FromDefault)
		f.Play(modeltest.Fail(400, message))
		f.ask(user("hi"))
		f.wantContext(8192, model.FromServer)
	}
}

func TestARefusalWithNoSizeShrinksOnlyItsOwnRequest(t *testing.T) {
	f := setup(t, model.OpenAIResponses)
	f.Imitate(modeltest.Quirks{Context: 4096})
	f.alwaysAnswer()
	if cut := f.ask(history(100)...).Cut; cut.Turns == 0 || !strings.Contains(cut.Advice, "set context_tokens") {
		t.Errorf("%+v", cut)
	}
	f.wantContext(128_000, model.FromDefault)
}

func TestTheServersCountsWidenTheBudgetButNeverNarrowIt(t *testing.T) {
	f := like(t, modeltest.Quirks{Like: modeltest.VLLM, Context: 8192})
	f.alwaysAnswer()
	estimated := f.room().Budget
	f.ask(user(strings.Repeat("words ", 1000)))
	if f.ask(longMessage); f.room().Budget < estimated*6/5 || len(f.last().Last().Text) < 3*estimated*6/5-100 {
		t.Errorf("the budget went from %d to %d", estimated, f.room().Budget)
	}
	f.ask(user(strings.Repeat("<>", 1800))) // the stand-in counts the escapes in JSON
	if f.room().Budget != estimated {
		t.Errorf("after dense text, the budget is %d in place of %d", f.room().Budget, estimated)
	}
	f.wantRejections(0)
}

func TestATableOfNumbersIsNotUnderestimated(t *testing.T) {
	if got := model.Tokens(user(strings.Repeat("2024,1730\n", 100))); got < 800 {
		t.Errorf("800 digits count as %d tokens", got)
	}
}

func TestARaisedSizeIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loaded := func(size int) map[string]string {
			return map[string]string{"/llm/api/ps": fmt.Sprintf(`{"models":[{"name":"other","context_length":999},{"name":"m:latest","context_length":%d}]}`, size)}
		}
		server := &fakeTransport{pages: loaded(4096)}
		client := model.New(model.Settings{Provider: model.OpenAI, BaseURL: "http://127.0.0.1/llm", Model: "m"}, server)
		want := func(size, probes int) {
			t.Helper()
			var callers sync.WaitGroup
			for range 5 {
				callers.Go(func() {
					if room := client.Room(t.Context(), model.Request{}); room.Context != size {
						t.Errorf("%+v, want %d", room, size)
					}
				})
			}
			if callers.Wait(); len(server.probes) != probes {
				t.Errorf("%d probes, want %d", len(server.probes), probes)
			}
		}
		want(4096, 2)
		server.pages = loaded(16384)
		want(4096, 2)
		time.Sleep(time.Minute)
		want(16384, 4)

		server.status, server.body = http.StatusBadRequest, "the maximum context length is 8192 tokens"
		if _, err := client.Complete(t.Context(), model.Request{Refits: true}, model.Stream{}); !errors.Is(err, model.ErrContextShrank) {
			t.Error(err)
		}
		want(8192, 4)
		time.Sleep(11 * time.Minute)
		want(16384, 6)
	})
}

func TestProbesStayOnTheOriginAndSkipServicesThatTellNothing(t *testing.T) {
	for _, c := range []struct {
		provider model.Provider
		address  string
		probes   int
	}{
		{model.OpenAI, "", 0}, {model.OpenAIResponses, "https://eu.api.openai.com", 0}, {model.OpenAI, "https://x.openai.azure.com", 0},
		{model.Anthropic, "", 1}, {model.OpenAI, "https://llm.example/v1beta/openai", 1}, {model.OpenAI, "https://llm.example", 4},
	} {
		server := &fakeTransport{}
		settings, _ := model.Settings{Provider: c.provider, BaseURL: c.address, Model: "//other.example/?", Key: "key"}.Normalize()
		model.New(settings, server).Room(t.Context(), model.Request{})
		for _, probe := range server.probes {
			if !strings.HasPrefix(settings.BaseURL+"/", "https://"+probe.URL.Host+"/") {
				t.Errorf("%s led to %s", c.address, probe.URL)
			}
		}
		if len(server.probes) != c.probes {
			t.Errorf("%s at %q: %d probes", c.provider, c.address, len(server.probes))
		}
	}
}

type silentTransport struct{}

func (silentTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestASilentServerDelaysRoomOnlyBrieflyAndOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, began := model.New(model.Settings{Provider: model.OpenAI, BaseURL: "http://127.0.0.1", Model: "m"}, silentTransport{}), time.Now()
		client.Room(t.Context(), model.Request{})
		if room := client.Room(t.Context(), model.Request{}); room.Source != model.FromDefault || time.Since(began) != 3*time.Second {
			t.Errorf("%+v after %s", room, time.Since(began))
		}
	})
}
