package modeltest

import (
	"encoding/json"
	"fmt"
	"net/http"
)

func (openAI) failure(f *rejection) object {
	body := object{"message": f.message, "type": "invalid_request_error", "param": nil, "code": nil}
	if f.status >= http.StatusInternalServerError {
		body["type"] = "server_error"
	}
	if f.code != "" {
		body["code"] = f.code
	}
	return object{"error": body}
}

func (openAI) events(s *Server, r Request, step Step) []event {
	chunk := func(choices ...object) object {
		return object{
			"id": fmt.Sprint("chatcmpl-", s.serial), "object": "chat.completion.chunk", "model": s.Model,
			"choices": append([]object{}, choices...),
		}
	}
	events := []event{{data: chunk(object{"index": 0, "delta": object{"role": "assistant", "content": nil}})}}
	add := func(delta object) {
		events = append(events, event{data: chunk(object{"index": 0, "delta": delta, "finish_reason": nil}), content: true})
	}
	reasoning := "reasoning_content"
	if s.quirks.PlainReasoning {
		reasoning = "reasoning"
	}
	for _, piece := range pieces(step.thinking) {
		add(object{reasoning: piece})
	}
	for _, piece := range pieces(step.text) {
		add(object{"content": piece})
	}
	for _, call := range callDeltas(s, step.calls) {
		add(object{"tool_calls": []object{call}})
	}
	finish := [...]string{"stop", "tool_calls", "length", "content_filter"}[step.stop]
	if s.quirks.Sloppy && step.stop == stopTools {
		finish = "stop"
	}
	events = append(events, event{data: chunk(object{"index": 0, "delta": object{}, "finish_reason": finish})})
	if input, output := usage(r, step); r.wantsUsage && !s.quirks.NoUsage {
		last := chunk()
		last["usage"] = object{"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output}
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
