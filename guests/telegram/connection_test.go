package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

type (
	object  = telegramtest.Object
	failure = telegramtest.Failure
)

func settings(server *telegramtest.Server) connectortest.Settings {
	return connectortest.Settings{
		Config:  map[string]any{"api_base": server.URL},
		Secrets: map[string]string{"token": telegramtest.Token},
	}
}

func connect(t *testing.T, settings connectortest.Settings) *connectortest.Connection {
	return connectortest.Build(t, ".").Start(t, settings)
}

func start(t *testing.T) (*connectortest.Connection, *telegramtest.Server) {
	server := telegramtest.Start(t)
	c := connect(t, settings(server))
	c.WaitStatus(abi.Running)
	return c, server
}

func texts(c *connectortest.Connection) (all []string) {
	for _, m := range c.Messages() {
		all = append(all, m.Text)
	}
	return all
}

func TestAWrongTokenStopsTheConnection(t *testing.T) {
	for _, token := range []string{"4242:not-the-token", "bot" + telegramtest.Token, `"` + telegramtest.Token + `"`} {
		s := settings(telegramtest.Start(t))
		s.Secrets["token"] = token
		status := connect(t, s).WaitStatus(abi.Failing)
		expect.Contains(t, status.Error, "does not accept the bot token")
		expect.Contains(t, status.Detail, "Stopped")
	}
}

func TestNotRunningUntilAPollWorks(t *testing.T) {
	server := telegramtest.Start(t)
	server.Fail("getUpdates", failure{Code: 409, Description: "Conflict: terminated by other getUpdates request"})
	c := connect(t, settings(server))
	status := c.WaitStatus(abi.Failing)
	expect.Contains(t, status.Error, "another program")
	expect.Equal(t, status.Detail, "")
	expect.Equal(t, slices.Contains(c.Log(), "running"), false)
	expect.Equal(t, server.Requests("getUpdates")[0].Param("timeout"), "0")
}

func TestPollingOutlastsAnOutage(t *testing.T) {
	c, server := start(t)
	server.Fail("getUpdates", failure{Code: 502, Description: "Bad Gateway"})
	c.WaitStatus(abi.Failing)
	server.Push("poll", object{"id": "a kind that was not asked for"})
	server.Push("message", object{"text": 5})
	id := server.PushText(7, 7, "after")
	server.WaitConfirmed()
	expect.Equal(t, server.Offset(), id+1)
	expect.Equal(t, texts(c), []string{"after"})
}

func TestRestartRepeatsNothingAndTakesLowerIDs(t *testing.T) {
	server := telegramtest.Start(t)
	server.PushText(7, 7, "one")
	// The poll that would confirm it is refused.
	server.Fail("getUpdates", failure{}, failure{Code: 401})
	first := connect(t, settings(server))
	first.WaitStatus(abi.Failing)
	expect.Equal(t, texts(first), []string{"one"})
	expect.Equal(t, server.Offset(), 0)
	expect.Equal(t, first.State()["cursor:4242"] != nil, true)

	s := settings(server)
	s.State = first.State()
	server.PushText(7, 7, "two")
	second := connect(t, s)
	server.WaitConfirmed()
	expect.Equal(t, texts(second), []string{"two"})

	testenv.Eventually(t, "a poll comes back empty", func() bool { return second.State()["cursor:4242"] == nil })
	server.Renumber(50)
	server.PushText(7, 7, "lower")
	expect.Equal(t, []string{second.NextMessage().Text, second.NextMessage().Text}, []string{"two", "lower"})
	server.WaitConfirmed()
	second.Stop()

	server.Renumber(5)
	server.PushText(7, 7, "lower while stopped")
	expect.Equal(t, connect(t, s).NextMessage().Text, "lower while stopped")
}

func TestOnlyTheUpdateAtFaultIsSkipped(t *testing.T) {
	for cause, text := range map[string]string{"larger than": "a", "failed 3 times": ""} {
		server := telegramtest.Start(t)
		bad := server.Message(7, 7, strings.Repeat(text, 5<<20))
		if text == "" {
			bad["photo"] = []object{{"file_id": strings.Repeat("x", 5000)}} // the host refuses so long a ref
		}
		server.PushText(7, 7, "before")
		server.Push("message", bad)
		server.PushText(7, 7, "after")
		c := connect(t, settings(server))
		server.WaitConfirmed()
		expect.Equal(t, texts(c), []string{"before", "after"})
		expect.Equal(t, slices.ContainsFunc(c.Log(), func(line string) bool {
			return strings.Contains(line, "skipped update 1001") && strings.Contains(line, cause)
		}), true)
	}
}

func TestWebhookMode(t *testing.T) {
	server := telegramtest.Start(t)
	s := settings(server)
	s.Config["mode"] = "webhook"
	c := connect(t, s)
	c.WaitStatus(abi.Running)
	registered := server.Requests("setWebhook")[0]
	expect.Equal(t, registered.Param("url"), c.HookURL())
	post := func(secret string, update object) int {
		body, _ := json.Marshal(update)
		r := httptest.NewRequest(http.MethodPost, c.HookURL(), strings.NewReader(string(body)))
		r.Header.Set("X-Telegram-Bot-Api-Secret-Token", secret)
		return c.Webhook(r).Status
	}
	secret, hello := registered.Param("secret_token"), object{"update_id": 1, "message": server.Message(-5, 7, "/new@mybot")}
	expect.Equal(t, post("wrong", object{"update_id": 2, "message": server.Message(7, 7, "forged")}), 401)
	expect.Equal(t, []int{post(secret, hello), post(secret, hello), post(secret, object{"message": 1})}, []int{200, 200, 200})
	expect.Equal(t, texts(c), []string{"/new@mybot"})
	expect.Equal(t, c.NextMessage().Command, &abi.Command{Name: "new"})

	expect.Equal(t, post(secret, object{"update_id": 3, "callback_query": tap(server, "q", "y:abc")}), 200)
	expect.Equal(t, c.NextMessage().Approval, &abi.Approval{Handle: "abc", Allow: true})
	expect.Equal(t, len(server.Requests("answerCallbackQuery")), 1)
	expect.Equal(t, len(server.Requests("getUpdates")), 0)

	// Poll mode takes the webhook down again.
	c.Stop()
	connect(t, settings(server)).WaitStatus(abi.Running)
}
