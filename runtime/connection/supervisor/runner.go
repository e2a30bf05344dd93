package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// live is one connection on this replica, with one set of settings and one version of its connector.
type live struct {
	s     *Supervisor
	stamp catalog.Fingerprint
	// ctx ends at stop.
	ctx  context.Context
	stop context.CancelFunc
	// ready is closed after the first try at a driver, and done when nothing of it runs any more.
	ready, done chan struct{}
	// digest is that of the loaded version. The supervisor's lock guards it.
	digest string
	// manifest and signs are set before driver.
	manifest *abi.Manifest
	signs    bool
	tools    toolCache
	driver   atomic.Pointer[driver.Driver]
	lease    atomic.Pointer[lease.Lease]
}

// start stops before, which may be nil, and starts its successor.
func (s *Supervisor) start(stamp catalog.Fingerprint, before *live) *live {
	ctx, stop := context.WithCancel(context.Background())
	l := &live{s: s, stamp: stamp, ctx: ctx, stop: stop, ready: make(chan struct{}), done: make(chan struct{})}
	waitForBefore, replaces := func() {}, before != nil
	if replaces {
		before.stop()
		done := before.done
		waitForBefore = func() { <-done }
	}
	s.workers.Go(func() {
		defer close(l.done)
		defer waitForBefore()
		l.run(ctx, waitForBefore, replaces)
	})
	return l
}

func (l *live) run(ctx context.Context, waitForBefore func(), replaces bool) {
	release := l.openPatiently(ctx)
	if release == nil {
		return
	}
	defer release()
	// Webhooks are taken already; two lanes must not overlap.
	waitForBefore()
	// An operator's save does not queue behind a crowd.
	for prompt := replaces; ctx.Err() == nil; prompt = false {
		if held, err := l.s.config.Keeper.Acquire(ctx, l.stamp.Key); err == nil && (prompt || l.s.starts.Wait(ctx) == nil) {
			l.hold(ctx, held)
		}
	}
}

// openPatiently makes the driver, trying until it can. It returns nil if there is to be none.
func (l *live) openPatiently(ctx context.Context) (release func()) {
	markReady := sync.OnceFunc(func() { close(l.ready) })
	defer markReady()
	for failures := 1; l.stamp.Enabled && ctx.Err() == nil; failures++ {
		release, err := l.open(ctx)
		if err == nil || ctx.Err() != nil {
			return release
		}
		markReady()
		delay, text := driver.Backoff(failures), err.Error()
		if postgres.Unavailable(err) || errors.Is(err, errOvertaken) {
			delay, text = time.Second, ""
		}
		l.pause(ctx, delay, text)
	}
	return nil
}

// pause waits before another try, and meanwhile shows the operator the cause, if there is one to show.
func (l *live) pause(ctx context.Context, delay time.Duration, cause string) {
	ctx, cancel := context.WithTimeout(ctx, delay)
	defer cancel()
	if cause != "" {
		l.Log(slog.LevelError, cause)
		if held, err := l.s.config.Keeper.Acquire(ctx, l.stamp.Key); err == nil {
			held.Report(lease.Status{Generation: l.stamp.Generation, State: abi.Failing, Error: cause})
		}
	}
	<-ctx.Done()
}

var errOvertaken = errors.New("the connection was saved again")

func (l *live) open(ctx context.Context) (release func(), err error) {
	loaded, err := l.s.config.Registry.Load(ctx, l.stamp.Plugin)
	if err != nil {
		return nil, err
	}
	l.s.mu.Lock()
	l.digest = loaded.Digest
	l.s.mu.Unlock()
	// Another version may have been activated while this one loaded.
	l.s.lookAt(l.stamp.ID)

	d, err := l.newDriver(ctx, loaded)
	if err != nil {
		loaded.Release()
		return nil, err
	}
	l.manifest = loaded.Manifest
	l.driver.Store(d)
	return func() {
		d.Close()
		loaded.Release()
	}, nil
}

func (l *live) newDriver(ctx context.Context, loaded *registry.Loaded) (*driver.Driver, error) {
	connection, granted, err := l.s.config.Catalog.Grant(ctx, l.stamp.ID, loaded.Manifest, l.s.hookURL(l.stamp.ID))
	if err != nil {
		return nil, err
	} else if connection.Fingerprint() != l.stamp {
		return nil, errOvertaken
	}
	scope, err := l.s.config.Dialer.Scope(connection.AllowPrivate, connection.CA)
	if err != nil {
		return nil, err
	}
	l.signs = loaded.Manifest.Tools != nil && slices.Contains(connection.ConfiguredSecrets, loaded.Manifest.Tools.Sign)
	return driver.New(driver.Config{Grant: granted, Module: loaded.Module, Scope: scope, Store: l}), nil
}

// hold runs the lane and the outbox until ctx ends, or the lease is lost or handed over.
func (l *live) hold(ctx context.Context, held *lease.Lease) {
	ctx, done := held.Use(ctx)
	defer done()
	if ctx.Err() != nil {
		return
	}
	l.lease.Store(held)
	defer l.lease.Store(nil)
	terms := driver.Lease{Epoch: held.Epoch, Valid: held.Valid}
	if held.Last.Generation == l.stamp.Generation {
		terms.Failures, terms.RetryAt = held.Last.Failures, held.Last.RetryAt
	}
	// The lane outlasts the sender, whose last parts may need its socket.
	lane, stopLane := context.WithCancel(held.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stopLane()
	d := l.driver.Load()
	running.Go(func() { d.Run(lane, terms) })

	sending, stopSending := context.WithCancel(ctx)
	defer stopSending()
	defer context.AfterFunc(lane, stopSending)()
	if d.Channel() != nil {
		l.s.config.Outbox.Send(sending, d, l.stamp.Key, held.Epoch)
	}
	<-sending.Done()
}

// State is part of driver.Store, like the methods below.
func (l *live) State(ctx context.Context) (map[string][]byte, error) {
	return l.s.config.Inbox.State(ctx, l.stamp.Key)
}

func (l *live) Commit(ctx context.Context, commit driver.Commit) error {
	return l.s.config.Inbox.Commit(ctx, l.stamp, commit)
}

func (l *live) Report(r driver.Report) {
	if held := l.lease.Load(); held != nil {
		held.Report(lease.Status{
			Generation: l.stamp.Generation, State: r.State, Detail: r.Detail, Error: r.Error, Refused: r.Refused, Failures: r.Failures, RetryAt: r.RetryAt,
		})
	}
}

func (l *live) Log(level slog.Level, line string) { l.s.config.Logs.add(l.stamp.Key, level, line) }
