// Command webhook is the connector that receives signed HTTP requests as messages, and posts replies to a URL.
// docs/connectors/webhook.md is its manual.
//
// The host verifies and adds the signatures, so this code only reads bodies (receive, and body.go) and writes them (send).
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

// id accepts a JSON string or number, and keeps all digits of a number.
type id string

func (i *id) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(i))
	}
	return json.Unmarshal(data, (*json.Number)(i))
}

func receive(c *sdk.Call, request sdk.WebhookRequest) error {
	config := sdk.Settings[settings](c)
	if config.Scheme == "standard" && request.Headers["webhook-id"] == "" {
		return respond(c, reading{as: asNothing, notes: []string{"the request has no Webhook-Id header"}})
	}
	body := request.Body
	if config.Scheme == "github" {
		body = unwrapForm(body)
	}
	r := read(body)
	m := &r.message
	if m.MessageID == "" {
		m.MessageID = deliveryID(config.Scheme, request.Headers, bytes.TrimPrefix(body, byteOrderMark))
	}
	if max(len(m.MessageID), len(m.ConversationID), len(m.SenderID), len(m.ThreadID), len(m.ReplyTo), len(m.Album)) > sdk.MaxID {
		r.as, r.notes = asNothing, append(r.notes, "an id is longer than 512 bytes")
	}
	if r.nearMiss {
		// Few senders look at the body of a 200.
		println("a body that resembles a message was read as " + r.as + ": " + r.notes[0])
	}
	if r.as != asNothing {
		c.Emit(*m)
	}
	return respond(c, r)
}

// receipt tells the sender how its body was read.
type receipt struct {
	ReadAs         string   `json:"read_as"`
	ConversationID string   `json:"conversation_id,omitempty"`
	SenderID       string   `json:"sender_id,omitempty"`
	Private        bool     `json:"private,omitempty"`
	Notes          []string `json:"notes,omitempty"`
}

func respond(c *sdk.Call, r reading) error {
	status, answer := 200, receipt{r.as, r.message.ConversationID, r.message.SenderID, r.message.Private, r.notes}
	if r.as == asNothing {
		status, answer = 400, receipt{ReadAs: r.as, Notes: r.notes}
	}
	body, err := json.Marshal(answer)
	c.Respond(sdk.Response{Status: status, Headers: map[string]string{"content-type": "application/json"}, Body: append(body, '\n')})
	return err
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
