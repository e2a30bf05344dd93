package model

import (
	"net/http"
)

// adaptations is a set of ways in which a server differs from its API's default. They are learned from the
// server's errors, since a list of model names is out of date with the next model.
type adaptations uint

const (
	completionTokens      adaptations = 1 << iota // Chat Completions: the limit is named max_completion_tokens
	noStreamOptions                               // Chat Completions: stream_options is unknown
	toolsWithoutReasoning                         // Chat Completions: tools need reasoning_effort "none"
	reasoningRequired                             // every answer must come back with reasoning, as with DeepSeek
	noReasoningReplay                             // the server sends reasoning, but does not take it back
	shortCallIDs                                  // Mistral: a call's id is nine letters or digits
	answerAfterResults                            // Mistral: a user's message cannot follow a tool's result
	untaggedThinking                              // answers begin with reasoning that has only a closing tag
	answersDirectly                               // answers begin with no reasoning, whatever the model's name suggests
	noAutomaticCache                              // cache_control is unknown at the top level
	noCache                                       // cache_control is unknown everywhere
	thinkingBudget                                // Anthropic: the model takes a budget of tokens in place of an effort
	noEncryptedReasoning                          // Responses: the model has no reasoning to include
	noVision
)

func (a adaptations) has(adaptation adaptations) bool { return a&adaptation != 0 }

// adaptationFor returns an adaptation that the failure asks for and the prompt lacks, or zero.
func adaptationFor(f *failure, s Settings, sent prompt) adaptations {
	if f.tooLong() {
		return 0
	}
	rejected, chat := f.rejected(), f.rejected() && s.Provider == OpenAI
	unknownField := f.mentions("unsupported", "not permitted", "not allowed", "unrecognized", "unknown")
	for _, rule := range []struct {
		adaptation adaptations
		applies    bool
	}{
		{completionTokens, chat && f.mentions("max_completion_tokens") && f.mentions("support", "instead")},
		{noStreamOptions, chat && f.mentions("stream_options", "include_usage")},
		{toolsWithoutReasoning, chat && s.Reasoning == "" && len(sent.tools) > 0 && f.mentions("tools with reasoning_effort")},
		{reasoningRequired, f.rejectsThoughts() && f.mentions("must be passed back", "reasoning_content is missing", "missing `reasoning_content`")},
		{noReasoningReplay, chat && f.rejectsThoughts() && f.mentions("reasoning") && unknownField && sent.hasThoughts()},
		{shortCallIDs, chat && f.mentions("with a length of 9")},
		{answerAfterResults, chat && f.mentions("role 'user' after role 'tool'")},
		{noAutomaticCache, rejected && f.mentions("cache_control")},
		{noCache, rejected && f.mentions("cache_control")},
		{thinkingBudget, rejected && s.Provider == Anthropic && s.Reasoning != "" && s.Reasoning != "none" &&
			f.mentions("adaptive thinking is not supported", "tag 'adaptive'", "support the effort parameter")},
		{noEncryptedReasoning, rejected && s.Provider == OpenAIResponses && f.mentions("encrypted content is not supported", "reasoning.encrypted_content")},
		{noVision, f.rejectsImages() && f.mentions("support image input", "image input is not supported", "not a multimodal model") &&
			sent.hasImages()},
	} {
		if rule.applies && !sent.adapted.has(rule.adaptation) {
			return rule.adaptation
		}
	}
	return 0
}

// neededAPI returns the other one of OpenAI's APIs, if the failure shows that the model needs it.
func (c *Client) neededAPI(f *failure, sent prompt) Provider {
	missing := f.status == http.StatusNotFound || f.status == http.StatusMethodNotAllowed || f.status == http.StatusNotImplemented
	switch provider := c.settings.Provider; {
	case !f.rejected() && !missing:
	case provider == OpenAI && f.mentions("v1/responses", "responses api", "tools with reasoning_effort", "not a chat model", "chatcompletion operation does not work"),
		provider == OpenAI && sent.adapted.has(toolsWithoutReasoning) && f.rejectsEffort():
		return OpenAIResponses
	case provider == OpenAIResponses && f.mentions("not supported with the responses api", "only supported in v1/chat/completions"),
		// The address is right if it lists models, so it is the endpoint that is missing.
		provider == OpenAIResponses && missing && !f.mentions("model", "item") && c.memory.recall().listsModels:
		return OpenAI
	}
	return ""
}
