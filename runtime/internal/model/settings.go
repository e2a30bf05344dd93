package model

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Provider names an API.
type Provider string

// The APIs. OpenAI stands for every server that is compatible with it.
const (
	Anthropic Provider = "anthropic"
	OpenAI    Provider = "openai"
)

const (
	defaultMaxTokens     = 8192
	defaultContextTokens = 128_000
	minContextTokens     = 2048
	maxContextTokens     = 10_000_000
	minPromptTokens      = 1024
	maxSettingBytes      = 8192

	chatPath = "/chat/completions"
)

// Settings say which model to ask.
type Settings struct {
	Provider      Provider
	BaseURL       string // default: the provider's own service
	Model         string
	Key           string // optional for OpenAI, as local servers have none
	KeyErr        error  // why the saved key cannot be read, which fails every request
	MaxTokens     int    // of one answer; default 8,192, or a quarter of the context if that is less
	ContextTokens int    // of a request and its answer together; default 128,000
}

// Normalize trims and checks the settings, and fills in defaults. Its errors are
// faults that name the field. Normalizing twice changes nothing.
func (s Settings) Normalize() (Settings, error) {
	if s.KeyErr != nil {
		return s, s.KeyErr
	}
	s.Provider = Provider(strings.ToLower(strings.TrimSpace(string(s.Provider))))
	s.Model = strings.TrimSpace(s.Model)
	s.Key = strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(s.Key), "Bearer "))
	s.ContextTokens = cmp.Or(s.ContextTokens, defaultContextTokens)
	s.MaxTokens = cmp.Or(s.MaxTokens, min(defaultMaxTokens, s.ContextTokens/4))
	var err error
	switch {
	case s.Provider != Anthropic && s.Provider != OpenAI:
		err = fault.Request("provider", `The provider must be "anthropic" or "openai". Use "openai" for Ollama, vLLM and other compatible servers.`)
	case s.Model == "":
		err = fault.Request("model", "Give the name of the model, as the provider spells it.")
	case len(s.Model) > maxSettingBytes || strings.ContainsFunc(s.Model, unicode.IsControl):
		err = fault.Request("model", "The model's name must be one line of at most %d bytes.", maxSettingBytes)
	case s.Key == "" && s.Provider == Anthropic:
		err = fault.Request("key", "Anthropic needs an API key.")
	case len(s.Key) > maxSettingBytes || strings.ContainsFunc(s.Key, func(r rune) bool { return r <= ' ' || r > '~' }):
		err = fault.Request("key", "The key must be at most %d ASCII characters, with no spaces or line breaks. Copy it again.", maxSettingBytes)
	case s.ContextTokens < minContextTokens || s.ContextTokens > maxContextTokens:
		err = fault.Request("context_tokens", "context_tokens must be between %d and %d.", minContextTokens, maxContextTokens)
	case s.MaxTokens < 1 || s.MaxTokens > s.ContextTokens-minPromptTokens:
		err = fault.Request("max_tokens", "max_tokens must be between 1 and %d, to leave room in the context for the question.", s.ContextTokens-minPromptTokens)
	default:
		s.BaseURL, err = baseURL(s.Provider, strings.TrimSpace(s.BaseURL))
	}
	if err != nil {
		return Settings{}, err
	}
	return s, nil
}

// WithoutDefaults returns normalized settings with each value left out that Normalize would fill in.
func (s Settings) WithoutDefaults() Settings {
	if address, _ := baseURL(s.Provider, ""); s.BaseURL == address {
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

var (
	versioned       = regexp.MustCompile(`/v\d[a-z0-9]*(/|$)`)
	anthropicSuffix = regexp.MustCompile(`(/+v1(/messages)?)+$`)
)

// baseURL normalizes a pasted address. Its errors never quote the address, since it may contain a key.
func baseURL(provider Provider, pasted string) (string, error) {
	if pasted == "" && provider == Anthropic {
		return "https://api.anthropic.com", nil
	}
	u, err := url.Parse(cmp.Or(pasted, "https://api.openai.com"))
	switch {
	case len(pasted) > maxSettingBytes:
		return "", fault.Request("base_url", "The address must be at most %d bytes.", maxSettingBytes)
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return "", fault.Request("base_url", "The address must start with https:// or http:// and name a host, such as http://localhost:11434.")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return "", fault.Request("base_url", "The address cannot hold a user, a password, a query or a fragment. The key has its own field.")
	}
	path := strings.TrimRight(u.EscapedPath(), "/")
	base, isEndpoint := strings.CutSuffix(path, chatPath)
	switch {
	case provider == Anthropic && isEndpoint, provider == OpenAI && strings.HasSuffix(path, "/v1/messages"):
		return "", fault.Request("base_url", "This address belongs to the other API. Change the provider or the address.")
	case provider == Anthropic:
		path = anthropicSuffix.ReplaceAllString(path, "")
	case versioned.MatchString(base):
		path = base
	case !isEndpoint: // An endpoint with no version keeps chatPath, or the next Normalize would add /v1.
		path += "/v1"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host}).String() + path, nil
}
