// Command telegram is the connector for Telegram bots. docs/connectors/telegram.md is its manual.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

func init() {
	sdk.Register(sdk.Connector{
		Open: open, Fetched: fetched, Webhook: webhook,
		Render: render, Send: send, Action: act, Attachment: download,
	})
}

func main() {}

// botKey holds the bot's own user. It is durable because webhooks reach every replica.
const botKey = "bot"

// Telegram keeps the last list that it was given, so every request names it.
var allowedUpdates = []string{"message", "callback_query"}

func open(c *sdk.Call, _ sdk.Open) error {
	var config struct {
		Mode string `json:"mode"`
	}
	if err := c.Config(&config); err != nil {
		return err
	}
	var bot user
	if err := call(c, "getMe", struct{}{}, &bot); err != nil {
		return err
	}
	c.State().Set(botKey, bot)
	if config.Mode == "webhook" {
		return registerWebhook(c, bot)
	}
	// Telegram refuses a poll while a webhook is set. Waiting updates are kept.
	if err := call(c, "deleteWebhook", struct{}{}, nil); err != nil {
		return err
	}
	poll{}.start(c)
	c.Starting("Signed in as @" + bot.Username + ".")
	return nil
}

func registerWebhook(c *sdk.Call, bot user) error {
	// The host adds the address and the secret.
	err := call(c, "setWebhook", map[string]any{"allowed_updates": allowedUpdates}, nil)
	if refused := refusalIn(err); refused.says("resolve") {
		return fmt.Errorf("the webhook address cannot be found from outside: %s", refused.Description)
	} else if refused.says("webhook") {
		return fmt.Errorf("%w; give this server a public HTTPS address, or use poll mode", err)
	} else if err != nil {
		return err
	}
	c.Running("Receiving webhooks as @" + bot.Username + ".")
	return nil
}

func webhook(c *sdk.Call, request sdk.WebhookRequest) error {
	var bot user
	if !c.State().Get(botKey, &bot) {
		return errors.New("an update came before the bot had signed in; Telegram will send it again")
	}
	var u update
	if unreadable := json.Unmarshal(request.Body, &u); unreadable != nil {
		// An error would only bring the same update back.
		fmt.Println("skipped an update that cannot be read:", unreadable)
	} else if u.Callback != nil {
		receiveCallback(c, u.Callback)
		logUnanswered(call(c, "answerCallbackQuery", callbackAnswer{u.Callback.ID}, nil))
	} else if u.Message != nil {
		receive(c, bot, u.Message)
	}
	return nil
}

func request(method string, params any) sdk.Request {
	return jsonapi.Request("POST", "api", "/"+method, params)
}

// call runs a Bot API method. result may be nil.
func call(c *sdk.Call, method string, params, result any) error {
	return exchange(c, request(method, params), result)
}

func exchange(c *sdk.Call, r sdk.Request, result any) error {
	response, err := c.HTTP(r)
	if err != nil {
		return err
	}
	return decode(response, result)
}

func decode(response sdk.Response, result any) error {
	var reply struct {
		OK     bool            `json:"ok"`
		Result json.RawMessage `json:"result"`
		refusal
	}
	err := json.Unmarshal(response.Body, &reply)
	switch {
	case err == nil && reply.OK && (result == nil || json.Unmarshal(reply.Result, result) == nil):
		return nil
	case err == nil && !reply.OK && reply.Code != 0:
		return &reply.refusal
	case response.Status/100 == 2:
		return sdk.Uncertain("the answer is not the Bot API's; check the Bot API address")
	}
	return fmt.Errorf("the Bot API address answered with HTTP %d", response.Status)
}

// refusal is an error that Telegram itself reported.
type refusal struct {
	Code        int    `json:"error_code"`
	Description string `json:"description"`
	Parameters  struct {
		RetryAfter int64 `json:"retry_after"`
		MigrateTo  int64 `json:"migrate_to_chat_id"`
	} `json:"parameters"`
}

func (r *refusal) Error() string {
	switch r.Code {
	case 401, 404, 421: // the last is for a token that does not start with a number
		return "Telegram does not accept the bot token; copy it again from @BotFather (" + r.Description + ")"
	case 409:
		return "another program is receiving this bot's messages; stop it, or give each its own bot (" + r.Description + ")"
	}
	return "Telegram says: " + r.Description
}

// Unwrap tells the host whether and when to try again.
func (r *refusal) Unwrap() error {
	intent := &sdk.Error{Code: "failed", RetryAfterMS: 1000 * r.Parameters.RetryAfter}
	switch r.Code {
	case 409:
		intent.RetryAfterMS = 10_000 // or two pollers would take turns every second
	case 408, 429:
	default:
		intent.Permanent = r.Code/100 == 4
	}
	return intent
}

// refusalIn returns the zero refusal for any other error, or none.
func refusalIn(err error) refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return *r
	}
	return refusal{}
}

// says matches a bad request by its description, since Telegram has no finer codes.
func (r refusal) says(words string) bool {
	return r.Code == 400 && strings.Contains(strings.ToLower(r.Description), words)
}
