package abi

// Calls into a connector that offers tools. They run on any replica, and have no effects.
const (
	OpTools  Op = "tools"  // answered with Toolset
	OpInvoke Op = "invoke" // Invocation, answered with ToolResult
)

// Tools says that a connector offers operations.
type Tools struct {
	// Endpoint names the endpoint that the operations call.
	Endpoint string `json:"endpoint"`
	// Sign names the secret with which the host signs every request of invoke.
	Sign string `json:"sign,omitempty"`
}

// Toolset is the answer to tools.
type Toolset struct {
	Operations []Operation `json:"operations,omitempty"`
	Skipped    []Skipped   `json:"skipped,omitempty"`
}

// Operation is one thing that a business system can do.
type Operation struct {
	// Name is unique in the toolset, and at most MaxID bytes.
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Schema is JSON text: the JSON Schema (2020-12) of the arguments, with no outside reference.
	Schema string `json:"schema"`
	Scope  string `json:"scope"`
	// Writes is implied by any request that is no GET or HEAD, and is not marked ReadOnly.
	Writes bool `json:"writes,omitempty"`
	// Approval says that a person must approve every call.
	Approval bool `json:"approval,omitempty"`
	// Method and Path declare the operation's request. Besides what is declared, invoke may
	// only make a GET or HEAD. In Path, "{name}" stands for some or all of one segment.
	Method string `json:"method"`
	Path   string `json:"path"`
	// ReadOnly marks the request of Method and Path as only reading, though it is no GET or HEAD.
	ReadOnly bool `json:"read_only,omitempty"`
	// Requests takes the place of Method, Path and ReadOnly in an operation that makes several.
	Requests []Step `json:"requests,omitempty"`
	// Binding is whatever invoke needs. The host passes it back unchanged.
	Binding Bytes `json:"binding,omitempty"`
}

// Step is one of the requests that an operation declares. Its keys are those of an Operation.
type Step struct {
	Method   string `json:"method"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// Skipped is an operation that cannot be offered.
type Skipped struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// Invocation asks the guest to call an operation.
type Invocation struct {
	Name    string `json:"name"`
	Binding Bytes  `json:"binding,omitempty"`
	// Arguments is JSON text that fits the operation's schema.
	Arguments string `json:"arguments"`
}

// ToolResult is the answer to invoke, when the business system answered. An
// error with CodeInvalid refuses the arguments, and its message is shown to the caller.
type ToolResult struct {
	Text string `json:"text"`
	// Rejected says that the system refused the call.
	Rejected bool `json:"rejected,omitempty"`
}
