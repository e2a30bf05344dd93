package modeltest

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// reasoningDetail is an entry of OpenRouter's reasoning_details.
type reasoningDetail struct{ Type, Text, Signature, Format string }

const detailFormat = "anthropic-claude-v1"

var mistralCallID = regexp.MustCompile(`^[a-zA-Z0-9]{9}$`)

// checkExtensions checks what products add to Chat Completions, and that no other server is sent it.
func (s *Server) checkExtensions(wire openAIRequest) error {
	like := s.quirks.Like
	if wire.Cache != nil && (like != OpenRouter || !strings.HasPrefix(s.Model, "anthropic/")) {
		return errors.New("unrecognized request argument supplied: cache_control")
	}
	for i, m := range wire.Messages {
		switch {
		case like == DeepSeek && m.Role == "assistant" && len(wire.Tools) > 0 && m.ReasoningContent == nil:
			return quirk("", "The `reasoning_content` in the thinking mode must be passed back to the API.")
		case like == Mistral && (m.ReasoningContent != nil || m.Reasoning != ""):
			return quirk("", "reasoning_content: Extra inputs are not permitted")
		case like == Mistral && m.Role == "user" && i > 0 && wire.Messages[i-1].Role == "tool":
			return quirk("", "Unexpected role 'user' after role 'tool'")
		case like != Mistral && len(m.Content) > 0 && m.Content[0].Type == "thinking", like != OpenRouter && m.Details != nil:
			return fmt.Errorf("messages.%d has another server's reasoning", i)
		case like == OpenRouter && m.Reasoning != "" && len(m.Details) == 0:
			return errors.New("invalid `signature` in `thinking` block")
		}
		for _, call := range m.Calls {
			if like == Mistral && !mistralCallID.MatchString(call.ID) {
				return quirk("", fmt.Sprintf("Tool call id was %s but must be a-z, A-Z, 0-9, with a length of 9.", call.ID))
			}
		}
		for _, detail := range m.Details {
			if signed, ok := s.thoughts[detail.Signature]; !ok || signed.text != detail.Text || detail.Format != detailFormat {
				return errors.New("invalid `signature` in `thinking` block")
			}
		}
	}
	return nil
}

// textDeltas returns a step's thinking and text, in the fields that the product uses.
func (s *Server) textDeltas(step Step) (deltas []object) {
	q := s.quirks
	if q.ThinkTags && step.thinking != "" {
		for _, character := range "<think>\n" + step.thinking + "\n</think>\n\n" + step.text {
			deltas = append(deltas, object{"content": string(character)})
		}
		return deltas
	}
	detail := func(field, value string) []object {
		return []object{{"type": "reasoning.text", "format": detailFormat, "index": 0, field: value}}
	}
	if q.Like == DeepSeek {
		deltas = append(deltas, object{"content": nil, "reasoning_content": ""})
	}
	for _, piece := range pieces(step.thinking) {
		switch {
		case q.Like == Mistral:
			deltas = append(deltas, object{"content": []object{{"type": "thinking", "thinking": []object{{"type": "text", "text": piece}}}}})
		case q.Like == OpenRouter:
			deltas = append(deltas, object{"content": "", "reasoning": piece, "reasoning_details": detail("text", piece)})
		case q.plainReasoning():
			deltas = append(deltas, object{"reasoning": piece})
		default:
			deltas = append(deltas, object{"reasoning_content": piece})
		}
	}
	if q.Like == OpenRouter && step.thinking != "" {
		signature := fmt.Sprint("signature-", s.serial)
		s.thoughts[signature] = signedThought{text: step.thinking}
		deltas = append(deltas, object{"content": "", "reasoning_details": detail("signature", signature)})
	}
	for i, piece := range pieces(step.text) {
		if q.Like == Mistral && i == 0 { // the later pieces are plain strings
			deltas = append(deltas, object{"content": []object{{"type": "text", "text": piece}}})
		} else {
			deltas = append(deltas, object{"content": piece})
		}
	}
	return deltas
}
