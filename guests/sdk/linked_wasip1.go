//go:build bulkhead_http || bulkhead_slog

package sdk

import "github.com/bulkhead-host/bulkhead/abi"

// The files with a bulkhead_ build tag join parts of the standard library to the host. `bulkhead connector build` sets
// a tag only if the module imports that part. It lays these files and exports_wasip1.go over a copy of the SDK that
// lacks them, so they use nothing else of this package, and only the oldest types of package abi.

// askFromLibrary makes a host call for code that has no Call. It needs a running handler.
func askFromLibrary(op abi.Op, args, result any) error {
	encoded, err := abi.Marshal(args)
	if err != nil {
		return err
	}
	if encoded, err = abi.Marshal(abi.Call{Op: op, Args: encoded}); err != nil {
		return err
	}
	var answer abi.Reply
	if err := abi.Unmarshal(exchange(encoded), &answer); err != nil {
		return err
	}
	if answer.Err != nil {
		return answer.Err
	}
	return abi.Unmarshal(answer.OK, result)
}
