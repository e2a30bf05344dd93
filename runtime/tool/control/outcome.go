package control

import (
	"cmp"

	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

var syncOutcomes = map[SyncStatus]session.CallOutcome{
	passSynced: session.CallDone, passAsks: "needs_confirmation", passRunning: session.CallStarted, passBusy: "not_started",
}

func (pass SyncResult) outcome() session.CallOutcome {
	return cmp.Or(syncOutcomes[pass.Status], session.CallFailed)
}

// ending says what a control's result means.
func (row control) ending(result any) session.CallEnding {
	outcome := session.CallDone
	switch result := result.(type) {
	case SyncResult:
		outcome = result.outcome()
	case DriveStatus:
		if row.name == "set_channel_drive_folder" && !result.Verified {
			outcome = "linked_but_not_readable"
		}
	case workspace.VPNStatus:
		if row.name == "set_channel_vpn" && result.State == vpn.Failed {
			outcome = session.CallFailed
		} else if row.name == "set_channel_vpn" && result.State == vpn.Connecting {
			outcome = session.CallStarted
		}
	case RestartStatus:
		outcome = session.CallQueued
	case update.Status:
		outcome = updateOutcome(result)
	}
	return session.CallEnding{CallOutcome: outcome}
}

func updateOutcome(status update.Status) session.CallOutcome {
	switch status.State {
	case update.Running:
		return session.CallStarted
	case update.Updated:
		return session.CallDone
	}
	return "not_updated"
}
