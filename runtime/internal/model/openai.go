package model

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

type openAIRequest struct {
	Model               string `json:"model"`
	MaxTokens           int    `json:"max_tokens,omitempty"`
	MaxCompletionTokens int    `json:"max_completion_tokens,omitempty"`
	Stream              bool   `json:"stream"`
	StreamOptions       struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options,omitzero"`
	ReasoningEffort string          `json:"reasoning_effort,omitempty"`
	CacheControl    cacheControl    `json:"cache_control,omitzero"` // OpenRouter's extension, for Claude
	Tools           []openAITool    `json:"tools,omitempty"`
	Messages        []openAIMessage `json:"messages"`
}

type openAIMessage struct {
	Role             Role            `json:"role"`
	Content          any             `json:"content,omitempty"` // a string, or []openAIPart
	ToolCalls        []openAICall    `json:"tool_calls,omitempty"`
	ToolCallID       string          `json:"tool_call_id,omitempty"`
	ReasoningContent *string         `json:"reasoning_content,omitempty"` // DeepSeek's extension, which it wants back even if empty
	Reasoning        string          `json:"reasoning,omitempty"`         // the same, as vLLM and Ollama name it
	ReasoningDetails json.RawMessage `json:"reasoning_details,omitempty"` // OpenRouter's extension
}

type openAIPart struct {
	Type     string `json:"type"`
	Text     string `json:"text,omitempty"`
	ImageURL struct {
		URL string `json:"url"`
	} `json:"image_url,omitzero"`
	Thinking []openAIPart `json:"thinking,omitempty"` // Mistral's extension
}

// openAICall is a tool call in a request, or a fragment of one in a stream.
type openAICall struct {
	Index    *int   `json:"index,omitempty"` // only in a stream
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
	// ExtraContent holds Gemini's signature of the call. Gemini rejects the next request without it.
	ExtraContent json.RawMessage `json:"extra_content,omitempty"`
}

type openAITool struct {
	Function openAIFunction `json:"function"`
	Type     string         `json:"type"`
}

type openAIFunction struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters"`
}

// The values of thought.Place. They are stored with transcripts.
const (
	placeReasoningContent = "reasoning_content"
	placeReasoning        = "reasoning"
	placeReasoningDetails = "reasoning_details"
	placeContent          = "content"
)

func placeOfCall(index int) string { return fmt.Sprintf("tool_calls.%d.extra_content", index) }

func newOpenAIRequest(s Settings, p prompt) any {
	request := openAIRequest{Model: s.Model, Messages: openAIMessages(p), Stream: true, ReasoningEffort: s.Reasoning}
	request.StreamOptions.IncludeUsage = !p.adapted.has(noStreamOptions)
	for _, tool := range p.tools {
		function := openAIFunction{Name: tool.Name, Description: tool.Description, Parameters: tool.Schema}
		request.Tools = append(request.Tools, openAITool{Type: "function", Function: function})
	}
	if s.service().isOpenAI() || p.adapted.has(completionTokens) {
		request.MaxCompletionTokens = p.maxTokens
	} else {
		request.MaxTokens = p.maxTokens // many compatible servers know only this name
	}
	if len(p.tools) > 0 && p.adapted.has(toolsWithoutReasoning) {
		request.ReasoningEffort = "none"
	}
	if p.window.server == openRouter && strings.Contains(s.Model, "anthropic/") && !p.adapted.has(noAutomaticCache) {
		request.CacheControl = ephemeral
	}
	return request
}

// openAIMessages joins adjacent messages of one role, since the chat templates of local servers need roles to alternate.
func openAIMessages(p prompt) []openAIMessage {
	var messages []openAIMessage
	if p.system != "" {
		messages = append(messages, openAIMessage{Role: "system", Content: p.system})
	}
	var user []Message
	flushUser := func() {
		if len(user) == 0 {
			return
		}
		if n := len(messages); n > 0 && messages[n-1].Role == RoleTool && p.adapted.has(answerAfterResults) {
			messages = append(messages, openAIMessage{Role: RoleAssistant, Content: "(I have the results.)"})
		}
		messages, user = append(messages, openAIUser(user)), nil
	}
	var said []string
	for i, e := range p.entries {
		if e.Role == RoleUser {
			user = append(user, e.Message)
			continue
		}
		flushUser()
		if said = append(said, e.Text); len(e.Calls) == 0 && p.entries[i+1].Role == RoleAssistant { // frame put an entry after this one
			continue
		}
		e.Text, said = paragraphs(said...), nil
		messages = append(messages, openAIAssistant(e, p.adapted))
		var images []Image
		for _, result := range e.results {
			messages = append(messages, openAIMessage{Role: RoleTool, ToolCallID: openAICallID(result.CallID, p.adapted), Content: resultText(result)})
			images = append(images, result.Images...)
		}
		// A tool result cannot hold images, so they go in a user message after the results.
		if len(images) > 0 {
			user = append(user, Message{Text: "[Images from the tool results above]", Images: images})
		}
	}
	flushUser()
	return messages
}

// resultText marks a failed call, for which OpenAI's APIs have no field.
func resultText(result Message) string {
	if result.IsError {
		return "Error: " + result.Text
	}
	return result.Text
}

func dataURL(image Image) string {
	return "data:" + image.MediaType + ";base64," + base64.StdEncoding.EncodeToString(image.Data)
}

// openAIUser sends a plain string where it can, since some servers take nothing else.
func openAIUser(group []Message) openAIMessage {
	var texts []string
	var parts []openAIPart
	for _, m := range group {
		if m.Text != "" {
			texts, parts = append(texts, m.Text), append(parts, openAIPart{Type: "text", Text: m.Text})
		}
		for _, image := range m.Images {
			part := openAIPart{Type: "image_url"}
			part.ImageURL.URL = dataURL(image)
			parts = append(parts, part)
		}
	}
	if len(parts) == len(texts) {
		return openAIMessage{Role: RoleUser, Content: paragraphs(texts...)}
	}
	return openAIMessage{Role: RoleUser, Content: parts}
}

// openAIAssistant puts each thought back in the field that the server sent it in.
func openAIAssistant(e entry, adapted adaptations) openAIMessage {
	thoughts := map[string]thought{}
	for _, t := range e.reasoning.Thoughts {
		thoughts[cmp.Or(t.Place, placeReasoningContent)] = t
	}
	message := openAIMessage{Role: RoleAssistant, Reasoning: thoughts[placeReasoning].Text, ReasoningDetails: thoughts[placeReasoningDetails].Raw}
	if t, ok := thoughts[placeReasoningContent]; ok {
		message.ReasoningContent = &t.Text
	} else if adapted.has(reasoningRequired) {
		message.ReasoningContent = new(" ") // a person or another model wrote this; some servers take "" for missing
	}
	if t, ok := thoughts[placeContent]; ok {
		parts := []openAIPart{{Type: "thinking", Thinking: []openAIPart{{Type: "text", Text: t.Text}}}, {Type: "text", Text: e.Text}}
		message.Content = slices.DeleteFunc(parts, func(p openAIPart) bool { return p.Type == "text" && p.Text == "" })
	} else if e.Text != "" {
		message.Content = e.Text
	}
	for i, call := range e.Calls {
		sent := openAICall{ID: openAICallID(call.ID, adapted), Type: "function", ExtraContent: thoughts[placeOfCall(i)].Raw}
		sent.Function.Name, sent.Function.Arguments = call.Name, call.Arguments
		message.ToolCalls = append(message.ToolCalls, sent)
	}
	return message
}

var shortCallID = regexp.MustCompile(`^[a-zA-Z0-9]{9}$`)

func openAICallID(id string, adapted adaptations) string {
	if adapted.has(shortCallIDs) && !shortCallID.MatchString(id) {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(id)))[:9]
	}
	return id
}
