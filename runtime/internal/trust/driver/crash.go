package driver

import (
	"errors"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// Crash is a call in which the guest trapped, hit a limit or broke the ABI.
type Crash struct {
	Op abi.Op
	// Cause is redacted. It may quote the guest, so only operators may see it.
	Cause string
	// Message is the first line that the guest printed as it crashed, such as a panic's. It is redacted too.
	Message string
	// Envelope is the request as the guest got it, with the connection's secrets redacted. It is valid only
	// until the callback returns.
	Envelope []byte
}

// report tells the driver's observers of a call that has ended.
func (c *call) report(envelope []byte, took time.Duration, err error) {
	d := c.driver
	if d.onCall != nil && !errors.Is(err, sandbox.ErrBusy) && !errors.Is(err, sandbox.ErrClosed) {
		d.onCall(c.op, took)
	}
	if d.onCrash != nil && c.crashed(envelope, err) {
		crash, _ := errors.AsType[*sandbox.GuestError](err)
		message, _, _ := strings.Cut(strings.TrimSpace(d.redactText(crash.Report)), "\n")
		d.onCrash(Crash{Op: c.op, Cause: d.sanitize(fault.Plain(err)), Message: d.sanitize(message), Envelope: envelope})
	}
}

// crashed reports whether a call's error is the guest's fault. It is not if the host failed the guest
// first, or if the input did not fit in an envelope, so that the guest never ran.
func (c *call) crashed(envelope []byte, err error) bool {
	return err != nil && isCrash(err) && c.hostFailure == nil && int64(len(envelope)) <= c.driver.limits.EnvelopeKiB<<10
}
