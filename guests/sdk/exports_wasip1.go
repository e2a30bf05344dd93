package sdk

import (
	"runtime"
	"unsafe"

	"github.com/bulkhead-host/bulkhead/abi"
)

//go:wasmimport bulkhead call
func hostCall(request unsafe.Pointer, length uint32) uint32

//go:wasmimport bulkhead read
func hostRead(into unsafe.Pointer)

// The host holds addresses of these, so they must stay reachable.
var request, reply []byte

// handling is false while the module is initialized. After that, Go code runs only during a call.
var handling bool

// serveCall handles an encoded request. linked_http_wasip1.go wraps it.
var serveCall = func(request []byte) []byte { return registered.serve(request, exchange) }

// init does the work that would slow down each instance's first call. The host takes a snapshot afterwards, and
// starts instances from that.
func init() {
	growStack(0)
	for _, value := range []any{
		&abi.Open{}, &abi.Config{}, &abi.StateKey{}, &abi.StateValue{}, &abi.StateEntry{}, &abi.Status{},
		&abi.Fetch{}, &abi.Fetched{Response: &abi.Response{}}, &abi.SocketEvent{}, &abi.SocketWrite{}, &abi.Timer{},
	} {
		// The results are not needed: this fills the CBOR library's cache of types.
		encoded, _ := abi.Marshal(value)
		_ = abi.Unmarshal(encoded, value)
	}
	growHeap()
}

// growHeap reserves free heap for the first call, which would otherwise write to far more memory pages than it
// needs.
func growHeap() {
	const room, step = 256 << 10, 40 << 10
	var stats runtime.MemStats
	for range 2 * room / step {
		if runtime.ReadMemStats(&stats); stats.HeapIdle >= room {
			break
		}
		request = make([]byte, step)
	}
}

//go:noinline
func growStack(index int) byte {
	var frame [12 << 10]byte
	frame[index] = 1
	return frame[len(frame)-1-index]
}

//go:wasmexport bh_alloc
func alloc(length uint32) unsafe.Pointer {
	if int(length) > cap(request) {
		request = make([]byte, length)
	}
	return unsafe.Pointer(unsafe.SliceData(request))
}

//go:wasmexport bh_call
func call(_ unsafe.Pointer, length uint32) uint64 {
	handling = true
	reply = serveCall(request[:length])
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(reply))))<<32 | uint64(len(reply))
}

func exchange(message []byte) []byte {
	answer := make([]byte, hostCall(unsafe.Pointer(unsafe.SliceData(message)), uint32(len(message))))
	hostRead(unsafe.Pointer(unsafe.SliceData(answer)))
	return answer
}
