package modeltest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

type openAI struct{}

type openAIRequest struct {
	Model               string
	MaxTokens           int `json:"max_tokens"`
	MaxCompletionTokens int `json:"max_completion_tokens"`
	Stream              bool
	StreamOptions       *struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	Messages []openAIMessage
	Tools    []struct {
		Type     string
		Function struct {
			Name       string
			Parameters map[string]json.RawMessage
		}
	}
}

type openAIMessage struct {
	Role    string
	Content parts[struct {
		Type, Text string
		ImageURL   struct{ URL string } `json:"image_url"`
	}]
	ReasoningContent string `json:"reasoning_content"`
	Reasoning        string
	CallID           string `json:"tool_call_id"`
	Calls            []struct {
		ID, Type string
		Function struct{ Name, Arguments string }
		Extra    json.RawMessage `json:"extra_content"`
	} `json:"tool_calls"`
}

const callSignature = `{"google":{"thought_signature":"c2lnbmVk"}}`

func (m openAIMessage) unsigned() bool {
	return len(m.Calls) > 0 && string(m.Calls[0].Extra) != callSignature
}

var openAICallID = regexp.MustCompile(`^.{1,40}$`)

func (o openAI) read(s *Server, r *http.Request, body []byte) (Request, error) {
	var wire openAIRequest
	err := json.Unmarshal(body, &wire)
	key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch {
	case r.Method != http.MethodPost || r.URL.Path != "/v1/chat/completions":
		err = &rejection{status: http.StatusNotFound, message: "Invalid URL"}
	case key != s.Key:
		// Some servers repeat the key, which a client must not pass on.
		err = &rejection{status: http.StatusUnauthorized, code: "invalid_api_key", message: "Incorrect API key provided: " + key}
	case err != nil:
	case wire.Model != s.Model:
		err = &rejection{status: http.StatusNotFound, code: "model_not_found", message: "The model `" + wire.Model + "` does not exist."}
	case (wire.MaxTokens > 0) == (wire.MaxCompletionTokens > 0):
		err = errors.New("max_tokens: exactly one limit on the answer must be set")
	case !wire.Stream:
		err = errors.New("stream: this server only streams")
	case wire.Tools != nil && (len(wire.Tools) == 0 || len(wire.Tools) > 128):
		err = errors.New("tools: expected an array of 1 to 128")
	case s.quirks.CompletionTokens && wire.MaxTokens > 0:
		err = quirk("unsupported_parameter", "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
	case s.quirks.NoStreamOptions && wire.StreamOptions != nil:
		err = quirk("", "Unrecognized request argument supplied: stream_options")
	case s.quirks.SignedCalls && slices.ContainsFunc(wire.Messages, openAIMessage.unsigned):
		err = errors.New("a function call lacks its thought_signature")
	case s.quirks.MaxRequestBytes > 0 && len(body) > s.quirks.MaxRequestBytes:
		err = quirk("context_length_exceeded", fmt.Sprintf("This model's maximum context length is %d tokens.", s.quirks.MaxRequestBytes/4))
	}
	if err != nil {
		return Request{}, err
	}
	return o.neutral(wire, s.quirks)
}

func (openAI) neutral(wire openAIRequest, quirks Quirks) (Request, error) {
	request := Request{MaxTokens: max(wire.MaxTokens, wire.MaxCompletionTokens)}
	request.wantsUsage = wire.StreamOptions != nil && wire.StreamOptions.IncludeUsage
	for _, tool := range wire.Tools {
		if err := request.offer(tool.Function.Name, tool.Function.Parameters); err != nil {
			return request, err
		}
		if tool.Type != "function" || tool.Function.Parameters["properties"] == nil {
			return request, fmt.Errorf("tools: %s must be a function whose schema has properties", tool.Function.Name)
		}
	}
	for i, m := range wire.Messages {
		message, err := m.neutral()
		if quirks.PlainReasoning {
			message.Thinking = m.Reasoning
		}
		switch {
		case err != nil:
			return request, fmt.Errorf("messages.%d: %w", i, err)
		case m.Role == "system" && i == 0:
			request.System = message.Text
		case m.Role == "user" || m.Role == "assistant" || m.Role == "tool":
			request.Messages = append(request.Messages, message)
		default:
			return request, fmt.Errorf("messages.%d: unexpected role %q", i, m.Role)
		}
	}
	return request, request.checkOrder(openAICallID)
}

func (m openAIMessage) neutral() (Message, error) {
	message := Message{Role: m.Role, CallID: m.CallID, Thinking: m.ReasoningContent}
	if len(m.Content) == 0 && len(m.Calls) == 0 {
		return message, errors.New("content must be non-empty")
	}
	for _, part := range m.Content {
		switch {
		case part.Type == "text" && part.Text == "":
			return message, errors.New("text must be non-empty")
		case part.Type == "text":
			message.addText(part.Text)
		case part.Type == "image_url" && m.Role == "user":
			mediaType, data, _ := strings.Cut(strings.TrimPrefix(part.ImageURL.URL, "data:"), ";base64,")
			image, err := decodeImage(mediaType, data)
			if err != nil {
				return message, err
			}
			message.Images = append(message.Images, image)
		default:
			return message, fmt.Errorf("a %q part is not allowed here", part.Type)
		}
	}
	for _, call := range m.Calls {
		if call.Type != "function" {
			return message, errors.New("a tool call must have the type function")
		}
		message.Calls = append(message.Calls, ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
	}
	if m.Role == "tool" {
		message.Text, message.IsError = strings.CutPrefix(message.Text, "Error: ")
	}
	return message, nil
}
