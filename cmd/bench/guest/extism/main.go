//go:build wasip1

// Command extism is the guest for the Extism side. It calls Extism's imports as the
// Go PDK does, moving input and output eight bytes at a time.
package main

import (
	"encoding/binary"
	"encoding/json"

	"github.com/bulkhead-host/bulkhead/runtime/bench/guest/update"
)

//go:wasmimport extism:host/env input_length
func inputLength() uint64

//go:wasmimport extism:host/env input_load_u8
func inputLoad8(offset uint64) uint32

//go:wasmimport extism:host/env input_load_u64
func inputLoad64(offset uint64) uint64

//go:wasmimport extism:host/env alloc
func alloc(length uint64) uint64

//go:wasmimport extism:host/env store_u8
func store8(offset uint64, value uint32)

//go:wasmimport extism:host/env store_u64
func store64(offset, value uint64)

//go:wasmimport extism:host/env output_set
func outputSet(offset, length uint64)

func main() {}

//go:wasmexport parse
func parse() int32 {
	fields, err := update.Parse(input())
	if err != nil {
		return 1
	}
	encoded, err := json.Marshal(fields)
	if err != nil {
		return 1
	}
	output(encoded)
	return 0
}

//go:wasmexport echo
func echo() int32 {
	output(input())
	return 0
}

func input() []byte {
	data, at := make([]byte, inputLength()), 0
	for ; at+8 <= len(data); at += 8 {
		binary.LittleEndian.PutUint64(data[at:], inputLoad64(uint64(at)))
	}
	for ; at < len(data); at++ {
		data[at] = byte(inputLoad8(uint64(at)))
	}
	return data
}

func output(data []byte) {
	offset, at := alloc(uint64(len(data))), 0
	for ; at+8 <= len(data); at += 8 {
		store64(offset+uint64(at), binary.LittleEndian.Uint64(data[at:]))
	}
	for ; at < len(data); at++ {
		store8(offset+uint64(at), uint32(data[at]))
	}
	outputSet(offset, uint64(len(data)))
}
