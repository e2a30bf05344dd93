package modeltest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

type anthropic struct{}

type anthropicRequest struct {
	Model     string
	MaxTokens int `json:"max_tokens"`
	Stream    bool
	Thinking  struct {
		Type   string
		Budget int `json:"budget_tokens"`
	}
	Output   struct{ Effort string } `json:"output_config"`
	Cache    *cacheControl           `json:"cache_control"`
	System   parts[block]
	Messages []struct {
		Role    string
		Content parts[block]
	}
	Tools []struct {
		Name, Description string
		Schema            map[string]json.RawMessage `json:"input_schema"`
		Cache             *cacheControl              `json:"cache_control"`
	}
}

type cacheControl struct{ Type string }

type block struct {
	Type, Text, ID, Name, Thinking, Signature string

	Input     json.RawMessage
	ToolUseID string `json:"tool_use_id"`
	IsError   bool   `json:"is_error"`
	Content   parts[block]
	Cache     *cacheControl `json:"cache_control"`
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
	case wire.Cache != nil && s.quirks.NoAutomaticCache:
		err = quirk("", "cache_control: Extra inputs are not permitted")
	default:
		err = wire.checkThinking(s.quirks)
	}
	if err != nil {
		return Request{}, err
	}
	request, err := a.convert(wire)
	if err == nil {
		err = cmp.Or(wire.readCache(&request), wire.checkSignatures(s, &request))
	}
	return request, err
}

func (wire anthropicRequest) checkThinking(quirks Quirks) error {
	switch kind, effort := wire.Thinking.Type, wire.Output.Effort; {
	case !slices.Contains([]string{"", "adaptive", "enabled", "disabled"}, kind):
		return fmt.Errorf("thinking.type: unexpected %q", kind)
	case !slices.Contains([]string{"", "low", "medium", "high", "xhigh", "max"}, effort):
		return fmt.Errorf("output_config.effort: unexpected %q", effort)
	case quirks.ThinkingBudget && kind == "adaptive":
		return quirk("", "adaptive thinking is not supported on this model")
	case quirks.ThinkingBudget && effort != "":
		return quirk("", "This model does not support the effort parameter.")
	case kind == "enabled" && !quirks.ThinkingBudget:
		return errors.New(`"thinking.type.enabled" is not supported for this model`)
	case kind == "enabled" && (wire.Thinking.Budget < 1024 || wire.Thinking.Budget >= wire.MaxTokens):
		return errors.New("thinking.budget_tokens must be at least 1024, and less than max_tokens")
	case kind == "disabled" && quirks.AlwaysReasons:
		return quirk("", `"thinking.type.disabled" is not supported for this model.`)
	}
	return nil
}

// readCache finds the cache's breakpoints, of which a request may have four.
func (wire anthropicRequest) readCache(request *Request) error {
	var marks []*cacheControl
	mark := func(c *cacheControl) bool {
		if c != nil {
			marks = append(marks, c)
		}
		return c != nil
	}
	for _, tool := range wire.Tools {
		request.cachesStart = mark(tool.Cache)
	}
	for _, b := range wire.System {
		request.cachesStart = mark(b.Cache)
	}
	for _, m := range wire.Messages {
		for _, b := range m.Content {
			if request.cachesEnd = mark(b.Cache); request.cachesEnd && b.Type == "thinking" {
				return errors.New("cache_control cannot be set on a thinking block")
			}
		}
	}
	request.cachesEnd = mark(wire.Cache) || request.cachesEnd
	if len(marks) > 4 || slices.ContainsFunc(marks, func(c *cacheControl) bool { return c.Type != "ephemeral" }) {
		return errors.New("a request may have 4 blocks with cache_control, whose type is ephemeral")
	}
	return nil
}

func (anthropic) convert(wire anthropicRequest) (Request, error) {
	var system Message
	if err := system.addBlocks(wire.System); err != nil {
		return Request{}, fmt.Errorf("system: %w", err)
	}
	request := Request{System: system.Text, MaxTokens: wire.MaxTokens, Effort: wire.Output.Effort}
	if wire.Thinking.Type == "disabled" {
		request.Effort = "none"
	}
	for _, tool := range wire.Tools {
		request.definitions += canonical([]any{tool.Name, tool.Description, tool.Schema})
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
		case m.Content[len(m.Content)-1].Type == "thinking":
			return request, fmt.Errorf("messages.%d: the final block of a message cannot be `thinking`", i)
		}
		blocks := m.Content
		for ; len(blocks) > 0 && blocks[0].Type == "tool_result" && m.Role == "user"; blocks = blocks[1:] {
			result := Message{Role: "tool", CallID: blocks[0].ToolUseID, IsError: blocks[0].IsError}
			if err := result.addBlocks(blocks[0].Content); err != nil {
				return request, fmt.Errorf("messages.%d: %w", i, err)
			}
			if result.IsError && len(blocks[0].Content) == 0 {
				return request, fmt.Errorf("messages.%d: content must be non-empty if is_error is true", i)
			}
			request.Messages = append(request.Messages, result)
		}
		if len(blocks) > 0 {
			message := Message{Role: m.Role}
			if err := message.addBlocks(blocks); err != nil {
				return request, fmt.Errorf("messages.%d: %w", i, err)
			}
			request.Messages = append(request.Messages, message)
		}
	}
	return request, request.checkOrder(anthropicCallID)
}

func (m *Message) addBlocks(blocks []block) error {
	for _, b := range blocks {
		switch b.Type {
		case "text":
			if strings.TrimSpace(b.Text) == "" {
				return errors.New("text content blocks must be non-empty")
			}
			m.addText(b.Text)
			m.Order = append(m.Order, "text")
		case "image":
			image, err := decodeImage(b.Source.MediaType, b.Source.Data)
			if err != nil {
				return err
			}
			m.Images = append(m.Images, image)
		case "tool_use":
			m.Calls = append(m.Calls, ToolCall{ID: b.ID, Name: b.Name, Arguments: string(b.Input)})
			m.Order = append(m.Order, "call")
		case "thinking":
			if m.Role != "assistant" {
				return errors.New("only the assistant has `thinking` blocks")
			}
			m.Thinking, m.Order = m.Thinking+b.Thinking, append(m.Order, "thinking")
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
	end := object{"delta": object{"stop_reason": cmp.Or(step.finish, [...]string{"end_turn", "tool_use", "max_tokens", "refusal"}[step.stop])}}
	if input, output := usage(r, step); !s.quirks.NoUsage {
		counts := object{"input_tokens": input - r.cached, "cache_read_input_tokens": r.cached, "cache_creation_input_tokens": 0, "output_tokens": 1}
		if r.cachesEnd && input >= minCachedTokens {
			counts["input_tokens"], counts["cache_creation_input_tokens"] = 0, input-r.cached
		}
		start["usage"], end["usage"] = counts, object{"output_tokens": output}
	}
	add("message_start", object{"message": start})
	add("ping", object{})
	for _, part := range step.ordered() {
		if part.thinking != "" {
			signature := r.signed.sign(s, fmt.Sprintf("signature-%d-%d", s.serial, index), part.thinking)
			addBlock(object{"type": "thinking", "thinking": ""}, "thinking_delta", "thinking", part.thinking,
				object{"type": "signature_delta", "signature": signature})
		}
		if part.text != "" {
			r.signed.add("assistant", block{Type: "text", Text: part.text})
			addBlock(object{"type": "text", "text": ""}, "text_delta", "text", part.text)
		}
		for _, call := range part.calls {
			id := fmt.Sprintf("toolu_%d_%d", s.serial, index)
			r.signed.add("assistant", block{Type: "tool_use", ID: id, Name: call.Name, Input: json.RawMessage(cmp.Or(call.Arguments, "{}"))})
			addBlock(object{"type": "tool_use", "id": id, "name": call.Name, "input": object{}}, "input_json_delta", "partial_json", call.Arguments)
		}
	}
	add("message_delta", end)
	add("message_stop", object{})
	return events
}
