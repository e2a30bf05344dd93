package sdk

import (
	"fmt"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
)

func TestAnEventsNilErrorIsNoError(t *testing.T) {
	var event Fetched
	if ErrorOf(event.Error) != (Error{}) || Withheld(event.Error) || toWire(fmt.Errorf("polling: %w", event.Error)).Code != "failed" {
		t.Error("a nil *Error has a code")
	}
	connector := Connector{Fetched: func(c *Call, f Fetched) error {
		c.Running("")
		return f.Error
	}}
	var reply abi.Reply
	mustDecode(connector.serve(encode(abi.Call{Op: abi.OpFetched, Args: encode(event)}), nil), &reply)
	if reply.Err != nil || len(reply.Effects) != 1 {
		t.Errorf("returning it gives %+v", reply)
	}
}
