package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
)

// lookInterval is how often a waiting restart looks at the work in progress, and at whether it was cancelled.
const lookInterval = 200 * time.Millisecond

// WorkKind is a kind of work that a restart waits for.
type WorkKind string

// The kinds.
const (
	WorkTurn          WorkKind = "turn"
	WorkCall          WorkKind = "business_call"
	WorkSync          WorkKind = "drive_sync"
	WorkConfiguration WorkKind = "configuration"
	WorkUpdate        WorkKind = "update"
)

// work is one thing in progress. Its ID tells it from any other of its kind, and is a turn's run id.
type work struct {
	Kind  WorkKind  `json:"kind"`
	ID    string    `json:"id"`
	Chat  string    `json:"chat"`
	Since time.Time `json:"since"`
}

func (w work) is(other work) bool { return w.Kind == other.Kind && w.ID == other.ID }

// These complete "The restart was cancelled, because".
var (
	errWorkRemains = errors.New("other work was still running")
	errCancelled   = errors.New("an operator cancelled it under Host")
)

// restartWait looks for a moment at which this replica has no work.
//
// Under steady traffic none comes by itself, so new turns must be held back. But if they were held while one turn hangs,
// every conversation would be silent. So it first waits, serving as usual, for the work that is already running. Only
// then does it pause new turns, for a short time. Whatever outlasts the pause is waited for in the same way.
type restartWait struct {
	*Lifecycle
	id          string
	awaitUpdate bool

	// release is set during a pause. pausedAt is the pause's start on the database's clock, once that was read.
	release  func()
	pausedAt time.Time
	// configuringSince is when a pending configuration was first seen.
	configuringSince time.Time
}

func (w *restartWait) pause() {
	if w.release == nil {
		w.release, w.pausedAt = w.config.Sessions.PauseRuns(), time.Time{}
	}
}

func (w *restartWait) resume() {
	if w.release != nil {
		w.release()
		w.release = nil
	}
}

// untilIdle returns nil once nothing runs, and then leaves new turns paused.
func (w *restartWait) untilIdle(ctx context.Context) error {
	// Of five minutes, the first pause may take 10 seconds. Later ones take 30 and then 90, in case most turns are long.
	limit, longest := w.config.DrainTimeout/30, w.config.DrainTimeout*3/10
	var awaited []work
	var pauseEnds time.Time
	// Until the first look, anything may be running.
	known := false
	for deadline := time.Now().Add(w.config.DrainTimeout); ; {
		running, err := w.running(ctx)
		switch {
		case err != nil:
			postgres.LogUnexpected(ctx, w.config.Log.Warn, "reading the work that a restart waits for", err)
		case w.release != nil && len(running) == 0:
			return nil
		case w.release != nil || !known:
			awaited, known = running, true
		default:
			awaited = slices.DeleteFunc(awaited, func(old work) bool { return !slices.ContainsFunc(running, old.is) })
		}
		if err == nil && w.release == nil && len(awaited) == 0 {
			w.pause()
			pauseEnds, limit = time.Now().Add(limit), min(3*limit, longest)
			continue
		} else if time.Now().After(pauseEnds) {
			w.resume()
		}
		if err := w.show(ctx, awaited); err != nil {
			return err
		} else if time.Now().After(deadline) {
			return fmt.Errorf("%w after %s", errWorkRemains, w.config.DrainTimeout)
		} else if !postgres.Sleep(ctx, lookInterval) {
			return ctx.Err()
		}
	}
}

// running lists the work in progress.
func (w *restartWait) running(ctx context.Context) (list []work, err error) {
	replica, err := w.config.Keeper.Replica(ctx)
	if err != nil {
		return nil, err
	}
	// What an external engine claims during a pause, it claims through another replica.
	if w.release == nil || w.pausedAt.IsZero() {
		if err := w.config.DB.GetContext(ctx, &w.pausedAt, `SELECT now()`); err != nil {
			return nil, err
		}
	}
	turns, err := w.config.Sessions.RunningOn(ctx, replica, w.pausedAt)
	if err != nil {
		return nil, err
	}
	if w.config.Calling() {
		if err := w.config.DB.SelectContext(ctx, &list, `
			SELECT $2::text AS kind, seq AS id, started_at AS since, coalesce((SELECT chat FROM runs JOIN sessions s ON s.id = session WHERE runs.id = i.run), '') AS chat
			FROM invocations i WHERE state = 'running' AND replica = $1 ORDER BY seq`, replica, WorkCall); err != nil {
			return nil, err
		}
	}
	for _, turn := range turns {
		list = append(list, work{Kind: WorkTurn, ID: turn.ID, Chat: turn.ChatID, Since: turn.StartedAt})
	}
	if w.config.Configuring() {
		w.configuringSince = cmp.Or(w.configuringSince, time.Now())
		list = append(list, work{Kind: WorkConfiguration, Since: w.configuringSince})
	} else {
		w.configuringSince = time.Time{}
	}
	if w.awaitUpdate {
		list = append(list, w.runningUpdate()...)
	}
	return append(list, w.config.Drive.work()...), nil
}

func (l *Lifecycle) runningUpdate() []work {
	// An unreadable status counts as no update.
	if status, _ := update.ReadStatus(l.config.DataDir); status.State == update.Running {
		return []work{{Kind: WorkUpdate, ID: status.ID, Since: status.Started}}
	}
	return nil
}

// show stores what the restart waits for. Its only error is errCancelled, since a restart goes on if it cannot be shown.
func (w *restartWait) show(ctx context.Context, awaited []work) error {
	var state RestartState
	replica, err := w.config.Keeper.Replica(ctx)
	if err == nil {
		// A replica gets a new id when it has been cut off from the database.
		err = w.config.DB.GetContext(ctx, &state, `
			WITH shown AS (UPDATE restarts SET replica = $2, pausing = $3, work = $4::text::json
				WHERE id = $1 AND state = 'waiting' AND (replica, pausing, work::text) <> ($2, $3, $4::text))
			SELECT state FROM restarts WHERE id = $1`, w.id, replica, w.release != nil, postgres.AsJSON(awaited))
	}
	postgres.LogUnexpected(ctx, w.config.Log.Warn, "showing what a restart waits for", postgres.IfNoRows(err, nil))
	if state == RestartCancelled {
		return errCancelled
	}
	return nil
}

// proceed checks again that a new process could start, since the wait may have been long. After it, Cancel is refused.
func (w *restartWait) proceed(ctx context.Context, remark string) error {
	if err := w.check(ctx); err != nil {
		return err
	}
	err := w.end(ctx, Restarting, remark)
	if errors.Is(err, errNotWaiting) {
		return w.show(ctx, nil)
	}
	postgres.LogUnexpected(ctx, w.config.Log.Warn, "recording a restart", err)
	return nil
}

func (w *restartWait) giveUp(ctx context.Context, cause error) {
	if w.resume(); ctx.Err() != nil {
		return
	}
	w.config.Log.Warn("a restart was cancelled", "cause", cause)
	if err := w.end(ctx, RestartCancelled, cause.Error()); !errors.Is(err, errNotWaiting) {
		postgres.LogUnexpected(ctx, w.config.Log.Warn, "recording a cancelled restart", err)
	}
}

func (w *restartWait) end(ctx context.Context, state RestartState, reason string) error {
	return w.config.DB.Tx(ctx, func(tx *sqlx.Tx) error { return endRestart(ctx, tx, w.id, state, reason) })
}
