// This connector offers an operation of a business system as a tool.
// connector.json declares what it may reach, and where the host puts its secrets.
package main

import (
	"encoding/json"
	"net/url"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

func init() { sdk.Register(sdk.Connector{Tools: tools, Invoke: invoke}) }

func main() {}

func tools(*sdk.Call) (sdk.Toolset, error) {
	return sdk.Toolset{Operations: []sdk.Operation{{
		Name: "searchItems", Description: "Finds items by name.", Scope: "item.read", Method: "GET", Path: "/items",
		Schema: `{"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}`,
	}}}, nil
}

// invoke makes the request, and the host adds the token and the caller's identity.
func invoke(c *sdk.Call, call sdk.Invocation) (sdk.ToolResult, error) {
	var arguments struct{ Name string }
	if err := json.Unmarshal([]byte(call.Arguments), &arguments); err != nil {
		return sdk.ToolResult{}, sdk.Invalid("the arguments cannot be read: %v", err)
	}
	query := url.Values{"name": {arguments.Name}}
	response, err := c.HTTP(sdk.Request{Target: sdk.Target{Endpoint: "api", Path: "/items", Query: query.Encode()}})
	return sdk.ToolResult{Text: string(response.Body), Rejected: response.Status >= 300}, err
}
