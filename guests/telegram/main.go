// Command telegram is the connector for Telegram bots. docs/connectors/telegram.md is its manual.
//
// Updates arrive by long polling (poll.go) or by webhook, and receive.go turns them into messages. The host puts
// the bot token into the path of each request. Start reading at open.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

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

// botUser is the bot's own user. It is durable because webhooks reach every replica.
var botUser = sdk.Entry[user]{Key: "bot"}

// allowedUpdates goes with every poll and setWebhook. Without it, Telegram would keep a list that another program set.
var allowedUpdates = []string{"message", "edited_message", "callback_query"}

func open(c *sdk.Call, _ sdk.Open) error {
	var bot user
	if err := call(c, "getMe", struct{}{}, &bot); err != nil {
		return err
	}
	if earlier, known := botUser.Lookup(c); known {
		c.Account(decimal(earlier.ID))
	}
	c.Account(decimal(bot.ID))
	botUser.Set(c, bot)
	if sdk.Setting[string](c, "mode") == "webhook" {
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
	if isBadRequest(err, "resolve") {
		return fmt.Errorf("the webhook address cannot be found from outside: %s", details(err).Description)
	} else if isBadRequest(err, "webhook") {
		return fmt.Errorf("%w; give this server a public HTTPS address, or use poll mode", err)
	} else if err != nil {
		return err
	}
	c.Running("Receiving webhooks as @" + bot.Username + ".")
	return nil
}

func webhook(c *sdk.Call, request sdk.WebhookRequest) error {
	bot, signedIn := botUser.Lookup(c)
	if !signedIn {
		return errors.New("an update came before the bot had signed in; Telegram will send it again")
	}
	var u update
	if !jsonapi.DecodeOrSkip(request.Body, &u, "an update") {
		return nil
	}
	if u.Callback != nil {
		receiveCallback(c, u.Callback)
		logUnanswered(call(c, "answerCallbackQuery", callbackAnswer{u.Callback.ID}, nil))
	} else if u.Message != nil {
		receive(c, bot, u.Message, request.Body)
	} else if u.Edit != nil {
		receiveEdit(c, bot, u.Edit, request.Body, nil) // a webhook cannot keep state
	}
	return nil
}

var api = jsonapi.API{
	Endpoint: "api", Name: "the Bot API", AddressName: "the Bot API address",
	OKField: "ok", ResultField: "result", ReadError: readError,
}

// call runs a Bot API method. result may be nil.
func call(c *sdk.Call, method string, params, result any) error {
	return api.Call(c, "POST", "/"+method, params, result)
}

// errorBody is how Telegram reports an error.
type errorBody struct {
	Code        int `json:"error_code"`
	Description string
	Parameters  struct {
		RetryAfter int64 `json:"retry_after"`
		MigrateTo  int64 `json:"migrate_to_chat_id"`
	}
}

// details returns what Telegram reported in err, or the zero value.
func details(err error) (body errorBody) {
	if json.Unmarshal(jsonapi.ErrorOf(err).Body, &body) != nil {
		return errorBody{}
	}
	return body
}

func readError(e *jsonapi.Error) {
	body := details(e)
	e.RetryAfter, e.Permanent = time.Duration(body.Parameters.RetryAfter)*time.Second, jsonapi.PermanentStatus(body.Code)
	switch body.Code {
	case 0: // the response is not Telegram's
	case 401, 404, 421: // 421 is for a token that does not start with a number
		e.Message = "Telegram does not accept the bot token; copy it again from @BotFather (" + body.Description + ")"
		e.Unauthorized = true
	case 409:
		e.Message = "another program is receiving this bot's messages; stop it, or give each its own bot (" + body.Description + ")"
		e.RetryAfter, e.Permanent = 10*time.Second, false // without the delay, two pollers would take turns every second
	default:
		e.Message = "Telegram says: " + body.Description
	}
}

// isBadRequest matches a 400 by its description, since Telegram has no finer codes.
func isBadRequest(err error, words string) bool {
	body := details(err)
	return body.Code == 400 && strings.Contains(strings.ToLower(body.Description), words)
}
