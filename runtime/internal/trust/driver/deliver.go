package driver

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
)

// Outcome is the host's judgement of one try at a delivery.
type Outcome string

// The outcomes.
const (
	Sent    Outcome = "sent"
	Retry   Outcome = "retry"   // it did not leave, was refused for now, or is safe to repeat
	Failed  Outcome = "failed"  // it was refused for good
	Unknown Outcome = "unknown" // it may have arrived, and a repeat could show twice
)

// Result is how a render, send or action went.
type Result struct {
	Outcome Outcome
	// Reason may hold the guest's words: it is for operators only.
	Reason     string
	RetryAfter time.Duration
	// Crashed says that the guest trapped or met a limit, which waiting rarely mends.
	Crashed bool
	// Doubt says that it may have arrived, even if the outcome is Retry.
	Doubt     bool
	MessageID string
	// Moves are for the caller to store with the outcome.
	Moves []abi.Move
}

// Render splits a message into parts. They are valid when the outcome is Sent.
func (d *Driver) Render(ctx context.Context, message abi.Outgoing) ([]abi.Part, Result) {
	var rendered abi.Rendered
	c := &call{d: d, op: abi.OpRender, result: &rendered}
	moves, err := c.beside(ctx, message)
	if err != nil && !unsupported(err) {
		c.exposure = exposure{} // whatever it asked the platform, the message has not left
		return nil, c.judge(err)
	}
	parts := rendered.Parts
	if len(parts) == 0 {
		parts = plainParts(message)
	}
	if len(parts) > maxParts {
		return nil, c.judge(&abi.Error{Message: "the message makes too many parts; send a shorter one", Permanent: true})
	}
	for _, part := range parts {
		if part.File != nil && !slices.ContainsFunc(message.Files, func(f abi.File) bool { return f.Handle == part.File.Handle }) {
			return nil, c.judge(errNoFile)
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

// Send tries once to deliver a part. file is the body of the part's file, if it has one.
func (d *Driver) Send(ctx context.Context, delivery abi.Delivery, file *File) Result {
	var sent abi.Sent
	c := &call{d: d, op: abi.OpSend, result: &sent}
	if file != nil {
		c.files = map[string]File{file.Handle: *file}
	}
	result := c.deliver(ctx, delivery)
	if len(sent.MessageID) <= abi.MaxID {
		result.MessageID = sent.MessageID
	}
	return result
}

// Act tries once to carry out an action.
func (d *Driver) Act(ctx context.Context, action abi.Action) Result {
	return (&call{d: d, op: abi.OpAction}).deliver(ctx, action)
}

func (c *call) deliver(ctx context.Context, args any) Result {
	moves, err := c.beside(ctx, args)
	if err == nil && c.unanswered {
		err = abi.Errorf(abi.CodeUncertain, "no response came")
	}
	if err != nil {
		return c.judge(err)
	}
	return Result{Outcome: Sent, Moves: moves}
}

// beside makes a call that runs under the lease but outside the lane, and flushes what it wrote.
func (c *call) beside(ctx context.Context, args any) ([]abi.Move, error) {
	if c.attempt = c.d.attempt.Load(); c.attempt == nil {
		return nil, errors.New("the connection is not running")
	}
	p, err := c.run(ctx, args)
	if err != nil {
		return nil, err
	}
	for _, step := range p.steps {
		err := c.attempt.write(ctx, step.(frame))
		c.left = c.left || !errors.Is(err, errNoSocket)
		if err != nil {
			return nil, err
		}
	}
	return p.commit.Moves, nil
}

// judge decides what a failure means. Only the guest can read a platform's
// answer, so its word counts when an answer came; otherwise the host's does.
func (c *call) judge(err error) Result {
	own, explained := reported(err)
	result := Result{Outcome: Retry, Reason: c.d.fitToShow(err.Error()), RetryAfter: retryAfter(own), Crashed: crashed(err)}
	doubt := c.unanswered || c.left && (!explained || own.Code == abi.CodeUncertain)
	switch {
	case doubt && !c.d.Channel().RepeatSafe:
		result.Outcome, result.Reason = Unknown, "outcome unknown: "+result.Reason
	case !doubt && (own.Permanent || own.Code == abi.CodeDenied || own.Code == abi.CodeUnsupported):
		result.Outcome = Failed
	}
	result.Doubt = doubt
	c.d.log(slog.LevelWarn, "%s: %s", c.op, result.Reason)
	return result
}
