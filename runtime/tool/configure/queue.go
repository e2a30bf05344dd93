package configure

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

const (
	maxSummaries = 32
	claimName    = "configuration"
	// idleTimeout is how long a request waits for its connection's running turns to end.
	idleTimeout = 30 * time.Second
	// startTimeout is how long it then waits for the connector's status. A connector may have to be built first.
	startTimeout = 2 * time.Minute
)

// Queue holds the one pending request, and the summaries of earlier ones.
type Queue struct {
	config Config
	wake   postgres.Signal

	mu        sync.Mutex
	pending   *request
	summaries []Summary
	stopped   bool
}

// NewQueue returns a Queue, which applies nothing until Run is called.
func NewQueue(config Config) *Queue { return &Queue{config: config, wake: postgres.NewSignal()} }

type request struct {
	Summary
	run     *session.Run
	edit    catalog.Edit
	release func()
}

// Summaries returns the latest requests.
func (q *Queue) Summaries() Summaries {
	q.mu.Lock()
	defer q.mu.Unlock()
	return Summaries{append([]Summary{}, q.summaries...)}
}

// Busy reports whether a request is waiting or being applied.
func (q *Queue) Busy() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.pending != nil
}

var errPending = fault.New(fault.Conflict, "configuration_pending", "another configuration is waiting to be applied; try again in a later turn")

// checkNonePending fails if a request is pending on any replica, so that nobody is asked to approve one that could not be queued.
// A request stays pending until its run ends, so this also limits each turn to one.
func (q *Queue) checkNonePending(ctx context.Context, run *session.Run) error {
	q.mu.Lock()
	own := q.pending != nil && q.pending.run.ID == run.ID
	q.mu.Unlock()
	if own {
		return fault.New(fault.Conflict, errPending.Code, "this turn has queued a configuration already; end it, and queue the next one in a later turn")
	}
	claimed, err := q.config.Keeper.Claimed(ctx, claimName)
	if claimed {
		return errPending
	}
	return err
}

func (q *Queue) add(ctx context.Context, run *session.Run, id string, edit catalog.Edit) (Summary, error) {
	release, err := q.config.Keeper.Claim(ctx, claimName)
	if errors.Is(err, lease.ErrClaimed) {
		return Summary{}, errPending
	} else if err != nil {
		return Summary{}, err
	}
	r := &request{Summary{RequestID: strings.ToLower(rand.Text()), ConnectionID: id, Status: Queued, Reason: AwaitingSuccessfulRun}, run, edit, release}
	if err := q.insertRow(ctx, r); err != nil {
		release()
		return Summary{}, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		q.deleteRow(context.WithoutCancel(ctx), r)
		release()
		return Summary{}, fault.New(fault.Unavailable, "unavailable", "the host is stopping")
	}
	q.pending, q.summaries = r, append(q.summaries[max(len(q.summaries)-maxSummaries+1, 0):], r.Summary)
	q.wake.Raise()
	return r.Summary, nil
}

// Run applies requests until ctx ends. It then cancels a request that is still waiting, but completes a save that has started.
func (q *Queue) Run(ctx context.Context) {
	// Nobody notifies this topic. The poll that every subscriber gets finds the requests of dead replicas.
	defer q.config.DB.Subscribe(claimName, func(string) { q.wake.Raise() })()
	for stopped := false; !stopped; {
		q.reportLost(ctx)
		q.wake.Wait(ctx)
		q.mu.Lock()
		r := q.pending
		q.stopped = ctx.Err() != nil
		stopped = q.stopped
		q.mu.Unlock()
		if r != nil {
			q.notify(ctx)
			q.process(ctx, r)
		}
	}
}

// process applies or cancels a request, records the outcome, and frees the queue.
func (q *Queue) process(ctx context.Context, r *request) {
	uncancelled := context.WithoutCancel(ctx)
	if r.Status, r.Reason = q.awaitTurn(ctx, r); r.Status == Queued {
		q.apply(ctx, r)
	}
	q.config.Log.Info("a configuration request was settled", "connection", r.ConnectionID, "status", r.Status, "reason", r.Reason)
	q.record(uncancelled, r.run.Caller(), r.ConnectionID, r.Status, r.Reason)
	told := q.deleteRow(uncancelled, r)
	q.mu.Lock()
	r.release()
	q.pending, q.summaries[slices.IndexFunc(q.summaries, func(s Summary) bool { return s.RequestID == r.RequestID })] = nil, r.Summary
	q.mu.Unlock()
	q.notify(uncancelled)
	if !told || r.Saved {
		q.tell(uncancelled, r.run.ID, r.outcome(), r.sentence())
	}
}

func (q *Queue) record(ctx context.Context, by access.Caller, connection string, status Status, reason Reason) {
	if err := audit.Record(ctx, q.config.DB, by, "connection.request", connection, audit.Detail{"status": status, "reason": reason}); err != nil {
		q.config.Log.Warn("could not record how a configuration request went", "error", err)
	}
}

// tell gives a run's call its outcome, and its chat a sentence about that.
func (q *Queue) tell(ctx context.Context, run string, outcome session.CallOutcome, sentence string) {
	postgres.LogUnexpected(ctx, q.config.Log.Warn, "recording a configuration's outcome on its call",
		approval.Settle(ctx, q.config.DB, run, configureTool, outcome))
	// A fault means that the chat has been erased.
	if err := q.config.Sessions.Report(ctx, run, sentence); err != nil && fault.Code(err) == "" {
		q.config.Log.Warn("could not tell the chat how its configuration request went", "run", run, "error", err)
	}
}

// notify makes open pages reload the summaries. A failure only delays that, so it is ignored.
func (q *Queue) notify(ctx context.Context) {
	_ = event.Publish(ctx, q.config.DB, event.Event{Kind: event.Configuration})
}

// awaitTurn waits until the request's run has succeeded and its connection is idle, and returns Queued.
// If the request must not be applied, it returns the final status and reason.
func (q *Queue) awaitTurn(ctx context.Context, r *request) (Status, Reason) {
	changed, cancel := q.config.DB.Watch(session.RunTopic)
	defer cancel()
	var deadline <-chan time.Time
	for timedOut := false; ctx.Err() == nil; {
		switch run, err := q.config.Sessions.Run(ctx, q.config.DB, r.run.ID); {
		case fault.Code(err) != "":
			return Failed, OriginNotEligible
		case err != nil || run.Status == session.Running:
		case run.Status != session.Succeeded:
			return Cancelled, OriginNotSuccessful
		default:
			if busy, err := q.config.Sessions.CountRunning(ctx, r.ConnectionID); timedOut || err == nil && busy == 0 {
				return Queued, AwaitingSuccessfulRun
			} else if deadline == nil {
				deadline = time.After(idleTimeout)
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-deadline:
			timedOut = true
		}
	}
	return Cancelled, HostStopping
}

func (q *Queue) apply(ctx context.Context, r *request) {
	uncancelled := context.WithoutCancel(ctx)
	r.Status, r.Reason = Failed, ApplyFailed
	if rank, err := q.config.Sessions.RunRank(uncancelled, q.config.DB, r.run); err != nil && fault.Code(err) == "" {
		q.config.Log.Warn("the author of a configuration from chat could not be checked", "connection", r.ConnectionID, "error", err)
		return
	} else if rank != session.Admin {
		r.Reason = OriginNotEligible
		return
	}
	if err := q.markSaving(uncancelled, r); errors.Is(err, sql.ErrNoRows) {
		r.Status, r.Reason = Cancelled, HostStopping
		return
	} else if err != nil {
		q.config.Log.Warn("a configuration from chat could not be saved", "connection", r.ConnectionID, "error", err)
		return
	}
	waitCtx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	saved, err := q.config.Connections.SaveAndWait(uncancelled, waitCtx, r.run.Caller(), r.ConnectionID, r.edit)
	switch {
	case errors.Is(err, catalog.ErrStale):
		r.Reason = StaleRevision
	case err != nil:
		q.config.Log.Warn("a configuration from chat could not be saved", "connection", r.ConnectionID, "error", err)
	default:
		r.Status, r.Reason, r.Saved, r.ConnectorStatus = Applied, Saved, true, saved.ConnectorStatus
	}
}
