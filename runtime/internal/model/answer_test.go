package model_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func TestThinkTagsAreNeverShownHoweverTheyAreSplit(t *testing.T) {
	for content, want := range map[string]string{
		"<think>plan</think>Hello":                    "Hello",
		"\n<think>a </thin</think>\n\nHello":          "Hello",
		"<think>a</think> <think>b</think>Hello":      "Hello",
		"[THINK]plan[/THINK]Hello":                    "Hello",
		"<thinking>plan</thinking>Hello":              "Hello",
		"<think>never closed":                         "",
		"<think>plan</think>Write <think>a</think>.":  "Write <think>a</think>.",
		"```\n<think>\nplan\n</think>\n```":           "```\n<think>\nplan\n</think>\n```",
		"Close it:\n```\n</think>\n```":               "Close it:\n```\n</think>\n```",
		"<thin":                                       "<thin",
		"  <thinker> is indented, and [T] is no tag.": "  <thinker> is indented, and [T] is no tag.",
	} {
		for i := range len(content) {
			for j := i; j < len(content); j++ {
				server := &fakeTransport{}
				for _, piece := range []string{content[:i], content[i:j], content[j:]} {
					server.body += openAIEvent(fmt.Sprintf(`{"content":%q}`, piece))
				}
				server.body += openAIStop + openAIDone
				shown := ""
				client := model.New(model.Settings{Provider: model.OpenAI, Model: "m"}, server)
				reply, err := client.Complete(t.Context(), model.Request{MayBeEmpty: true}, model.Stream{Text: func(delta string) { shown += delta }})
				if err != nil || shown != want || reply.Message.Text != want {
					t.Fatalf("%q split at %d and %d: shown %q, kept %q, %v", content, i, j, shown, reply.Message.Text, err)
				}
			}
		}
	}
}

func TestThinkTagsAreDroppedOnEveryAPI(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.Imitate(modeltest.Quirks{ThinkTags: true})
		for _, step := range []modeltest.Step{modeltest.Say("<think>plan</think>Hello"), modeltest.Say("Hello").Thinking("plan")} {
			f.Play(step)
			if reply := f.ask(user("hi")); reply.Message.Text != "Hello" || f.shown != "Hello" {
				t.Errorf("%q, shown %q", reply.Message.Text, f.shown)
			}
		}
	})
}

func TestAnEmptyAnswerGetsOneMoreTry(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		for _, empty := range []modeltest.Step{modeltest.Say(""), modeltest.Say(" \n"), modeltest.Say("").Thinking("hm"), modeltest.Say("<think>hm</think>")} {
			before := len(f.Requests())
			f.Play(empty, modeltest.Say("Here."), empty, empty, empty)
			if reply := f.ask(user("hi")); f.shown != "Here." || reply.Usage.Input != 2*int64(len(f.last().Body)/4+1) {
				t.Errorf("%+v, shown %q", reply, f.shown)
			}
			if got := f.failure(); !strings.Contains(got.Message, "empty answer") {
				t.Errorf("%#v", got)
			}
			reply, err := f.client.Complete(t.Context(), model.Request{MayBeEmpty: true}, model.Stream{})
			if sent := len(f.Requests()) - before; err != nil || reply.Message.Text != "" || reply.Stop != model.StopDone || sent != 5 {
				t.Errorf("%+v, %v after %d requests", reply, err, sent)
			}
		}
		f.Play(modeltest.Truncated(modeltest.Say("").Thinking("It all went on thinking.")))
		if reply := f.ask(user("hi")); reply.Stop != model.StopLength {
			t.Errorf("%+v", reply)
		}
	})
}

func TestAnUnknownFinishReasonIsAFailureThatNamesIt(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.Play(modeltest.Calls(modeltest.Say("Half"), modeltest.Call("read", "{}")).Finish("out_of_cheese"))
		if got := f.failure(); !strings.Contains(got.Detail, `"out_of_cheese"`) || f.shown != "" || len(f.Requests()) != 1 {
			t.Errorf("%#v, shown %q", got, f.shown)
		}
	})
}

func TestACompletedResponseThatUsedEveryTokenWasCutOff(t *testing.T) {
	server := &fakeTransport{body: responsesHi + `data: {"type":"response.completed","response":{"usage":{"output_tokens":8192}}}` + "\n\n"}
	if reply, _ := server.complete(t, model.OpenAIResponses, "m", model.Request{}); reply.Stop != model.StopLength {
		t.Errorf("%+v", reply)
	}
}

func TestFinishReasonsOfCompatibleServers(t *testing.T) {
	f := setup(t, model.OpenAI)
	for reason, want := range map[string]model.Stop{
		"eos": model.StopDone, "eos_token": model.StopDone, "STOP": model.StopDone, "stop_sequence": model.StopDone, "tool_calls": model.StopDone,
		"model_length": model.StopContext, "content_filter: PROHIBITED_CONTENT": model.StopRefused,
	} {
		f.Play(modeltest.Say("Void.").Finish("insufficient_system_resource"), modeltest.Say("Hi").Finish(reason))
		if reply := f.ask(user("hi")); reply.Stop != want || f.shown != "Hi" {
			t.Errorf("%s: %+v, shown %q", reason, reply, f.shown)
		}
	}
}

func TestThinkTagsAreDroppedAfterWhiteSpaceAndInListsOfParts(t *testing.T) {
	for _, form := range []string{`%s`, `[{"type":"text","text":%s}]`, `[{"type":"thinking","thinking":[{"type":"text","text":"hm"}]},{"type":"text","text":%s}]`} {
		for _, lead := range []string{"", " \r\n\t", "\ufeff\u00a0\n"} {
			content := []rune(lead + "<think>plan</think>Hello")
			for size := 1; size <= len(content); size++ {
				server := &fakeTransport{}
				for piece := range slices.Chunk(content, size) {
					quoted, _ := json.Marshal(string(piece))
					server.body += openAIEvent(`{"content":` + fmt.Sprintf(form, quoted) + `}`)
				}
				server.body += openAIStop + openAIDone
				shown := ""
				client := model.New(model.Settings{Provider: model.OpenAI, Model: "m"}, server)
				reply, err := client.Complete(t.Context(), model.Request{}, model.Stream{Text: func(delta string) { shown += delta }})
				if err != nil || shown != "Hello" || reply.Message.Text != "Hello" {
					t.Fatalf("%s: shown %q, kept %q, %v", server.body, shown, reply.Message.Text, err)
				}
			}
		}
	}
}

func TestAFullContextIsToldFromALongAnswer(t *testing.T) {
	f := setup(t, model.Anthropic)
	f.Play(modeltest.Calls(modeltest.Say("Half"), modeltest.Call("read", "{}")).Finish("model_context_window_exceeded"))
	if reply := f.ask(user("hi")); reply.Stop != model.StopContext || reply.Message.Text != "Half" || len(reply.Message.Calls) > 0 {
		t.Errorf("%+v", reply)
	}
	for usage, want := range map[[2]int]model.Stop{{127_900, 100}: model.StopContext, {119_808, 8192}: model.StopLength, {50, 4096}: model.StopLength} {
		end := fmt.Sprintf(`data: {"choices":[{"finish_reason":"length"}],"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`, usage[0], usage[1])
		server := &fakeTransport{body: openAIHi + end + "\n\n" + openAIDone}
		if reply, _ := server.complete(t, model.OpenAI, "m", model.Request{}); reply.Stop != want {
			t.Errorf("%v: %+v", usage, reply)
		}
	}
}

func TestCommentaryIsNotPartOfTheAnswerButIsSentBack(t *testing.T) {
	for _, thinking := range []string{"", "plan"} {
		f := setup(t, model.OpenAIResponses)
		step := modeltest.InOrder(modeltest.Say("Let me see.").Thinking(thinking), modeltest.Say("Yes.").Thinking(thinking))
		f.wantText("hi", step, "Yes.")
		f.step(append(f.step([]model.Message{user("hi")}, step), user("Thanks")), modeltest.Say("Bye."))
		if sent := f.last().Messages[1]; sent.Text != "Let me see.\n\nYes." || sent.Thinking != thinking+thinking {
			t.Errorf("%+v", sent)
		}
	}
}

func TestCommentaryIsKeptOnlyWhereThereIsNoOtherText(t *testing.T) {
	item := func(phase, text string) string {
		return `data: {"type":"response.output_item.done","item":{"type":"message","phase":"` + phase + `","content":[{"text":"` + text + `"}]}}` + "\n\n"
	}
	for body, want := range map[string]string{
		item("commentary", "Hm."): "Hm.",
		responsesHi + item("commentary", "Hi") + item("final_answer", "Yes."): "Yes.",
		item("final_answer", "A") + item("commentary", "Hm.") + item("", "B"): "A\n\nB",
	} {
		shown := ""
		client := model.New(model.Settings{Provider: model.OpenAIResponses, Model: "m"}, &fakeTransport{body: body + responsesStop})
		reply, err := client.Complete(t.Context(), model.Request{}, model.Stream{Text: func(delta string) { shown += delta }, Restart: func() { shown = "" }})
		if err != nil || reply.Message.Text != want || shown != want {
			t.Errorf("kept %q, shown %q, want %q: %v", reply.Message.Text, shown, want, err)
		}
	}
}
