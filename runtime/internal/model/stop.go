package model

import (
	"fmt"
	"strings"
)

// finishes has the reasons that servers give for the end of an answer, on any of the APIs.
// An answer with calls is StopDone here, since some servers do not tell the two apart.
var finishes = map[string]Stop{
	"stop": StopDone, "end_turn": StopDone, "stop_sequence": StopDone, "eos": StopDone, "eos_token": StopDone, "complete": StopDone,
	"tool_calls": StopDone, "tool_call": StopDone, "tool_use": StopDone, "function_call": StopDone,

	"length": StopLength, "max_tokens": StopLength, "max_output_tokens": StopLength,

	"model_length": StopContext, "model_context_window_exceeded": StopContext,

	"content_filter": StopRefused, "refusal": StopRefused, "safety": StopRefused, "sensitive": StopRefused,
	"recitation": StopRefused, "prohibited_content": StopRefused,
}

// passingFinishes are failures of the server that another attempt may not meet.
var passingFinishes = []string{"error", "abort", "network_error", "insufficient_system_resource"}

// finish records why the answer ended. Any other reason is a failure, since the answer may not be whole.
func (a *answer) finish(reason string) error {
	name, _, _ := strings.Cut(strings.ToLower(reason), ":") // Gemini adds a detail after a colon
	stop, known := finishes[name]
	if !known {
		return &failure{finish: strings.ToLower(reason), text: fmt.Sprintf("the server ended the answer with the reason %q", reason)}
	} else if stop != StopDone {
		a.stop = stop
	}
	return nil
}

// correctStop uses the counts of tokens where a server's reason does not tell which limit an answer ran into.
func (a *answer) correctStop(provider Provider, p prompt) {
	input, output := int(a.usage.Input), int(a.usage.Output)
	switch {
	// llama.cpp's Responses API calls an answer completed even if it ran into the limit.
	case provider == OpenAIResponses && a.stop == StopDone && output == max(p.maxTokens, minOutputTokens):
		a.stop = StopLength
	// Local servers say "length" for a full context too.
	case a.stop == StopLength && output > 0 && output < p.maxTokens && input+output >= p.window.context-1:
		a.stop = StopContext
	}
}
