package model_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
)

func TestAnErrorInAStreamIsRetriedOnlyIfItMayPass(t *testing.T) {
	failed := func(code string) string {
		return responsesHi + `data: {"type":"response.failed","response":{"status":"failed","error":{"code":"` + code + `","message":"No."}}}` + "\n\n"
	}
	chunk := func(code string) string {
		return openAIHi + `data: {"error":{"code":` + code + `,"message":"No."},"choices":[{"delta":{},"finish_reason":"error"}]}` + "\n\n"
	}
	event := func(kind string) string {
		return anthropicHi + "event: error\n" + `data: {"type":"error","error":{"type":"` + kind + `","message":"No."}}` + "\n\n"
	}
	for _, c := range []struct {
		provider   model.Provider
		body, want string
		requests   int
	}{
		{model.OpenAIResponses, failed("invalid_prompt"), "rejected the request", 1},
		{model.OpenAIResponses, failed("image_content_policy_violation"), "rejected the request", 1},
		{model.OpenAIResponses, `data: {"type":"error","code":"invalid_prompt"}` + "\n\n", "rejected the request", 1},
		{model.OpenAIResponses, failed("invalid_api_key"), "API key", 1},
		{model.OpenAIResponses, failed("server_error"), "try again", 5},
		{model.OpenAIResponses, failed("rate_limit_exceeded"), "too many requests", 5},
		{model.OpenAI, chunk("400"), "rejected the request", 1},
		{model.OpenAI, chunk(`"402"`), "out of quota", 1},
		{model.OpenAI, chunk("403"), "denied access", 1},
		{model.OpenAI, chunk("429"), "too many requests", 5},
		{model.OpenAI, chunk("502"), "had an error", 5},
		{model.OpenAI, `data: {"choices":[{"error":{"code":400}}]}` + "\n\n", "rejected the request", 1},
		{model.OpenAI, openAIHi + `data: {"object":"error","code":400}` + "\n\n" + openAIDone, "rejected the request", 1},
		{model.Anthropic, event("permission_error"), "denied access", 1},
		{model.Anthropic, event("invalid_request_error"), "rejected the request", 1},
		{model.Anthropic, event("api_error"), "try again", 5},
	} {
		server := &fakeTransport{body: c.body}
		if _, got := server.complete(t, c.provider, "m", model.Request{}); !strings.Contains(got, c.want) || len(server.requests) != c.requests {
			t.Errorf("%s: %q after %d requests", c.body, got, len(server.requests))
		}
	}
}

func TestAnErrorWithTheStatus200IsReadByItsCode(t *testing.T) {
	server := &fakeTransport{header: http.Header{"Content-Type": {"application/json"}}, body: `{"error":{"code":402}}`}
	if _, got := server.complete(t, model.OpenAI, "m", model.Request{}); !strings.Contains(got, "out of quota") {
		t.Error(got)
	}
}
