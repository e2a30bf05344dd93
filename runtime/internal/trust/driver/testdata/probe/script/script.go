// Package script is how a test tells the probe what to do.
package script

import "github.com/bulkhead-host/bulkhead/abi"

// Script is the probe's answer to one call.
type Script struct {
	// Calls are host calls, made in order.
	Calls []abi.Call
	Reply abi.Reply
	// Relay answers with the outcome of the last host call, which is a request.
	Relay bool
	// Raw is returned in place of the reply.
	Raw         []byte
	Panic, Loop bool
}

// Set holds scripts by op, or by op and detail: "timer ID", "fetched ID",
// "fetched ID CODE", "socket EVENT", "socket message DATA", "open ATTEMPT" and
// "action NAME". It travels in the setting "scripts", as CBOR in hex.
type Set map[string]Script
