package agent_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func TestAFallbackTakesOverInTheMiddleOfATurn(t *testing.T) {
	h, bot, first := withModel(t, "anthropic")
	spare := modeltest.Start(t, "openai")
	h.Put("/admin/api/models/spare", object{"revision": "", "provider": "openai", "base_url": spare.URL, "model": spare.Model, "key": spare.Key}).Want(200)
	h.EditModel("default", object{"fallback": "spare"}).Want(200)

	first.Play(modeltest.Call("schedule", `{"prompt": "later", "delay_seconds": 3600}`).Thinking("for myself"), modeltest.Fail(402, "no credit"), modeltest.Say("back again"))
	spare.Play(modeltest.Call("list_files", "{}"), modeltest.Say("done by the spare"))
	bot.Say("a", "ann", "remind me")
	lacks(t, bot.WaitReply("a", "done by the spare").String(), "credit")
	asked := spare.Requests()[0]
	has(t, asked.Last().Text, "wake_ups")
	lacks(t, string(asked.Body), "for myself", first.Key)
	has(t, traceOf(h, "remind me").Is("run.status", "succeeded").Text("run.notice"), `"spare"`, "no credit")

	bot.Say("a", "ann", "and now?")
	bot.WaitReply("a", "back again")
}

func TestASmallFallbackDoesNotShortenTheMainModelsMemory(t *testing.T) {
	h, bot, first := withModel(t, "openai")
	spare := modeltest.Start(t, "openai")
	h.Put("/admin/api/models/spare", object{
		"revision": "", "provider": "openai", "base_url": spare.URL, "model": spare.Model, "key": spare.Key, "context_tokens": 8192,
	}).Want(200)
	h.EditModel("default", object{"fallback": "spare"}).Want(200)
	first.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("ok") })
	spare.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("ok") })
	for turn := range 8 {
		if turn == 6 {
			first.Play(modeltest.Fail(401))
		}
		bot.Say("a", "ann", strings.Repeat("filler ", 600))
		bot.WaitReply("a", "ok")
	}
	if requests := first.Requests(); !isSummaryRequest(spare.Requests()[0]) || len(requests[7].Messages) != 15 {
		t.Errorf("after the fallback's turn, the model is shown %d messages", len(requests[7].Messages))
	}
}
