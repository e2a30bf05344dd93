package driver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

const maxOperations = 10_000

// Effect is the host's judgement of what an invocation did.
type Effect string

// The effects.
const (
	Executed  Effect = "executed"
	Rejected  Effect = "rejected"  // the business system refused
	Refused   Effect = "refused"   // the arguments cannot be sent; nothing left
	Unsent    Effect = "unsent"    // it provably did not leave
	Uncertain Effect = "uncertain" // it left, and no clear answer came
)

// Invoked is how an invocation went. Its text is fit for the caller.
type Invoked struct {
	Outcome Effect
	Text    string
}

// invocation is the one request of an invoke that carries the caller's identity.
type invocation struct {
	operation abi.Operation
	who       grant.Identity
	// spent is set once the guest has asked for the request, and left once it may have arrived.
	spent, left bool
	// status is that of the response, if one came.
	status int
}

// Invoke calls an operation, at most once.
func (d *Driver) Invoke(ctx context.Context, operation abi.Operation, arguments string, who grant.Identity) Invoked {
	var result abi.ToolResult
	in := &invocation{operation: operation, who: who}
	c := &call{d: d, op: abi.OpInvoke, result: &result, invocation: in}
	_, err := c.run(ctx, abi.Invocation{Name: operation.Name, Binding: operation.Binding, Arguments: arguments})
	if c.metSecret {
		result.Text = "The result is withheld, because it holds a credential."
	}
	own, _ := reported(err)
	if err != nil && own.Code != abi.CodeInvalid {
		d.log(slog.LevelWarn, "%.200s: %v", operation.Name, err)
	}
	switch answered := in.status != 0 && in.status < 500; {
	case !in.left && own.Code == abi.CodeInvalid:
		return Invoked{Refused, d.fitToShow(own.Message)}
	case !in.left && (err != nil || in.spent || operation.Writes):
		return Invoked{Unsent, "The request was not sent to the business system; the connection's log has the cause."}
	case in.left && (!answered || own.Code == abi.CodeUncertain):
		return Invoked{Uncertain, uncertainText(in.status)}
	case err != nil && in.status < 300:
		return Invoked{Executed, fmt.Sprintf("The business system answered %d, but the answer could not be read; it may be too large.", in.status)}
	case err != nil:
		return Invoked{Rejected, fmt.Sprintf("The business system answered %d.", in.status)}
	case result.Rejected:
		return Invoked{Rejected, result.Text}
	}
	return Invoked{Executed, result.Text}
}

func uncertainText(status int) string {
	if status >= 500 {
		return fmt.Sprintf("The business system failed with status %d.", status)
	}
	return "The request left, and no whole answer came from the business system."
}

// Tools asks the guest for its operations. The error may hold the guest's
// words: it is for operators only.
func (d *Driver) Tools(ctx context.Context) (abi.Toolset, error) {
	var toolset abi.Toolset
	c := &call{d: d, op: abi.OpTools, result: &toolset}
	_, err := c.run(ctx, struct{}{})
	switch {
	case err != nil:
		err = errors.New(d.fitToShow(err.Error()))
	case c.metSecret:
		err = errors.New("the list of operations holds one of this connection's secrets, and is withheld")
	case len(toolset.Operations) > maxOperations:
		err = fmt.Errorf("there are more than %d operations", maxOperations)
	}
	if err != nil {
		d.log(slog.LevelError, "tools: %v", err)
		return abi.Toolset{}, err
	}
	return toolset, nil
}
