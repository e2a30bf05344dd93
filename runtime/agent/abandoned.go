package agent

import (
	"context"
	"errors"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// endAbandoned ends the running runs that nobody is executing, and has what any ended run left of an answer removed from its chat.
func (a *Agent) endAbandoned(ctx context.Context) error {
	replica, err := a.config.Keeper.Replica(ctx)
	if err != nil {
		return err
	}
	ids, err := a.config.Sessions.Abandoned(ctx, replica)
	// A turn of this replica's own goes on even if the database was away for longer than the replica's term.
	for _, id := range slices.DeleteFunc(ids, a.places.has) {
		err = errors.Join(err, a.endIfAbandoned(ctx, id, replica))
	}
	return errors.Join(err, messages.EndOrphanedPartials(ctx, a.config.DB, session.RunningSQL))
}

func (a *Agent) endIfAbandoned(ctx context.Context, id, replica string) error {
	run, err := a.config.Sessions.Run(ctx, a.config.DB, id)
	if fault.Code(err) != "" {
		return nil // Its chat has just been erased.
	} else if err != nil {
		return err
	}
	entries, err := a.config.Sessions.EntriesOf(ctx, run)
	if err != nil {
		return err
	}
	return a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := session.LockAbandoned(ctx, tx, id, replica); errors.Is(err, session.ErrRunEnded) {
			return nil
		} else if err != nil {
			return err
		}
		// It may have sent something since it was read.
		run, err := a.config.Sessions.Run(ctx, tx, id)
		if err != nil {
			return err
		}
		a.config.Log.Warn("a run was interrupted", "run", id, "connection", run.ConnectionName)
		if err := a.closeUnapprovedCalls(ctx, tx, run, entries); err != nil {
			return err
		}
		return a.giveUp(ctx, tx, run, interruption("its host or engine went away"))
	})
}

// closeUnapprovedCalls gives a result to each call of a locked run's last step that has none, if the first of them was
// still waiting for its approval. None of them can have run then.
func (a *Agent) closeUnapprovedCalls(ctx context.Context, tx *sqlx.Tx, run *session.Run, entries []session.Entry) error {
	var open []model.Call
	for _, e := range entries {
		switch e.Kind {
		case session.KindStep:
			open = e.Calls
		case session.KindResult:
			open = slices.DeleteFunc(open, func(call model.Call) bool { return call.ID == e.CallID })
		}
	}
	if len(open) == 0 {
		return nil
	}
	if unspent, err := approval.OnlyAskedSince(ctx, tx, run.ID, open[0].Name, entries[len(entries)-1].At); err != nil || !unspent {
		return err
	}
	for _, call := range open {
		result := run.Entry(session.KindResult, stoppedResult(call, session.CallStopped))
		result.CallOutcome = session.CallStopped
		if err := a.config.Sessions.Append(ctx, tx, result); err != nil {
			return err
		}
	}
	return nil
}
