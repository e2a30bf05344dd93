package hosttest

import (
	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Pack returns a connector to upload, from a module and its manifest as JSON. It panics if either is invalid.
func Pack(wasm []byte, manifestJSON string) []byte {
	m, err := manifest.FromJSON([]byte(manifestJSON))
	if err == nil {
		wasm, err = pack.Pack(wasm, m)
	}
	if err != nil {
		panic(err)
	}
	return wasm
}

// Encode returns a value as a guest writes it. It panics if the ABI has no form for the value.
func Encode(value any) []byte {
	encoded, err := abi.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}
