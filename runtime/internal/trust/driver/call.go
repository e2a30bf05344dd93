package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// call is one call into the guest.
type call struct {
	driver *Driver
	op     abi.Op
	// attempt is set for calls that run under the lease.
	attempt *attempt
	// result, if set, is where the reply's result is decoded.
	result any
	// files holds the files that the guest may refer to in this call, by handle.
	files map[string]File
	// storedState caches the durable state for a call that has no attempt.
	storedState map[string][]byte
	// hostFailure is set if the host failed to serve a host call. It overrides the guest's reply.
	hostFailure error
	// invocation is set during a tool call.
	invocation *invocation
	// reads is set while the guest lists its tools.
	reads *toolReads
	// redacted is set if a secret was redacted from data going to or from the guest.
	redacted bool
	// hasQueryTurn is set from the call's first query.
	hasQueryTurn bool
	// unauthorized is set if the last response had the status 401.
	unauthorized bool
	// endless is set if time ran out on a response that was still arriving.
	endless bool
	// logged counts the guest's own log entries.
	logged logBudget
	writeProgress
}

type requestBuffer struct{ args, request []byte }

var requestBuffers = sync.Pool{New: func() any { return new(requestBuffer) }}

// run calls the guest and returns its checked effects, none of which has happened yet. The error is
// an *abi.Error if the guest returned one, and a *sandbox.GuestError if the guest trapped, hit a
// limit or broke the ABI.
func (c *call) run(ctx context.Context, args any) (*checkedEffects, error) {
	leave, err := c.driver.lanes.enter(ctx, c.op)
	if err != nil {
		return nil, err
	}
	defer leave()
	b := requestBuffers.Get().(*requestBuffer)
	defer requestBuffers.Put(b)
	if b.args, err = abi.Append(b.args[:0], args); err != nil {
		return nil, err
	}
	if b.request, err = abi.Append(b.request[:0], abi.Call{Op: c.op, Args: c.redactCBOR(b.args)}); err != nil {
		return nil, err
	}
	var reply abi.Reply
	var effects *checkedEffects
	start := time.Now()
	err = c.driver.pool.Call(ctx, c.driver.observe(b.request), c.serveHostCall, func(data []byte) (err error) {
		if len(data) == 0 {
			return errors.New("the reply is empty; it must be at least an empty CBOR map")
		}
		if err := abi.Borrow(c.redactCBOR(data), &reply); err != nil {
			return fmt.Errorf("the reply is not an envelope: %w", err)
		}
		recordReply(ctx, &reply)
		if reply.Err != nil {
			return nil //nolint:nilerr // returning an error does not break the ABI, so the instance is kept
		}
		if c.result != nil {
			if err := abi.Unmarshal(reply.OK, c.result); err != nil {
				return fmt.Errorf("the result of %s: %w", c.op, err)
			}
		}
		if history, ok := c.result.(*abi.History); ok {
			if err := checkHistory(history); err != nil {
				return err
			}
		}
		effects, err = c.checkEffects(reply.Effects)
		return err
	})
	took := time.Since(start)
	if c.endless && isCrash(err) && took.Milliseconds() >= c.driver.limits.CallMS {
		err = fmt.Errorf("%w; %s", err, useAStream)
	}
	c.driver.logCrash(c.op, err)
	c.traceCall(args, took, &reply, err)
	c.report(b.request, took, err)
	switch {
	case c.hostFailure != nil:
		return nil, c.hostFailure
	case err != nil:
		return nil, err
	case reply.Err != nil:
		return nil, reply.Err
	}
	return effects, nil
}

// isCrash reports whether the guest trapped, hit a limit or broke the ABI.
func isCrash(err error) bool {
	_, ok := errors.AsType[*sandbox.GuestError](err)
	return ok
}

// asABIError returns the *abi.Error in err, or the zero Error if there is none.
func asABIError(err error) (abi.Error, bool) {
	if e, ok := errors.AsType[*abi.Error](err); ok {
		return *e, true
	}
	return abi.Error{}, false
}

func isUnsupported(err error) bool {
	e, _ := asABIError(err)
	return e.Code == abi.CodeUnsupported
}

// serveHostCall serves a call that the guest makes while it runs, and returns the redacted reply.
func (c *call) serveHostCall(ctx context.Context, request []byte) []byte {
	var reply abi.Reply
	result, err := c.dispatch(ctx, request)
	if err == nil {
		reply.OK, err = abi.Marshal(result)
	}
	if _, public := result.(abi.Config); !public {
		// The config is not redacted. It was checked for secrets when it was saved, and it lists
		// the secrets' names, one of which may equal its value.
		reply.OK = c.redactCBOR(reply.OK)
	}
	if err != nil {
		reply = abi.Reply{Err: c.errorForGuest(err)}
	}
	encoded, _ := abi.Marshal(reply) // it holds only encoded CBOR, strings and numbers
	return c.driver.observe(encoded)
}

func (c *call) dispatch(ctx context.Context, request []byte) (any, error) {
	var in abi.Call
	if err := decodeArgs(request, &in); err != nil {
		return nil, err
	}
	switch in.Op {
	case abi.OpConfig:
		return c.driver.grant.Public()
	case abi.OpStateGet:
		var key abi.StateKey
		if err := decodeArgs(in.Args, &key); err != nil {
			return nil, err
		}
		return c.stateGet(ctx, key)
	case abi.OpLog:
		return c.logged.write(c.driver, in.Args)
	case abi.OpSocketQuery:
		return c.query(ctx, in.Args)
	case abi.OpHTTP:
		var r abi.Request
		if err := decodeArgs(in.Args, &r); err != nil {
			return nil, err
		}
		response, _, err := c.doHTTP(ctx, r)
		c.driver.recordRequest(ctx, r, response, err)
		c.reads.add(r, response)
		return response, err
	}
	return nil, abi.Errorf(abi.CodeUnsupported, "the host has no call %.80q", in.Op)
}

func decodeArgs(data []byte, into any) error {
	if err := abi.Unmarshal(data, into); err != nil {
		return abi.Errorf(abi.CodeInvalid, "the host call cannot be read: %v", err)
	}
	return nil
}

func (c *call) stateGet(ctx context.Context, key abi.StateKey) (abi.StateValue, error) {
	if c.attempt != nil {
		value, err := c.attempt.state.get(ctx, key)
		c.hostFailure = cmp.Or(c.hostFailure, err)
		return value, err
	}
	if key.Volatile {
		return abi.StateValue{}, nil
	}
	if c.storedState == nil {
		if c.storedState, c.hostFailure = c.driver.store.State(ctx); c.hostFailure != nil {
			return abi.StateValue{}, c.hostFailure
		}
	}
	value, found := c.storedState[key.Key]
	return abi.StateValue{Found: found, Value: value}, nil
}
