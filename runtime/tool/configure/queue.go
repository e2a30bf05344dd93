package configure

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Topic is notified when a request is queued or settled.
const Topic = "configure"

const (
	maxSummaries = 32
	claimName    = "configuration"
	// idleWait is how long a request waits for the turns of the connection that it changes.
	idleWait = 30 * time.Second
	// startWait is how long it waits to tell how the connector took it. A first use may have to build the connector.
	startWait = 2 * time.Minute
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

// NewQueue returns a queue, which applies nothing until Run.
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

// refuseSecond spares a person a card that could not be queued. A request is pending for as long as its run lasts, so one check serves both rules.
func (q *Queue) refuseSecond(ctx context.Context, run *session.Run) error {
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
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		release()
		return Summary{}, fault.New(fault.Unavailable, "unavailable", "the host is stopping")
	}
	q.pending, q.summaries = r, append(q.summaries[max(len(q.summaries)-maxSummaries+1, 0):], r.Summary)
	q.wake.Raise()
	return r.Summary, nil
}

// Run applies requests until ctx ends. It then discards one that still waits, and finishes one that it has begun to save.
func (q *Queue) Run(ctx context.Context) {
	for stopped := false; !stopped; {
		select {
		case <-ctx.Done():
		case <-q.wake:
		}
		q.mu.Lock()
		r := q.pending
		q.stopped = ctx.Err() != nil
		stopped = q.stopped
		q.mu.Unlock()
		if r != nil {
			q.announce(ctx)
			q.settle(ctx, r)
		}
	}
}

func (q *Queue) settle(ctx context.Context, r *request) {
	finishing := context.WithoutCancel(ctx)
	if r.Status, r.Reason = q.awaitTurn(ctx, r); r.Status == Queued {
		q.apply(ctx, r)
	}
	q.config.Log.Info("a configuration request was settled", "connection", r.ConnectionID, "status", r.Status, "reason", r.Reason)
	if err := audit.Record(finishing, q.config.DB, r.run.Caller(), "connection.request", r.ConnectionID, audit.Detail{"status": r.Status, "reason": r.Reason}); err != nil {
		q.config.Log.Warn("could not record how a configuration request went", "error", err)
	}
	q.mu.Lock()
	r.release()
	q.pending, q.summaries[slices.IndexFunc(q.summaries, func(s Summary) bool { return s.RequestID == r.RequestID })] = nil, r.Summary
	q.mu.Unlock()
	q.announce(finishing)
}

// announce only has open pages look again, so it may fail.
func (q *Queue) announce(ctx context.Context) { _ = postgres.Notify(ctx, q.config.DB, Topic, "") }

// awaitTurn returns Queued once the request may be applied, and otherwise why it will not be.
func (q *Queue) awaitTurn(ctx context.Context, r *request) (Status, Reason) {
	changed, cancel := q.config.DB.Watch(session.RunTopic)
	defer cancel()
	var deadline <-chan time.Time
	for impatient := false; ctx.Err() == nil; {
		switch run, err := q.config.Sessions.Run(ctx, q.config.DB, r.run.ID); {
		case fault.Code(err) != "":
			return Failed, OriginNotEligible
		case err != nil || run.Status == session.Running:
		case run.Status != session.Succeeded:
			return Cancelled, OriginNotSuccessful
		default:
			if busy, err := q.config.Sessions.CountRunning(ctx, r.ConnectionID); impatient || err == nil && busy == 0 {
				return Queued, AwaitingSuccessfulRun
			} else if deadline == nil {
				deadline = time.After(idleWait)
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-deadline:
			impatient = true
		}
	}
	return Cancelled, HostStopping
}

func (q *Queue) apply(ctx context.Context, r *request) {
	finishing := context.WithoutCancel(ctx)
	r.Status, r.Reason = Failed, ApplyFailed
	if rank, err := q.config.Sessions.RunRank(finishing, q.config.DB, r.run); err != nil && fault.Code(err) == "" {
		q.config.Log.Warn("the author of a configuration from chat could not be checked", "connection", r.ConnectionID, "error", err)
		return
	} else if rank != session.Admin {
		r.Reason = OriginNotEligible
		return
	}
	waiting, cancel := context.WithTimeout(ctx, startWait)
	defer cancel()
	saved, err := q.config.Connections.SaveAndWait(finishing, waiting, r.run.Caller(), r.ConnectionID, r.edit)
	switch {
	case errors.Is(err, catalog.ErrStale):
		r.Reason = StaleRevision
	case err != nil:
		q.config.Log.Warn("a configuration from chat could not be saved", "connection", r.ConnectionID, "error", err)
	default:
		r.Status, r.Reason, r.Saved, r.ConnectorStatus = Applied, Saved, true, saved.ConnectorStatus
	}
}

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
