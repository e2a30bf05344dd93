package driver

import (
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
	d  *Driver
	op abi.Op
	// attempt is set for calls that run under the lease.
	attempt *attempt
	// result, if set, receives the reply's ok.
	result any
	// files are the bodies that this call's handles stand for.
	files map[string]File
	// stored is the durable state, read at most once by a call with no attempt.
	stored map[string][]byte
	// hostFailure is why a host call could not be answered, through no fault of the guest.
	hostFailure error
	// invocation is set during invoke.
	invocation *invocation
	// metSecret says that something to or from the guest was redacted.
	metSecret bool
	exposure
}

type requestBuffer struct{ args, request []byte }

var requestBuffers = sync.Pool{New: func() any { return new(requestBuffer) }}

// run calls the guest and returns its checked effects. The error is an
// *abi.Error if the guest reported one, and a *sandbox.GuestError if it
// trapped, met a limit or broke the contract.
func (c *call) run(ctx context.Context, args any) (*plan, error) {
	b := requestBuffers.Get().(*requestBuffer)
	defer requestBuffers.Put(b)
	var err error
	if b.args, err = abi.Append(b.args[:0], args); err != nil {
		return nil, err
	}
	if b.request, err = abi.Append(b.request[:0], abi.Call{Op: c.op, Args: c.scrub(b.args)}); err != nil {
		return nil, err
	}
	var reply abi.Reply
	var effects *plan
	began := time.Now()
	err = c.d.pool.Call(ctx, c.d.witnessed(b.request), c.answer, func(data []byte) (err error) {
		if len(data) == 0 {
			return errors.New("the reply is empty, where the least is the empty map")
		}
		if err := abi.Borrow(c.scrub(data), &reply); err != nil {
			return fmt.Errorf("the reply is not an envelope: %w", err)
		}
		if reply.Err != nil {
			return nil //nolint:nilerr // a reported error keeps to the contract, so the instance stays
		}
		if c.result != nil {
			if err := abi.Unmarshal(reply.OK, c.result); err != nil {
				return fmt.Errorf("the result of %s: %w", c.op, err)
			}
		}
		effects, err = c.plan(reply.Effects)
		return err
	})
	c.d.traceCall(c.op, began, &reply, err)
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

func crashed(err error) bool {
	_, ok := errors.AsType[*sandbox.GuestError](err)
	return ok
}

// reported returns the guest's own error, or an empty one for any other failure.
func reported(err error) (abi.Error, bool) {
	if e, ok := errors.AsType[*abi.Error](err); ok {
		return *e, true
	}
	return abi.Error{}, false
}

func unsupported(err error) bool {
	e, _ := reported(err)
	return e.Code == abi.CodeUnsupported
}

// answer serves a host call.
func (c *call) answer(ctx context.Context, request []byte) []byte {
	var reply abi.Reply
	result, err := c.dispatch(ctx, request)
	if err == nil {
		reply.OK, err = abi.Marshal(result)
	}
	if _, public := result.(abi.Config); !public {
		// Config was checked when it was saved, and a secret may equal its own name.
		reply.OK = c.scrub(reply.OK)
	}
	if err != nil {
		reply = abi.Reply{Err: c.d.forGuest(err)}
	}
	encoded, _ := abi.Marshal(reply) // it holds only encoded CBOR, strings and numbers
	return c.d.witnessed(encoded)
}

func (c *call) dispatch(ctx context.Context, request []byte) (any, error) {
	var in abi.Call
	if err := decodeArgs(request, &in); err != nil {
		return nil, err
	}
	switch in.Op {
	case abi.OpConfig:
		return c.d.grant.Public()
	case abi.OpStateGet:
		var key abi.StateKey
		if err := decodeArgs(in.Args, &key); err != nil {
			return nil, err
		}
		return c.stateGet(ctx, key)
	case abi.OpHTTP:
		var r abi.Request
		if err := decodeArgs(in.Args, &r); err != nil {
			return nil, err
		}
		response, _, err := c.http(ctx, r)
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
		return c.attempt.state.get(key), nil
	}
	if key.Volatile {
		return abi.StateValue{}, nil
	}
	if c.stored == nil {
		if c.stored, c.hostFailure = c.d.store.State(ctx); c.hostFailure != nil {
			return abi.StateValue{}, c.hostFailure
		}
	}
	value, found := c.stored[key.Key]
	return abi.StateValue{Found: found, Value: value}, nil
}
