package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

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
	Refused   InvokeOutcome = "refused"   // the guest refused the arguments, and sent no write
	Unsent    InvokeOutcome = "unsent"    // the request was certainly not sent; of an operation that writes, no write was
	Uncertain InvokeOutcome = "uncertain" // a request was sent, and the call has no clear result
)

// Invoked is the result of Invoke. Its text is safe to show to the caller.
type Invoked struct {
	Outcome InvokeOutcome
	Text    string
	// Answer is the guest's report of a call that is uncertain or unsent, or its error after a rejection.
	// It may quote the business system, and is not for the caller.
	Answer   string
	Requests []SentRequest
}

// Invoke has the guest call an operation, whose Writes it takes as given. The guest builds each request and passes it
// back in a host call. invocation.go holds those to what the operation declares, and invocation_outcome.go judges the call.
func (d *Driver) Invoke(ctx context.Context, operation abi.Operation, arguments string, identity grant.Identity) Invoked {
	return d.InvokeRecorded(ctx, operation, arguments, identity, nil)
}

// InvokeRecorded is like Invoke, and has each request recorded before it leaves.
func (d *Driver) InvokeRecorded(ctx context.Context, operation abi.Operation, arguments string, identity grant.Identity, record Recorder) Invoked {
	if d.grant.Manifest.Tools == nil {
		return Invoked{Outcome: Unsent, Text: "The connector offers no tools, so nothing was sent."}
	}
	var result abi.ToolResult
	in := newInvocation(operation, identity, record)
	c := &call{driver: d, op: abi.OpInvoke, result: &result, invocation: in}
	_, err := c.run(ctx, abi.Invocation{Name: operation.Name, Binding: operation.Binding, Arguments: arguments})
	if c.redacted {
		result.Text = "The result is withheld, because it holds a credential."
	}
	invoked := in.outcome(result, err)
	invoked.Requests = in.sent
	switch outcome := invoked.Outcome; {
	case outcome == Refused:
		invoked.Text = d.sanitize(invoked.Text)
	case outcome == Uncertain, outcome == Unsent, outcome == Rejected && err != nil:
		invoked.Answer = d.sanitize(in.report(result, err))
	}
	d.logInvoke(in, invoked, err)
	return invoked
}

// report returns what the guest said of a call that failed, or else why the host stopped its request.
func (in *invocation) report(result abi.ToolResult, err error) string {
	if abiErr, fromGuest := asABIError(err); fromGuest {
		return abiErr.Message
	} else if err != nil {
		return fault.Plain(err)
	} else if stopped := cmp.Or(in.stoppedWrite, in.stopped); stopped != nil {
		return fault.Plain(stopped.err)
	}
	return result.Text
}

func (d *Driver) logInvoke(in *invocation, invoked Invoked, err error) {
	abiErr, fromGuest := asABIError(err)
	// The guest's error may quote an answer, and more people read the log than may see that.
	mayQuote := fromGuest && slices.ContainsFunc(in.sent, func(s SentRequest) bool { return s.Status != 0 || s.Writes })
	switch name := in.operation.Name; {
	case invoked.Outcome == Refused:
	case mayQuote && in.stopped == nil && in.sent[len(in.sent)-1].Status != 0:
		d.log(slog.LevelWarn, "%.200s: the business system answered with status %d, and the connector reported an error", name, in.sent[len(in.sent)-1].Status)
	case mayQuote:
		d.log(slog.LevelWarn, "%.200s: %s", name, in.cause(&abiErr))
	case fromGuest:
		d.log(slog.LevelWarn, "%.200s: %s", name, d.withoutPaths(abiErr.Message))
	case err != nil:
		d.log(slog.LevelWarn, "%.200s: %v", name, err)
	case invoked.Outcome == Unsent && len(in.sent) == 0 && in.stopped == nil:
		d.log(slog.LevelWarn, "%.200s: the connector returned a result, and made no request", name)
	}
}

// Tools asks the guest for its operations, and returns them normalized. The error may quote the guest, so only operators may see it.
func (d *Driver) Tools(ctx context.Context) (abi.Toolset, error) {
	toolset, _, err := d.ToolsWithEvidence(ctx)
	return toolset, err
}

// ToolsWithEvidence is like Tools, and also returns evidence for ToolsUnchanged, which may be empty.
func (d *Driver) ToolsWithEvidence(ctx context.Context) (toolset abi.Toolset, evidence []byte, err error) {
	c := &call{driver: d, op: abi.OpTools, result: &toolset, reads: &toolReads{Rules: toolRules}}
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
	return toolset.Normalized(), evidence, err
}

// ToolsAddress returns the address under which Invoke sends its requests. Its path and query may hold a secret.
func (d *Driver) ToolsAddress() string { return d.grant.ToolsAddress() }
