package driver

import (
	"context"

	"github.com/bulkhead-host/bulkhead/abi"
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
		err = c.attempt.writeFrame(ctx, f)
	}
	if _, refused := asABIError(err); err != nil && !refused {
		err = abi.Errorf(abi.CodeUnreachable, "the query was not sent: %v", err)
	}
	return struct{}{}, err
}
