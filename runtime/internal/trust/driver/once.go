package driver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Recording is what the guest did in the calls made with the context that Record returned. All of it is redacted.
type Recording struct {
	// Result is that of the latest call, and Effects are those of all calls.
	Result   abi.Raw
	Effects  []abi.Call
	Requests []Exchange
	// Err is the error that the guest returned from the latest call.
	Err *abi.Error

	// written is set when a request goes onto the wire.
	written atomic.Bool
}

// Exchange is a request as the guest asked for it, which is without credentials, and what became of it.
type Exchange struct {
	Request abi.Request
	// Left says whether anything was sent for it. Status is 0, and Error is set, if the guest got no response.
	Left   bool
	Status int
	Error  string
}

type recordingKey struct{}

// Record returns a context in which calls are recorded. They must be made one at a time.
func Record(ctx context.Context) (context.Context, *Recording) {
	r := &Recording{}
	ctx = context.WithValue(ctx, recordingKey{}, r)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { r.written.Store(true) }}), r
}

// recordReply takes a reply that may point into the guest's memory.
func recordReply(ctx context.Context, reply *abi.Reply) {
	r, recording := ctx.Value(recordingKey{}).(*Recording)
	if !recording {
		return
	}
	if r.Result, r.Err = nil, reply.Err; reply.Err != nil {
		return
	}
	r.Result = bytes.Clone(reply.OK)
	for _, effect := range reply.Effects {
		r.Effects = append(r.Effects, abi.Call{Op: effect.Op, Args: bytes.Clone(effect.Args)})
	}
}

func (d *Driver) recordRequest(ctx context.Context, request abi.Request, response *abi.Response, err error) {
	r, recording := ctx.Value(recordingKey{}).(*Recording)
	if !recording {
		return
	}
	exchange := Exchange{Left: r.written.Swap(false)}
	if !d.carriesSecret(request) {
		exchange.Request = request
		exchange.Request.Method = cmp.Or(request.Method, http.MethodGet)
	}
	if err != nil {
		exchange.Error = d.sanitize(fault.Plain(err))
	} else {
		exchange.Status = response.Status
	}
	r.Requests = append(r.Requests, exchange)
}

// Once makes one call into the guest, with no event loop. The guest's host calls are served, so its requests leave. Its
// effects are checked, and none is carried out. volatile is the volatile state that the call finds.
//
// The outcome is set for a send or an action. The error is safe to show.
func (d *Driver) Once(ctx context.Context, op abi.Op, args, result any, volatile map[string][]byte) (Outcome, error) {
	c := &call{driver: d, op: op, result: result}
	if !slices.Contains([]abi.Op{abi.OpWebhook, abi.OpAttachment, abi.OpHistory, abi.OpTools, abi.OpInvoke}, op) {
		var err error
		if c.attempt, err = d.idleAttempt(ctx, op != abi.OpOpen, volatile); err != nil {
			return "", err
		}
	}
	_, err := c.run(ctx, args)
	var outcome Outcome
	if op == abi.OpSend || op == abi.OpAction {
		if err == nil && c.unanswered {
			err = abi.Errorf(abi.CodeUncertain, "no response came")
		}
		if outcome = Sent; err != nil {
			outcome = c.classify(err).Outcome
		}
	}
	switch {
	case err == nil:
		return outcome, nil
	case isCrash(err):
		return outcome, fault.New(fault.Upstream, "connector_crashed", "%s", d.sanitize(fault.Plain(err)))
	case ctx.Err() != nil:
		return outcome, ctx.Err()
	case isUnsupported(err):
		return outcome, ErrUnsupported
	}
	return outcome, fault.New(fault.Upstream, "connector_failed", "%s", d.sanitize(fault.Plain(err)))
}

// ErrUnsupported is what Once returns if the guest has no handler for the op.
var ErrUnsupported = fault.New(fault.Invalid, "unsupported", "the connector has no handler for this op")

// idleAttempt returns an attempt that runs no loop. Its socket, if it has one, is connected to nothing.
func (d *Driver) idleAttempt(ctx context.Context, socketOpen bool, volatile map[string][]byte) (*attempt, error) {
	durable, err := d.store.State(ctx)
	if err != nil {
		return nil, err
	}
	a := &attempt{driver: d, lease: Lease{Valid: func() bool { return true }}, queryTurn: make(chan struct{}, 1), timers: map[string]time.Time{}}
	a.state.load(durable)
	for key, value := range volatile {
		a.state.apply(map[abi.StateKey][]byte{{Key: key, Volatile: true}: append([]byte{}, value...)})
	}
	if policy := d.grant.UnopenedSocket(); policy != nil && socketOpen {
		a.socket.Store(&socket{policy: policy, transport: unconnected{}})
	}
	return a, nil
}

// unconnected stands in for a socket, so that writes to it can be checked.
type unconnected struct{}

func (unconnected) read(context.Context, int64) ([]byte, bool, error) { return nil, false, io.EOF }

func (unconnected) write(context.Context, frame) error {
	return errors.New("a single call has no open socket")
}

func (unconnected) close(int) {}
