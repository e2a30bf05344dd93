package sdk

import (
	"fmt"

	"github.com/fxamacker/cbor/v2"

	"github.com/bulkhead-host/bulkhead/abi"
)

// TestHost stands in for the host in the examples, which run outside the sandbox.
type TestHost struct {
	Settings map[string]any
	// Response answers every HTTP request.
	Response Response
}

// Run calls a handler, and prints its effects and its result or error.
func (h TestHost) Run(connector Connector, op abi.Op, args any) {
	config = nil
	var reply abi.Reply
	mustDecode(connector.serve(encode(abi.Call{Op: op, Args: encode(args)}), h.answer), &reply)
	show := func(label any, value []byte) {
		text, err := cbor.Diagnose(value)
		if err != nil {
			panic(err)
		}
		fmt.Println(label, text)
	}
	for _, effect := range reply.Effects {
		show(effect.Op, effect.Args)
	}
	if reply.Err != nil {
		show("error", encode(reply.Err))
	} else if reply.OK != nil {
		show("result", reply.OK)
	}
}

func (h TestHost) answer(request []byte) []byte {
	var call abi.Call
	mustDecode(request, &call)
	answers := map[abi.Op]any{abi.OpConfig: abi.Config{Config: encode(h.Settings)}, abi.OpStateGet: abi.StateValue{}, abi.OpHTTP: h.Response}
	return encode(abi.Reply{OK: encode(answers[call.Op])})
}

func mustDecode(data []byte, v any) {
	if err := abi.Unmarshal(data, v); err != nil {
		panic(err)
	}
}
