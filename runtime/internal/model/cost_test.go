package model_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
)

// streamKind writes the stream of an answer that is all of one kind.
type streamKind struct {
	name     string
	provider model.Provider
	// piece is one event, with %s for its text.
	start, piece, end string
}

func anthropicEvent(name, fields string) string {
	return fmt.Sprintf("event: %s\ndata: {\"type\":%[1]q,%s}\n\n", name, fields)
}

func anthropicKind(name, block, field string) streamKind {
	return streamKind{
		"anthropic " + name, model.Anthropic,
		anthropicEvent("content_block_start", `"content_block":`+block), anthropicEvent("content_block_delta", `"delta":{"`+field+`":"%s"}`), anthropicStop,
	}
}

func openAIEvent(delta string) string { return `data: {"choices":[{"delta":` + delta + "}]}\n\n" }

func openAIKind(name, delta string) streamKind {
	return streamKind{"openai " + name, model.OpenAI, "", openAIEvent(delta), openAIStop + openAIDone}
}

var streamKinds = []streamKind{
	anthropicKind("text", `{"type":"text"}`, "text"),
	anthropicKind("reasoning", `{"type":"thinking"}`, "thinking"),
	anthropicKind("arguments", `{"type":"tool_use","id":"a","name":"read"}`, "partial_json"),
	openAIKind("text", `{"content":"%s"}`),
	openAIKind("reasoning", `{"reasoning_content":"%s"}`),
	openAIKind("arguments", `{"tool_calls":[{"index":0,"id":"a","function":{"name":"read","arguments":"%s"}}]}`),
	openAIKind("parts", `{"content":[{"type":"thinking","thinking":[{"text":"%s"}]}]}`),
	openAIKind("details", `{"reasoning_details":[{"type":"reasoning.text","text":"%s"}]}`),
	{"responses text", model.OpenAIResponses, "", `data: {"type":"response.output_text.delta","delta":"%s"}` + "\n\n", responsesStop},
}

func (k streamKind) stream(size, pieceSize int) string {
	return k.start + strings.Repeat(fmt.Sprintf(k.piece, strings.Repeat("x", pieceSize)), size/pieceSize) + k.end
}

// keptBytes is the size of everything in a reply.
func keptBytes(reply model.Reply) int {
	size := len(reply.Message.Text) + len(reply.Message.Opaque)
	for _, call := range reply.Message.Calls {
		size += len(call.Arguments)
	}
	return size
}

func allocated(work func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

// wantLinear allows ten times the input to allocate fifteen times as much, since buffers grow in steps.
func wantLinear(t *testing.T, what string, size int, cost func(size int) float64) {
	t.Helper()
	if small, large := cost(size), cost(10*size); large > 15*small {
		t.Errorf("%s: ten times the input allocates %.0f bytes in place of %.0f", what, large, small)
	}
}

func TestReadingAStreamIsLinear(t *testing.T) {
	for _, kind := range streamKinds {
		wantLinear(t, kind.name, 300_000, func(size int) float64 {
			server := &fakeTransport{body: kind.stream(size, 200)}
			return allocated(func() {
				if reply, failure := server.complete(t, kind.provider, "m", model.Request{MayBeEmpty: true}); keptBytes(reply) < size {
					t.Errorf("%s: %d of %d bytes were read: %s", kind.name, keptBytes(reply), size, failure)
				}
			})
		})
	}
}

func TestPreparingATranscriptIsLinear(t *testing.T) {
	call := model.Message{Role: model.RoleAssistant, Calls: []model.Call{{ID: "same", Name: "read", Arguments: "{}"}}}
	result := model.Message{Role: model.RoleTool, CallID: "same", Text: strings.Repeat("result ", 20)}
	for name, step := range map[string][]model.Message{
		"one person's messages": {user("hello")},
		"one long turn":         {call, result},
		"many turns":            {user("hello"), call, result},
	} {
		for provider, body := range saysHi {
			for _, offered := range [][]model.Tool{tools, nil} {
				wantLinear(t, fmt.Sprintf("%s, for %s with %d tools", name, provider, len(offered)), 500, func(steps int) float64 {
					request := model.Request{Messages: slices.Repeat(step, steps), Tools: offered}
					return allocated(func() {
						if reply, failure := (&fakeTransport{body: body}).complete(t, provider, "m", request); reply.Message.Text != "Hi" {
							t.Errorf("%s: %s", name, failure)
						}
					})
				})
			}
		}
	}
}

func TestAnAnswerIsRefusedWhileItIsRead(t *testing.T) {
	// The server never finishes, so an answer that is judged only at its end fails as stalled.
	refused := func(name string, provider model.Provider, body, want string) {
		t.Helper()
		server := &fakeTransport{body: body, hang: true}
		if _, failure := server.complete(t, provider, "m", model.Request{}); !strings.Contains(failure, want) || len(server.requests) != 1 {
			t.Errorf("%s: %q after %d requests, want %q after one", name, failure, len(server.requests), want)
		}
	}
	for _, kind := range streamKinds {
		kind.end = ""
		refused(kind.name, kind.provider, kind.stream(5<<20, 64<<10), "went on for too long")
	}
	for provider := range saysHi {
		refused("one endless line", provider, "data: "+strings.Repeat("x", 9<<20), "went on for too long")
	}
	refused("one endless event", model.Anthropic, strings.Repeat("data: "+strings.Repeat("x", 1<<10)+"\n", 9<<10), "went on for too long")
	refused("empty blocks", model.Anthropic, strings.Repeat(anthropicEvent("content_block_start", `"content_block":{}`), 17_000), "went on for too long")

	for provider, call := range map[model.Provider]string{
		model.Anthropic:       anthropicEvent("content_block_start", `"index":%[1]d,"content_block":{"type":"tool_use","id":"c%[1]d","name":"read"}`),
		model.OpenAI:          openAIEvent(`{"tool_calls":[{"index":%[1]d,"id":"c%[1]d","function":{"name":"read"}}]}`),
		model.OpenAIResponses: `data: {"type":"response.output_item.done","item":{"type":"function_call","call_id":"c%[1]d","name":"read"}}` + "\n\n",
	} {
		var calls strings.Builder
		for i := range 64 {
			fmt.Fprintf(&calls, call, 1+i)
		}
		if reply, failure := (&fakeTransport{body: calls.String() + saysHi[provider]}).complete(t, provider, "m", model.Request{}); len(reply.Message.Calls) != 64 {
			t.Errorf("%s: %d of 64 calls were read: %s", provider, len(reply.Message.Calls), failure)
		}
		refused("65 calls", provider, calls.String()+fmt.Sprintf(call, 65), "too many tools")
	}
}

func BenchmarkReadingAStream(b *testing.B) {
	for _, kind := range streamKinds {
		for _, size := range []int{300_000, 3_000_000} {
			b.Run(fmt.Sprintf("%s/%d", kind.name, size), func(b *testing.B) {
				server := &fakeTransport{body: kind.stream(size, 30)}
				client := model.New(model.Settings{Provider: kind.provider, BaseURL: "http://127.0.0.1", Model: "m", Key: "sk-key"}, server)
				b.ReportAllocs()
				b.SetBytes(int64(size))
				for b.Loop() {
					if _, err := client.Complete(b.Context(), model.Request{MayBeEmpty: true}, model.Stream{}); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
