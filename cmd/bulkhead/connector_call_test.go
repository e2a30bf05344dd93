package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

// startListening returns a server that passes on each request as one line, and refuses those that hold "unwelcome".
func startListening(t *testing.T) (url string, requests chan string) {
	requests = make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		line := strings.Join([]string{r.Method, r.URL.String(), r.Header.Get("Authorization") + r.Header.Get("Webhook-Signature"), r.Header.Get("X-Bulkhead-Subject"), string(body)}, " ")
		if requests <- line; strings.Contains(line, "unwelcome") {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = w.Write([]byte("heard " + r.Header.Get("Authorization"))) // The caller's output shows a failure.
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

func TestCallingAChannelWithNoHost(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	module := filepath.Join(dir, "webhook.wasm")
	runJSON(t, true, nil, "connector", "build", "../../guests/webhook", "-o", module).has("id", "webhook")
	call := func(args ...string) []string { return append([]string{"connector", "call", module}, args...) }

	const body = `{"conversation_id": "c", "sender_id": "sam", "text": "Grüße"}`
	wantText(t, run(t, true, nil, "connector", "call", "../../guests/webhook", "webhook", "-H", "Webhook-Id: 7", "--body", body),
		`emit {"conversation_id":"c","message_id":"7","sender_id":"sam","text":"Grüße"}`, "It made no request", "set BULKHEAD_SECRET_SECRET")
	envelope := hosttest.Encode(abi.Call{Op: abi.OpWebhook, Args: hosttest.Encode(abi.WebhookRequest{Body: []byte(body)})})
	runJSON(t, true, nil, call("--input", writeFile(t, dir, "input.cbor", string(envelope)), "--config", "scheme=github")...).has("effects.0.args.text", "Grüße")
	runJSON(t, true, nil, call("render", `{"prompt": "p"}`, "--text", "**hi**")...).has("result.parts.0.text", "**hi**", "result.parts.0.data", "p")

	url, requests := startListening(t)
	secret := []string{"BULKHEAD_SECRET_SECRET=" + hosttest.HookSecret}
	send := call("send", "--config", "reply_url="+url, "--conversation", "c", "--text")
	allowed := []string{"--allow-private", hosttest.Address(url)}
	runJSON(t, false, secret, append(send, "private")...).has("result.notes", "--allow-private "+hosttest.Address(url))
	wantText(t, run(t, false, secret, slices.Concat(send, []string{"offline", "--offline"}, allowed)...), "not sent: cannot connect: the call is offline")
	wantText(t, run(t, true, secret, slices.Concat(send, []string{"hello"}, allowed)...), "Called send: sent", "sent, and answered 200")
	wantText(t, <-requests, "POST / v1,", `"text":"hello"`)
	runJSON(t, false, secret, slices.Concat(send, []string{"unwelcome"}, allowed)...).
		has("error", "connector_failed", "message", "answered 403", "result.outcome", "failed", "result.requests.0.left", "true", "result.log.0.level", "warn")

	for cause, args := range map[string][]string{
		"set BULKHEAD_SECRET_SECRET":     {"open", "--config", "secret=a"},
		"has no setting":                 {"open", "--config", "schema=github"},
		"either an op":                   {"open", "--input", module},
		"is not a key of the arguments":  {"webhook", "--text", "hi"},
		"both in the JSON and by a flag": {"render", `{"text": "a"}`, "--text", "b"},
		"no handler":                     {"timer"},
	} {
		runJSON(t, false, nil, call(args...)...).has("message", cause)
	}
}

func TestReplayingACrash(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	module := writeFile(t, dir, "empty.wasm", string(hosttest.Pack([]byte(emptyConnector), emptyManifest)))
	input := writeFile(t, dir, "crash.json", `{"op": "fetched", "args": {"id": "poll", "response": {"status": 200, "body": "bad"}}}`)
	runJSON(t, false, nil, "connector", "call", module, "--input", input, "--offline").has("error", "connector_crashed", "message", "unreachable", "result.op", "fetched")

	manifest := strings.Replace(emptyManifest, "{", `{"schema": {"type": "object", "required": ["url"], "properties": {"url": {"type": "string"}}},
		"endpoints": {"api": {"origin": {"config": "url"}, "methods": ["GET"]}},`, 1)
	module = writeFile(t, dir, "needy.wasm", string(hosttest.Pack([]byte(emptyConnector), manifest)))
	runJSON(t, false, nil, "connector", "call", module, "--input", input, "--offline").has("error", "connector_crashed", "result.notes", "add --config url=VALUE")
	runJSON(t, false, nil, "connector", "call", module, "--input", input).has("message", "give it with --config url=VALUE")
}

func TestInvokingAnOperationWithNoHost(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	module := filepath.Join(dir, "openapi.wasm")
	run(t, true, nil, "connector", "build", "../../guests/openapi", "-o", module)
	url, requests := startListening(t)
	const token = "a-token-for-the-stock"
	settings := writeFile(t, dir, "settings.json", `{"config": {"auth": "bearer"}, "secrets": {"api_key": "`+token+`"}, "allow_private": ["`+hosttest.Address(url)+`"]}`)
	const document = `{"openapi": "3.1.0", "paths": {"/items": {"get": {"operationId": "searchItems", "x-agent-capability": {"version": 1, "enabled": true, "scope": "item.read"},
		"parameters": [{"name": "name", "in": "query", "required": true, "schema": {"type": "string"}}]}}}}`
	call := func(args ...string) []string {
		return append([]string{"connector", "call", module, "--settings", settings, "--config", "base_url=" + url, "--config", "spec=" + document}, args...)
	}

	runJSON(t, true, nil, call("tools")...).has("result.operations.0.name", "searchItems")
	runJSON(t, false, nil, call("invoke", "search")...).has("error", "not_found", "message", "has searchItems")
	runJSON(t, false, nil, call("invoke", "searchItems", `{"query": {"name": 7}}`)...).has("error", "invalid_arguments", "result.requests", "[]")
	done := runJSON(t, true, nil, call("invoke", "searchItems", `{"query": {"name": "bolt"}}`, "--subject", "ada")...).has("outcome", "executed", "requests.0.status", "200")
	if got := <-requests; got != "GET /items?name=bolt Bearer "+token+" ada " || strings.Contains(done.Raw, token) {
		t.Errorf("the server got %q, and the command printed %s", got, done.Raw)
	}
	input := writeFile(t, dir, "input.json", `{"op": "invoke", "args": {"name": "searchItems", "arguments": {"query": {"name": "unwelcome"}}}}`)
	runJSON(t, false, nil, call("--input", input)...).has("error", "rejected", "result.requests.0.status", "403")
}
