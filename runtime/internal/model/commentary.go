package model

import (
	"encoding/json"
	"slices"
	"strings"
)

// commentaryPhase labels a message of the Responses API that only says what the model is about to do.
const commentaryPhase = "commentary"

// setCommentaryAside takes commentary out of the text of a response that also has an answer.
// The API wants it back, so it is kept in its place as a thought.
func (a *responsesAnswer) setCommentaryAside() {
	whole := a.text.String()
	isCommentary := func(p part) bool { return p.Phase == commentaryPhase }
	isAnswer := func(p part) bool { return p.Kind == textPart && !isCommentary(p) && !blank(whole[p.Start:p.End]) }
	if !slices.ContainsFunc(a.layout, isCommentary) || !slices.ContainsFunc(a.layout, isAnswer) {
		return
	}
	var text strings.Builder
	var thoughts []thought
	reasoning, reasoned := a.thoughts, len(a.thoughts) > 0
	for i, p := range a.layout {
		if !reasoned {
			p.ID = "" // see responsesOutput
		}
		switch said := whole[p.Start:p.End]; {
		case p.Kind == thoughtPart:
			thoughts, reasoning = append(thoughts, reasoning[0]), reasoning[1:]
		case isCommentary(p):
			raw, _ := json.Marshal(responsesMessage(p, said)) // only strings
			thoughts, p = append(thoughts, thought{Raw: raw}), part{Kind: thoughtPart}
		case p.Kind == textPart:
			if text.Len() > 0 {
				text.WriteString("\n\n")
			}
			p.Start, p.End = text.Len(), text.Len()+len(said)
			text.WriteString(said)
		}
		a.layout[i] = p
	}
	a.thoughts = thoughts
	a.text.replace(text.String())
}
