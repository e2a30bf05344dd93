package modeltest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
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
	Effort   string        `json:"reasoning_effort"`
	Cache    *cacheControl `json:"cache_control"`
	Messages []openAIMessage
	Tools    []struct {
		Type     string
		Function struct {
			Name, Description string
			Parameters        map[string]json.RawMessage
		}
	}
}

type openAIMessage struct {
	Role    string
	Content parts[struct {
		Type, Text string
		ImageURL   struct{ URL string } `json:"image_url"`
		Thinking   []struct{ Text string }
	}]
	ReasoningContent *string           `json:"reasoning_content"`
	Details          []reasoningDetail `json:"reasoning_details"`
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
	switch refused := s.checkOpenAICall(r, "/chat/completions"); {
	case s.checkOpenAICall(r, "/responses") == nil: // like many compatible servers, it lacks that API
		err = &rejection{status: http.StatusNotFound, message: "404 page not found", fromQuirk: true}
	case refused != nil:
		err = refused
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
	case !slices.Contains(openAIEfforts, wire.Effort):
		err = fmt.Errorf("reasoning_effort: unexpected %q", wire.Effort)
	case s.quirks.AlwaysReasons && wire.Effort == "none":
		err = quirk("unsupported_value", "Unsupported value: 'reasoning_effort' does not support 'none' with this model.")
	case s.quirks.ToolsWithoutReasoning && len(wire.Tools) > 0 && wire.Effort != "none":
		err = quirk("", "Function tools with reasoning_effort are not supported for "+s.Model+
			" in /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.")
	default:
		err = s.checkExtensions(wire)
	}
	if err != nil {
		return Request{}, err
	}
	request, err := o.convert(wire, s.quirks)
	// Claude is cached only on request. OpenAI's own models always are.
	request.cachesEnd = wire.Cache != nil || !strings.HasPrefix(s.Model, "anthropic/")
	request.cachesStart = request.cachesEnd
	return request, err
}

var openAIEfforts = []string{"", "none", "minimal", "low", "medium", "high", "xhigh", "max"}

// checkOpenAICall checks the address and the key of a call to one of OpenAI's endpoints.
func (s *Server) checkOpenAICall(r *http.Request, endpoint string) error {
	key, found := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), r.URL.Path == "/v1"+endpoint
	if s.quirks.Like == Azure {
		found = r.URL.Path == "/openai/v1"+endpoint
		if key = cmp.Or(r.Header.Get("Api-Key"), key); !found { // on a deployment's address, a bearer token is not a key
			key = r.Header.Get("Api-Key")
			found = r.URL.Path == "/openai/deployments/"+s.Model+endpoint && r.URL.Query().Has("api-version") && endpoint != "/responses"
		}
	}
	if r.Method != http.MethodPost || !found {
		return &rejection{status: http.StatusNotFound, message: "Invalid URL"}
	} else if key != s.Key {
		// Some servers echo the key, which a client must not pass on.
		return &rejection{status: http.StatusUnauthorized, code: "invalid_api_key", message: "Incorrect API key provided: " + key}
	}
	return nil
}

func (openAI) convert(wire openAIRequest, quirks Quirks) (Request, error) {
	request := Request{MaxTokens: max(wire.MaxTokens, wire.MaxCompletionTokens), Effort: wire.Effort, definitions: canonical(wire.Tools)}
	request.wantsUsage = wire.StreamOptions != nil && wire.StreamOptions.IncludeUsage
	for _, tool := range wire.Tools {
		if err := request.addTool(tool.Function.Name, tool.Function.Parameters); err != nil {
			return request, err
		}
		if tool.Type != "function" || tool.Function.Parameters["properties"] == nil {
			return request, fmt.Errorf("tools: %s must be a function whose schema has properties", tool.Function.Name)
		}
	}
	for i, m := range wire.Messages {
		message, err := m.convert()
		if quirks.plainReasoning() {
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

func (m openAIMessage) convert() (Message, error) {
	message := Message{Role: m.Role, CallID: m.CallID, Thinking: *cmp.Or(m.ReasoningContent, new(""))}
	for _, detail := range m.Details {
		message.Thinking += detail.Text
	}
	if len(m.Content) == 0 && len(m.Calls) == 0 {
		return message, errors.New("content must be non-empty")
	}
	for _, part := range m.Content {
		switch {
		case part.Type == "text" && part.Text == "":
			return message, errors.New("text must be non-empty")
		case part.Type == "text":
			message.addText(part.Text)
		case part.Type == "thinking" && m.Role == "assistant":
			for _, piece := range part.Thinking {
				message.Thinking += piece.Text
			}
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

func (openAI) failure(f *rejection) object {
	body := object{"message": f.message, "type": "invalid_request_error", "param": nil, "code": nil}
	if f.status >= http.StatusInternalServerError {
		body["type"] = "server_error"
	}
	if f.code != "" {
		body["code"] = f.code
	}
	maps.Copy(body, f.more)
	return object{"error": body}
}

func (openAI) events(s *Server, r Request, step Step) []event {
	fingerprint := "fp_scripted"
	if s.quirks.Like == Ollama {
		fingerprint = "fp_ollama"
	}
	chunk := func(choices ...object) object {
		return object{
			"id": fmt.Sprint("chatcmpl-", s.serial), "object": "chat.completion.chunk", "model": s.Model,
			"choices": append([]object{}, choices...), "system_fingerprint": fingerprint,
		}
	}
	events := []event{{data: chunk(object{"index": 0, "delta": object{"role": "assistant", "content": nil}})}}
	add := func(delta object) {
		events = append(events, event{data: chunk(object{"index": 0, "delta": delta, "finish_reason": nil}), content: true})
	}
	for _, delta := range s.textDeltas(step) {
		add(delta)
	}
	for _, call := range callDeltas(s, step.calls) {
		add(object{"tool_calls": []object{call}})
	}
	finish := cmp.Or(step.finish, [...]string{"stop", "tool_calls", "length", "content_filter"}[step.stop])
	if s.quirks.Sloppy && step.stop == stopTools {
		finish = "stop"
	}
	events = append(events, event{data: chunk(object{"index": 0, "delta": object{}, "finish_reason": finish})})
	if input, output := usage(r, step); r.wantsUsage && !s.quirks.NoUsage {
		last := chunk()
		counts := object{"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output}
		if last["usage"] = counts; s.quirks.Like == DeepSeek {
			counts["prompt_cache_hit_tokens"], counts["prompt_cache_miss_tokens"] = r.cached, input-r.cached
		} else if s.quirks.Like != Ollama {
			counts["prompt_tokens_details"] = object{"cached_tokens": r.cached}
		}
		events = append(events, event{data: last})
	}
	return append(events, event{data: "[DONE]"})
}

// callDeltas opens every call before it sends any arguments, so that a client
// must merge them by index.
func callDeltas(s *Server, calls []ToolCall) []object {
	var heads, rest []object
	for i, call := range calls {
		if s.quirks.Sloppy {
			heads = append(heads, object{"function": object{"name": call.Name, "arguments": call.Arguments}})
			continue
		}
		heads = append(heads, object{
			"index": i, "id": fmt.Sprintf("call_%d_%d", s.serial, i), "type": "function",
			"function": object{"name": call.Name, "arguments": ""},
		})
		for _, piece := range pieces(call.Arguments) {
			rest = append(rest, object{"index": i, "function": object{"arguments": piece}})
		}
	}
	if s.quirks.SignedCalls && len(heads) > 0 {
		heads[0]["extra_content"] = json.RawMessage(callSignature)
	}
	return append(heads, rest...)
}
