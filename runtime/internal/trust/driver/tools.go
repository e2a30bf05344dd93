package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

const maxOperations = 10_000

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

// identify decides whether a request is the operation's own. Any other request
// of a tools or invoke call may only read, and states no identity.
func (c *call) identify(r abi.Request) (abi.Request, *grant.Identity, error) {
	if in := c.invocation; in != nil && !in.spent && c.d.grant.IsOperation(r, in.operation, in.who) {
		in.spent = true
		r, err := in.who.Apply(r)
		return r, &in.who, err
	}
	if in := c.invocation; in != nil && !in.spent && c.d.grant.IsOperation(r, in.operation, grant.Identity{}) {
		// It must not pass as a side request, which would read another subject's data.
		return r, nil, abi.Errorf(abi.CodeDenied, "the path names another subject than the caller")
	}
	method := strings.ToUpper(r.Method)
	if (c.op == abi.OpTools || c.op == abi.OpInvoke) && method != "" && method != http.MethodGet && method != http.MethodHead {
		return r, nil, abi.Errorf(abi.CodeDenied, "during %s, any request but the operation's own must be a GET or HEAD", c.op)
	}
	return r, nil, nil
}

// sendOperation sends the identified request. It follows no redirect, which would lose the identity.
func (c *call) sendOperation(request *http.Request) (*http.Response, error) {
	repeatable := reads(request) || request.Method == http.MethodOptions
	if c.invocation.operation.Writes && repeatable {
		// The transport repeats these methods by itself, unless it cannot rewind the body.
		if request.GetBody = nil; request.ContentLength == 0 {
			request.Body = io.NopCloser(strings.NewReader(""))
		}
	}
	response, err := c.roundTrip(request)
	own, _ := reported(err)
	if c.invocation.left = err == nil || own.Code == abi.CodeUncertain; err == nil {
		c.invocation.status = response.StatusCode
	}
	return response, err
}
