package connectortest

import (
	"crypto/rand"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// InvokeOutcome is how the host classifies a call of an operation.
type InvokeOutcome string

// The outcomes of [Connection.Invoke].
const (
	Executed  InvokeOutcome = "executed"  // the operation ran
	Rejected  InvokeOutcome = "rejected"  // the business system refused
	Refused   InvokeOutcome = "refused"   // the connector refused the arguments, and sent no write
	Unsent    InvokeOutcome = "unsent"    // the request was certainly not sent; of an operation that writes, no write was
	Uncertain InvokeOutcome = "uncertain" // a request was sent, and the call has no clear result; an operator must reconcile a write
)

// Invoked is the result of [Connection.Invoke].
type Invoked struct {
	Outcome InvokeOutcome
	// Text is what the caller of the tool would get: the result, or why there is none.
	Text string
	// Report is the connector's own error, or the host's refusal, in a call that is Uncertain or Unsent. The caller does not get it.
	Report string
	// Requests are those that left the host, in order.
	Requests []SentRequest
}

// SentRequest is a request that an operation has made.
type SentRequest struct {
	Method, Path string
	Writes       bool
	// Status is 0 if no response came.
	Status int
}

// Caller says who is calling an operation.
type Caller struct {
	Subject, Tenant string
	// SubjectField names a parameter or body field in which the host puts the subject.
	SubjectField string
}

// Tools returns the connector's operations as the host takes them, or the error that an operator would see.
func (c *Connection) Tools() (abi.Toolset, error) { return c.driver.Tools(c.t.Context()) }

// Operation returns the operation of that name, and fails the test if the connector does not offer it.
func (c *Connection) Operation(name string) abi.Operation {
	c.t.Helper()
	toolset, err := c.Tools()
	if err != nil {
		c.t.Fatalf("the connector's operations cannot be read: %v", err)
	}
	i := slices.IndexFunc(toolset.Operations, func(operation abi.Operation) bool { return operation.Name == name })
	if i < 0 {
		c.t.Fatalf("the connector offers no operation %q; it skipped %+v", name, toolset.Skipped)
	}
	return toolset.Operations[i]
}

// Invoke calls an operation with JSON arguments. Unlike the host, it does not validate them against
// the operation's schema.
func (c *Connection) Invoke(operation abi.Operation, arguments string, caller Caller) Invoked {
	identity := grant.Identity{Subject: caller.Subject, Tenant: caller.Tenant, SubjectField: caller.SubjectField, Invocation: rand.Text()}
	result := c.driver.Invoke(c.t.Context(), operation.Normalized(), arguments, identity)
	invoked := Invoked{Outcome: InvokeOutcome(result.Outcome), Text: result.Text, Report: result.Answer}
	for _, sent := range result.Requests {
		invoked.Requests = append(invoked.Requests, SentRequest{Method: sent.Method, Path: sent.Path, Writes: sent.Writes, Status: sent.Status})
	}
	return invoked
}
