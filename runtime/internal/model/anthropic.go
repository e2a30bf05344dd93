package model

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
)

type anthropicRequest struct {
	MaxTokens int                `json:"max_tokens"`
	Messages  []anthropicMessage `json:"messages"`
	Model     string             `json:"model"`
	System    []anthropicBlock   `json:"system,omitempty"`
	Tools     []anthropicTool    `json:"tools,omitempty"`
	Stream    bool               `json:"stream"`
}

type anthropicMessage struct {
	Content []anthropicBlock `json:"content"`
	Role    Role             `json:"role"`
}

// anthropicBlock is one content block of a request. Type says which other fields are set.
type anthropicBlock struct {
	Text      string           `json:"text,omitempty"`        // text
	Source    anthropicImage   `json:"source,omitzero"`       // image
	Signature *string          `json:"signature,omitempty"`   // thinking; required even if empty
	Thinking  *string          `json:"thinking,omitempty"`    // thinking; required even if empty
	Data      string           `json:"data,omitempty"`        // redacted_thinking
	ID        string           `json:"id,omitempty"`          // tool_use
	Input     json.RawMessage  `json:"input,omitempty"`       // tool_use
	Name      string           `json:"name,omitempty"`        // tool_use
	ToolUseID string           `json:"tool_use_id,omitempty"` // tool_result
	IsError   *bool            `json:"is_error,omitempty"`    // tool_result
	Content   []anthropicBlock `json:"content,omitempty"`     // tool_result
	Type      string           `json:"type"`
}

type anthropicImage struct {
	Data      []byte `json:"data"`
	MediaType string `json:"media_type"`
	Type      string `json:"type"`
}

type anthropicTool struct {
	InputSchema json.RawMessage `json:"input_schema"`
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
}

// askAnthropic makes one request to the Messages API.
func (c *Client) askAnthropic(ctx context.Context, p prompt, write func(string)) (Reply, error) {
	stream, err := c.post(ctx, c.settings.service().url(messagesPath), c.settings.service().header(), c.anthropicRequest(p))
	if err != nil {
		return Reply{}, err
	}
	defer stream.close()
	answer := anthropicAnswer{reply: Reply{Stop: StopDone}, byIndex: map[int]*partialBlock{}}
	for {
		name, data, err := stream.nextEvent()
		switch {
		case err != nil:
			return Reply{}, err
		case name == "error":
			return Reply{}, &failure{text: errorText(data)}
		case name == "" || name == "ping" || len(data) == 0:
			continue
		}
		// The API may add kinds of event that use the same field names for other types.
		var event anthropicEvent
		err = json.Unmarshal(data, &event)
		if _, otherType := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !otherType {
			return Reply{}, err
		}
		if event.Type == "message_stop" {
			return answer.finish(c.settings), nil
		}
		answer.add(event, write)
		if err := answer.size.check(); err != nil {
			return Reply{}, err
		}
	}
}

func (c *Client) anthropicRequest(p prompt) anthropicRequest {
	request := anthropicRequest{Model: c.settings.Model, MaxTokens: c.settings.WithDefaults().MaxTokens, Stream: true}
	if p.system != "" {
		request.System = []anthropicBlock{{Type: "text", Text: p.system}}
	}
	for _, tool := range p.tools {
		request.Tools = append(request.Tools, anthropicTool{Name: tool.Name, Description: tool.Description, InputSchema: tool.Schema})
	}
	// Roles must alternate, so tool results and the user's next words share one user message.
	add := func(role Role, blocks ...anthropicBlock) {
		if n := len(request.Messages); n == 0 || request.Messages[n-1].Role != role {
			request.Messages = append(request.Messages, anthropicMessage{Role: role})
		}
		last := &request.Messages[len(request.Messages)-1]
		last.Content = append(last.Content, blocks...)
	}
	for _, e := range p.entries {
		add(e.Role, anthropicBlocks(e)...)
		for _, result := range e.results {
			content := appendImageBlocks([]anthropicBlock{{Type: "text", Text: result.Text}}, result.Images)
			add(RoleUser, anthropicBlock{Type: "tool_result", ToolUseID: result.CallID, IsError: &result.IsError, Content: content})
		}
	}
	return request
}

func anthropicBlocks(e entry) []anthropicBlock {
	var blocks []anthropicBlock
	for _, t := range e.thoughts {
		if t.Redacted != "" {
			blocks = append(blocks, anthropicBlock{Type: "redacted_thinking", Data: t.Redacted})
		} else {
			blocks = append(blocks, anthropicBlock{Type: "thinking", Thinking: &t.Text, Signature: &t.Signature})
		}
	}
	blocks = appendImageBlocks(blocks, e.Images)
	if e.Text != "" {
		blocks = append(blocks, anthropicBlock{Type: "text", Text: e.Text})
	}
	for _, call := range e.Calls {
		blocks = append(blocks, anthropicBlock{Type: "tool_use", ID: call.ID, Name: call.Name, Input: json.RawMessage(call.Arguments)})
	}
	return blocks
}

func appendImageBlocks(blocks []anthropicBlock, images []Image) []anthropicBlock {
	for _, image := range images {
		source := anthropicImage{Type: "base64", MediaType: image.MediaType, Data: image.Data}
		blocks = append(blocks, anthropicBlock{Type: "image", Source: source})
	}
	return blocks
}

type anthropicEvent struct {
	Type    string
	Index   int
	Message struct{ Usage anthropicUsage }
	Block   anthropicBlockStart `json:"content_block"`
	Usage   anthropicUsage
	Delta   struct {
		Text, Thinking, Signature string
		PartialJSON               string `json:"partial_json"`
		StopReason                string `json:"stop_reason"`
	}
}

type anthropicBlockStart struct {
	Type, Text, Thinking, Signature, Data, ID, Name string
	Input                                           json.RawMessage
}

// anthropicUsage holds totals so far, not increments.
type anthropicUsage struct {
	Input         int64 `json:"input_tokens"`
	CacheCreation int64 `json:"cache_creation_input_tokens"`
	CacheRead     int64 `json:"cache_read_input_tokens"`
	Output        int64 `json:"output_tokens"`
}

func (u anthropicUsage) allInput() int64 { return u.Input + u.CacheCreation + u.CacheRead }

// anthropicAnswer accumulates the events of one stream.
type anthropicAnswer struct {
	reply   Reply
	size    answerSize
	blocks  []*partialBlock
	byIndex map[int]*partialBlock
}

type partialBlock struct {
	start           anthropicBlockStart
	body, signature strings.Builder
}

func (a *anthropicAnswer) add(event anthropicEvent, write func(string)) {
	switch event.Type {
	case "message_start":
		a.reply.Usage.Input = event.Message.Usage.allInput()
	case "content_block_start":
		a.byIndex[event.Index] = &partialBlock{start: event.Block}
		a.blocks = append(a.blocks, a.byIndex[event.Index])
		start := event.Block
		a.size.bytes += partBytes + len(start.Input)
		a.size.add(start.Type, start.Text, start.Thinking, start.Signature, start.Data, start.ID, start.Name)
		if start.Type == "tool_use" {
			a.size.calls++
		}
		write(start.Text)
	case "content_block_delta":
		a.size.add(event.Delta.Text, event.Delta.PartialJSON, event.Delta.Thinking, event.Delta.Signature)
		write(event.Delta.Text)
		if block := a.byIndex[event.Index]; block != nil {
			block.body.WriteString(event.Delta.PartialJSON + event.Delta.Thinking)
			block.signature.WriteString(event.Delta.Signature)
		}
	case "message_delta":
		a.reply.Usage = Usage{Input: max(a.reply.Usage.Input, event.Usage.allInput()), Output: event.Usage.Output}
		switch event.Delta.StopReason {
		case "max_tokens", "model_context_window_exceeded":
			a.reply.Stop = StopLength
		case "refusal":
			a.reply.Stop = StopRefused
		}
	}
}

func (a *anthropicAnswer) finish(s Settings) Reply {
	var thoughts []thought
	for _, block := range a.blocks {
		start, body := block.start, block.body.String()
		switch start.Type {
		case "tool_use":
			call := Call{ID: start.ID, Name: start.Name, Arguments: cmp.Or(body, string(start.Input))}
			a.reply.Message.Calls = append(a.reply.Message.Calls, call)
		case "thinking":
			thoughts = append(thoughts, thought{Text: start.Thinking + body, Signature: start.Signature + block.signature.String()})
		case "redacted_thinking":
			thoughts = append(thoughts, thought{Redacted: start.Data})
		}
	}
	a.reply.Message.Opaque = s.encodeThoughts(thoughts)
	return a.reply
}
