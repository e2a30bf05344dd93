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
	"model_length": StopLength, "model_context_window_exceeded": StopLength,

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
