package connectortest

import (
	"crypto/rand"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// Invoked is how a call of an operation went: its Outcome, and the Text that the caller gets.
type Invoked = driver.Invoked

// The outcomes of Invoke.
const (
	Executed  = driver.Executed
	Rejected  = driver.Rejected  // the business system refused
	Refused   = driver.Refused   // the connector refused the arguments
	Unsent    = driver.Unsent    // the request did not leave
	Uncertain = driver.Uncertain // it left, and no clear answer came
)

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
	return c.driver.Invoke(c.t.Context(), operation, arguments, identity)
}
