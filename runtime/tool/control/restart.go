package control

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// RestartStatus is the response to a restart request.
type RestartStatus struct {
	// ID is the restart's in the list of restarts.
	ID      string `json:"id"`
	Status  string `json:"status"`
	Message string `json:"message"`
}

// restartRequest is a restart that has its row. runID is the run that asked for it, or "" for an operator.
type restartRequest struct{ id, runID string }

// Restart audits an operator's request for a restart, and queues it.
func (l *Lifecycle) Restart(ctx context.Context, by access.Caller) (RestartStatus, error) {
	if err := audit.Record(ctx, l.config.DB, by, "host.restart", "", nil); err != nil {
		return RestartStatus{}, err
	}
	return l.queueRestart(ctx, by, "")
}

// queueRestart does not wait for the restart. If runID is not empty, the outcome is reported to that run's chat.
func (l *Lifecycle) queueRestart(ctx context.Context, by access.Caller, runID string) (RestartStatus, error) {
	if l.config.Restart == nil {
		return RestartStatus{}, errEmbedded
	} else if err := l.check(ctx); err != nil {
		return RestartStatus{}, err
	}
	select {
	case l.restartSlot <- struct{}{}:
	// One that was just cancelled keeps the slot until its next look.
	case <-time.After(4 * lookInterval):
		return RestartStatus{}, fault.New(fault.Conflict, "busy", "a restart is queued already")
	}
	request := restartRequest{rand.Text(), runID}
	if err := l.recordRestart(ctx, request.id, CauseRequest, by.Name); err != nil {
		<-l.restartSlot
		return RestartStatus{}, err
	}
	l.restartRequests <- request
	return RestartStatus{request.id, "queued",
		"The host restarts once running work has finished, this turn included. If work remains after " + l.config.DrainTimeout.String() + ", it does not."}, nil
}

func (l *Lifecycle) restart(ctx context.Context, request restartRequest) {
	// This comes before the wait, so that the next process reports also if this one is killed.
	if err := l.saveRequester(restartRequesterFile, request.runID); err != nil {
		l.config.Log.Warn("the restart cannot be reported to the conversation that asked for it", "error", err)
	}
	wait := &restartWait{Lifecycle: l, id: request.id, awaitUpdate: true}
	defer wait.resume()
	err := wait.untilIdle(ctx)
	if err == nil {
		err = wait.proceed(ctx, "")
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		wait.giveUp(ctx, err)
		l.report(ctx, restartRequesterFile, "not_restarted", "The restart was cancelled, because "+err.Error()+".")
	default:
		l.config.Restart()
		<-ctx.Done()
	}
}

// PrepareRestart answers SIGHUP. It waits up to DrainTimeout for work in progress, and reports whether to restart. If it is
// cancelled, or a new process could not start, the host goes on as before, and a waiting update is told.
func (l *Lifecycle) PrepareRestart(ctx context.Context) bool {
	err := l.check(ctx)
	if err == nil {
		if err = l.awaitSignalled(ctx); err == nil {
			return true
		}
	}
	postgres.LogUnexpected(ctx, l.config.Log.Warn, "telling the update that the host does not restart", update.Refuse(l.config.DataDir, err))
	return false
}

func (l *Lifecycle) awaitSignalled(ctx context.Context) error {
	l.config.Log.Info("restarting once running work has finished")
	wait, cause := &restartWait{Lifecycle: l, id: rand.Text()}, CauseSignal
	if l.runningUpdate() != nil {
		cause = CauseUpdate
	}
	// A restart may be the cure for a database that is away.
	if err := l.recordRestart(ctx, wait.id, cause, ""); err != nil {
		l.config.Log.Warn("this restart cannot be shown under Host", "error", err)
	}
	err, remark := wait.untilIdle(ctx), ""
	if errors.Is(err, errWorkRemains) {
		l.config.Log.Warn("restarting although work remains")
		wait.pause()
		err, remark = nil, err.Error()
	}
	if err == nil {
		err = wait.proceed(ctx, remark)
	}
	if err != nil {
		wait.giveUp(ctx, err)
	}
	return err
}
