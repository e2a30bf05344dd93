package agent_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func testModel(h *hosttest.Host, provider string, server *modeltest.Server, contextTokens int) hosttest.Reply {
	return h.Post("/admin/api/models/test", object{
		"provider": provider, "base_url": server.URL, "model": server.Model, "key": server.Key, "context_tokens": contextTokens,
	}).Want(200)
}

func TestATestSendsWhatARunWould(t *testing.T) {
	for _, provider := range []string{"anthropic", "openai", "openai-responses"} {
		t.Run(provider, func(t *testing.T) {
			h, _, server := withModel(t, provider)
			server.Play(modeltest.Say("ready"), modeltest.Say("an answer"))
			result := testModel(h, provider, server, 0).Is("ok", "true", "message", "ready", "warning", "", "needs", "")
			h.Get("/admin/api/usage").Is("days", "[]")
			admin := h.Operator("admin", "admin")
			admin.WaitFor("/api/v1/runs/"+admin.Say(admin.OpenRoot(), "hello"), "status", "succeeded")
			test, run := server.Requests()[0], server.Requests()[1]
			if !slices.Equal(test.Tools, run.Tools) {
				t.Errorf("the test had the tools %v,\nand the run %v", test.Tools, run.Tools)
			}
			if test.System != run.System || result.Get("prompt_tokens").Int() < 1000 {
				t.Errorf("the test had %s tokens with the prompt %q,\nand the run %q", result.Text("prompt_tokens"), test.System, run.System)
			}
		})
	}
}

func TestATestIsGreenOnlyForAnAnswer(t *testing.T) {
	t.Parallel()
	h, server := hosttest.Start(t), modeltest.Start(t, "openai")
	for _, c := range []struct {
		step        modeltest.Step
		ok, message string
	}{
		{modeltest.Say(" \n"), "false", "empty"},
		{modeltest.Say("<think>ready</think>"), "false", "empty"},
		{modeltest.Truncated(modeltest.Say("").Thinking("Let me see")), "false", "length limit"},
		{modeltest.Truncated(modeltest.Say("I am ready and")), "true", "went on until its length limit"},
		{modeltest.Say("Half").Finish("model_length"), "false", "context filled up"},
		{modeltest.Refused(modeltest.Say("No.")), "false", "declined"},
		{modeltest.Call("list_files", "{}"), "true", "list_files, which a test does not run"},
		{modeltest.Say(server.Key + strings.Repeat(" and so on", 100)), "true", "…"},
	} {
		server.Respond(func(modeltest.Request) modeltest.Step { return c.step })
		testModel(h, "openai", server, 0).Is("ok", c.ok).Has(c.message).Lacks(server.Key)
	}
}

func TestATestNamesTheAPIThatAModelNeeds(t *testing.T) {
	t.Parallel()
	h, server := hosttest.Start(t), modeltest.Start(t, "openai")
	server.Imitate(modeltest.Quirks{ToolsWithoutReasoning: true, AlwaysReasons: true})
	testModel(h, "openai", server, 0).Is("ok", "false", "needs", "openai-responses")
}

func TestATestSaysWhatASmallContextLeavesOut(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	for name, quirks := range map[string]modeltest.Quirks{
		"Ollama":                {Like: modeltest.Ollama, Context: 4096},
		"Ollama, not yet asked": {Like: modeltest.Ollama, Context: 4096, Unloaded: true},
		"vLLM":                  {Like: modeltest.VLLM, Context: 4096},
		"vLLM behind a gateway": {Like: modeltest.VLLM, Context: 4096, HidesContext: true},
	} {
		server := modeltest.Start(t, "openai")
		server.Imitate(quirks)
		server.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("ready") })
		t.Log(name)
		setting := map[modeltest.Product]string{modeltest.Ollama: "OLLAMA_CONTEXT_LENGTH", modeltest.VLLM: "--max-model-len"}[quirks.Like]
		testModel(h, "openai", server, 0).Is("ok", "true", "context_tokens", "4096", "context_source", "server").Has("were left out", setting)
	}
	server := modeltest.Start(t, "openai")
	server.Play(modeltest.Say("ready"), modeltest.Say("ready"))
	testModel(h, "openai", server, 4096).Is("ok", "true", "context_source", "settings").Has("were left out", "raise context_tokens")
	testModel(h, "openai", server, 0).Is("context_tokens", "128000", "context_source", "default", "warning", "")
}

func TestATestsFiguresAddUp(t *testing.T) {
	t.Parallel()
	h, server := hosttest.Start(t), modeltest.Start(t, "openai")
	server.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("ready") })
	for _, maxTokens := range []int{0, 2500} {
		result := h.Post("/admin/api/models/test", object{
			"provider": "openai", "base_url": server.URL, "model": server.Model, "key": server.Key, "context_tokens": 4096, "max_tokens": maxTokens,
		}).Is("ok", "true")
		if result.Get("prompt_tokens").Int()+result.Get("answer_tokens").Int()+result.Get("conversation_tokens").Int() != 4096 {
			t.Errorf("the figures do not add up: %s", result.Body)
		}
		result.Has("Only about " + result.Text("conversation_tokens") + " tokens")
		if strings.Contains(result.Body, "2500 tokens of the context; lower max_tokens") != (maxTokens > 0) {
			t.Errorf("with max_tokens %d, the warning is %q", maxTokens, result.Text("warning"))
		}
	}
}

func TestCachedTokensAreCounted(t *testing.T) {
	h, _, server := withModel(t, "anthropic")
	server.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("an answer") })
	root := h.OpenRoot()
	h.WaitFor("/api/v1/runs/"+h.Say(root, "hello"), "status", "succeeded").Is("cached_tokens", "0")
	var sum int64
	for range 2 {
		run := h.WaitFor("/api/v1/runs/"+h.Say(root, "again"), "status", "succeeded")
		cached := run.Get("cached_tokens").Int()
		if sum += cached; cached == 0 || cached >= run.Get("input_tokens").Int() {
			t.Errorf("%d of %s tokens were cached", cached, run.Text("input_tokens"))
		}
	}
	if day := h.Get("/admin/api/usage").Get("days.0.cached_tokens").Int(); day != sum {
		t.Errorf("the day has %d cached tokens, and its runs %d", day, sum)
	}
}
