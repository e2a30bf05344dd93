package modeltest_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

// flaw turns a valid request into one that the real service rejects.
type flaw struct{ old, with, want string }

const anthropicRequest = `{"model":"scripted-1","max_tokens":9,"stream":true,
"tools":[{"name":"read","input_schema":{"type":"object"}}],"messages":[
{"role":"user","content":"hi"},
{"role":"assistant","content":[{"type":"tool_use","id":"c1","name":"read","input":{}}]},
{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","content":"ok"}]}]}`

const openAIRequest = `{"model":"scripted-1","max_tokens":9,"stream":true,
"tools":[{"type":"function","function":{"name":"read","parameters":{"type":"object","properties":{}}}}],"messages":[
{"role":"user","content":"hi"},
{"role":"assistant","content":null,"tool_calls":[{"id":"c1","type":"function","function":{"name":"read","arguments":"{}"}}]},
{"role":"tool","tool_call_id":"c1","content":"ok"}]}`

const responsesRequest = `{"model":"scripted-1","max_output_tokens":16,"stream":true,"store":false,
"tools":[{"type":"function","name":"read","strict":false,"parameters":{"type":"object","properties":{}}}],"input":[
{"role":"user","content":"hi"},
{"type":"function_call","call_id":"c1","name":"read","arguments":"{}"},
{"type":"function_call_output","output":"ok","call_id":"c1"}]}`

var common = []flaw{
	{`scripted-1`, `other`, "other"},
	{`"max_`, `"least_`, "_tokens"},
	{`"name":"read"`, `"name":"files.read"`, "does not match"},
	{`"type":"object"`, `"type":"string"`, "type object"},
	{`"type":"object"`, `"type":"object","oneOf":[]`, "top level"},
	{`"hi"`, `""`, "non-empty"},
	{`_id":"c1"`, `_id":"c2"`, "answers no call"},
}

func TestAnthropicRejections(t *testing.T) {
	s := modeltest.Start(t, "anthropic")
	header := http.Header{"X-Api-Key": {s.Key}, "Anthropic-Version": {"2023-06-01"}}
	check(t, s, "/v1/messages", header, anthropicRequest, []flaw{
		{`"stream"`, `"cache_control":{"type":"forever"},"stream"`, "ephemeral"},
		{`"stream"`, `"output_config":{"effort":"minimal"},"stream"`, "effort"},
		{`"stream"`, `"thinking":{"type":"enabled","budget_tokens":1024},"stream"`, "not supported"},
		{`"input":{}`, `"input":"{}"`, "JSON object"},
		{`"id":"c1"`, `"id":"c:1"`, "call id"},
		{`"role":"user"`, `"role":"system"`, "unexpected role"},
		{`{"type":"tool_result"`, `{"type":"text","text":"first"},{"type":"tool_result"`, "not allowed here"},
		{`{"type":"tool_result","tool_use_id":"c1","content":"ok"}`, `{"type":"text","text":"next"}`, "has no result"},
		{`{"type":"tool_use"`, `{"type":"thinking","thinking":"x","signature":"forged"},{"type":"tool_use"`, "signature"},
		{`"hi"`, `[{"type":"image","source":{"media_type":"image/png","data":"AAAA"}}]`, "does not match the media type"},
	})
}

func TestOpenAIRejections(t *testing.T) {
	s := modeltest.Start(t, "openai")
	check(t, s, "/v1/chat/completions", http.Header{"Authorization": {"Bearer " + s.Key}}, openAIRequest, []flaw{
		{`"arguments":"{}"`, `"arguments":"{"`, "JSON object"},
		{`"id":"c1"`, `"id":"` + strings.Repeat("c", 41) + `"`, "call id"},
		{`"stream"`, `"cache_control":{"type":"ephemeral"},"stream"`, "cache_control"},
		{`"content":null`, `"reasoning_details":[]`, "another server's"},
		{`,"properties":{}`, ``, "properties"},
		{`"role":"tool"`, `"role":"user"`, "has no result"},
		{`"ok"`, `[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]`, "not allowed here"},
	})
}

func TestResponsesRejections(t *testing.T) {
	s := modeltest.Start(t, "openai-responses")
	const call = `{"type":"function_call",`
	check(t, s, "/v1/responses", http.Header{"Authorization": {"Bearer " + s.Key}}, responsesRequest, []flaw{
		{`"store":false,`, ``, "store"},
		{`"strict":false,`, ``, "strict"},
		{`"role":"user"`, `"role":"user","phase":"commentary"`, "phase"},
		{`"hi"`, `[{"type":"output_text","text":"hi"}]`, "not allowed here"},
		{call, `{"type":"reasoning","id":"rs_1","summary":[]},` + call, "not found"},
		{call, `{"type":"reasoning","id":"rs_1","summary":[],"encrypted_content":"forged"},` + call, "could not be verified"},
	})
}

func TestASignatureHoldsOnlyAfterItsOwnPrefix(t *testing.T) {
	s := modeltest.Start(t, "anthropic")
	header := http.Header{"X-Api-Key": {s.Key}, "Anthropic-Version": {"2023-06-01"}}
	request, thoughts := anthropicRequest, []string{}
	for i := range 3 {
		s.Play(modeltest.Say("Yes.").Thinking("hm"))
		if status := post(t, s.URL+"/v1/messages", header, request); status != http.StatusOK {
			t.Fatal(s.Rejections())
		}
		thoughts = append(thoughts, fmt.Sprintf(`{"type":"thinking","thinking":"hm","signature":"signature-%d-0"},`, i+1))
		request = strings.TrimSuffix(request, "]}") + `,{"role":"assistant","content":[` + thoughts[i] + `{"type":"text","text":"Yes."}]},{"role":"user","content":"More"}]}`
	}
	check(t, s, "/v1/messages", header, request, []flaw{
		{`"stream"`, `"system":"Be kind.","stream"`, "different conversation"},
		{`"name":"read",`, `"name":"read","description":"New",`, "different conversation"},
		{`"ok"`, `"shortened"`, "different conversation"},
		{thoughts[1], ``, "different conversation"},
	})
	if status := post(t, s.URL+"/v1/messages", header, strings.Replace(request, thoughts[0], "", 1)); status != http.StatusOK {
		t.Error("the oldest thinking could not be left out:", s.Rejections())
	}
}

func post(t *testing.T, url string, header http.Header, body string) int {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func check(t *testing.T, s *modeltest.Server, path string, header http.Header, valid string, flaws []flaw) {
	s.ExpectRejections()
	s.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("Yes.") })
	if status := post(t, s.URL+path, header, valid); status != http.StatusOK {
		t.Fatal("the valid request was rejected:", s.Rejections())
	}
	if status := post(t, s.URL+path, http.Header{}, valid); status != http.StatusUnauthorized {
		t.Errorf("without a key: %d", status)
	}
	for _, f := range append(flaws, common...) {
		status := post(t, s.URL+path, header, strings.Replace(valid, f.old, f.with, 1))
		rejections := s.Rejections()
		if last := rejections[len(rejections)-1]; status/100 != 4 || !strings.Contains(last, f.want) {
			t.Errorf("with %s: %d %q, want %q", f.with, status, last, f.want)
		}
	}
}
