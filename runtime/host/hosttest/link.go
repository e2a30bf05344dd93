package hosttest

import (
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// WithSetupLink starts a replica that has no admin token, and returns it with the token of its one-time link.
func (h *Host) WithSetupLink() (*Host, string) {
	h.t.Helper()
	replica := h.Replica(func(c *host.Config) { c.AdminToken = "" })
	return replica, testenv.Must(replica.Runtime.Operators.SetupToken(h.t.Context()))(h.t)
}
