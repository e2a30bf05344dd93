package model

import (
	"regexp"
	"slices"
	"strings"
)

// Some chat templates end the prompt with <think>. Unless the server separates the reasoning, the answer then has only
// the closing tag. An ordinary answer can have that line too, and losing its start is worse than showing reasoning,
// so the text alone never decides.

const closingThinkTag = "</think>"

// opensThinking matches the names of models with such a template.
var opensThinking = regexp.MustCompile(`(?i)(^|[^a-z0-9])r1([^a-z0-9]|$)|qwq|think|reason|qwen-?3\.[5-9]|minimax-m|nemotron`)

// expectsUntaggedThinking reports whether a closing tag in the answer to p would end reasoning.
func (s Settings) expectsUntaggedThinking(p prompt) bool {
	if s.Provider != OpenAI || s.Reasoning == "none" || p.adapted.has(answersDirectly) || !opensThinking.MatchString(s.Model) {
		return false
	}
	return p.adapted.has(untaggedThinking) || !p.quotes(closingThinkTag)
}

// quotes reports whether the model was given the text by anyone but itself.
func (p prompt) quotes(text string) bool {
	has := func(m Message) bool { return m.Role != RoleAssistant && strings.Contains(m.Text, text) }
	return strings.Contains(p.system, text) ||
		slices.ContainsFunc(p.entries, func(e entry) bool { return has(e.Message) || slices.ContainsFunc(e.results, has) })
}

// dropUntaggedThinking drops the text before a closing tag on a line of its own, and returns what the answer shows about the server.
func (a *answer) dropUntaggedThinking() adaptations {
	text := a.text.String()
	before, after, found := strings.Cut("\n"+text+"\n", "\n"+closingThinkTag+"\n")
	switch {
	case a.text.reasoned:
	case found && !strings.Contains(before, "<think>") && strings.Count(before, "```")%2 == 0:
		a.text.replace(strings.TrimLeft(strings.TrimSuffix(after, "\n"), whitespace))
		return untaggedThinking
	case a.stop == StopDone && len(a.calls) == 0 && !blank(text) && !strings.Contains(text, closingThinkTag):
		return answersDirectly
	}
	return 0
}
