package model

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Provider names an API.
type Provider string

// The APIs. OpenAI is Chat Completions, and stands for every server that is compatible with it.
const (
	Anthropic       Provider = "anthropic"
	OpenAI          Provider = "openai"
	OpenAIResponses Provider = "openai-responses"
)

// Efforts are the values of Settings.Reasoning, from the least to the most. Few models take all of them.
var Efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

const (
	defaultMaxTokens     = 8192
	defaultContextTokens = 128_000
	minContextTokens     = 2048
	maxContextTokens     = 10_000_000
	minPromptTokens      = 1024
	maxSettingBytes      = 8192
)

// Settings say which model to ask.
type Settings struct {
	Provider      Provider
	BaseURL       string // default: the provider's own service
	Model         string
	Key           string            // optional for OpenAI's APIs, as local servers have none
	KeyErr        error             // why the saved key cannot be read, which fails every request
	Headers       map[string]string // sent with every request; the values are secrets
	Reasoning     string            // one of Efforts; default: the provider's own
	MaxTokens     int               // of one answer; default 8,192, or a quarter of the context if that is less
	ContextTokens int               // of a request and its answer together; default: what the server tells, or 128,000
}

// Normalize trims and checks the settings, and fills in the address. It leaves a size of zero as it is, since
// the server may tell it. Its errors are faults that name the field. Normalizing twice changes nothing.
func (s Settings) Normalize() (Settings, error) {
	if s.KeyErr != nil {
		return s, s.KeyErr
	}
	s.Provider = Provider(strings.ToLower(strings.TrimSpace(string(s.Provider))))
	s.Model, s.Key = strings.TrimSpace(s.Model), trimKey(s.Key)
	s.Reasoning = strings.ToLower(strings.TrimSpace(s.Reasoning))
	err := s.check()
	if err == nil {
		s.BaseURL, err = baseURL(endpointOf[s.Provider], s.BaseURL)
	}
	if err == nil {
		s.Headers, err = s.service().checkedHeaders()
	}
	if err != nil {
		return Settings{}, err
	}
	return s, nil
}

func (s Settings) check() error {
	sizes := s.WithDefaults()
	switch {
	case endpointOf[s.Provider] == "":
		return fault.Request("provider",
			`The provider must be "anthropic", "openai" or "openai-responses". Use "openai" for Ollama, vLLM and other compatible servers.`)
	case s.Model != "" && s.Key == "" && s.Provider == Anthropic:
		return fault.Request("key", "Anthropic needs an API key.")
	case s.Reasoning != "" && !slices.Contains(Efforts, s.Reasoning):
		return fault.Request("reasoning", "reasoning must be one of %s, or empty for the provider's default.", strings.Join(Efforts, ", "))
	case sizes.ContextTokens < minContextTokens || sizes.ContextTokens > maxContextTokens:
		return fault.Request("context_tokens", "context_tokens must be between %d and %d.", minContextTokens, maxContextTokens)
	case sizes.MaxTokens < 1 || sizes.MaxTokens > sizes.ContextTokens-minPromptTokens:
		return fault.Request("max_tokens",
			"max_tokens must be between 1 and %d, to leave room in the context for the question.", sizes.ContextTokens-minPromptTokens)
	}
	return cmp.Or(checkModelName(s.Model), checkKey(s.Key))
}

func checkModelName(name string) error {
	if name == "" {
		return fault.Request("model", "Give the name of the model, as the provider spells it.")
	} else if len(name) > maxSettingBytes || strings.ContainsFunc(name, unicode.IsControl) {
		return fault.Request("model", "The model's name must be one line of at most %d bytes.", maxSettingBytes)
	}
	return nil
}

// Secrets returns the key, the values of the headers that are not descriptive, and the credentials inside those values.
func (s Settings) Secrets() []string { return s.service().secrets() }

func (s Settings) service() service {
	return service{baseURL: s.BaseURL, key: s.Key, headers: s.Headers, anthropic: s.Provider == Anthropic}
}

// WithDefaults fills in the sizes that apply if the server tells none.
func (s Settings) WithDefaults() Settings {
	s.ContextTokens = cmp.Or(s.ContextTokens, defaultContextTokens)
	s.MaxTokens = cmp.Or(s.MaxTokens, min(defaultMaxTokens, s.ContextTokens/4))
	return s
}

// WithoutDefaults returns normalized settings with each value left out that Normalize or WithDefaults would fill in.
func (s Settings) WithoutDefaults() Settings {
	if address, _ := baseURL(endpointOf[s.Provider], ""); s.BaseURL == address {
		s.BaseURL = ""
	}
	if s.MaxTokens == min(defaultMaxTokens, s.ContextTokens/4) {
		s.MaxTokens = 0
	}
	if s.ContextTokens == defaultContextTokens {
		s.ContextTokens = 0
	}
	return s
}
