package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"strings"
)

type openAIChunk struct {
	Error   any
	Object  any // "error" if the chunk itself is one, as from older vLLM
	Choices []struct {
		Delta        openAIDelta
		FinishReason string `json:"finish_reason"`
		Error        json.RawMessage
	}
	Usage       *openAIUsage
	Fingerprint any `json:"system_fingerprint"`
}

type openAIUsage struct {
	Input   int64 `json:"prompt_tokens"`
	Output  int64 `json:"completion_tokens"`
	Details struct {
		Cached int64 `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	DeepSeekCached int64 `json:"prompt_cache_hit_tokens"`
}

type openAIDelta struct {
	Content          openAIContent
	Refusal          string
	ToolCalls        []openAICall                 `json:"tool_calls"`
	ReasoningContent *string                      `json:"reasoning_content"`
	Reasoning        any                          // ignored unless it is a string
	ReasoningDetails []map[string]json.RawMessage `json:"reasoning_details"`
}

// openAIContent is a string, or Mistral's list of thinking and text parts.
type openAIContent struct{ text, thinking string }

func (c *openAIContent) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &c.text)
	}
	var parts []struct {
		Type, Text string
		Thinking   []struct{ Text string }
	}
	err := unmarshalLeniently(data, &parts)
	var text, thinking strings.Builder
	for _, part := range parts {
		if part.Type == "text" {
			text.WriteString(part.Text)
		}
		for _, piece := range part.Thinking {
			thinking.WriteString(piece.Text)
		}
	}
	c.text, c.thinking = text.String(), thinking.String()
	return err
}

// openAIAnswer accumulates the chunks of one stream.
type openAIAnswer struct {
	*answer
	finished       bool // a finish reason has arrived
	reasoning      strings.Builder
	reasoningPlace string
	details        reasoningDetails
	partialCalls   []*partialCall
	byIndex        map[int]*partialCall
}

type partialCall struct {
	id, name     string
	arguments    strings.Builder
	extraContent json.RawMessage
}

func readOpenAI(stream *eventStream, into *answer) error {
	a := openAIAnswer{answer: into, byIndex: map[int]*partialCall{}}
	for {
		data, err := stream.nextData()
		if f, ok := errors.AsType[*failure](err); ok {
			return f
		}
		// After a finish reason, a broken stream loses only the usage.
		if string(data) == "[DONE]" || err != nil && a.finished {
			a.assemble()
			return nil
		}
		if err == nil {
			err = a.add(data)
		}
		if err != nil {
			return err
		}
	}
}

func (a *openAIAnswer) add(data []byte) error {
	var chunk openAIChunk
	err := json.Unmarshal(data, &chunk)
	if chunk.Error != nil || chunk.Object == "error" {
		return streamFailure(data)
	}
	if err != nil {
		return err
	}
	if u := chunk.Usage; u != nil {
		a.usage = Usage{Input: u.Input, Output: u.Output, Cached: cmp.Or(u.Details.Cached, u.DeepSeekCached)}
	}
	a.fromOllama = a.fromOllama || chunk.Fingerprint == "fp_ollama"
	for _, choice := range chunk.Choices {
		if jsonText(choice.Error) != "" {
			return streamFailure(choice.Error)
		}
		a.size.add(choice.Delta.Content.text, choice.Delta.Refusal)
		a.addReasoning(choice.Delta)
		a.text.write(choice.Delta.Content.text + choice.Delta.Refusal)
		a.details.add(choice.Delta.ReasoningDetails, &a.size)
		for _, fragment := range choice.Delta.ToolCalls {
			a.mergeCall(fragment)
		}
		if choice.Delta.Refusal != "" {
			a.stop = StopRefused
		}
		if reason := choice.FinishReason; reason != "" && reason != "null" { // some servers quote the null
			if err := a.finish(reason); err != nil {
				return err
			}
			a.finished = true
		}
	}
	return a.size.check()
}

// addReasoning reads only one of the fields, because some servers send the same text in two.
func (a *openAIAnswer) addReasoning(delta openAIDelta) {
	plain, _ := delta.Reasoning.(string)
	var text string
	switch {
	case delta.ReasoningContent != nil && *delta.ReasoningContent != "":
		text, a.reasoningPlace = *delta.ReasoningContent, placeReasoningContent
	case plain != "":
		text, a.reasoningPlace = plain, placeReasoning
	case delta.Content.thinking != "":
		text, a.reasoningPlace = delta.Content.thinking, placeContent
	case delta.ReasoningContent != nil && a.reasoningPlace == "":
		a.reasoningPlace = placeReasoningContent
	}
	a.size.add(text)
	a.reasoning.WriteString(text)
	a.text.reasoned = a.text.reasoned || text != "" || len(delta.ReasoningDetails) > 0
}

// mergeCall merges fragments by index. Some servers give every call the same index or none,
// so a second name also starts a new call if it has a new id, or neither id nor index.
func (a *openAIAnswer) mergeCall(fragment openAICall) {
	index := 0
	if fragment.Index != nil {
		index = *fragment.Index
	}
	call := a.byIndex[index]
	if call == nil || fragment.Function.Name != "" && call.name != "" &&
		(fragment.ID != "" && fragment.ID != call.id || fragment.ID == "" && fragment.Index == nil) {
		call = &partialCall{id: fragment.ID}
		a.byIndex[index], a.partialCalls = call, append(a.partialCalls, call)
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

// assemble leaves the layout empty, since a message of this API has no order.
func (a *openAIAnswer) assemble() {
	if a.details.seen {
		a.thoughts = append(a.thoughts, thought{Place: placeReasoningDetails, Raw: a.details.encode()})
	}
	// Where there are details, the plain text is a copy of them that lacks their signatures.
	if a.reasoningPlace != "" && (len(a.details.list) == 0 || a.reasoningPlace != placeReasoning) {
		a.thoughts = append(a.thoughts, thought{Place: a.reasoningPlace, Text: a.reasoning.String()})
	}
	for i, call := range a.partialCalls {
		// The calls of an answer that was cut short are dropped later, so their signatures are not kept.
		if call.extraContent != nil && a.stop == StopDone {
			a.thoughts = append(a.thoughts, thought{Place: placeOfCall(i), Raw: call.extraContent})
		}
		a.calls = append(a.calls, Call{ID: call.id, Name: call.name, Arguments: call.arguments.String()})
	}
}
