//go:build sdk

// These tests use the providers' official SDKs as judges of our requests and of
// how we read streams. The SDKs take minutes to compile, so the tests have a
// build tag: run them with go test -tags sdk, and without -race.

package model_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	anthropicsse "github.com/anthropics/anthropic-sdk-go/packages/ssestream"
	"github.com/openai/openai-go/v3"
	openaisse "github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// checkRequest decodes a body into the SDK's request type. The SDK drops what it does
// not know and adds the constants that it needs, so encoding it again must give the same JSON.
func checkRequest(provider model.Provider, body string) error {
	var params any = &openai.ChatCompletionNewParams{}
	if provider == model.Anthropic {
		params = &anthropic.MessageNewParams{}
	}
	if err := json.Unmarshal([]byte(body), params); err != nil {
		return err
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

func sentBody(t *testing.T, provider model.Provider, name string, request model.Request) string {
	server := &fakeTransport{body: saysHi[provider]}
	if _, failure := server.complete(t, provider, name, request); failure != "" {
		t.Fatal(failure)
	}
	return server.requests[0].body
}

func TestTheSDKsParseOurRequests(t *testing.T) {
	for provider, names := range map[model.Provider][]string{model.Anthropic: {"claude"}, model.OpenAI: {"gpt-4o", "o3", "gpt-6-sol"}} {
		for _, name := range names {
			messages := conversation(provider, name)
			for n := range len(messages) + 1 {
				for _, request := range []model.Request{{Messages: messages[:n]}, {System: "Be brief.", Messages: messages[:n], Tools: tools}} {
					body := sentBody(t, provider, name, request)
					if err := checkRequest(provider, body); err != nil {
						t.Errorf("%s\n%v", body, err)
					}
				}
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
	} {
		body := sentBody(t, provider, "m", model.Request{Messages: conversation(provider, "m"), Tools: tools})
		for right, wrong := range mistakes {
			if checkRequest(provider, strings.Replace(body, right, wrong, 1)) == nil {
				t.Errorf("%s: %q in place of %q passed", provider, wrong, right)
			}
		}
	}
}

// recordingTransport keeps the last response's body.
type recordingTransport struct{ body []byte }

func (r *recordingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	r.body, err = io.ReadAll(response.Body)
	return r.replay(), err
}

func (r *recordingTransport) replay() *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(r.body))}
}

func accumulateAnthropic(t *testing.T, recorder *recordingTransport) (reply model.Reply, thoughts string) {
	response := recorder.replay()
	defer response.Body.Close()
	stream := anthropicsse.NewStream[anthropic.MessageStreamEventUnion](anthropicsse.NewDecoder(response), nil)
	var message anthropic.Message
	for stream.Next() {
		testenv.Check(t, message.Accumulate(stream.Current()))
	}
	testenv.Check(t, stream.Err())
	for _, block := range message.Content {
		reply.Message.Text += block.Text
		thoughts += block.Thinking + block.Signature
		if block.Type == "tool_use" {
			reply.Message.Calls = append(reply.Message.Calls, model.Call{ID: block.ID, Name: block.Name, Arguments: string(block.Input)})
		}
	}
	reply.Usage = model.Usage{Input: message.Usage.InputTokens, Output: message.Usage.OutputTokens}
	reply.Stop = map[anthropic.StopReason]model.Stop{
		anthropic.StopReasonEndTurn: model.StopDone, anthropic.StopReasonToolUse: model.StopTools,
		anthropic.StopReasonMaxTokens: model.StopLength, anthropic.StopReasonRefusal: model.StopRefused,
	}[message.StopReason]
	return reply, thoughts
}

func accumulateOpenAI(t *testing.T, recorder *recordingTransport) (reply model.Reply) {
	response := recorder.replay()
	defer response.Body.Close()
	stream := openaisse.NewStream[openai.ChatCompletionChunk](openaisse.NewDecoder(response), nil)
	var completion openai.ChatCompletionAccumulator
	for stream.Next() {
		if !completion.AddChunk(stream.Current()) {
			t.Fatalf("the SDK refused %s", stream.Current().RawJSON())
		}
	}
	testenv.Check(t, stream.Err())
	choice := completion.Choices[0]
	reply.Message.Text = choice.Message.Content
	for _, call := range choice.Message.ToolCalls {
		reply.Message.Calls = append(reply.Message.Calls, model.Call{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
	}
	reply.Usage = model.Usage{Input: completion.Usage.PromptTokens, Output: completion.Usage.CompletionTokens}
	reply.Stop = map[string]model.Stop{
		"stop": model.StopDone, "tool_calls": model.StopTools, "length": model.StopLength, "content_filter": model.StopRefused,
	}[choice.FinishReason]
	return reply
}

func TestTheSDKsReadStreamsAsWeDo(t *testing.T) {
	read := modeltest.Call("read", `{"path":"Grüße \"世界\""}`)
	eachProvider(t, func(t *testing.T, f *fixture) {
		recorder := &recordingTransport{}
		f.client = model.New(f.settings, recorder)
		for _, step := range []modeltest.Step{
			modeltest.Say("Grüße,\n\n世界"), read, modeltest.Truncated(modeltest.Say("Half")), modeltest.Refused(modeltest.Say("No")),
			modeltest.Calls(modeltest.Say("Looking."), read, modeltest.Call("list", "{}"), read).Thinking("Which file?"),
		} {
			f.Play(step)
			got := f.ask(user("hi"))
			var want model.Reply
			if f.settings.Provider == model.OpenAI {
				want = accumulateOpenAI(t, recorder) // OpenAI's own API streams no reasoning here
			} else {
				var thoughts string
				want, thoughts = accumulateAnthropic(t, recorder)
				first := gjson.GetBytes(got.Message.Opaque, "thoughts.0")
				if first.Get("text").Str+first.Get("signature").Str != thoughts {
					t.Errorf("we read %s, and the SDK %q", got.Message.Opaque, thoughts)
				}
			}
			if got.Message.Text != want.Message.Text || !slices.Equal(got.Message.Calls, want.Message.Calls) ||
				got.Stop != want.Stop || got.Usage != want.Usage {
				t.Errorf("we read %+v\nand the SDK %+v", got, want)
			}
		}
	})
}
