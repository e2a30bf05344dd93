package driver

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Outcome is how the host classifies one attempt at a delivery.
type Outcome string

// The outcomes.
const (
	Sent    Outcome = "sent"
	Retry   Outcome = "retry"   // it was not sent, was refused temporarily, or is safe to send twice
	Failed  Outcome = "failed"  // it was refused permanently
	Unknown Outcome = "unknown" // it may have arrived, so a retry could cause a duplicate
)

// Result is the result of Render, Send or Act.
type Result struct {
	Outcome Outcome
	// Reason may quote the guest, so only operators may see it.
	Reason     string
	RetryAfter time.Duration
	// Crashed is set if the guest trapped or hit a limit. A retry rarely helps then.
	Crashed bool
	// MayHaveArrived is set if the message may have arrived, even when the outcome is Retry.
	MayHaveArrived bool
	// Answered is set if the platform answered a write. Unauthorized is set if its last answer was HTTP 401, or the guest
	// says that it refused the credential.
	Answered, Unauthorized bool
	MessageID              string
	// Moves are for the caller to store with the outcome.
	Moves []abi.Move
}

// Render splits a message into parts. They are valid when the outcome is Sent.
func (d *Driver) Render(ctx context.Context, message abi.Outgoing) ([]abi.Part, Result) {
	var rendered abi.Rendered
	c := &call{driver: d, op: abi.OpRender, result: &rendered}
	moves, err := c.callOutsideLoop(ctx, message)
	if err != nil && !isUnsupported(err) {
		c.writeProgress = writeProgress{} // no request made while rendering carries the message
		return nil, c.classify(err)
	}
	parts := rendered.Parts
	if len(parts) == 0 {
		parts = plainParts(message)
	}
	if len(parts) > maxParts {
		return nil, c.classify(&abi.Error{Message: "the message makes too many parts; send a shorter one", Permanent: true})
	}
	for _, part := range parts {
		if part.File != nil && !slices.ContainsFunc(message.Files, func(f abi.File) bool { return f.Handle == part.File.Handle }) {
			return nil, c.classify(errNoFile)
		}
	}
	return parts, Result{Outcome: Sent, Moves: moves}
}

func plainParts(message abi.Outgoing) []abi.Part {
	var parts []abi.Part
	if message.Text != "" {
		parts = append(parts, abi.Part{Text: message.Text})
	}
	for _, file := range message.Files {
		parts = append(parts, abi.Part{File: &file})
	}
	return parts
}

// Send makes one attempt to deliver a part. file is the part's file, if it has one.
func (d *Driver) Send(ctx context.Context, delivery abi.Delivery, file *File) Result {
	var sent abi.Sent
	c := &call{driver: d, op: abi.OpSend, result: &sent}
	if file != nil {
		c.files = map[string]File{file.Handle: *file}
	}
	result := c.deliver(ctx, delivery)
	if len(sent.MessageID) <= abi.MaxID {
		result.MessageID = sent.MessageID
	}
	return result
}

// Act makes one attempt to carry out an action.
func (d *Driver) Act(ctx context.Context, action abi.Action) Result {
	return (&call{driver: d, op: abi.OpAction}).deliver(ctx, action)
}

func (c *call) deliver(ctx context.Context, args any) Result {
	moves, err := c.callOutsideLoop(ctx, args)
	if err == nil && c.unanswered {
		err = abi.Errorf(abi.CodeUncertain, "no response came")
	}
	if err != nil {
		return c.classify(err)
	}
	return Result{Outcome: Sent, Moves: moves}
}

// callOutsideLoop calls the guest without blocking the event loop, and then writes the socket
// frames that the guest returned. It needs the lease.
func (c *call) callOutsideLoop(ctx context.Context, args any) ([]abi.Move, error) {
	if c.attempt = c.driver.attempt.Load(); c.attempt == nil {
		return nil, errors.New("the connection is not running")
	}
	defer c.endQueryTurn()
	checked, err := c.run(ctx, args)
	if err != nil {
		return nil, err
	}
	for _, step := range checked.steps {
		err := c.attempt.writeFrame(ctx, step.(frame))
		c.sent = c.sent || !errors.Is(err, errNoSocket)
		if err != nil {
			return nil, err
		}
	}
	return checked.commit.Moves, nil
}

// classify turns a failure into a Result. Only the guest can interpret a platform's response, so
// its error decides if a response came. Otherwise the host decides, from how far the request got.
func (c *call) classify(err error) Result {
	abiErr, fromGuest := asABIError(err)
	result := Result{Outcome: Retry, Reason: c.driver.sanitize(fault.Plain(err)), RetryAfter: retryAfter(abiErr), Crashed: isCrash(err)}
	doubt := c.unanswered || c.sent && (!fromGuest || abiErr.Code == abi.CodeUncertain)
	switch {
	case doubt && !c.driver.Channel().RepeatSafe:
		result.Outcome, result.Reason = Unknown, "outcome unknown: "+result.Reason
	case !doubt && (abiErr.Permanent || abiErr.Code == abi.CodeDenied || abiErr.Code == abi.CodeUnsupported):
		result.Outcome = Failed
	}
	result.MayHaveArrived, result.Answered = doubt, c.sent && !c.unanswered
	result.Unauthorized = c.unauthorized || abiErr.Code == abi.CodeUnauthorized
	if !result.Crashed { // a crash has its own entry
		c.driver.log(slog.LevelWarn, "%s: %s", c.op, result.Reason)
	}
	return result
}
