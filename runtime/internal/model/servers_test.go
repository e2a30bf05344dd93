package model_test

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func like(t *testing.T, quirks modeltest.Quirks) *fixture {
	f := setup(t, model.OpenAI)
	f.Imitate(quirks)
	return f
}

func TestAModelThatTakesToolsOnlyWithoutReasoning(t *testing.T) {
	f := like(t, modeltest.Quirks{ToolsWithoutReasoning: true, CompletionTokens: true})
	if f.turn(nil, "a"); f.last().Effort != "none" {
		t.Errorf("the effort is %q", f.last().Effort)
	}
	f.tools = nil
	if f.step(nil, modeltest.Say("A summary.")); f.last().Effort != "" {
		t.Errorf("without tools, the effort is %q", f.last().Effort)
	}
	f.wantRejections(2)
}

func TestAFailureSaysWhichAPITheModelNeeds(t *testing.T) {
	for name, c := range map[string]struct {
		server, client, needs model.Provider
		quirks                modeltest.Quirks
		reasoning             string
	}{
		"only Responses":     {server: model.OpenAIResponses, client: model.OpenAI, needs: model.OpenAIResponses},
		"no Responses":       {server: model.OpenAI, client: model.OpenAIResponses, needs: model.OpenAI},
		"reasoning is set":   {model.OpenAI, model.OpenAI, model.OpenAIResponses, modeltest.Quirks{ToolsWithoutReasoning: true}, "high"},
		"reasoning is fixed": {model.OpenAI, model.OpenAI, model.OpenAIResponses, modeltest.Quirks{ToolsWithoutReasoning: true, AlwaysReasons: true}, ""},
	} {
		f := setup(t, c.server)
		f.Imitate(c.quirks)
		f.settings.Provider, f.settings.Reasoning = c.client, c.reasoning
		f.connect()
		for range 2 {
			if got := f.failure(); got.Needs != c.needs || !strings.Contains(got.Message, " API") || !strings.Contains(got.Detail, `"`+string(c.needs)+`"`) {
				t.Errorf("%s: %#v", name, got)
			}
		}
	}
}

func TestAModelThatDoesNotReasonAnswersThroughResponses(t *testing.T) {
	f := setup(t, model.OpenAIResponses)
	f.Imitate(modeltest.Quirks{NoReasoning: true})
	if messages := f.turn(nil, "a"); messages[3].Text != "That is all." || f.thinking() != "" {
		t.Errorf("%+v", messages)
	}
	f.wantRejections(1)
}

func TestDeepSeekGetsEvenEmptyReasoningBack(t *testing.T) {
	f := like(t, modeltest.Quirks{Like: modeltest.DeepSeek})
	f.system = strings.Repeat("Be brief. ", 500)
	messages := f.turn(f.turn(nil, ""), "a")
	if got := gjson.GetBytes(f.last().Body, "messages.#.reasoning_content").Raw; got != `["","","a"]` {
		t.Error(got)
	}
	f.wantRejections(0)

	messages = f.turn(append(messages, user("Anyone?"), model.Message{Role: model.RoleAssistant, Text: "An operator's words."}), "b")
	f.Play(modeltest.Say("Bye."))
	if usage := f.ask(append(messages, user("Thanks"))...).Usage; usage.Cached == 0 || !strings.HasPrefix(f.thinking(), "aa") {
		t.Errorf("%+v, with the thinking %q", usage, f.thinking())
	}
	f.wantRejections(1)
}

func TestMistralsPartsAreReadAndReplayed(t *testing.T) {
	f := like(t, modeltest.Quirks{Like: modeltest.Mistral})
	messages := f.turn(nil, "plan")
	if messages[3].Text != "That is all." || f.shown != "That is all." || f.thinking() != "plan" {
		t.Errorf("%+v, shown %q, thinking %q", messages[3], f.shown, f.thinking())
	}
	f.turn(messages[:3], "a turn after one that was stopped")
	f.wantRejections(2) // for the calls' ids, and for a user's message after a result
}

func TestReasoningIsKeptFromAServerThatDoesNotTakeItBack(t *testing.T) {
	f := setup(t, model.OpenAI)
	messages := f.turn(nil, "a")
	f.Play(modeltest.Fail(400, "property 'reasoning_content' is unsupported"))
	if f.turn(messages, "b"); f.thinking() != "" {
		t.Error(f.thinking())
	}
}

func TestOpenRoutersDetailsAreReplayedAndItsErrorsShown(t *testing.T) {
	for name, cached := range map[string]bool{"anthropic/claude": true, "vendor/other": false} {
		f := like(t, modeltest.Quirks{Like: modeltest.OpenRouter, Context: 200_000})
		f.Model, f.settings.Model, f.system = name, name, strings.Repeat("Be brief. ", 500)
		f.connect()
		f.turn(nil, "a plan in pieces")
		details := gjson.GetBytes(f.last().Body, "messages.2.reasoning_details").Array()
		if len(details) != 1 || f.thinking() != "a plan in pieces" || gjson.GetBytes(f.last().Body, "cache_control").Exists() != cached {
			t.Errorf("%s: %s", name, f.last().Body)
		}
		f.Play(modeltest.Fail(400, "The real cause, with", f.Key))
		if got := f.failure(); !strings.Contains(got.Detail, "The real cause") || strings.Contains(got.Detail, f.Key) {
			t.Errorf("%#v", got)
		}
	}
}

func TestReasoningDetailsKeepTheirEntries(t *testing.T) {
	const signed, encrypted = `{"signature":"s","text":"ab","type":"reasoning.text"}`, `{"data":"x","id":"r1","type":"reasoning.encrypted"}`
	for want, chunks := range map[string][]string{
		"[]": {""},
		"[" + signed + "," + signed + "," + encrypted + "]": {
			`{"type":"reasoning.text","text":"a","signature":null}`, `{"type":"reasoning.text","text":"b"}`, `{"type":"reasoning.text","signature":"s"}`, signed, encrypted,
		},
	} {
		server := &fakeTransport{}
		for _, chunk := range chunks {
			server.body += openAIEvent(`{"reasoning_details":[` + chunk + `]}`)
		}
		server.body += saysHi[model.OpenAI]
		reply, _ := server.complete(t, model.OpenAI, "m", model.Request{})
		server.complete(t, model.OpenAI, "m", model.Request{Messages: []model.Message{user("hi"), reply.Message}})
		if got := gjson.Get(server.requests[1].body, "messages.1.reasoning_details").Raw; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAGatewayWithoutAutomaticCachingGetsAMarker(t *testing.T) {
	f := setup(t, model.Anthropic)
	f.Imitate(modeltest.Quirks{NoAutomaticCache: true})
	f.turn(nil, "a")
	if got := gjson.GetBytes(f.last().Body, "[system.0.cache_control.type,messages.2.content.0.cache_control.type]").Raw; got != `["ephemeral","ephemeral"]` {
		t.Error(got)
	}
	f.wantRejections(1)
}

func TestAModelWithoutVisionRefusesOnlyOneRequest(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.alwaysAnswer()
		photo := model.Message{Role: model.RoleUser, Images: []model.Image{png}}
		f.Play(modeltest.Fail(400, "Could not process image"))
		if f.ask(photo); f.ask(photo).Cut.Images {
			t.Error("one bad image cost the next one")
		}
		f.Imitate(modeltest.Quirks{NoImages: true})
		if f.ask(photo); !strings.Contains(f.ask(photo).Cut.String(), "Pictures were left out: the model refused them") {
			t.Error("the cut is not reported")
		}
		f.wantRejections(1)
	})
}
