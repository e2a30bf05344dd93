// The probe is a connector that follows a test's scripts, and prints every
// envelope that it is given. It uses no SDK, so that it can break the ABI.
package main

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"unsafe"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
)

//go:wasmimport bulkhead call
func hostCall(request unsafe.Pointer, length uint32) uint32

//go:wasmimport bulkhead read
func hostRead(into unsafe.Pointer)

var request, reply []byte

//go:wasmexport bh_alloc
func alloc(length uint32) unsafe.Pointer {
	request = make([]byte, length)
	return unsafe.Pointer(&request[0])
}

//go:wasmexport bh_call
func call(unsafe.Pointer, uint32) uint64 {
	show("call", request)
	reply = run(choose(decode[abi.Call](request)))
	return uint64(uintptr(unsafe.Pointer(&reply[0])))<<32 | uint64(len(reply))
}

func main() {}

func choose(in abi.Call) script.Script {
	config := decode[abi.Config](decode[abi.Reply](ask(abi.Call{Op: abi.OpConfig})).OK)
	encoded, _ := hex.DecodeString(decode[map[string]any](config.Config)["scripts"].(string))
	scripts, args := decode[script.Set](encoded), decode[map[string]any](in.Args)
	if failure, ok := args["error"].(map[string]any); ok && in.Op == abi.OpFetched {
		args["code"] = failure["code"]
	}
	name := string(in.Op)
	chosen := scripts[name]
	for _, key := range []string{"id", "event", "name", "attempt", "data", "code"} {
		if data, ok := args[key].([]byte); ok {
			name += " " + string(data)
		} else if args[key] != nil {
			name += fmt.Sprint(" ", args[key])
		}
		if closer, ok := scripts[name]; ok {
			chosen = closer
		}
	}
	return chosen
}

func run(s script.Script) []byte {
	var last abi.Reply
	for _, call := range s.Calls {
		answer := ask(call)
		show("answer", answer)
		last = decode[abi.Reply](answer)
	}
	for s.Loop {
	}
	switch {
	case s.Panic:
		panic("as the script says")
	case len(s.Raw) > 0:
		return s.Raw
	case s.Relay:
		response := decode[abi.Response](last.OK)
		result := map[string]any{"text": string(response.Body), "rejected": response.Status >= 400}
		if response.File != nil {
			result["handle"] = response.File.Handle
		}
		s.Reply.OK, s.Reply.Err = encode(result), last.Err
	}
	return encode(s.Reply)
}

func ask(call abi.Call) []byte {
	question := encode(call)
	answer := make([]byte, hostCall(unsafe.Pointer(&question[0]), uint32(len(question))))
	hostRead(unsafe.Pointer(&answer[0]))
	return answer
}

// show prints data in pieces that fit a line. Each has an id, since calls run concurrently.
func show(kind string, data []byte) {
	id := rand.Text()
	for piece := range slices.Chunk(data, 2400) {
		fmt.Println("piece", id, base64.StdEncoding.EncodeToString(piece))
	}
	fmt.Println(kind, id, "-")
}

func decode[T any](data []byte) (value T) {
	if err := abi.Unmarshal(data, &value); err != nil {
		panic(err)
	}
	return value
}

func encode(value any) []byte {
	data, err := abi.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
