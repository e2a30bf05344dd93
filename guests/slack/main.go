// Command slack is the connector for a Slack app. docs/connectors/slack.md is its manual.
//
// The same payloads arrive by Socket Mode or by webhook, and receive.go turns them into messages. A payload is
// acknowledged only after the host has stored its messages. Start reading at open.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

func init() {
	sdk.Register(sdk.Connector{
		Open: open, Socket: socket, Timer: helloTimeout, Webhook: webhook,
		Render: render, Send: send, Action: act, Attachment: download, History: history,
	})
}

func main() {}

// identity is the result of auth.test.
type identity struct {
	ID     string `json:"user_id"`
	Name   string `json:"user"`
	Team   string `json:"team"`
	TeamID string `json:"team_id"`
	Bot    string `json:"bot_id"`
}

// botIdentity is durable because webhooks reach every replica.
var botIdentity = sdk.Entry[identity]{Key: "bot"}

func (i identity) String() string { return "@" + i.Name + " in " + i.Team }

// account names the bot user within its workspace. Both ids outlast a new token.
func (i identity) account() string { return i.TeamID + "/" + i.ID }

func open(c *sdk.Call, _ sdk.Open) error {
	var bot identity
	if err := call(c, "auth.test", object{}, &bot); err != nil {
		return err
	}
	// auth.test accepts any kind of token, and with a person's token the connection would write as that person.
	if bot.Bot == "" {
		return sdk.Permanent("the bot_token is another kind of token; copy the Bot User OAuth Token, which starts with xoxb-")
	}
	// State with no team id can still tell that it was another bot's.
	if earlier, known := botIdentity.Lookup(c); known && earlier.ID != bot.ID {
		c.Account(earlier.account())
	}
	c.Account(bot.account())
	botIdentity.Set(c, bot)
	if sdk.Setting[string](c, "mode") == "webhook" {
		c.Running("Receiving webhooks as " + bot.String() + ".")
		return nil
	}
	return openSocket(c, bot)
}

const helloTimer = "hello"

func openSocket(c *sdk.Call, bot identity) error {
	var link struct{ URL string }
	if err := do(c, jsonapi.Request("POST", "connect", "/"+connect, object{}), &link); err != nil {
		return err
	}
	// The host has replaced the ticket in this address with a handle, and restores it when the socket opens.
	address, err := url.Parse(link.URL)
	if err != nil || address.Host == "" {
		return errors.New("the answer holds no socket address with a ticket")
	}
	c.OpenSocket(sdk.Target{Endpoint: "socket", Host: address.Hostname(), Path: address.EscapedPath(), Query: address.RawQuery})
	c.SetTimer(helloTimer, time.Minute)
	c.Starting("Signed in as " + bot.String() + ".")
	return nil
}

func helloTimeout(*sdk.Call, string) error {
	return errors.New("the socket opened, but Slack did not say hello")
}

func socket(c *sdk.Call, event sdk.SocketEvent) error {
	if event.Event == sdk.SocketSkipped {
		fmt.Println("skipped an event:", event.Error)
		acknowledge(c, jsonapi.Field(event.Data, "envelope_id"))
	}
	var frame struct {
		Type, Reason string
		Envelope     string `json:"envelope_id"`
		Payload      json.RawMessage
	}
	if event.Event != sdk.SocketMessage || json.Unmarshal(event.Data, &frame) != nil {
		return nil //nolint:nilerr // an unreadable frame has no envelope id to acknowledge
	}
	switch bot := botIdentity.Get(c); {
	case frame.Type == "hello":
		c.ClearTimer(helloTimer)
		c.Running("Connected as " + bot.String() + ".")
	case frame.Type != "disconnect":
		receive(c, bot, frame.Payload)
		acknowledge(c, frame.Envelope)
	case frame.Reason == "link_disabled":
		return errors.New("the app has Socket Mode turned off; turn it on in its settings, or use webhook mode")
	default:
		return fmt.Errorf("reconnecting, as Slack asked (%.80s)", frame.Reason)
	}
	return nil
}

// acknowledge writes to the socket, which the host does only after it has stored the call's messages.
func acknowledge(c *sdk.Call, envelope string) {
	if envelope != "" {
		c.Write(string(jsonapi.Encode(object{"envelope_id": envelope})))
	}
}

func webhook(c *sdk.Call, request sdk.WebhookRequest) error {
	body := []byte(request.Body)
	if strings.HasPrefix(request.Headers["content-type"], "application/x-www-form-urlencoded") {
		body = formPayload(string(body))
	}
	if jsonapi.Field(body, "type") == "url_verification" {
		c.Respond(sdk.Response{Body: []byte(jsonapi.Field(body, "challenge"))})
		return nil
	}
	bot, signedIn := botIdentity.Lookup(c)
	if !signedIn {
		return errors.New("an event came before the bot had signed in; Slack will send it again")
	}
	receive(c, bot, body)
	return nil
}

// formPayload returns a click or a slash command as the JSON that a socket would carry.
func formPayload(body string) []byte {
	form, _ := url.ParseQuery(body) // the fields that can be read are enough
	if form.Has("payload") {
		return []byte(form.Get("payload"))
	}
	fields := object{}
	for name := range form {
		fields[name] = form.Get(name)
	}
	return jsonapi.Encode(fields)
}
