// This connector offers a read and a write as tools. connector.json declares what it may reach, and where its secrets go.
package main

import (
	"net/url"
	"strconv"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
	"github.com/bulkhead-host/bulkhead/guests/sdk/tool"
)

var tools = tool.Set{
	tool.New(sdk.Operation{Name: "searchItems", Description: "Finds items by name.", Scope: "item.read", Method: "GET", Path: "/items"}, searchItems),
	// Anything but a GET or HEAD is a write. The host sends only the writes that are listed here, and each only once.
	tool.New(sdk.Operation{
		Name: "retireItem", Description: "Notes why an item is no longer sold, and takes it off sale.", Scope: "item.write", Approval: true,
		Requests: []sdk.Step{{Method: "POST", Path: "/items/{id}/notes"}, {Method: "PATCH", Path: "/items/{id}"}},
	}, retireItem),
}

func init() { sdk.Register(sdk.Connector{Tools: tools.List, Invoke: tools.Invoke}) }

func main() {}

// A struct gives an operation's schema, which the host checks before the handler runs.
type search struct {
	Name string `json:"name" jsonschema:"A part of the item's name."`
}

func searchItems(c *sdk.Call, arguments search) (sdk.ToolResult, error) {
	query := "name=" + url.QueryEscape(arguments.Name)
	return tool.Answer(c.HTTP(sdk.Request{Target: sdk.Target{Endpoint: "api", Path: "/items", Query: query}})) // The host adds the token.
}

type retirement struct {
	ID     int    `json:"id" jsonschema:"The item's id, from searchItems." min:"1"`
	Reason string `json:"reason" min:"1" max:"500"`
}

// retireItem stops at the first failure. If the note was stored by then, the host has an operator reconcile the call.
func retireItem(c *sdk.Call, arguments retirement) (sdk.ToolResult, error) {
	item := "/items/" + strconv.Itoa(arguments.ID)
	noted, err := tool.Answer(c.HTTP(jsonapi.Request("POST", "api", item+"/notes", map[string]string{"text": arguments.Reason})))
	if err != nil || noted.Rejected {
		return noted, err
	}
	return tool.Answer(c.HTTP(jsonapi.Request("PATCH", "api", item, map[string]bool{"on_sale": false})))
}
