package model

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Error says why a model gave no answer.
type Error struct {
	Message string // a fixed sentence, with nothing from the server or the settings
	Detail  string // for operators: what the server said, without secrets; it may hold the address
	// Needs is the other one of OpenAI's APIs, if the failure shows that the model needs it.
	Needs Provider
	// OfService is true if the failure is about the address, the key or the account, so that Detail does not quote the request.
	OfService bool
}

func (e *Error) Error() string { return e.Message }

// failure is what went wrong with one attempt.
type failure struct {
	status      int // the HTTP status; zero if there was no response, or an error in the stream stands for none
	inStream    bool
	text        string // the server's error type, code and message
	finish      string // a finish reason that is not a known good one
	cause       error
	unreachable bool
	retryAfter  time.Duration
	shouldRetry string // the X-Should-Retry header
}

func (f *failure) Error() string { return "the model request failed" }

func failureOf(response *http.Response, body []byte) *failure {
	if f := streamFailure(body); response.StatusCode == http.StatusOK && f.status != 0 {
		return f
	}
	return &failure{
		status: response.StatusCode, text: errorText(body),
		retryAfter: retryAfter(response.Header), shouldRetry: response.Header.Get("X-Should-Retry"),
	}
}

// errorFields returns the fields of an error, which servers put under "error" or at the top level.
func errorFields(body []byte) map[string]json.RawMessage {
	var fields, nested map[string]json.RawMessage
	if json.Unmarshal(body, &fields) == nil && json.Unmarshal(fields["error"], &nested) == nil && nested != nil {
		return nested
	}
	return fields
}

// errorText extracts the type, code and message from an error body. Any other body is returned whole.
func errorText(body []byte) string {
	fields := errorFields(body)
	var parts []string
	for _, name := range []string{"type", "code", "message", "error", "detail"} {
		parts = append(parts, jsonText(fields[name]))
	}
	if size := fields["n_ctx"]; size != nil { // llama.cpp's message may not have the size
		parts = append(parts, "n_ctx="+string(size))
	}
	// OpenRouter's own message only says that a provider failed. The provider's error is in the metadata.
	var metadata map[string]json.RawMessage
	if json.Unmarshal(fields["metadata"], &metadata) == nil {
		parts = append(parts, jsonText(metadata["provider_name"]), jsonText(metadata["raw"]), jsonText(metadata["reasons"]))
	}
	return cmp.Or(strings.Join(slices.DeleteFunc(parts, blank), ": "), string(body))
}

// jsonText returns a JSON string's value, and any other JSON as it is.
func jsonText(raw json.RawMessage) (text string) {
	if json.Unmarshal(raw, &text) != nil {
		return string(raw)
	}
	return text
}

func (f *failure) mentions(phrases ...string) bool {
	text := strings.ToLower(f.text)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

func (f *failure) rejected() bool {
	return f.status == http.StatusBadRequest || f.status == http.StatusUnprocessableEntity || f.status == 0 && f.mentions("invalid_request_error")
}

func (f *failure) tooLong() bool {
	return f.status == http.StatusRequestEntityTooLarge || f.status != http.StatusTooManyRequests && f.mentions(
		"prompt is too long", "input is too long", "context_length", "context length", "context window",
		"context size", "context limit", "maximum model length", "maximum prompt length", "max_model_len", "input token count")
}

// rejectsImages covers status 500 too, which local servers return for a model without vision.
func (f *failure) rejectsImages() bool {
	return f.status != 0 && f.status != http.StatusTooManyRequests && f.mentions("image", "multimodal", " vision")
}

func (f *failure) rejectsEffort() bool {
	return f.rejected() && f.mentions("reasoning_effort", "reasoning.effort", "reasoning effort", "reasoning value", "effort parameter", "effort level",
		"output_config", "thinking.type", "adaptive thinking", "budget_tokens", "does not support thinking", "is not supported with the '")
}

func (f *failure) rejectsThoughts() bool {
	return f.rejected() && !f.rejectsEffort() && f.mentions("thinking", "reasoning", "extra_content", "encrypted", "thought signature")
}

// explain returns the message for the chat, and whether a retry may help.
func (f *failure) explain() (message string, transient bool) {
	message, transient = f.diagnose()
	if advice, err := strconv.ParseBool(f.shouldRetry); err == nil {
		transient = advice
	}
	return message, transient
}

func (f *failure) diagnose() (string, bool) {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](f.cause)
	switch {
	case f.finish != "":
		return "The model stopped without finishing its answer.", slices.Contains(passingFinishes, f.finish)
	case errors.Is(f.cause, errEmpty):
		return "The model gave an empty answer. Please try again.", false
	case f.status == http.StatusPaymentRequired || f.mentions("insufficient_quota", "billing_error", "credit balance", "usage limits"):
		return "The model account is out of quota or credit. An operator needs to check its billing.", false
	case f.status == http.StatusUnauthorized || f.mentions("authentication_error", "invalid_api_key", "api key not valid"):
		return "The model service did not accept the API key. An operator needs to check the model settings.", false
	case f.status == http.StatusForbidden:
		return "The model service denied access. An operator needs to check what the API key may use.", false
	case f.tooLong():
		return "The conversation is too long for the model, even when shortened.", false
	case f.rejected() && f.mentions("support tools", "tool choice", "tool calling"), f.mentions("support tool use", "requires --jinja"):
		return "The chosen model cannot use tools here. An operator needs to choose another.", false
	case f.mentions("model_not_found", "invalid model", "not a valid model") || f.status == http.StatusNotFound && f.mentions("model"):
		return "The model service does not know the chosen model. An operator needs to check its name.", false
	case f.status >= 300 && f.status < 400:
		return "The model's address redirects elsewhere. An operator needs to enter the final address.", false
	case f.status == http.StatusNotFound || f.status == http.StatusMethodNotAllowed || f.status >= 200 && f.status < 300:
		return "The model's address does not answer like a model service. An operator needs to check it.", false
	case f.status == http.StatusTooManyRequests || f.mentions("rate_limit"):
		return "The model is getting too many requests. Please try again in a little while.", true
	case f.status == 529 || f.status == http.StatusServiceUnavailable || f.mentions("overloaded"):
		return "The model is overloaded. Please try again in a little while.", true
	case f.rejectsEffort():
		return "The model does not take the chosen reasoning setting. An operator needs to change it.", false
	case f.rejected() && f.mentions("max_tokens", "max_completion_tokens", "max_output_tokens"):
		return "The model does not allow answers as long as the settings ask for. An operator needs to lower the limit.", false
	case f.status == http.StatusRequestTimeout || errors.Is(f.cause, errStalled):
		return "The model took too long to answer. Please try again.", true
	case f.status >= 500 || f.status == http.StatusConflict:
		return "The model service had an error. Please try again in a little while.", true
	case f.status != 0 || f.mentions("invalid_request_error"):
		return "The model service rejected the request.", false
	case untrusted || errors.Is(f.cause, http.ErrSchemeMismatch):
		return "No secure connection to the model service could be made. An operator needs to check its address and certificate.", false
	case f.unreachable:
		return "The model service could not be reached. Please try again in a little while.", true
	case errors.Is(f.cause, errTooManyCalls):
		return "The model asked for too many tools in one answer and was stopped. None of them was run.", false
	case errors.Is(f.cause, errTooLong) || errors.Is(f.cause, context.DeadlineExceeded):
		return "The model's answer went on for too long and was stopped.", false
	}
	return "The model's answer broke off. Please try again.", true
}

func (f *failure) ofService() bool {
	switch f.status {
	case http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusNotFound, http.StatusTooManyRequests:
		return true
	}
	return f.unreachable
}

func (f *failure) detail(from service) string {
	text := f.text
	if f.cause != nil {
		text = fault.Plain(f.cause)
	}
	text = from.redact(strings.ReplaceAll(validText(text), "\x00", "")) // before shortening, which could leave half of a secret
	if f.status != 0 && !f.inStream {
		text = fmt.Sprintf("HTTP %d: %s", f.status, text)
	}
	return CutMiddle(strings.Join(strings.Fields(text), " "), 1000)
}
