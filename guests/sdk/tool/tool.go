// Package tool declares operations whose arguments are a Go struct. The struct gives the JSON Schema that a model
// reads and the host checks, and each call's arguments are decoded into it.
//
//	type search struct {
//		Name  string `json:"name" jsonschema:"A part of the item's name."`
//		Limit int    `json:"limit,omitempty" min:"1" max:"50"`
//	}
//
//	var tools = tool.Set{
//		tool.New(sdk.Operation{Name: "searchItems", Scope: "item.read", Method: "GET", Path: "/items"}, searchItems),
//	}
//
//	func init() { sdk.Register(sdk.Connector{Tools: tools.List, Invoke: tools.Invoke}) }
//
//	func searchItems(c *sdk.Call, arguments search) (sdk.ToolResult, error)
//
// [SchemaOf] lists the tags.
package tool

import (
	"encoding/json"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// Tool is an operation with its handler.
type Tool struct {
	operation sdk.Operation
	arguments reflect.Type
	invoke    func(c *sdk.Call, arguments string) (sdk.ToolResult, error)
}

// New returns a tool whose arguments are the struct A. The operation's Schema comes from A, unless it is set.
func New[A any](operation sdk.Operation, handle func(*sdk.Call, A) (sdk.ToolResult, error)) Tool {
	return Tool{operation, reflect.TypeFor[A](), func(c *sdk.Call, text string) (sdk.ToolResult, error) {
		var arguments A
		if err := decode(text, &arguments); err != nil {
			return sdk.ToolResult{}, sdk.Invalid("the arguments cannot be read: %v", err)
		}
		return handle(c, arguments)
	}}
}

// Set is a connector's tools. Its methods are the handlers Tools and Invoke of [sdk.Connector].
type Set []Tool

// List returns the operations. It makes no request and reads no setting, so it works without a connection.
// A tool whose struct has no schema is skipped, with the reason.
func (s Set) List(*sdk.Call) (toolset sdk.Toolset, _ error) {
	for _, t := range s {
		var err error
		if t.operation.Schema == "" {
			t.operation.Schema, err = schemaOf(t.arguments)
		}
		if err != nil {
			toolset.Skipped = append(toolset.Skipped, sdk.Skipped{Name: t.operation.Name, Reason: err.Error()})
		} else {
			toolset.Operations = append(toolset.Operations, t.operation)
		}
	}
	return toolset, nil
}

// Invoke decodes a call's arguments, and passes them to the handler of the tool that it names.
func (s Set) Invoke(c *sdk.Call, call sdk.Invocation) (sdk.ToolResult, error) {
	for _, t := range s {
		if t.operation.Name == call.Name {
			return t.invoke(c, call.Arguments)
		}
	}
	return sdk.ToolResult{}, sdk.Permanent("the connector has no operation %.80q", call.Name)
}

// Path fills the placeholders of a declared path with values, in order, and escapes each as one segment. It panics
// unless there is one value for each placeholder.
//
//	tool.Path("/repos/{repo}/issues/{number}", "a/b", "7") // "/repos/a%2Fb/issues/7"
func Path(declared string, values ...string) string {
	if strings.Count(declared, "{") != len(values) {
		panic("tool.Path: " + declared + " does not have " + strconv.Itoa(len(values)) + " placeholders")
	}
	var path strings.Builder
	for _, value := range values {
		literal, rest, _ := strings.Cut(declared, "{")
		_, declared, _ = strings.Cut(rest, "}")
		path.WriteString(literal + url.PathEscape(value))
	}
	return path.String() + declared
}

// Answer turns what [sdk.Call.HTTP] returned into a result. A 2xx gives its body, and a 5xx an error. Any other
// status is a rejection, except for 302 and 303, which point at the outcome of a write.
func Answer(response sdk.Response, err error) (sdk.ToolResult, error) {
	if err != nil {
		return sdk.ToolResult{}, err
	}
	text := strings.ToValidUTF8(string(response.Body), "\uFFFD")
	if response.Status/100 != 2 || text == "" {
		text = strings.TrimSpace("HTTP " + strconv.Itoa(response.Status) + "\n" + text)
	}
	if response.Status >= 500 {
		return sdk.ToolResult{}, sdk.Uncertain("%.500s", text)
	}
	return sdk.ToolResult{Text: text, Rejected: response.Status >= 300 && response.Status != 302 && response.Status != 303}, nil
}

// JSON returns a result whose text is a value as JSON.
func JSON(value any) (sdk.ToolResult, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return sdk.ToolResult{Text: strings.TrimSuffix(text.String(), "\n")}, err
}
