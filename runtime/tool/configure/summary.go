package configure

import (
	"github.com/bulkhead-host/bulkhead/abi"
)

// Status is where a request stands.
type Status string

// The statuses.
const (
	Queued    Status = "QUEUED"
	Applied   Status = "APPLIED"
	Failed    Status = "FAILED"
	Cancelled Status = "CANCELLED"
)

// Reason is one of a fixed few, so that it can hold nobody's words.
type Reason string

// The reasons.
const (
	AwaitingSuccessfulRun Reason = "AWAITING_SUCCESSFUL_RUN"
	Saved                 Reason = "SAVED"
	StaleRevision         Reason = "STALE_REVISION"
	OriginNotSuccessful   Reason = "ORIGIN_NOT_SUCCESSFUL"
	OriginNotEligible     Reason = "ORIGIN_NOT_ELIGIBLE"
	ApplyFailed           Reason = "APPLY_FAILED"
	HostStopping          Reason = "HOST_STOPPING"
)

// Summary is all that is kept of a request, and only until the process ends.
type Summary struct {
	RequestID       string    `json:"request_id"`
	ConnectionID    string    `json:"connection_id"`
	Status          Status    `json:"status"`
	Reason          Reason    `json:"reason"`
	Saved           bool      `json:"saved"`
	ConnectorStatus abi.State `json:"connector_status,omitempty"`
}

// Summaries are this process's latest requests, oldest first.
type Summaries struct {
	Requests []Summary `json:"requests"`
}
