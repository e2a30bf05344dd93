// Command bulkhead is the benchmark's connector. A webhook's query selects its work: echo, spin, or by default parse.
package main

import (
	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/runtime/bench/guest/update"
)

func init() { sdk.Register(sdk.Connector{Webhook: receive}) }

func main() {}

func receive(c *sdk.Call, r sdk.WebhookRequest) error {
	switch r.Query {
	case "echo":
		c.Respond(sdk.Response{Body: r.Body})
		return nil
	case "spin":
		for { //nolint:staticcheck // spinning is the point
		}
	}
	f, err := update.Parse(r.Body)
	c.Emit(sdk.Message{MessageID: f.MessageID, ConversationID: f.ConversationID, SenderID: f.SenderID, Text: f.Text})
	return err
}
