package sdk

import "github.com/bulkhead-host/bulkhead/abi"

// Toolset is what the Tools handler returns.
//
//   - Operations ([]Operation): what an agent can call.
//   - Skipped ([]Skipped): what cannot be offered, for the operator to see.
type Toolset = abi.Toolset

// Operation is one thing that a business system can do.
//
//   - Name (string): unique in the toolset, and at most [MaxID] bytes.
//   - Description (string): tells a model what the operation does.
//   - Schema (string): the JSON Schema (2020-12) of the arguments, as JSON text with no outside $ref.
//   - Scope (string): the permission that a caller needs, such as "orders.read".
//   - Writes (bool): whether the operation changes something. Any request but a GET or HEAD implies it, unless it is marked ReadOnly.
//   - Approval (bool): whether a person must approve every call.
//   - Method (string): the HTTP method of the operation's request. Any request that is not declared must be a GET or HEAD.
//   - Path (string): the path of that request. "{name}" stands for part or all of one segment.
//   - ReadOnly (bool): marks that request as only reading, though it is no GET or HEAD.
//   - Requests ([]Step): takes the place of Method, Path and ReadOnly in an operation that makes several requests.
//     They may be made in any order, a read any number of times, and a write once for each time that it is listed.
//   - Binding (Bytes): anything that Invoke needs. The host passes it back unchanged.
type Operation = abi.Operation

// Step is one of the requests that an [Operation] declares.
//
//   - Method (string): its HTTP method.
//   - Path (string): its path, as in an Operation.
//   - ReadOnly (bool): marks it as only reading, though it is no GET or HEAD.
type Step = abi.Step

// Skipped is an operation that the connector cannot offer.
//
//   - Name (string): the operation's name.
//   - Reason (string): why, in words for the operator.
type Skipped = abi.Skipped

// Invocation asks the Invoke handler to call an operation.
//
//   - Name (string): the operation's Name.
//   - Binding (Bytes): the operation's Binding.
//   - Arguments (string): JSON text, which the host has checked against the operation's Schema.
type Invocation = abi.Invocation

// ToolResult is what Invoke returns once the business system has answered.
//
//   - Text (string): the answer, which the caller sees.
//   - Rejected (bool): whether the system refused the call.
type ToolResult = abi.ToolResult
