package release

import (
	"context"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Return is what going back to a version does to a connection.
type Return struct {
	Connection string `json:"connection"`
	// NoRestorePoint is set if the connection has never run the version, or left it too many releases ago.
	NoRestorePoint bool `json:"no_restore_point,omitempty"`
	// Renamed has the earlier names of the settings and secrets that keep their values.
	Renamed map[string]string `json:"renamed,omitempty"`
	// Settings names those that get their earlier values.
	Settings []string           `json:"settings"`
	State    messages.StateFate `json:"state"`
}

// planReturn decides what becomes of a connection's state on the way back to a version.
func planReturn(ctx context.Context, q sqlx.QueryerContext, move *catalog.Move, request Request) (Return, error) {
	fate, err := messages.FateOfState(ctx, q, move.Key, move.ReturnsTo)
	if request.KeepState {
		fate = messages.StateKept
	} else if request.ResetState && fate == messages.StateKept {
		fate, move.ResetsState = messages.StateDeleted, true
	}
	return Return{Connection: move.ID, NoRestorePoint: move.ReturnsTo == 0, Renamed: move.RenamedBack, Settings: append([]string{}, move.Reverted...), State: fate}, err
}

func restoreStates(ctx context.Context, tx *sqlx.Tx, moves []*catalog.Move, from, to registry.Version) error {
	lasting := slices.Concat(from.Manifest.LastingState, to.Manifest.LastingState)
	for _, move := range moves {
		if move.ReturnsTo != 0 {
			if err := messages.RestoreState(ctx, tx, move.Key, move.ReturnsTo, lasting); err != nil {
				return err
			}
		}
	}
	return nil
}

// resetStates deletes the states that a plan resets. The release's restore points get a copy, in case it is rolled back.
func resetStates(ctx context.Context, tx *sqlx.Tx, by access.Caller, p plan) error {
	lasting := slices.Concat(p.from.Manifest.LastingState, p.Manifest.LastingState)
	for _, move := range p.moves {
		if move.ResetsState {
			if _, err := messages.DeleteState(ctx, tx, by, move.Fingerprint, lasting); err != nil {
				return err
			}
		}
	}
	return nil
}
