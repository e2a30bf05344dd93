package model_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const stepsWithATag = "Step 1: open it.\nStep 2: find the line\n</think>\nStep 3: delete it."

func named(t *testing.T, name string) *fixture {
	f := setup(t, model.OpenAI)
	f.Model, f.settings.Model = name, name
	f.connect()
	return f
}

func (f *fixture) wantText(question string, step modeltest.Step, want string) {
	f.t.Helper()
	f.Play(step)
	streamed := ""
	request := model.Request{Messages: []model.Message{user(question)}}
	reply := testenv.Must(f.client.Complete(f.t.Context(), request, model.Stream{Text: func(delta string) { streamed += delta }}))(f.t)
	if reply.Message.Text != want || streamed != want {
		f.t.Errorf("%s: kept %q, streamed %q, want %q", f.Model, reply.Message.Text, streamed, want)
	}
}

func TestAClosingTagInAnOrdinaryAnswerLosesNothing(t *testing.T) {
	steps := modeltest.Say(stepsWithATag)
	f := named(t, "llama3.1")
	for range 3 {
		f.wantText("How?", steps, stepsWithATag)
	}
	named(t, "qwq").wantText("How?", steps.Thinking("The server separates this."), stepsWithATag)
	named(t, "qwq").wantText("How?", modeltest.Say("<think>plan</think>"+stepsWithATag), stepsWithATag)
	named(t, "qwq").wantText("How do I remove </think>?", steps, stepsWithATag)

	f = named(t, "qwen3.5")
	f.wantText("Hi", modeltest.Say("Thinking is off."), "Thinking is off.")
	f.wantText("How?", steps, stepsWithATag)
	f.settings.Reasoning = "none"
	f.connect()
	f.wantText("How?", steps, stepsWithATag)
}

func TestReasoningThatATemplateOpenedIsNeverShown(t *testing.T) {
	for _, name := range []string{"deepseek-ai/DeepSeek-R1-Distill-Qwen-32B", "qwq:32b", "Qwen3-4B-Thinking-2507"} {
		f := named(t, name)
		f.wantText("Hi", modeltest.Say("The plan.\n</think>\n\nHello"), "Hello")
		f.wantText("Hi", modeltest.Say("</think>\n\nHello"), "Hello")
		f.wantText("How do I remove </think>?", modeltest.Say("The plan.\n</think>\n\n"+stepsWithATag), stepsWithATag)
	}
}
