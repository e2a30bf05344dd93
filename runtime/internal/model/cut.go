package model

import (
	"fmt"
	"strings"
)

// Cut says what was left out of a request so that the model could take it.
type Cut struct {
	Turns   int    // how many of the oldest turns were left out
	Message bool   // the user's last message was shortened
	Results bool   // tool calls or their results were shortened or left out
	Images  bool   // pictures of the last turn were left out
	Advice  string // the context's size, where that came from, and what to raise
}

// String returns one sentence for operators, or "" if nothing was cut.
func (c Cut) String() string {
	var parts []string
	if c.Turns == 1 {
		parts = append(parts, "the oldest turn was left out")
	} else if c.Turns > 1 {
		parts = append(parts, fmt.Sprintf("the %d oldest turns were left out", c.Turns))
	}
	if c.Message {
		parts = append(parts, "the middle of the last message was left out")
	}
	if c.Results {
		parts = append(parts, "tool results were shortened")
	}
	if c.Images {
		parts = append(parts, "pictures were left out")
	}
	if len(parts) == 0 {
		return ""
	}
	sentence := parts[len(parts)-1]
	if len(parts) > 1 {
		sentence = strings.Join(parts[:len(parts)-1], ", ") + " and " + sentence
	}
	if c.Advice != "" {
		sentence += ": " + strings.ToLower(c.Advice[:1]) + strings.TrimSuffix(c.Advice[1:], ".")
	}
	return strings.ToUpper(sentence[:1]) + sentence[1:] + "."
}
