package main

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
)

func TestAWebhookReportsAMoveFromEitherChat(t *testing.T) {
	server := telegramtest.Start(t)
	s := settings(server)
	s.Config["mode"] = "webhook"
	c := connect(t, s)
	c.WaitStatus(abi.Running)
	for _, message := range []object{
		with(server.Message(-41, 7, ""), object{"migrate_to_chat_id": -1001}),
		with(server.Message(-1002, 7, ""), object{"migrate_from_chat_id": -42}),
	} {
		body, _ := json.Marshal(object{"update_id": 1, "message": message})
		r := httptest.NewRequest(http.MethodPost, c.HookURL(), bytes.NewReader(body))
		r.Header.Set("X-Telegram-Bot-Api-Secret-Token", server.Requests("setWebhook")[0].Param("secret_token"))
		expect.Equal(t, c.Webhook(r).Status, http.StatusOK)
	}
	expect.Equal(t, c.Moves(), []abi.Move{{From: "-41", To: "-1001"}, {From: "-42", To: "-1002"}})
}
