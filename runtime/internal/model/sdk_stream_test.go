//go:build sdk

package model_test

import (
	"bytes"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	anthropicsse "github.com/anthropics/anthropic-sdk-go/packages/ssestream"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	openaisse "github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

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
	reply.Usage = model.Usage{
		Input:  message.Usage.InputTokens + message.Usage.CacheCreationInputTokens + message.Usage.CacheReadInputTokens,
		Output: message.Usage.OutputTokens, Cached: message.Usage.CacheReadInputTokens,
	}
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
	reply.Usage = model.Usage{Input: completion.Usage.PromptTokens, Output: completion.Usage.CompletionTokens, Cached: completion.Usage.PromptTokensDetails.CachedTokens}
	reply.Stop = map[string]model.Stop{
		"stop": model.StopDone, "tool_calls": model.StopTools, "length": model.StopLength, "content_filter": model.StopRefused,
	}[choice.FinishReason]
	return reply
}

// accumulateResponses also checks that the SDK has a type for each event, with each field that the event has.
func accumulateResponses(t *testing.T, recorder *recordingTransport) (reply model.Reply, thoughts string) {
	response := recorder.replay()
	defer response.Body.Close()
	stream := openaisse.NewStream[responses.ResponseStreamEventUnion](openaisse.NewDecoder(response), nil)
	var final responses.Response
	for stream.Next() {
		event := stream.Current()
		if variant := event.AsAny(); variant == nil || reflect.ValueOf(variant).FieldByName("JSON").FieldByName("ExtraFields").Len() > 0 {
			t.Errorf("the SDK does not know all of %s", event.RawJSON())
		}
		final = event.Response
	}
	testenv.Check(t, stream.Err())
	reply.Message.Text, reply.Stop = final.OutputText(), model.StopDone
	for _, item := range final.Output {
		switch item := item.AsAny().(type) {
		case responses.ResponseFunctionToolCall:
			reply.Stop, reply.Message.Calls = model.StopTools, append(reply.Message.Calls, model.Call{ID: item.CallID, Name: item.Name, Arguments: item.Arguments})
		case responses.ResponseReasoningItem:
			thoughts += item.EncryptedContent
		}
	}
	if final.Status == responses.ResponseStatusIncomplete {
		reply.Stop = map[string]model.Stop{"max_output_tokens": model.StopLength, "content_filter": model.StopRefused}[final.IncompleteDetails.Reason]
	}
	reply.Usage = model.Usage{Input: final.Usage.InputTokens, Output: final.Usage.OutputTokens, Cached: final.Usage.InputTokensDetails.CachedTokens}
	return reply, thoughts
}

func TestTheSDKsReadStreamsAsWeDo(t *testing.T) {
	read := modeltest.Call("read", `{"path":"Grüße \"世界\""}`)
	eachProvider(t, func(t *testing.T, f *fixture) {
		recorder := &recordingTransport{}
		f.client, f.system = model.New(f.settings, recorder), strings.Repeat("Long enough to be cached. ", 200)
		for _, step := range []modeltest.Step{
			modeltest.Say("Grüße,\n\n世界"), read, modeltest.Truncated(modeltest.Say("Half")), modeltest.Refused(modeltest.Say("No")),
			modeltest.Calls(modeltest.Say("Looking."), read, modeltest.Call("list", "{}"), read).Thinking("Which file?"),
		} {
			f.Play(step)
			got := f.ask(user("hi"))
			var want model.Reply
			var thoughts string
			first := gjson.GetBytes(got.Message.Opaque, "thoughts.0")
			ours := first.Get("text").Str + first.Get("signature").Str + first.Get("raw.encrypted_content").Str
			switch f.settings.Provider {
			case model.OpenAI:
				want, thoughts = accumulateOpenAI(t, recorder), ours // OpenAI's own API streams no reasoning here
			case model.Anthropic:
				want, thoughts = accumulateAnthropic(t, recorder)
			case model.OpenAIResponses:
				want, thoughts = accumulateResponses(t, recorder)
			}
			if ours != thoughts || (want.Usage.Cached > 0) != (len(f.Requests()) > 1) {
				t.Errorf("we read %s, and the SDK %q with %+v", got.Message.Opaque, thoughts, want.Usage)
			}
			if got.Message.Text != want.Message.Text || !slices.Equal(got.Message.Calls, want.Message.Calls) ||
				got.Stop != want.Stop || got.Usage != want.Usage {
				t.Errorf("we read %+v\nand the SDK %+v", got, want)
			}
		}
	})
}

func TestTheSDKSendsARecordingAsWeDo(t *testing.T) {
	server, settings := transcription(t)
	server.Hear(modeltest.Say("Hello"), modeltest.Say("Hello"))
	ours := testenv.Must(model.Transcribe(t.Context(), settings, nil, "voice.oga", "audio/ogg", []byte(ogg)))(t)
	sdk := openai.NewAudioTranscriptionService(option.WithBaseURL(server.URL+"/v1/"), option.WithAPIKey(server.Key))
	theirs := testenv.Must(sdk.New(t.Context(), openai.AudioTranscriptionNewParams{
		Model: settings.Model, ResponseFormat: openai.AudioResponseFormatJSON, File: openai.File(strings.NewReader(ogg), "audio.ogg", "audio/ogg"),
	}))(t)
	sent := server.Recordings()
	if sent[0].Header, sent[1].Header = nil, nil; ours != theirs.Text || !reflect.DeepEqual(sent[0], sent[1]) {
		t.Errorf("%q and %q from %+v", ours, theirs.Text, sent)
	}
}
