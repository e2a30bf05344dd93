// This connector receives messages by webhook, and posts replies to an API.
// connector.json declares what it may reach, and where the host puts its secrets.
package main

import (
	"encoding/json"
	"fmt"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

func init() { sdk.Register(sdk.Connector{Webhook: receive, Send: send}) }

func main() {}

// receive gets only requests that the host has verified.
func receive(c *sdk.Call, r sdk.WebhookRequest) error {
	var in struct{ ID, Chat, From, Text string }
	if json.Unmarshal(r.Body, &in) != nil || in.Chat == "" || in.From == "" {
		c.Respond(sdk.Response{Status: 400, Body: []byte("send JSON with the strings id, chat, from and text\n")})
		return nil
	}
	c.Emit(sdk.Message{MessageID: in.ID, ConversationID: in.Chat, SenderID: in.From, Text: in.Text})
	return nil
}

// send makes the request, and the host adds the token.
func send(c *sdk.Call, d sdk.Delivery) (messageID string, err error) {
	response, err := c.HTTP(jsonapi.Request("POST", "api", "/messages", jsonapi.Object{"chat": d.ConversationID, "text": d.Part.Text}))
	switch {
	case err != nil:
		return "", err
	case response.Status == 429 || response.Status >= 500:
		return "", fmt.Errorf("the API answered %d", response.Status) // The host retries.
	case response.Status >= 300:
		return "", sdk.Permanent("the API answered %d", response.Status)
	}
	return jsonapi.Field(response.Body, "id"), nil
}
