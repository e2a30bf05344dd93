package model

import (
	"encoding/json"
	"slices"
)

type anthropicRequest struct {
	Model        string            `json:"model"`
	MaxTokens    int               `json:"max_tokens"`
	Stream       bool              `json:"stream"`
	Thinking     anthropicThinking `json:"thinking,omitzero"`
	OutputConfig struct {
		Effort string `json:"effort"`
	} `json:"output_config,omitzero"`
	// CacheControl here has the API cache up to the last block, so no marker has to move through the messages.
	CacheControl cacheControl       `json:"cache_control,omitzero"`
	Tools        []anthropicTool    `json:"tools,omitempty"`
	System       []anthropicBlock   `json:"system,omitempty"`
	Messages     []anthropicMessage `json:"messages"`
}

type anthropicThinking struct {
	Type   string `json:"type"`
	Budget int    `json:"budget_tokens,omitempty"`
}

const minThinkingBudget = 1024

type cacheControl struct {
	Type string `json:"type"`
}

var ephemeral = cacheControl{Type: "ephemeral"}

type anthropicMessage struct {
	Role    Role             `json:"role"`
	Content []anthropicBlock `json:"content"`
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

	CacheControl cacheControl `json:"cache_control,omitzero"`
}

type anthropicImage struct {
	Data      []byte `json:"data"`
	MediaType string `json:"media_type"`
	Type      string `json:"type"`
}

type anthropicTool struct {
	InputSchema  json.RawMessage `json:"input_schema"`
	Name         string          `json:"name"`
	Description  string          `json:"description,omitempty"`
	CacheControl cacheControl    `json:"cache_control,omitzero"`
}

func newAnthropicRequest(s Settings, p prompt) any {
	request := anthropicRequest{Model: s.Model, MaxTokens: p.maxTokens, Stream: true}
	request.setReasoning(s.Reasoning, p.adapted.has(thinkingBudget))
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
	if !p.adapted.has(noCache) {
		request.setCache(!p.adapted.has(noAutomaticCache))
	}
	return request
}

func (r *anthropicRequest) setReasoning(effort string, byBudget bool) {
	switch {
	case effort == "":
	case effort == "none":
		r.Thinking.Type = "disabled"
	case byBudget: // from an eighth of the answer's tokens to three quarters
		r.Thinking = anthropicThinking{Type: "enabled", Budget: max(minThinkingBudget, r.MaxTokens*slices.Index(Efforts, effort)/8)}
	case effort == "minimal":
		r.Thinking.Type, r.OutputConfig.Effort = "adaptive", "low"
	default:
		r.Thinking.Type, r.OutputConfig.Effort = "adaptive", effort
	}
}

// setCache marks the end of the tools and the system prompt, which other chats share, and the end of the messages.
func (r *anthropicRequest) setCache(automatic bool) {
	if len(r.System) > 0 {
		r.System[0].CacheControl = ephemeral
	} else if len(r.Tools) > 0 {
		r.Tools[len(r.Tools)-1].CacheControl = ephemeral
	}
	if last := r.Messages[len(r.Messages)-1].Content; automatic {
		r.CacheControl = ephemeral
	} else {
		last[len(last)-1].CacheControl = ephemeral
	}
}

func anthropicBlocks(e entry) []anthropicBlock {
	blocks := appendImageBlocks(nil, e.Images)
	for _, b := range e.blocks() {
		switch {
		case b.Kind == textPart:
			blocks = append(blocks, anthropicBlock{Type: "text", Text: b.text})
		case b.Kind == callPart:
			blocks = append(blocks, anthropicBlock{Type: "tool_use", ID: b.call.ID, Name: b.call.Name, Input: json.RawMessage(b.call.Arguments)})
		case b.thought.Redacted != "":
			blocks = append(blocks, anthropicBlock{Type: "redacted_thinking", Data: b.thought.Redacted})
		default:
			blocks = append(blocks, anthropicBlock{Type: "thinking", Thinking: &b.thought.Text, Signature: &b.thought.Signature})
		}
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
