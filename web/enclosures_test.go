package web_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func TestATranscriptShowsWhatCameWithAMessageAndWhatWasCut(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	platform, model := telegramtest.Start(t), h.StartModel("openai")
	model.Imitate(modeltest.Quirks{Like: modeltest.VLLM, Context: 8192})
	model.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("Noted.") })
	h.Connect("bot", hosttest.Object{
		"plugin": "telegram", "auto_reply": true, "config": hosttest.Object{"api_base": platform.URL, "allowed_user_ids": []int{100}},
		"secrets": hosttest.Object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(platform.URL)},
	})
	platform.PushReply(100, 100, "Is this right?", platform.Message(100, 101, "The <b>gate</b> code is 4471"))
	platform.WaitSent(1)
	platform.PushVoice(100, 100, []byte("OggS"))
	platform.WaitSent(2)
	platform.PushDocument(100, 100, "total?", "sales.csv", "text/csv", []byte(strings.Repeat("north,1234567\n", 1150)))
	platform.WaitSent(3)

	b.Open("/chat?session=" + h.Get("/api/v1/sessions").Text("sessions.0.id"))
	b.See("#rows", "In reply to", "The <b>gate</b> code is 4471", "you cannot hear this recording", "sales.csv", "--max-model-len")
	b.Check("chat-enclosures")
	b.Open("/trace/" + h.Get("/api/v1/messages").Text("messages.2.id"))
	b.See("#run", "--max-model-len")
}
