package model_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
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

func TestReasoningWithOnlyAClosingTagIsWithdrawnAndThenHeldBack(t *testing.T) {
	f := setup(t, model.OpenAI)
	f.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("The plan.\n</think>\n\nHello") })
	if reply := f.ask(user("hi")); reply.Message.Text != "Hello" || f.shown != "Hello" {
		t.Errorf("%q, shown %q", reply.Message.Text, f.shown)
	}
	streamed := ""
	testenv.Must(f.client.Complete(t.Context(), model.Request{}, model.Stream{Text: func(delta string) { streamed += delta }}))(t)
	if streamed != "Hello" {
		t.Errorf("streamed %q", streamed)
	}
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
		"model_length": model.StopLength, "content_filter: PROHIBITED_CONTENT": model.StopRefused,
	} {
		f.Play(modeltest.Say("Void.").Finish("insufficient_system_resource"), modeltest.Say("Hi").Finish(reason))
		if reply := f.ask(user("hi")); reply.Stop != want || f.shown != "Hi" {
			t.Errorf("%s: %+v, shown %q", reason, reply, f.shown)
		}
	}
}
