package driver

import (
	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Crash is a call in which the guest trapped, hit a limit or broke the ABI.
type Crash struct {
	Op abi.Op
	// Cause is redacted. It may quote the guest, so only operators may see it.
	Cause string
}

// crashed reports whether a call's error is the guest's fault. It is not if the host failed the guest
// first, or if the input did not fit in an envelope, so that the guest never ran.
func (c *call) crashed(envelope []byte, err error) bool {
	return err != nil && isCrash(err) && c.hostFailure == nil && int64(len(envelope)) <= c.driver.limits.EnvelopeKiB<<10
}

func (c *call) reportCrash(err error) {
	if c.driver.onCrash != nil {
		c.driver.onCrash(Crash{Op: c.op, Cause: c.driver.sanitize(fault.Plain(err))})
	}
}
