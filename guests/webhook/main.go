// Command webhook is the connector that receives signed HTTP requests as messages, and posts replies to a URL.
// docs/connectors/webhook.md is its manual.
//
// The host verifies and adds the signatures, so this code only reads bodies (receive) and writes them (send).
package main

import (
	"bytes"
	"encoding/json"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

type settings struct {
	Scheme   string `json:"scheme"`
	ReplyURL string `json:"reply_url"`
}

func init() {
	sdk.Register(sdk.Connector{Webhook: receive, Render: render, Send: send, Command: command})
}

func main() {}

// incoming is a body in the connector's own JSON format.
type incoming struct {
	MessageID      id            `json:"message_id"`
	ConversationID id            `json:"conversation_id"`
	SenderID       id            `json:"sender_id"`
	Text           *string       `json:"text"`
	SenderName     string        `json:"sender_name"`
	ThreadID       id            `json:"thread_id"`
	ReplyTo        id            `json:"reply_to"`
	Private        bool          `json:"private"`
	Approval       *sdk.Approval `json:"approval"`
}

// id accepts a JSON string or number, and keeps all digits of a number.
type id string

func (i *id) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(i))
	}
	return json.Unmarshal(data, (*json.Number)(i))
}

func receive(c *sdk.Call, r sdk.WebhookRequest) error {
	config := sdk.Settings[settings](c)
	if config.Scheme == "standard" && r.Headers["webhook-id"] == "" {
		c.Respond(sdk.Response{Status: 400, Body: []byte("the request has no Webhook-Id header\n")})
		return nil
	}
	body := bytes.TrimPrefix(r.Body, []byte("\uFEFF"))
	if config.Scheme == "github" {
		body = unwrapForm(body)
	}
	message := parse(body)
	if message.MessageID == "" {
		message.MessageID = deliveryID(config.Scheme, r.Headers, body)
	}
	if max(len(message.MessageID), len(message.ConversationID), len(message.SenderID), len(message.ThreadID), len(message.ReplyTo)) > sdk.MaxID {
		c.Respond(sdk.Response{Status: 400, Body: []byte("an id is longer than 512 bytes\n")})
		return nil
	}
	c.Emit(message)
	return nil
}

// unwrapForm returns the JSON of an event that GitHub sent as a form, as it does by default.
func unwrapForm(body []byte) []byte {
	if encoded, isForm := bytes.CutPrefix(body, []byte("payload=")); isForm {
		if payload, err := url.QueryUnescape(string(encoded)); err == nil {
			return []byte(payload)
		}
	}
	return body
}

func parse(body []byte) sdk.Message {
	var in incoming
	if json.Unmarshal(body, &in) != nil || in.ConversationID == "" || in.SenderID == "" || in.Text == nil && in.Approval == nil {
		return sdk.Message{ConversationID: "default", SenderID: "webhook", Text: string(body)}
	}
	message := sdk.Message{
		MessageID: string(in.MessageID), ConversationID: string(in.ConversationID), SenderID: string(in.SenderID),
		SenderName: in.SenderName, ThreadID: string(in.ThreadID), ReplyTo: string(in.ReplyTo),
		Private: in.Private, Approval: in.Approval,
	}
	if in.Text != nil {
		message.Text = *in.Text
	}
	return message
}

// deliveryID returns the id that the scheme keeps the same across retries.
func deliveryID(scheme string, headers map[string]string, body []byte) string {
	switch scheme {
	case "github":
		return headers["x-github-delivery"]
	case "stripe":
		var event struct {
			ID id `json:"id"`
		}
		_ = json.Unmarshal(body, &event) // any other body has no id
		return string(event.ID)
	}
	return headers["webhook-id"]
}

func command(message sdk.Message) *sdk.Command {
	line, ok := strings.CutPrefix(strings.TrimSpace(message.Text), "/")
	name, arguments := line, ""
	if end := strings.IndexFunc(line, unicode.IsSpace); end >= 0 {
		name, arguments = line[:end], line[end:]
	}
	if !ok || name == "" || len(name) > 32 {
		return nil
	}
	return &sdk.Command{Name: strings.ToLower(name), Arguments: strings.TrimSpace(arguments)}
}

type reply struct {
	ID             string `json:"id"`
	ConversationID string `json:"conversation_id"`
	ThreadID       string `json:"thread_id,omitempty"`
	ReplyTo        string `json:"reply_to,omitempty"`
	Text           string `json:"text"`
	Prompt         string `json:"prompt,omitempty"`
}

// render keeps a message whole, with the handle of its prompt as the part's data.
func render(_ *sdk.Call, message sdk.Outgoing) ([]sdk.Part, error) {
	if len(message.Files) > 0 {
		return nil, sdk.Permanent("a webhook reply carries no files")
	}
	return []sdk.Part{{Text: message.Text, Data: []byte(message.Prompt)}}, nil
}

func send(c *sdk.Call, d sdk.Delivery) (string, error) {
	config := sdk.Settings[settings](c)
	if config.ReplyURL == "" {
		return "", sdk.Permanent("this connection has no Reply URL, so it only receives")
	}
	body, err := json.Marshal(reply{
		ID: d.Key, ConversationID: d.ConversationID, ThreadID: d.ThreadID, ReplyTo: d.ReplyTo,
		Text: d.Part.Text, Prompt: string(d.Part.Data),
	})
	if err != nil {
		return "", err
	}
	headers := map[string]string{"Content-Type": "application/json", "Webhook-Id": d.Key}
	if config.Scheme == "github" {
		headers["X-GitHub-Delivery"] = d.Key
	}
	response, err := c.HTTP(sdk.Request{Target: sdk.Target{Endpoint: "reply"}, Method: "POST", Headers: headers, Body: body})
	if err != nil {
		return "", err
	}
	switch status := response.Status; {
	case status/100 == 2:
		return d.Key, nil
	case status == 408 || status == 429 || status >= 500:
		delay := time.Duration(jsonapi.RetryAfterMS(response)) * time.Millisecond
		return "", sdk.RetryAfter(delay, "the reply URL answered %d", status)
	default:
		return "", sdk.Permanent("the reply URL answered %d", status)
	}
}
