package driver

import (
	"context"
	"errors"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// query serves socket.query. It writes at once, and does not count towards the delivery's writes.
func (c *call) query(ctx context.Context, args []byte) (struct{}, error) {
	var write abi.SocketWrite
	if err := decodeArgs(c.redactCBOR(args), &write); err != nil {
		return struct{}{}, err
	}
	if c.op != abi.OpSend && c.op != abi.OpAction || write.Line != "" {
		return struct{}{}, abi.Errorf(abi.CodeDenied, "a query is allowed only during send and action, and cannot be a credential line")
	}
	f, err := c.encodeFrame(write)
	if err == nil {
		err = c.takeQueryTurn(ctx)
	}
	if err == nil {
		err = c.attempt.writeFrame(ctx, f)
	}
	if _, refused := asABIError(err); err != nil && !refused {
		err = abi.Errorf(abi.CodeUnreachable, "the query was not sent: %s", fault.Plain(err))
	}
	return struct{}{}, err
}

const queryTurnTimeout = 5 * time.Second

// takeQueryTurn lets one delivery at a time ask and then write. A server that takes its time over each frame would
// otherwise queue a delivery's write behind the others' questions, while its answer goes stale.
func (c *call) takeQueryTurn(ctx context.Context) error {
	if c.hasQueryTurn {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTurnTimeout)
	defer cancel()
	select {
	case c.attempt.queryTurn <- struct{}{}:
		c.hasQueryTurn = true
		return nil
	case <-ctx.Done():
		return errors.New("another message is still waiting for its answer")
	}
}

func (c *call) endQueryTurn() {
	if c.hasQueryTurn {
		<-c.attempt.queryTurn
	}
}
