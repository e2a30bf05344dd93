package model

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

type openAIRequest struct {
	Model               string          `json:"model"`
	Messages            []openAIMessage `json:"messages"`
	MaxTokens           int             `json:"max_tokens,omitempty"`
	MaxCompletionTokens int             `json:"max_completion_tokens,omitempty"`
	Stream              bool            `json:"stream"`
	Tools               []openAITool    `json:"tools,omitempty"`
	StreamOptions       struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options,omitzero"`
	ReasoningEffort string `json:"reasoning_effort,omitempty"`
}

type openAIMessage struct {
	Role             Role         `json:"role"`
	Content          any          `json:"content,omitempty"` // a string, or []openAIPart
	ToolCalls        []openAICall `json:"tool_calls,omitempty"`
	ToolCallID       string       `json:"tool_call_id,omitempty"`
	ReasoningContent string       `json:"reasoning_content,omitempty"` // DeepSeek's extension
	Reasoning        string       `json:"reasoning,omitempty"`         // the same, as vLLM and Ollama name it
}

type openAIPart struct {
	Type     string `json:"type"`
	Text     string `json:"text,omitempty"`
	ImageURL struct {
		URL string `json:"url"`
	} `json:"image_url,omitzero"`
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
)

func placeOfCall(index int) string { return fmt.Sprintf("tool_calls.%d.extra_content", index) }

// OpenAI's own models that need special treatment on Chat Completions.
var (
	reasoningFamilies     = regexp.MustCompile(`^(o1|o3|o4|gpt-5)`)
	toolsWithoutReasoning = []string{"gpt-6-sol", "gpt-6-luna"}
	toolsOnlyInResponses  = []string{"gpt-6-astra", "gpt-6.1-sol", "gpt-6.1-terra", "gpt-6.2-astra", "gpt-6.2-sol"}
	notChatModels         = []string{
		"ada", "babbage", "curie", "davinci", "curie-instruct-beta", "davinci-instruct-beta",
		"text-ada-001", "text-babbage-001", "text-curie-001", "text-davinci-001", "text-davinci-002", "text-davinci-003",
		"code-cushman-001", "code-davinci-001", "code-davinci-002",
	}
)

// askOpenAI makes one request to the Chat Completions API.
func (c *Client) askOpenAI(ctx context.Context, p prompt, write func(string)) (Reply, error) {
	request, err := c.openAIRequest(p)
	if err != nil {
		return Reply{}, err
	}
	header := c.settings.service().header()
	header.Set("Cache-Control", "no-cache")
	header.Set("Connection", "keep-alive")
	stream, err := c.post(ctx, c.settings.service().url(chatPath), header, request)
	if err != nil {
		return Reply{}, err
	}
	defer stream.close()
	answer := openAIAnswer{reply: Reply{Stop: StopDone}, byIndex: map[int]*partialCall{}}
	for {
		data, err := stream.nextData()
		if f, ok := errors.AsType[*failure](err); ok {
			return Reply{}, f
		}
		// After a finish reason, a broken stream loses only the usage.
		if string(data) == "[DONE]" || err != nil && answer.finished {
			return answer.finish(c.settings), nil
		}
		if err == nil {
			err = answer.add(data, write)
		}
		if err != nil {
			return Reply{}, err
		}
	}
}

// openAIRequest fails, as the server would, if the model is known to reject the request.
func (c *Client) openAIRequest(p prompt) (openAIRequest, error) {
	name := c.settings.Model
	request := openAIRequest{Model: name, Messages: openAIMessages(p), Stream: true}
	request.StreamOptions.IncludeUsage = !c.noStreamOptions.Load()
	for _, tool := range p.tools {
		function := openAIFunction{Name: tool.Name, Description: tool.Description, Parameters: tool.Schema}
		request.Tools = append(request.Tools, openAITool{Type: "function", Function: function})
	}
	reasons := reasoningFamilies.MatchString(name) || slices.Contains(toolsWithoutReasoning, name) || slices.Contains(toolsOnlyInResponses, name)
	if reasons || c.useCompletionTokens.Load() {
		request.MaxCompletionTokens = c.settings.WithDefaults().MaxTokens
	} else {
		request.MaxTokens = c.settings.WithDefaults().MaxTokens // many compatible servers know only this name
	}
	switch {
	case slices.Contains(notChatModels, name):
		return request, &failure{status: http.StatusBadRequest, text: "this is not a chat model"}
	case len(p.tools) > 0 && slices.Contains(toolsOnlyInResponses, name):
		return request, &failure{status: http.StatusBadRequest, text: "this model offers tool calling only through the Responses API"}
	case len(p.tools) > 0 && slices.Contains(toolsWithoutReasoning, name):
		request.ReasoningEffort = "none"
	}
	return request, nil
}

func openAIMessages(p prompt) []openAIMessage {
	var messages []openAIMessage
	if p.system != "" {
		messages = append(messages, openAIMessage{Role: "system", Content: p.system})
	}
	// A tool result cannot hold images, so they go in a user message after the results.
	var user Message
	flush := func() {
		if user.Text != "" || len(user.Images) > 0 {
			messages = append(messages, openAIUser(user))
		}
		user = Message{}
	}
	for _, e := range p.entries {
		if e.Role == RoleUser {
			user.Text, user.Images = paragraphs(user.Text, e.Text), append(user.Images, e.Images...)
			continue
		}
		flush()
		messages = append(messages, openAIAssistant(e))
		for _, result := range e.results {
			if result.IsError {
				result.Text = "Error: " + result.Text
			}
			messages = append(messages, openAIMessage{Role: RoleTool, ToolCallID: result.CallID, Content: result.Text})
			if len(result.Images) > 0 {
				user.Text, user.Images = "[Images from the tool results above]", append(user.Images, result.Images...)
			}
		}
	}
	flush()
	return messages
}

func openAIUser(m Message) openAIMessage {
	if len(m.Images) == 0 {
		return openAIMessage{Role: RoleUser, Content: m.Text}
	}
	var parts []openAIPart
	if m.Text != "" {
		parts = append(parts, openAIPart{Type: "text", Text: m.Text})
	}
	for _, image := range m.Images {
		part := openAIPart{Type: "image_url"}
		part.ImageURL.URL = "data:" + image.MediaType + ";base64," + base64.StdEncoding.EncodeToString(image.Data)
		parts = append(parts, part)
	}
	return openAIMessage{Role: RoleUser, Content: parts}
}

// openAIAssistant puts each thought back in the field that the server sent it in.
func openAIAssistant(e entry) openAIMessage {
	thoughts := map[string]thought{}
	for _, t := range e.thoughts {
		thoughts[cmp.Or(t.Place, placeReasoningContent)] = t
	}
	message := openAIMessage{Role: RoleAssistant, ReasoningContent: thoughts[placeReasoningContent].Text, Reasoning: thoughts[placeReasoning].Text}
	if e.Text != "" {
		message.Content = e.Text
	}
	for i, call := range e.Calls {
		sent := openAICall{ID: call.ID, Type: "function", ExtraContent: thoughts[placeOfCall(i)].Raw}
		sent.Function.Name, sent.Function.Arguments = call.Name, call.Arguments
		message.ToolCalls = append(message.ToolCalls, sent)
	}
	return message
}

type openAIChunk struct {
	Error   any
	Choices []struct {
		Delta        openAIDelta
		FinishReason string `json:"finish_reason"`
	}
	Usage *struct {
		Input  int64 `json:"prompt_tokens"`
		Output int64 `json:"completion_tokens"`
	}
}

type openAIDelta struct {
	Content, Refusal string
	ToolCalls        []openAICall `json:"tool_calls"`
	ReasoningContent string       `json:"reasoning_content"`
	Reasoning        any          // ignored unless it is a string
}

// openAIAnswer accumulates the chunks of one stream.
type openAIAnswer struct {
	reply          Reply
	size           answerSize
	finished       bool // a finish reason has arrived
	reasoning      strings.Builder
	reasoningPlace string
	calls          []*partialCall
	byIndex        map[int]*partialCall
}

type partialCall struct {
	id, name     string
	arguments    strings.Builder
	extraContent json.RawMessage
}

func (a *openAIAnswer) add(data []byte, write func(string)) error {
	var chunk openAIChunk
	err := json.Unmarshal(data, &chunk)
	if chunk.Error != nil {
		return &failure{text: errorText(data)}
	}
	if err != nil {
		return err
	}
	if chunk.Usage != nil {
		a.reply.Usage = Usage{Input: chunk.Usage.Input, Output: chunk.Usage.Output}
	}
	for _, choice := range chunk.Choices {
		a.size.add(choice.Delta.Content, choice.Delta.Refusal)
		write(choice.Delta.Content + choice.Delta.Refusal)
		a.addReasoning(choice.Delta)
		for _, fragment := range choice.Delta.ToolCalls {
			a.addCall(fragment)
		}
		switch {
		case choice.FinishReason == "length":
			a.reply.Stop = StopLength
		case choice.FinishReason == "content_filter" || choice.Delta.Refusal != "":
			a.reply.Stop = StopRefused
		}
		a.finished = a.finished || choice.FinishReason != ""
	}
	return a.size.check()
}

// addReasoning reads only one of the two fields, because some servers send the same text in both.
func (a *openAIAnswer) addReasoning(delta openAIDelta) {
	text, place := delta.ReasoningContent, placeReasoningContent
	if text == "" {
		text, _ = delta.Reasoning.(string)
		place = placeReasoning
	}
	if text != "" {
		a.size.add(text)
		a.reasoning.WriteString(text)
		a.reasoningPlace = place
	}
}

// addCall merges fragments by index. Some servers give every call the same index or none,
// so a second name also starts a new call if it has a new id, or neither id nor index.
func (a *openAIAnswer) addCall(fragment openAICall) {
	index := 0
	if fragment.Index != nil {
		index = *fragment.Index
	}
	call := a.byIndex[index]
	if call == nil || fragment.Function.Name != "" && call.name != "" &&
		(fragment.ID != "" && fragment.ID != call.id || fragment.ID == "" && fragment.Index == nil) {
		call = &partialCall{id: fragment.ID}
		a.byIndex[index], a.calls = call, append(a.calls, call)
		a.size.calls++
		a.size.bytes += partBytes + len(fragment.ID)
	}
	if call.name == "" {
		call.name = fragment.Function.Name
		a.size.add(call.name)
	}
	a.size.add(fragment.Function.Arguments)
	call.arguments.WriteString(fragment.Function.Arguments)
	if bytes.HasPrefix(fragment.ExtraContent, []byte("{")) {
		a.size.bytes += len(fragment.ExtraContent) - len(call.extraContent)
		call.extraContent = fragment.ExtraContent
	}
}

func (a *openAIAnswer) finish(s Settings) Reply {
	var thoughts []thought
	if a.reasoning.Len() > 0 {
		thoughts = append(thoughts, thought{Place: a.reasoningPlace, Text: a.reasoning.String()})
	}
	for i, call := range a.calls {
		// The calls of an answer that was cut short are dropped later, so their signatures are not kept.
		if call.extraContent != nil && a.reply.Stop == StopDone {
			thoughts = append(thoughts, thought{Place: placeOfCall(i), Raw: call.extraContent})
		}
		a.reply.Message.Calls = append(a.reply.Message.Calls, Call{ID: call.id, Name: call.name, Arguments: call.arguments.String()})
	}
	a.reply.Message.Opaque = s.encodeThoughts(thoughts)
	return a.reply
}
