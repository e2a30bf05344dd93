package driver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

const maxOperations = 10_000

// InvokeOutcome is how the host classifies a tool call.
type InvokeOutcome string

// The outcomes of Invoke.
const (
	Executed  InvokeOutcome = "executed"
	Rejected  InvokeOutcome = "rejected"  // the business system refused
	Refused   InvokeOutcome = "refused"   // the guest refused the arguments, and sent nothing
	Unsent    InvokeOutcome = "unsent"    // the request was certainly not sent
	Uncertain InvokeOutcome = "uncertain" // the request was sent, and no clear response came
)

// Invoked is the result of Invoke. Its text is safe to show to the caller.
type Invoked struct {
	Outcome InvokeOutcome
	Text    string
	// Answer is the guest's report of an uncertain write. It may quote the business system, and is not for the caller.
	Answer string
}

// invocation tracks the operation's own request, the only one in a tool call that carries the caller's identity.
type invocation struct {
	operation abi.Operation
	identity  grant.Identity
	// requested is set once the guest has asked for the request, and sent once it may have arrived.
	requested, sent bool
	// status is the response's HTTP status, or 0 if none came.
	status int
}

// Invoke has the guest call an operation. The guest builds the operation's request and passes it
// back in a host call (see doHTTP), which it may do only once. The outcome depends first on what
// the host saw happen to that request, and only then on what the guest says.
func (d *Driver) Invoke(ctx context.Context, operation abi.Operation, arguments string, identity grant.Identity) Invoked {
	var result abi.ToolResult
	in := &invocation{operation: operation, identity: identity}
	c := &call{driver: d, op: abi.OpInvoke, result: &result, invocation: in}
	_, err := c.run(ctx, abi.Invocation{Name: operation.Name, Binding: operation.Binding, Arguments: arguments})
	if c.redacted {
		result.Text = "The result is withheld, because it holds a credential."
	}
	abiErr, fromGuest := asABIError(err)
	// The guest's error may quote the answer, and more people read the log than may see that.
	if fromGuest && in.status != 0 {
		d.log(slog.LevelWarn, "%.200s: the business system answered with status %d, and the connector reported an error", operation.Name, in.status)
	} else if in.sent && operation.Writes && abiErr.Code == abi.CodeUncertain {
		d.log(slog.LevelWarn, "%.200s: %s", operation.Name, uncertainText(in.status))
	} else if err != nil && abiErr.Code != abi.CodeInvalid {
		d.log(slog.LevelWarn, "%.200s: %v", operation.Name, err)
	}
	switch answered := in.status != 0 && in.status < 500; {
	case !in.sent && abiErr.Code == abi.CodeInvalid:
		return Invoked{Outcome: Refused, Text: d.sanitize(abiErr.Message)}
	case !in.sent && (err != nil || in.requested || operation.Writes):
		return Invoked{Outcome: Unsent, Text: "The request was not sent to the business system; the connection's log has the cause."}
	case in.sent && (!answered || abiErr.Code == abi.CodeUncertain):
		return Invoked{Outcome: Uncertain, Text: uncertainText(in.status), Answer: d.sanitize(abiErr.Message)}
	case err != nil && in.status < 300:
		return Invoked{Outcome: Executed, Text: fmt.Sprintf("The business system answered %d, but the answer could not be read; it may be too large.", in.status)}
	case err != nil:
		return Invoked{Outcome: Rejected, Text: fmt.Sprintf("The business system answered %d.", in.status)}
	case result.Rejected:
		return Invoked{Outcome: Rejected, Text: result.Text}
	}
	return Invoked{Outcome: Executed, Text: result.Text}
}

func uncertainText(status int) string {
	if status >= 500 {
		return fmt.Sprintf("The business system failed with status %d.", status)
	}
	return "The request left, and no whole answer came from the business system."
}

// Tools asks the guest for its operations. The error may quote the guest, so only operators may see it.
func (d *Driver) Tools(ctx context.Context) (abi.Toolset, error) {
	toolset, _, err := d.ToolsWithEvidence(ctx)
	return toolset, err
}

// ToolsWithEvidence is like Tools, and also returns evidence for ToolsUnchanged, which may be empty.
func (d *Driver) ToolsWithEvidence(ctx context.Context) (toolset abi.Toolset, evidence []byte, err error) {
	c := &call{driver: d, op: abi.OpTools, result: &toolset, reads: &toolReads{}}
	_, err = c.run(ctx, struct{}{})
	switch {
	case err != nil:
		err = errors.New(d.sanitize(fault.Plain(err)))
	case c.redacted:
		err = errors.New("the list of operations holds one of this connection's secrets, and is withheld")
	case len(toolset.Operations) > maxOperations:
		err = fmt.Errorf("there are more than %d operations", maxOperations)
	}
	if err != nil {
		d.log(slog.LevelError, "tools: %v", err)
		return abi.Toolset{}, nil, err
	}
	if c.storedState == nil && !c.reads.Incomplete {
		evidence, err = abi.Marshal(c.reads)
	}
	return toolset, evidence, err
}

// ToolsAddress returns the address under which Invoke sends its requests. Its path and query may hold a secret.
func (d *Driver) ToolsAddress() string { return d.grant.ToolsAddress() }
