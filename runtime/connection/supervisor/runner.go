package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// runner runs one connection on this replica, with one generation of its settings and one
// version of its connector. It is the driver's Store.
type runner struct {
	supervisor  *Supervisor
	fingerprint catalog.Fingerprint
	// trial is the digest of the version that the connection had on trial when the runner started.
	trial string
	// ctx ends when stop is called.
	ctx  context.Context
	stop context.CancelFunc
	// checked is set while a release is being checked on the connection, and halted once the runner has failed that. halt then ends
	// its use of the lease, and stopLoop its event loop at once.
	checked, halted atomic.Bool
	halt            context.CancelFunc
	stopLoop        atomic.Pointer[context.CancelFunc]
	// ready is closed after the first attempt to create the driver, and done when the runner has ended.
	ready, done chan struct{}
	// digest identifies the loaded version. Supervisor.mu guards it.
	digest string
	// manifest and signsCalls are set before driver is.
	manifest   *abi.Manifest
	signsCalls bool
	tools      toolCache
	driver     atomic.Pointer[driver.Driver]
	lease      atomic.Pointer[lease.Lease]
}

// start stops the previous runner, if there is one, and starts its successor.
func (s *Supervisor) start(assignment catalog.Assignment, previous *runner) *runner {
	r := &runner{supervisor: s, fingerprint: assignment.Fingerprint, trial: assignment.Trial, ready: make(chan struct{}), done: make(chan struct{})}
	r.ctx, r.stop = context.WithCancel(context.Background())
	var ctx context.Context
	ctx, r.halt = context.WithCancel(r.ctx)
	r.checked.Store(assignment.Expected != catalog.Unchecked)
	waitForPrevious, replaces := func() {}, previous != nil
	if replaces {
		previous.stop()
		done := previous.done
		waitForPrevious = func() { <-done }
	}
	s.workers.Go(func() {
		defer close(r.done)
		defer waitForPrevious()
		r.run(ctx, waitForPrevious, replaces)
	})
	return r
}

func (r *runner) run(ctx context.Context, waitForPrevious func(), replaces bool) {
	release := r.openWithRetry(ctx)
	if release == nil {
		return
	}
	defer release()
	// The new driver already receives webhooks, but two event loops must not overlap.
	waitForPrevious()
	// Saves bypass the startup rate limit.
	for skipLimit := replaces; ctx.Err() == nil; skipLimit = false {
		held, err := r.supervisor.config.Keeper.Acquire(ctx, r.fingerprint.Key)
		if err == nil && (skipLimit || r.supervisor.starts.Wait(ctx) == nil) {
			r.runWithLease(ctx, held)
		}
	}
	// A halted runner keeps its driver until it is replaced.
	<-r.ctx.Done()
}

// openWithRetry creates the driver, retrying with backoff. It returns nil if the connection is disabled or ctx ends.
func (r *runner) openWithRetry(ctx context.Context) (release func()) {
	markReady := sync.OnceFunc(func() { close(r.ready) })
	defer markReady()
	for failures := 1; r.fingerprint.Enabled && ctx.Err() == nil; failures++ {
		release, err := r.open(ctx)
		if err == nil || ctx.Err() != nil {
			return release
		}
		markReady()
		r.logFailure(ctx, "a connection cannot start", err)
		delay, cause := driver.Backoff(failures), fault.Plain(err)
		if postgres.Unavailable(err) || errors.Is(err, catalog.ErrSavedAgain) {
			delay, cause = time.Second, ""
		}
		if !errors.Is(err, catalog.ErrSavedAgain) {
			r.supervisor.config.Log.Warn("a connection could not start", "connection", r.fingerprint.ID, "error", err)
		}
		r.waitToRetry(ctx, delay, cause)
	}
	return nil
}

// waitToRetry waits for the delay. If there is a cause, it logs it and reports it as the connection's status.
func (r *runner) waitToRetry(ctx context.Context, delay time.Duration, cause string) {
	ctx, cancel := context.WithTimeout(ctx, delay)
	defer cancel()
	if cause != "" {
		r.Log(slog.LevelError, cause)
		r.failCheck("cannot start: " + cause)
		if held, err := r.supervisor.config.Keeper.Acquire(ctx, r.fingerprint.Key); err == nil {
			held.Report(lease.Status{Generation: r.fingerprint.Generation, State: abi.Failing, Error: cause})
		}
	}
	<-ctx.Done()
}

func (r *runner) open(ctx context.Context) (release func(), err error) {
	loaded, err := r.supervisor.config.Registry.Load(ctx, r.fingerprint.Plugin, r.trial)
	if err != nil {
		return nil, err
	}
	r.supervisor.mu.Lock()
	r.digest = loaded.Digest
	r.supervisor.mu.Unlock()
	// Sync again, since another version may have been activated while this one loaded.
	r.supervisor.markDirty(r.fingerprint.ID)

	d, err := r.newDriver(ctx, loaded)
	if err != nil {
		loaded.Release()
		return nil, err
	}
	r.manifest = loaded.Manifest
	r.driver.Store(d)
	return func() {
		d.Close()
		loaded.Release()
	}, nil
}

// runWithLease runs the event loop and delivers the outbox, until ctx ends or the lease is lost or handed over.
func (r *runner) runWithLease(ctx context.Context, held *lease.Lease) {
	ctx, done := held.Use(ctx)
	defer done()
	if ctx.Err() != nil {
		return
	}
	r.lease.Store(held)
	defer r.lease.Store(nil)
	driverLease := driver.Lease{Epoch: held.Epoch, Valid: held.Valid}
	if held.Last.Generation == r.fingerprint.Generation {
		driverLease.Failures, driverLease.RetryAt = held.Last.Failures, held.Last.RetryAt
	}
	// The event loop stops after delivery does, since the parts in flight may need its socket.
	loopCtx, stopLoop := context.WithCancel(held.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stopLoop()
	r.stopLoop.Store(&stopLoop)
	d := r.driver.Load()
	running.Go(func() {
		d.Run(loopCtx, driverLease)
		if cause := d.LastError(); cause != "" && loopCtx.Err() == nil {
			r.failCheck("has stopped: " + cause)
		}
	})

	sending, stopSending := context.WithCancel(ctx)
	defer stopSending()
	defer context.AfterFunc(loopCtx, stopSending)()
	if d.Channel() != nil {
		r.supervisor.config.Outbox.Deliver(sending, messages.Destination{
			Key: r.fingerprint.Key, Generation: r.fingerprint.Generation, Transport: d, Fence: messages.LeaseFence(r.fingerprint.Key, held.Epoch),
		})
	}
	<-sending.Done()
}

// logFailure writes an error to the host's log, unless it only means that this runner is outdated.
func (r *runner) logFailure(ctx context.Context, doing string, err error) {
	if err != nil && !errors.Is(err, catalog.ErrSavedAgain) && !errors.Is(err, driver.ErrFenced) {
		postgres.LogUnexpected(ctx, r.supervisor.config.Log.With("connection", r.fingerprint.ID).Error, doing, err)
	}
}
