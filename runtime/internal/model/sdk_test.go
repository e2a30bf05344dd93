//go:build sdk

// These tests use the providers' official SDKs as judges of our requests and of
// how we read streams. The SDKs take minutes to compile, so the tests have a
// build tag: run them with go test -tags sdk, and without -race.

package model_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// checkRequest decodes a body into the SDK's request type. The SDK drops what it does
// not know and adds the constants that it needs, so encoding it again must give the same JSON.
func checkRequest(provider model.Provider, body string) error {
	var params any = &openai.ChatCompletionNewParams{}
	switch provider {
	case model.Anthropic:
		params = &anthropic.MessageNewParams{}
	case model.OpenAIResponses:
		params = &responses.ResponseNewParams{}
	}
	if err := json.Unmarshal([]byte(body), params); err != nil {
		return err
	}
	if params, ok := params.(*responses.ResponseNewParams); ok {
		// Three of the SDK's variants have the type "message", and its decoder cannot tell that one with an id is an answer.
		for i, item := range gjson.Get(body, "input").Array() {
			if item.Get("type").Str == "message" && item.Get("id").Exists() {
				params.Input.OfInputItemList[i] = responses.ResponseInputItemUnionParam{OfOutputMessage: &responses.ResponseOutputMessageParam{}}
				if err := json.Unmarshal([]byte(item.Raw), params.Input.OfInputItemList[i].OfOutputMessage); err != nil {
					return err
				}
			}
		}
	}
	encoded, err := json.Marshal(params)
	if err != nil {
		return err
	}
	sent, parsed := gjson.Parse(body).Value().(map[string]any), gjson.ParseBytes(encoded).Value().(map[string]any)
	parsed["stream"] = true // the SDKs add this when they send
	if !reflect.DeepEqual(sent, parsed) {
		return fmt.Errorf("the SDK read it as %s", encoded)
	}
	return checkFields(reflect.ValueOf(params))
}

// checkFields finds what the round trip cannot: an unknown variant that the SDK keeps as
// raw JSON, a constant with the wrong value, and a required field that the SDK omits when it is absent.
func checkFields(v reflect.Value) error {
	switch v.Kind() {
	case reflect.Pointer:
		return checkFields(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			if err := checkFields(v.Index(i)); err != nil {
				return err
			}
		}
	case reflect.Struct:
		if param, ok := v.Interface().(interface{ Overrides() (any, bool) }); ok {
			if raw, unknown := param.Overrides(); unknown {
				return fmt.Errorf("%s has no variant for %s", v.Type(), raw)
			}
		}
		for field, value := range v.Fields() {
			switch constant := field.Tag.Get("default"); {
			case !field.IsExported():
			case constant != "" && value.String() != constant:
				return fmt.Errorf("%s.%s must be %q", v.Type(), field.Name, constant)
			case !value.IsZero():
				if err := checkFields(value); err != nil {
					return err
				}
			case field.Tag.Get("api") == "required" && strings.HasSuffix(field.Tag.Get("json"), ",omitzero"):
				return fmt.Errorf("%s lacks %s", v.Type(), field.Name)
			}
		}
	}
	return nil
}

// conversation has every kind of content that the provider's own API accepts.
func conversation(provider model.Provider, name string) []model.Message {
	calls := []model.Call{{ID: "a", Name: "read", Arguments: `{"path":"<世界>"}`}, {ID: "b", Name: "list", Arguments: "{oops"}}
	answer := model.Message{Role: model.RoleAssistant, Text: "Looking.", Calls: calls}
	if provider == model.Anthropic {
		answer.Opaque = fmt.Appendf(nil, `{"provider":"anthropic","model":%q,
			"thoughts":[{"text":"Which file?","signature":"s1"},{"signature":"s2"},{"redacted":"r"}]}`, name)
	}
	return []model.Message{
		{Role: model.RoleUser, Text: "What is this?", Images: []model.Image{png}},
		answer,
		{Role: model.RoleTool, CallID: "a", Text: "A picture.", Images: []model.Image{png}},
		{Role: model.RoleTool, CallID: "b", Text: "Not JSON.", IsError: true},
		{Role: model.RoleAssistant, Calls: []model.Call{{ID: "c", Name: "list"}}},
		user("And now?"),
	}
}

func sentBody(t *testing.T, provider model.Provider, effort string, request model.Request) string {
	server := &fakeTransport{body: saysHi[provider]}
	client := model.New(model.Settings{Provider: provider, Model: "m", Key: "sk-key", Reasoning: effort}, server)
	testenv.Must(client.Complete(t.Context(), request, model.Stream{}))(t)
	return server.requests[0].body
}

func TestTheSDKsParseOurRequests(t *testing.T) {
	for _, provider := range providers {
		messages := conversation(provider, "m")
		for n := range len(messages) + 1 {
			for _, request := range []model.Request{{Messages: messages[:n]}, {Tools: tools}, {System: "Be brief.", Messages: messages[:n], Tools: tools}} {
				body := sentBody(t, provider, "", request)
				if err := checkRequest(provider, body); err != nil {
					t.Errorf("%s\n%v", body, err)
				}
			}
		}
	}
}

func TestTheSDKsKnowOurEfforts(t *testing.T) {
	openAIEfforts := []openai.ReasoningEffort{
		openai.ReasoningEffortNone, openai.ReasoningEffortMinimal, openai.ReasoningEffortLow, openai.ReasoningEffortMedium,
		openai.ReasoningEffortHigh, openai.ReasoningEffortXhigh, openai.ReasoningEffortMax,
	}
	anthropicEfforts := []anthropic.OutputConfigEffort{
		"", anthropic.OutputConfigEffortLow, anthropic.OutputConfigEffortLow, anthropic.OutputConfigEffortMedium,
		anthropic.OutputConfigEffortHigh, anthropic.OutputConfigEffortXhigh, anthropic.OutputConfigEffortMax,
	}
	for i, effort := range model.Efforts {
		for provider, want := range map[model.Provider][2]string{
			model.Anthropic:       {"output_config.effort", string(anthropicEfforts[i])},
			model.OpenAI:          {"reasoning_effort", string(openAIEfforts[i])},
			model.OpenAIResponses: {"reasoning.effort", string(openAIEfforts[i])},
		} {
			body := sentBody(t, provider, effort, model.Request{})
			if err := checkRequest(provider, body); err != nil || gjson.Get(body, want[0]).Str != want[1] {
				t.Errorf("%s\n%v", body, err)
			}
		}
	}
}

func TestTheSDKsParseReplayedAnswers(t *testing.T) {
	read := modeltest.Call("read", "{}")
	for _, provider := range orderedProviders {
		for _, quirks := range []modeltest.Quirks{{}, {ThinkingBudget: true, NoAutomaticCache: true}} {
			f := setup(t, provider)
			f.Imitate(quirks)
			f.settings.Reasoning = "high"
			f.connect()
			messages := f.step(f.turn(nil, "a"), modeltest.InOrder(modeltest.Say("One.").Thinking("b"), read.Thinking("c"), modeltest.Say("Two."), read))
			f.turn(f.step(messages, modeltest.Say("No thought.")), "d")
			if err := checkRequest(provider, string(f.last().Body)); err != nil {
				t.Errorf("%s\n%v", f.last().Body, err)
			}
		}
	}
}

func TestTheSDKsNoticeAWrongRequest(t *testing.T) {
	for provider, mistakes := range map[model.Provider]map[string]string{
		model.Anthropic: {
			`"is_error"`: `"isError"`, `"thinking":"",`: ``, `"model":"m",`: ``, `"input":{},`: ``, `"redacted_thinking"`: `"redacted"`,
		},
		model.OpenAI: {
			`"include_usage"`: `"includeUsage"`, `,"tool_call_id":"a"`: ``, `"model":"m",`: ``, `"role":"tool"`: `"role":"result"`,
		},
		model.OpenAIResponses: {
			`"max_output_tokens"`: `"max_tokens"`, `"call_id":"a",`: ``, `,"strict":false`: ``, `,"detail":"auto"`: ``, `"input_text"`: `"text"`,
		},
	} {
		body := sentBody(t, provider, "", model.Request{Messages: conversation(provider, "m"), Tools: tools})
		for right, wrong := range mistakes {
			if checkRequest(provider, strings.Replace(body, right, wrong, 1)) == nil {
				t.Errorf("%s: %q in place of %q passed", provider, wrong, right)
			}
		}
	}
}
