package connectortest

import (
	"crypto/rand"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// InvokeOutcome is how the host classifies a call of an operation.
type InvokeOutcome string

// The outcomes of [Connection.Invoke].
const (
	Executed  InvokeOutcome = "executed"  // the operation ran
	Rejected  InvokeOutcome = "rejected"  // the business system refused
	Refused   InvokeOutcome = "refused"   // the connector refused the arguments, and sent nothing
	Unsent    InvokeOutcome = "unsent"    // the request was certainly not sent
	Uncertain InvokeOutcome = "uncertain" // the request was sent, and no clear response came
)

// Invoked is the result of [Connection.Invoke].
type Invoked struct {
	Outcome InvokeOutcome
	// Text is what the caller of the tool would get: the result, or why there is none.
	Text string
}

// Caller says who is calling an operation.
type Caller struct {
	Subject, Tenant string
	// SubjectField names a parameter or body field in which the host puts the subject.
	SubjectField string
}

// Tools returns the connector's operations, or the error that an operator would see.
func (c *Connection) Tools() (abi.Toolset, error) { return c.driver.Tools(c.t.Context()) }

// Invoke calls an operation with JSON arguments. Unlike the host, it does not validate them against
// the operation's schema.
func (c *Connection) Invoke(operation abi.Operation, arguments string, caller Caller) Invoked {
	identity := grant.Identity{Subject: caller.Subject, Tenant: caller.Tenant, SubjectField: caller.SubjectField, Invocation: rand.Text()}
	result := c.driver.Invoke(c.t.Context(), operation, arguments, identity)
	return Invoked{Outcome: InvokeOutcome(result.Outcome), Text: result.Text}
}
