package model_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// orderedProviders have APIs whose answers are a list of blocks.
var orderedProviders = []model.Provider{model.Anthropic, model.OpenAIResponses}

// step asks for one scripted answer, and returns the transcript with that answer, as it is stored, and a result for each call.
func (f *fixture) step(messages []model.Message, step modeltest.Step) []model.Message {
	f.t.Helper()
	f.Play(step)
	var stored model.Message
	testenv.Check(f.t, json.Unmarshal(testenv.Must(json.Marshal(f.ask(messages...).Message))(f.t), &stored))
	messages = append(slices.Clone(messages), stored)
	for _, call := range stored.Calls {
		messages = append(messages, result(call, strings.Repeat("data ", 40)))
	}
	return messages
}

// turn is a question, a step with a call, and an answer. The model thinks of the topic both times.
func (f *fixture) turn(messages []model.Message, topic string) []model.Message {
	f.t.Helper()
	messages = f.step(append(slices.Clone(messages), user("About "+topic)), modeltest.Call("read", `{"path":"<a>"}`).Thinking(topic))
	return f.step(messages, modeltest.Say("That is all.").Thinking(topic))
}

// thinking returns the thoughts that the last request sent back.
func (f *fixture) thinking() (all string) {
	for _, m := range f.last().Messages {
		all += m.Thinking
	}
	return all
}

func (f *fixture) wantRejections(want int) {
	f.t.Helper()
	if got := f.Rejections(); len(got) != want {
		f.t.Errorf("%d requests were refused, want %d: %q", len(got), want, got)
	}
}

// appends reports whether a request's body is the one before it, with more at the end of its last list.
func appends(before, after modeltest.Request) bool {
	return bytes.HasPrefix(after.Body, bytes.TrimRight(before.Body, `"]}`))
}

func TestFiftyTurnsOnlyAppendAndAreReadFromTheCache(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		var messages []model.Message
		for i := range 50 {
			messages = f.turn(messages, fmt.Sprint("topic ", i))
		}
		f.Play(modeltest.Say("Bye."))
		usage := f.ask(append(messages, user("Thanks"))...).Usage
		requests := f.Requests()
		for i := 1; i < len(requests); i++ {
			if !appends(requests[i-1], requests[i]) {
				t.Fatalf("request %d changes the one before:\n%s\n%s", i, requests[i-1].Body, requests[i].Body)
			}
		}
		if len(requests) != 101 || strings.Count(f.thinking(), "topic") != 100 || usage.Cached < 1024 || usage.Input != int64(len(f.last().Body)/4+1) {
			t.Errorf("%d requests, usage %+v, thinking %q", len(requests), usage, f.thinking())
		}
	})
}

func TestOddTranscriptsOnlyAppendToo(t *testing.T) {
	photo := model.Message{Role: model.RoleUser, Text: "Look", Images: []model.Image{png}}
	said := model.Message{Role: model.RoleAssistant, Text: "Written by an operator."}
	eachProvider(t, func(t *testing.T, f *fixture) {
		messages := f.step([]model.Message{said, photo}, modeltest.Call("read", "{}").Thinking("a"))
		messages[len(messages)-1].Images = []model.Image{png}
		f.step(messages, modeltest.Say("This answer is lost."))
		messages = f.step(append(messages, photo, user("Hello?")), modeltest.Say("Yes.").Thinking("b"))
		messages = f.step(messages, modeltest.Say("And more.").Thinking("c"))
		f.step(append(messages, said, photo), modeltest.Say("Done."))
		requests := f.Requests()
		for i := 1; i < len(requests); i++ {
			if !appends(requests[i-1], requests[i]) {
				t.Errorf("request %d changes the one before:\n%s\n%s", i, requests[i-1].Body, requests[i].Body)
			}
		}
	})
}

func TestOldTurnsAndPicturesGoInLargeSteps(t *testing.T) {
	for name, c := range map[string]struct {
		message model.Message
		context int
	}{
		"turns":    {user(strings.Repeat("words ", 50)), 8000},
		"pictures": {model.Message{Role: model.RoleUser, Images: []model.Image{png}}, 0},
	} {
		eachProvider(t, func(t *testing.T, f *fixture) {
			f.Imitate(modeltest.Quirks{NoUsage: true})
			f.settings.ContextTokens = c.context
			f.connect()
			var messages []model.Message
			for i := range 80 {
				messages = f.step(append(messages, c.message), modeltest.Say(fmt.Sprint("Answer ", i)).Thinking("hm"))
			}
			requests, changes := f.Requests(), 0
			for i := 1; i < len(requests); i++ {
				if !appends(requests[i-1], requests[i]) {
					changes++
				}
			}
			if changes == 0 || changes > 6 {
				t.Errorf("%s: the prefix changed %d times in 80 requests", name, changes)
			}
		})
	}
}

func TestBlocksKeepTheirOrder(t *testing.T) {
	read := modeltest.Call("read", "{}")
	answer := modeltest.InOrder(modeltest.Say("First é.").Thinking("a"), read.Thinking("b"), modeltest.Say("Second."), read)
	for _, provider := range orderedProviders {
		f := setup(t, provider)
		messages := f.step([]model.Message{user("hi")}, answer)
		if text := messages[1].Text; text != "First é.\n\nSecond." || f.shown != text || bytes.Contains(messages[1].Opaque, []byte("First")) {
			t.Errorf("%s: %q, shown %q, with %s", provider, text, f.shown, messages[1].Opaque)
		}
		for text, want := range map[string]string{
			messages[1].Text:             "thinking text thinking call text call",
			"[mark] " + messages[1].Text: "thinking text thinking call text call",
			"Something else":             "thinking text thinking call call",
		} {
			changed := slices.Clone(messages)
			if changed[1].Text = text; text != messages[1].Text && provider == model.Anthropic {
				want = strings.Replace(want, "text thinking", "text", 1) // that block's signature covers the text before it
			}
			f.step(changed, modeltest.Say("Done."))
			if sent := f.last().Messages[1]; strings.Join(sent.Order, " ") != want || sent.Text != text {
				t.Errorf("%s: %q was sent as %+v, want %s", provider, text, sent, want)
			}
		}
	}
}

func TestAnAnswersPhaseComesBack(t *testing.T) {
	f := setup(t, model.OpenAIResponses)
	messages := f.step([]model.Message{user("hi")}, modeltest.InOrder(modeltest.Say("Let me see."), modeltest.Say("Yes.")))
	f.step(append(messages, user("Thanks")), modeltest.Say("Bye."))
	if phases := gjson.GetBytes(f.last().Body, "input.#.phase").Raw; phases != `["commentary","final_answer"]` {
		t.Error(phases)
	}
}

func TestStaleThoughtsAreDroppedBeforeTheyAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fixture, []model.Message) []model.Message
		kept   string
	}{
		"system prompt": {func(f *fixture, m []model.Message) []model.Message { f.system = "Be kind."; return m }, ""},
		"tools":         {func(f *fixture, m []model.Message) []model.Message { f.tools = tools[:1]; return m }, ""},
		"summary": {func(_ *fixture, m []model.Message) []model.Message {
			return append([]model.Message{user("Summary")}, m[4:]...)
		}, ""},
		"mark": {func(_ *fixture, m []model.Message) []model.Message { m[3].Text = "[not sent] " + m[3].Text; return m }, "aa"},
	} {
		f := setup(t, model.Anthropic)
		messages := f.turn(c.change(f, f.turn(f.turn(nil, "a"), "b")), "c")
		if f.turn(messages, "d"); f.thinking() != c.kept+"ccd" || len(f.Requests()) != 8 {
			t.Errorf("%s: %q after %d requests", name, f.thinking(), len(f.Requests()))
		}
	}
}

func TestThoughtsComeBackWithTheirSystemPrompt(t *testing.T) {
	f := setup(t, model.Anthropic)
	var messages []model.Message
	for _, mode := range []string{"a", "b", "a", "b"} {
		f.system = mode
		messages = f.turn(messages, mode)
	}
	if f.thinking() != "bbb" {
		t.Error(f.thinking())
	}
}

func TestRefusedThoughtsAreSentOnlyOnce(t *testing.T) {
	for _, provider := range orderedProviders {
		f := setup(t, provider)
		f.ExpectRejections()
		messages := f.turn(nil, "a")
		f.ForgetSignatures()
		messages = f.step(append(messages, user("More")), modeltest.Say("An answer with no thought."))
		f.connect()
		if f.turn(messages, "b"); f.thinking() != "b" {
			t.Errorf("%s: %q", provider, f.thinking())
		}
		f.wantRejections(1)
	}
}

func TestReasoningThatEarlierVersionsStoredIsReplayed(t *testing.T) {
	for _, c := range []struct {
		provider             model.Provider
		thoughts, path, want string
	}{
		{model.Anthropic, `{"text":"t","signature":"s"},{"redacted":"r"}`, "messages.1.content.#.[type,signature,data]", `[["thinking","s"],["redacted_thinking","r"],["text"],["tool_use"]]`},
		{model.OpenAI, `{"text":"t"}`, "messages.1.reasoning_content", `"t"`},
		{model.OpenAI, `{"text":"t","place":"reasoning"}`, "messages.1.reasoning", `"t"`},
		{model.OpenAI, `{"place":"tool_calls.0.extra_content","raw":{"a":1}}`, "messages.1.tool_calls.0.extra_content", `{"a":1}`},
	} {
		answer := model.Message{Role: model.RoleAssistant, Text: "Looking.", Calls: []model.Call{{ID: "c", Name: "read"}}}
		answer.Opaque = fmt.Appendf(nil, `{"provider":%q,"model":"m","thoughts":[%s]}`, c.provider, c.thoughts)
		server := &fakeTransport{body: saysHi[c.provider]}
		server.complete(t, c.provider, "m", model.Request{Messages: []model.Message{user("hi"), answer}, Tools: tools})
		if got := gjson.Get(server.requests[0].body, c.path).Raw; got != c.want {
			t.Errorf("%s was sent as %s", c.thoughts, got)
		}
	}
}

func TestTheReasoningSettingReachesEachAPI(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.alwaysAnswer()
		for _, effort := range append([]string{""}, model.Efforts...) {
			f.settings.Reasoning = effort
			f.connect()
			if f.ask(user("hi")); effort == "minimal" && f.settings.Provider == model.Anthropic {
				effort = "low"
			}
			if f.last().Effort != effort {
				t.Errorf("%q was sent as %q", effort, f.last().Effort)
			}
		}
		f.Imitate(modeltest.Quirks{AlwaysReasons: true})
		f.settings.Reasoning = "none"
		f.connect()
		if got := f.failure(); !strings.Contains(got.Message, "reasoning setting") || got.Needs != "" {
			t.Errorf("%#v", got)
		}
	})
}

func TestAnOlderClaudeGetsABudgetForItsEffort(t *testing.T) {
	f := setup(t, model.Anthropic)
	f.Imitate(modeltest.Quirks{ThinkingBudget: true})
	f.settings.Reasoning = "high"
	f.connect()
	f.turn(nil, "a")
	if got := gjson.GetBytes(f.last().Body, "thinking").Raw; got != `{"type":"enabled","budget_tokens":4096}` {
		t.Error(got)
	}
	f.wantRejections(1)
}
