package modeltest

import (
	"fmt"
	"net/http"
)

// Product names a real server or service.
type Product string

// The products that a server can be like. All but the first four need the provider "openai" or, for Azure, "openai-responses".
const (
	Ollama     Product = "ollama"     // cuts a long request in silence, and tells its size only while the model is loaded
	VLLM       Product = "vllm"       // refuses a prompt and max_tokens that together pass its size
	LlamaCpp   Product = "llama.cpp"  // refuses a prompt that passes its size
	LMStudio   Product = "lmstudio"   // the same, and tells its size only while the model is loaded
	DeepSeek   Product = "deepseek"   // every answer must come back with its reasoning_content, even an empty one
	Mistral    Product = "mistral"    // content is a list of parts; strict about call ids, the order of roles and unknown fields
	OpenRouter Product = "openrouter" // signed reasoning_details; the provider's error is in metadata.raw
	Azure      Product = "azure"      // addresses under /openai, and the key in api-key
)

// Quirks are ways in which real servers differ. The refusals that they cause
// do not fail the test, since a client has no other way to learn of them.
type Quirks struct {
	Like            Product
	Context         int    // the context size in tokens of four bytes, which is told as the product tells it; 0 is no limit
	HidesContext    bool   // only a request that is too long shows the size, as behind a gateway
	Unloaded        bool   // the model is loaded by the first request
	MaxRequestBytes int    // a larger request is too long for the context; 0 is no limit
	Workspace       string // the header anthropic-workspace-id must have this value
	NoImages        bool   // the model rejects images
	NoUsage         bool   // token counts are left out
	AlwaysReasons   bool   // reasoning cannot be turned off

	ThinkingBudget   bool // Anthropic: an older model, which takes budget_tokens and no effort
	NoAutomaticCache bool // Anthropic: cache_control is unknown at the top level

	CompletionTokens      bool // OpenAI: max_completion_tokens is required
	NoStreamOptions       bool // OpenAI: stream_options is unknown
	SignedCalls           bool // OpenAI: a step's first call carries a signature that must come back, as with Gemini
	PlainReasoning        bool // OpenAI: thinking is sent and read as reasoning, not reasoning_content, as with vLLM and Ollama
	ThinkTags             bool // OpenAI: thinking is in the content, between <think> tags, and each character is a chunk
	Sloppy                bool // OpenAI: calls have no id or index, and finish with "stop"
	ToolsWithoutReasoning bool // OpenAI: tools need reasoning_effort "none"; with AlwaysReasons, they need the Responses API

	NoReasoning bool // Responses: the model does not reason, and refuses to be asked for it
}

func (q Quirks) plainReasoning() bool { return q.PlainReasoning || q.Like == Ollama || q.Like == VLLM }

// applyQuirks does what is the same on every API.
func (s *Server) applyQuirks(r *Request) error {
	switch q := s.quirks; {
	case q.Workspace != "" && r.Header.Get("Anthropic-Workspace-Id") != q.Workspace:
		return quirk("", fmt.Sprintf("anthropic-workspace-id: %q is not a workspace of this key", r.Header.Get("Anthropic-Workspace-Id")))
	case q.NoImages && r.hasImages():
		return quirk("", "This model does not support image input.")
	case q.MaxRequestBytes > 0 && len(r.Body) > q.MaxRequestBytes:
		return s.tooLong(r, q.MaxRequestBytes/4)
	case q.Context == 0:
	case q.Like == Ollama:
		r.truncate(q.Context)
	case r.tokens > q.Context, q.Like == VLLM && r.tokens+r.MaxTokens > q.Context:
		return s.tooLong(r, q.Context)
	}
	return nil
}

// tooLong words the refusal as each product does.
func (s *Server) tooLong(r *Request, size int) error {
	switch {
	case s.quirks.Like == VLLM:
		return quirk("", fmt.Sprintf("'max_tokens' or 'max_completion_tokens' is too large: %d. "+
			"This model's maximum context length is %d tokens and your request has %d input tokens.", r.MaxTokens, size, r.tokens))
	case s.quirks.Like == LlamaCpp:
		return &rejection{
			status: http.StatusBadRequest, message: "the request exceeds the available context size, try increasing it", fromQuirk: true,
			more: object{"type": "exceed_context_size_error", "code": http.StatusBadRequest, "n_prompt_tokens": r.tokens, "n_ctx": size},
		}
	case s.quirks.Like == LMStudio:
		return quirk("", fmt.Sprintf("The model is loaded with context length of only %d tokens, which is not enough.", size))
	case s.api == anthropic{}:
		return quirk("", fmt.Sprintf("prompt is too long: %d tokens > %d maximum", r.tokens, size))
	case s.api == responses{}:
		return quirk("context_length_exceeded", "Your input exceeds the context window of this model.")
	}
	return quirk("context_length_exceeded", fmt.Sprintf("This model's maximum context length is %d tokens.", size))
}

// truncate counts the prompt as Ollama does. It drops the oldest messages, and if the
// last one alone is too long, it keeps four tokens and the last half of the context.
func (r *Request) truncate(size int) {
	r.Truncated = r.tokens > size
	for i := 0; r.tokens > size && i < len(r.Messages)-1; i++ {
		r.tokens -= r.Messages[i].bytes() / 4
	}
	if r.tokens > size {
		r.tokens = size - (size-4)/2
	}
}

func (m Message) bytes() int {
	size := len(m.Role) + len(m.Text) + len(m.Thinking) + len(m.CallID)
	for _, call := range m.Calls {
		size += len(call.ID) + len(call.Name) + len(call.Arguments)
	}
	return size
}

// errorBody hides the error of a provider behind OpenRouter, as OpenRouter does.
func (s *Server) errorBody(f *rejection) object {
	s.mu.Lock()
	defer s.mu.Unlock()
	body := s.api.failure(f)
	if s.quirks.Like != OpenRouter || f.status == http.StatusUnauthorized {
		return body
	}
	metadata := object{"provider_name": "Scripted", "raw": canonical(body)}
	return object{"error": object{"code": f.status, "message": "Provider returned error", "metadata": metadata}}
}
