package sdk

import "github.com/bulkhead-host/bulkhead/abi"

// Query sends a line or text frame on the socket at once, for a Send or Action that must ask the platform something
// before it writes. It must carry no part of the message, since the host retries the send as if nothing had left.
// The answer arrives at Socket, which can leave it in [Call.Volatile] for the send to wait for.
func (c *Call) Query(text string) error {
	return c.callHost(abi.OpSocketQuery, abi.SocketWrite{Data: []byte(text)}, &struct{}{})
}
