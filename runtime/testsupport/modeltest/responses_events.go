package modeltest

import (
	"cmp"
	"fmt"
	"maps"
)

// responsesStream builds the events of one answer.
type responsesStream struct {
	server *Server
	events []event
	output []object
	// unfollowed is the encrypted content of a reasoning item that no item has followed yet.
	unfollowed string
}

func (responses) events(s *Server, r Request, step Step) []event {
	stream := &responsesStream{server: s, output: []object{}}
	response := object{"id": fmt.Sprint("resp_", s.serial), "object": "response", "model": s.Model, "status": "in_progress", "output": []object{}}
	stream.add("response.created", object{"response": maps.Clone(response)})
	parts := step.ordered()
	for i, part := range parts {
		if part.thinking != "" {
			stream.addReasoning(part.thinking, r.wantsReasoning)
		}
		if part.text != "" && len(step.calls) == 0 && i == len(parts)-1 {
			stream.addMessage(part.text, "final_answer")
		} else if part.text != "" {
			stream.addMessage(part.text, "commentary")
		}
		for _, call := range part.calls {
			stream.addCall(call)
		}
	}
	response["output"], response["status"] = stream.output, "completed"
	if reason := cmp.Or(step.finish, [...]string{"", "", "max_output_tokens", "content_filter"}[step.stop]); reason != "" {
		response["status"], response["incomplete_details"] = "incomplete", object{"reason": reason}
	}
	if input, output := usage(r, step); !s.quirks.NoUsage {
		response["usage"] = object{
			"input_tokens": input, "input_tokens_details": object{"cached_tokens": r.cached}, "output_tokens": output, "total_tokens": input + output,
		}
	}
	stream.add(fmt.Sprint("response.", response["status"]), object{"response": response})
	return stream.events
}

func (s *responsesStream) add(name string, data object) {
	data["type"], data["sequence_number"] = name, len(s.events)
	s.events = append(s.events, event{name: name, data: data, content: data["delta"] != nil})
}

// begin sends an item as it is before its content, and returns its id.
func (s *responsesStream) begin(prefix string, item object) string {
	id := fmt.Sprintf("%s_%d_%d", prefix, s.server.serial, len(s.output))
	if signed, ok := s.server.thoughts[s.unfollowed]; ok {
		signed.follower = id
		s.server.thoughts[s.unfollowed], s.unfollowed = signed, ""
	}
	item["id"] = id
	s.add("response.output_item.added", object{"output_index": len(s.output), "item": maps.Clone(item)})
	return id
}

func (s *responsesStream) end(item object) {
	s.add("response.output_item.done", object{"output_index": len(s.output), "item": item})
	s.output = append(s.output, item)
}

func (s *responsesStream) addReasoning(thinking string, encrypted bool) {
	item := object{"type": "reasoning", "summary": []object{}}
	if encrypted {
		item["encrypted_content"] = "unfinished"
	}
	if id := s.begin("rs", item); encrypted {
		s.unfollowed = "encrypted-" + id
		s.server.thoughts[s.unfollowed], item["encrypted_content"] = signedThought{text: thinking, id: id, follower: "none"}, s.unfollowed
	}
	s.end(item)
}

func (s *responsesStream) addMessage(text, phase string) {
	item := object{"type": "message", "role": "assistant", "phase": phase, "status": "in_progress", "content": []object{}}
	id := s.begin("msg", item)
	add := func(name string, data object) {
		data["item_id"], data["output_index"], data["content_index"] = id, len(s.output), 0
		s.add(name, data)
	}
	content := func(text string) object {
		return object{"type": "output_text", "text": text, "annotations": []object{}}
	}
	add("response.content_part.added", object{"part": content("")})
	for _, piece := range pieces(text) {
		add("response.output_text.delta", object{"delta": piece, "logprobs": []object{}})
	}
	add("response.output_text.done", object{"text": text, "logprobs": []object{}})
	add("response.content_part.done", object{"part": content(text)})
	s.server.phases[id], item["status"], item["content"] = phase, "completed", []object{content(text)}
	s.end(item)
}

func (s *responsesStream) addCall(call ToolCall) {
	item := object{
		"type": "function_call", "call_id": fmt.Sprintf("call_%d_%d", s.server.serial, len(s.output)), "name": call.Name, "arguments": "", "status": "in_progress",
	}
	id := s.begin("fc", item)
	for _, piece := range pieces(call.Arguments) {
		s.add("response.function_call_arguments.delta", object{"item_id": id, "output_index": len(s.output), "delta": piece})
	}
	s.add("response.function_call_arguments.done", object{"item_id": id, "output_index": len(s.output), "arguments": call.Arguments})
	item["status"], item["arguments"] = "completed", call.Arguments
	s.end(item)
}
