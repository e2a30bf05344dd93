// The relay connector splits a message at each "|", and posts each part's
// delivery to the test's server, whose response decides the outcome.
package main

import (
	"encoding/json"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

func init() { sdk.Register(sdk.Connector{Render: render, Send: send}) }

func main() {}

func render(_ *sdk.Call, message sdk.Outgoing) (parts []sdk.Part, _ error) {
	for text := range strings.SplitSeq(message.Text, "|") {
		parts = append(parts, sdk.Part{Text: text})
	}
	return parts, nil
}

func send(c *sdk.Call, delivery sdk.Delivery) (string, error) {
	body, err := json.Marshal(delivery)
	if err != nil {
		return "", err
	}
	response, err := c.HTTP(sdk.Request{Target: sdk.Target{Endpoint: "platform"}, Method: "POST", Body: body})
	switch {
	case err != nil:
		return "", err
	case response.Status == 429:
		return "", sdk.RetryAfter(0, "busy")
	case response.Status != 200:
		return "", sdk.Permanent("rejected")
	}
	return string(response.Body), nil
}
