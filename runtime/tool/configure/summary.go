package configure

import (
	"cmp"
	"fmt"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Status is the state of a request.
type Status string

// The statuses.
const (
	Queued    Status = "QUEUED"
	Applied   Status = "APPLIED"
	Failed    Status = "FAILED"
	Cancelled Status = "CANCELLED"
)

// Reason explains a status. It is a fixed code, so that no text from a connector reaches the agent through it.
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

// Summary describes a request and its outcome. It is kept only in memory.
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

var whyNotSaved = map[Reason]string{
	StaleRevision:       "someone changed a connection after the agent had read them. Ask for it again",
	OriginNotSuccessful: "the turn that asked for it was stopped, or failed. Ask for it again",
	OriginNotEligible:   "whoever asked for it is no longer an admin",
	ApplyFailed:         "the host could not save it. Its log has the cause",
	HostStopping:        "the host was stopping. Ask for it again",
}

var afterSaving = map[abi.State]string{
	abi.Running:  "and it is running",
	abi.Disabled: "and it is switched off",
	abi.Failing:  "but it is failing. Its page under Connections has the cause",
}

func (s Summary) outcome() session.CallOutcome {
	switch {
	case !s.Saved:
		return "not_saved"
	case s.ConnectorStatus == abi.Failing:
		return "saved_but_failing"
	}
	return "saved"
}

// sentence tells the chat how a request ended. The model reads it too, so it has no text from a connector.
func (s Summary) sentence() string {
	if !s.Saved {
		return fmt.Sprintf("The connection `%s` was **not saved**, because %s.", s.ConnectionID, whyNotSaved[s.Reason])
	}
	return fmt.Sprintf("The connection `%s` was saved, %s.", s.ConnectionID, cmp.Or(afterSaving[s.ConnectorStatus], "but it has not started yet"))
}
