// Command openapi is the connector for business systems that describe themselves with OpenAPI. It offers a
// document's operations as tools. docs/connectors/openapi.md is its manual.
//
// tools parses the document (package tree) and lists its operations (packages catalog and schema). Each operation
// carries a binding, from which invoke builds the request (package wire) without reading the document again.
package main

import (
	"runtime/debug"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/catalog"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/wire"
	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

func init() { sdk.Register(sdk.Connector{Open: open, Tools: tools, Invoke: invoke}) }

func main() {}

func open(c *sdk.Call, _ sdk.Open) error {
	_, err := readSettings(c)
	return err
}

func tools(c *sdk.Call) (sdk.Toolset, error) {
	s, err := readSettings(c)
	if err != nil {
		return sdk.Toolset{}, err
	}
	// Nearly everything that parsing allocates stays in use, so frequent garbage collection only costs time. The
	// limit is below memory_mib in the manifest.
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(400 << 20))
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	document, err := s.document(c)
	if err != nil {
		return sdk.Toolset{}, err
	}
	return catalog.Read(document, s.options)
}

// invoke reads neither the settings nor the document, which may be large.
func invoke(c *sdk.Call, call sdk.Invocation) (sdk.ToolResult, error) {
	var binding wire.Binding
	if err := sdk.Unpack(call.Binding, &binding); err != nil || binding.Path == "" {
		return sdk.ToolResult{}, sdk.Permanent("the operation's binding cannot be read; read the tool catalog again")
	}
	request, err := binding.Request(call.Arguments)
	if err != nil {
		return sdk.ToolResult{}, sdk.Invalid("%v", err)
	}
	response, err := c.HTTP(request)
	if err != nil {
		return sdk.ToolResult{}, err
	}
	return wire.Result(response)
}
