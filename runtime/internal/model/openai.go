package model

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/sashabaranov/go-openai"
	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

func (c *Client) askOpenAI(ctx context.Context, p prompt, write func(string)) (Reply, error) {
	config := openai.DefaultConfig(c.settings.Key)
	config.BaseURL = strings.TrimSuffix(c.settings.BaseURL, chatPath)
	config.HTTPClient = withThoughts{wire{client: c.http, stall: c.Stall}, p.entries}
	config.EmptyMessagesLimit = math.MaxUint32 // gateways send comments while a model thinks
	stream, err := openai.NewClientWithConfig(config).CreateChatCompletionStream(ctx, c.openAIRequest(p))
	if f, ok := errors.AsType[*failure](err); ok {
		return Reply{}, f
	}
	if err != nil { // the library knows that this model would refuse
		return Reply{}, &failure{status: http.StatusBadRequest, said: err.Error()}
	}
	defer stream.Close()
	answer := openAIAnswer{reply: Reply{Stop: StopDone}, open: map[int]*openAICall{}}
	for {
		chunk, err := stream.RecvRaw()
		if event, ok := errors.AsType[*openai.APIError](err); ok {
			return Reply{}, &failure{said: fmt.Sprintf("%s: %v: %s", event.Type, event.Code, event.Message)}
		}
		// After a finish reason only the usage is still to come.
		if errors.Is(err, io.EOF) || err != nil && answer.finished {
			return answer.finish(c.settings), nil
		}
		if err == nil {
			err = answer.add(chunk, write)
		}
		if err != nil {
			return Reply{}, err
		}
	}
}

func (c *Client) openAIRequest(p prompt) openai.ChatCompletionRequest {
	request := openai.ChatCompletionRequest{Model: c.settings.Model, MaxTokens: c.settings.MaxTokens, Messages: openAIMessages(p)}
	if !c.noStreamOptions.Load() {
		request.StreamOptions = &openai.StreamOptions{IncludeUsage: true}
	}
	for _, tool := range p.tools {
		function := openai.FunctionDefinition{Name: tool.Name, Description: tool.Description, Parameters: tool.Schema}
		request.Tools = append(request.Tools, openai.Tool{Type: openai.ToolTypeFunction, Function: &function})
	}
	// The library refuses some requests by the model's name, before it sends them.
	rules := openai.NewReasoningValidator()
	if c.completionTokens.Load() || errors.Is(rules.Validate(request), openai.ErrReasoningModelMaxTokensDeprecated) {
		request.MaxTokens, request.MaxCompletionTokens = 0, c.settings.MaxTokens //nolint:staticcheck // Many compatible servers know only max_tokens.
	}
	if errors.Is(rules.Validate(request), openai.ErrReasoningToolsRequireResponses) {
		plain := request
		plain.ReasoningEffort = openai.ReasoningEffortNone
		if rules.Validate(plain) == nil {
			return plain
		}
	}
	return request
}

func openAIMessages(p prompt) []openai.ChatCompletionMessage {
	var messages []openai.ChatCompletionMessage
	if p.system != "" {
		messages = append(messages, openai.ChatCompletionMessage{Role: openai.ChatMessageRoleSystem, Content: p.system})
	}
	// A result cannot hold images, so they go in a user message after the results.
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
			messages = append(messages, openai.ChatCompletionMessage{Role: openai.ChatMessageRoleTool, ToolCallID: result.CallID, Content: result.Text})
			if len(result.Images) > 0 {
				user.Text, user.Images = "[Images from the tool results above]", append(user.Images, result.Images...)
			}
		}
	}
	flush()
	return messages
}

func openAIUser(m Message) openai.ChatCompletionMessage {
	if len(m.Images) == 0 {
		return openai.ChatCompletionMessage{Role: openai.ChatMessageRoleUser, Content: m.Text}
	}
	var parts []openai.ChatMessagePart
	if m.Text != "" {
		parts = append(parts, openai.ChatMessagePart{Type: openai.ChatMessagePartTypeText, Text: m.Text})
	}
	for _, image := range m.Images {
		address := openai.ChatMessageImageURL{URL: "data:" + image.MediaType + ";base64," + image.base64()}
		parts = append(parts, openai.ChatMessagePart{Type: openai.ChatMessagePartTypeImageURL, ImageURL: &address})
	}
	return openai.ChatCompletionMessage{Role: openai.ChatMessageRoleUser, MultiContent: parts}
}

func openAIAssistant(e entry) openai.ChatCompletionMessage {
	message := openai.ChatCompletionMessage{Role: openai.ChatMessageRoleAssistant, Content: e.Text}
	for _, call := range e.Calls {
		function := openai.FunctionCall{Name: call.Name, Arguments: call.Arguments}
		message.ToolCalls = append(message.ToolCalls, openai.ToolCall{ID: call.ID, Type: openai.ToolTypeFunction, Function: function})
	}
	return message
}

// openAIAnswer gathers chunks.
type openAIAnswer struct {
	reply     Reply
	finished  bool
	reasoning strings.Builder
	// reasoningField is the name that this server gives its reasoning.
	reasoningField string
	calls          []*openAICall
	open           map[int]*openAICall
}

type openAICall struct {
	id, name  string
	arguments strings.Builder
	// extra is where Gemini signs a call. It refuses the next request without it.
	extra json.RawMessage
}

func (a *openAIAnswer) add(raw []byte, write func(string)) error {
	// The library notices an error only if it is the chunk's first field.
	if problem := gjson.GetBytes(raw, "error"); problem.Type != gjson.Null {
		return &failure{said: said(string(raw))}
	}
	var chunk openai.ChatCompletionStreamResponse
	if err := json.Unmarshal(raw, &chunk); err != nil {
		return err
	}
	if chunk.Usage != nil {
		a.reply.Usage = Usage{Input: int64(chunk.Usage.PromptTokens), Output: int64(chunk.Usage.CompletionTokens)}
	}
	for i, choice := range chunk.Choices {
		write(choice.Delta.Content + choice.Delta.Refusal)
		whole := gjson.GetBytes(raw, fmt.Sprintf("choices.%d.delta", i))
		a.addReasoning(whole)
		for j, delta := range choice.Delta.ToolCalls {
			call := a.addCall(delta)
			if extra := whole.Get(fmt.Sprintf("tool_calls.%d.extra_content", j)); extra.IsObject() {
				call.extra = json.RawMessage(extra.Raw)
			}
		}
		switch {
		case choice.FinishReason == openai.FinishReasonLength:
			a.reply.Stop = StopLength
		case choice.FinishReason == openai.FinishReasonContentFilter || choice.Delta.Refusal != "":
			a.reply.Stop = StopRefused
		}
		a.finished = a.finished || choice.FinishReason != ""
	}
	return nil
}

// addReasoning takes DeepSeek's name for it, or that of vLLM and Ollama. Some servers send the same text under both.
func (a *openAIAnswer) addReasoning(delta gjson.Result) {
	for _, field := range []string{reasoningContent, "reasoning"} {
		if text := delta.Get(field).Str; text != "" {
			a.reasoning.WriteString(text)
			a.reasoningField = field
			return
		}
	}
}

// addCall merges by index. Some servers give every call the same index or none,
// so a name with a new id, or with neither id nor index, also begins a call.
func (a *openAIAnswer) addCall(delta openai.ToolCall) *openAICall {
	index := 0
	if delta.Index != nil {
		index = *delta.Index
	}
	call := a.open[index]
	if call == nil || delta.Function.Name != "" && call.name != "" &&
		(delta.ID != "" && delta.ID != call.id || delta.ID == "" && delta.Index == nil) {
		call = &openAICall{id: delta.ID}
		a.open[index], a.calls = call, append(a.calls, call)
	}
	if call.name == "" {
		call.name = delta.Function.Name
	}
	call.arguments.WriteString(delta.Function.Arguments)
	return call
}

func (a *openAIAnswer) finish(s Settings) Reply {
	var thoughts []thought
	if a.reasoning.Len() > 0 {
		thoughts = append(thoughts, thought{Place: a.reasoningField, Text: a.reasoning.String()})
	}
	for i, call := range a.calls {
		// The calls of an answer that was cut short are dropped.
		if call.extra != nil && a.reply.Stop == StopDone {
			thoughts = append(thoughts, thought{Place: fmt.Sprintf("tool_calls.%d.extra_content", i), Raw: call.extra})
		}
		a.reply.Message.Calls = append(a.reply.Message.Calls, Call{ID: call.id, Name: call.name, Arguments: call.arguments.String()})
	}
	a.reply.Message.Opaque = s.seal(thoughts)
	return a.reply
}

const reasoningContent = "reasoning_content"

// withThoughts returns each thought in the place where the server sent it. The library's messages have no room for most of those.
type withThoughts struct {
	wire
	entries []entry
}

func (w withThoughts) Do(request *http.Request) (*http.Response, error) {
	if !slices.ContainsFunc(w.entries, entry.hasThoughts) {
		return w.wire.Do(request)
	}
	body, err := io.ReadAll(request.Body)
	if err == nil {
		body, err = w.insert(body)
	}
	if err != nil {
		return nil, err
	}
	amended, err := http.NewRequestWithContext(request.Context(), request.Method, request.URL.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	amended.Header = request.Header
	return w.wire.Do(amended)
}

// insert relies on each of the assistant's entries being one message of the body.
func (w withThoughts) insert(body []byte) (_ []byte, err error) {
	answers := slices.DeleteFunc(slices.Clone(w.entries), func(e entry) bool { return e.Role != RoleAssistant })
	var messages [][]byte
	for _, message := range gjson.GetBytes(body, "messages").Array() {
		encoded := []byte(message.Raw)
		if message.Get("role").Str == string(RoleAssistant) {
			for _, t := range answers[0].thoughts {
				if encoded, err = t.insert(encoded); err != nil {
					return nil, err
				}
			}
			answers = answers[1:]
		}
		messages = append(messages, encoded)
	}
	return sjson.SetRawBytes(body, "messages", slices.Concat([]byte("["), bytes.Join(messages, []byte(",")), []byte("]")))
}

func (t thought) insert(message []byte) ([]byte, error) {
	if t.Raw != nil {
		return sjson.SetRawBytes(message, t.Place, t.Raw)
	}
	return sjson.SetBytes(message, cmp.Or(t.Place, reasoningContent), t.Text)
}
