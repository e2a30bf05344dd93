package modeltest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

type anthropic struct{}

type anthropicRequest struct {
	Model     string
	MaxTokens int `json:"max_tokens"`
	Stream    bool
	System    parts[block]
	Messages  []struct {
		Role    string
		Content parts[block]
	}
	Tools []struct {
		Name   string
		Schema map[string]json.RawMessage `json:"input_schema"`
	}
}

type block struct {
	Type, Text, ID, Name, Thinking, Signature string

	Input     json.RawMessage
	ToolUseID string `json:"tool_use_id"`
	IsError   bool   `json:"is_error"`
	Content   parts[block]
	Source    struct {
		MediaType string `json:"media_type"`
		Data      string
	}
}

var anthropicCallID = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

func (a anthropic) read(s *Server, r *http.Request, body []byte) (Request, error) {
	var wire anthropicRequest
	err := json.Unmarshal(body, &wire)
	switch {
	case r.Method != http.MethodPost || r.URL.Path != "/v1/messages":
		err = &rejection{status: http.StatusNotFound, message: "Not Found"}
	case r.Header.Get("X-Api-Key") != s.Key || r.Header.Get("Authorization") != "":
		err = &rejection{status: http.StatusUnauthorized, message: "invalid x-api-key"}
	case r.Header.Get("Anthropic-Version") != "2023-06-01":
		err = errors.New("anthropic-version: header is required")
	case err != nil:
	case wire.Model != s.Model:
		err = &rejection{status: http.StatusNotFound, message: "model: " + wire.Model}
	case wire.MaxTokens < 1:
		err = errors.New("max_tokens: Field required")
	case !wire.Stream:
		err = errors.New("stream: this server only streams")
	case s.quirks.MaxRequestBytes > 0 && len(body) > s.quirks.MaxRequestBytes:
		err = quirk("", fmt.Sprintf("prompt is too long: %d tokens > %d maximum", len(body)/4, s.quirks.MaxRequestBytes/4))
	}
	if err != nil {
		return Request{}, err
	}
	return a.convert(s, wire)
}

func (anthropic) convert(s *Server, wire anthropicRequest) (Request, error) {
	var system Message
	if err := system.addBlocks(s, wire.System); err != nil {
		return Request{}, fmt.Errorf("system: %w", err)
	}
	request := Request{System: system.Text, MaxTokens: wire.MaxTokens}
	for _, tool := range wire.Tools {
		if err := request.addTool(tool.Name, tool.Schema); err != nil {
			return request, err
		}
	}
	for i, m := range wire.Messages {
		switch {
		case m.Role != "user" && m.Role != "assistant":
			return request, fmt.Errorf("messages.%d: unexpected role %q", i, m.Role)
		case i > 0 && m.Role == wire.Messages[i-1].Role:
			return request, fmt.Errorf("messages.%d: roles must alternate", i)
		case len(m.Content) == 0:
			return request, fmt.Errorf("messages.%d: content must be non-empty", i)
		}
		blocks := m.Content
		for ; len(blocks) > 0 && blocks[0].Type == "tool_result" && m.Role == "user"; blocks = blocks[1:] {
			result := Message{Role: "tool", CallID: blocks[0].ToolUseID, IsError: blocks[0].IsError}
			if err := result.addBlocks(s, blocks[0].Content); err != nil {
				return request, fmt.Errorf("messages.%d: %w", i, err)
			}
			if result.IsError && len(blocks[0].Content) == 0 {
				return request, fmt.Errorf("messages.%d: content must be non-empty if is_error is true", i)
			}
			request.Messages = append(request.Messages, result)
		}
		if len(blocks) > 0 {
			message := Message{Role: m.Role}
			if err := message.addBlocks(s, blocks); err != nil {
				return request, fmt.Errorf("messages.%d: %w", i, err)
			}
			request.Messages = append(request.Messages, message)
		}
	}
	return request, request.checkOrder(anthropicCallID)
}

func (m *Message) addBlocks(s *Server, blocks []block) error {
	for _, b := range blocks {
		switch b.Type {
		case "text":
			if strings.TrimSpace(b.Text) == "" {
				return errors.New("text content blocks must be non-empty")
			}
			m.addText(b.Text)
		case "image":
			image, err := decodeImage(b.Source.MediaType, b.Source.Data)
			if err != nil {
				return err
			}
			m.Images = append(m.Images, image)
		case "tool_use":
			m.Calls = append(m.Calls, ToolCall{ID: b.ID, Name: b.Name, Arguments: string(b.Input)})
		case "thinking":
			if signed, ok := s.thoughts[b.Signature]; !ok || signed != b.Thinking || m.Role != "assistant" {
				return errors.New("invalid `signature` in `thinking` block")
			}
			m.Thinking += b.Thinking
		default:
			return fmt.Errorf("a %q block is not allowed here", b.Type)
		}
	}
	return nil
}

func (anthropic) failure(f *rejection) object {
	kinds := map[int]string{
		400: "invalid_request_error", 401: "authentication_error", 402: "billing_error", 403: "permission_error",
		404: "not_found_error", 413: "request_too_large", 429: "rate_limit_error", 529: "overloaded_error",
	}
	return object{"type": "error", "error": object{"type": cmp.Or(f.code, kinds[f.status], "api_error"), "message": f.message}}
}

func (anthropic) events(s *Server, r Request, step Step) []event {
	var events []event
	add := func(name string, data object) {
		data["type"] = name
		events = append(events, event{name: name, data: data, content: name == "content_block_delta"})
	}
	index := 0
	addBlock := func(start object, kind, field, text string, more ...object) {
		add("content_block_start", object{"index": index, "content_block": start})
		for _, piece := range pieces(text) {
			add("content_block_delta", object{"index": index, "delta": object{"type": kind, field: piece}})
		}
		for _, delta := range more {
			add("content_block_delta", object{"index": index, "delta": delta})
		}
		add("content_block_stop", object{"index": index})
		index++
	}
	start := object{"id": fmt.Sprint("msg_", s.serial), "type": "message", "role": "assistant", "model": s.Model, "content": []any{}}
	end := object{"delta": object{"stop_reason": [...]string{"end_turn", "tool_use", "max_tokens", "refusal"}[step.stop]}}
	if input, output := usage(r, step); !s.quirks.NoUsage {
		start["usage"], end["usage"] = object{"input_tokens": input, "output_tokens": 1}, object{"output_tokens": output}
	}
	add("message_start", object{"message": start})
	add("ping", object{})
	if step.thinking != "" {
		signature := fmt.Sprint("signature-", s.serial)
		s.thoughts[signature] = step.thinking
		addBlock(object{"type": "thinking", "thinking": ""}, "thinking_delta", "thinking", step.thinking,
			object{"type": "signature_delta", "signature": signature})
	}
	if step.text != "" {
		addBlock(object{"type": "text", "text": ""}, "text_delta", "text", step.text)
	}
	for i, call := range step.calls {
		use := object{"type": "tool_use", "id": fmt.Sprintf("toolu_%d_%d", s.serial, i), "name": call.Name, "input": object{}}
		addBlock(use, "input_json_delta", "partial_json", call.Arguments)
	}
	add("message_delta", end)
	add("message_stop", object{})
	return events
}
