// Package supervisor runs the connections that the catalog holds.
//
// Every replica has a runner, with a driver, for every enabled connection, so any
// replica can receive a webhook or call a tool (calls.go). The replica that holds a
// connection's lease also runs its event loop and delivers its outbox (runner.go).
//
// Supervisor.Run compares the runners with the catalog after each notice. When a
// connection's fingerprint or its connector's active version has changed, the runner
// is replaced; it is never changed in place. manage.go has what operators call,
// logs.go keeps each connection's log, and check.go reports to a release that is being checked.
package supervisor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/diagnostics"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
)

// StatusTopic is notified when a connection's status changes.
const StatusTopic = lease.Topic

const startsPerSecond, startBurst = 200, 50

// Config holds a Supervisor's dependencies.
type Config struct {
	DB       *postgres.DB
	Catalog  *catalog.Catalog
	Registry *registry.Registry
	Dialer   *egress.Dialer
	Keeper   *lease.Keeper
	Inbox    *messages.Inbox
	Outbox   *messages.Outbox
	Logs     *Logs
	Log      *slog.Logger
	// Diagnostics takes each driver's traces, crashes and figures.
	Diagnostics *diagnostics.Service
	// PublicURL has no trailing slash.
	PublicURL  string
	PluginPath string
}

// Supervisor runs the connections. It is safe for concurrent use.
type Supervisor struct {
	config Config
	// syncing serializes sync, so that an older read of the catalog cannot undo a newer one.
	syncing *semaphore.Weighted
	// starts limits how fast event loops start, since all start together after a restart or a takeover.
	starts  *rate.Limiter
	wake    postgres.Signal
	workers sync.WaitGroup
	// ready is closed once each connection that existed at startup has loaded its connector, or failed to.
	ready     chan struct{}
	readyOnce sync.Once

	mu      sync.Mutex
	runners map[string]*runner
	dirty   map[string]bool
	// stopped is set when Run is ending. No runner starts after that.
	stopped bool
}

// New returns a supervisor, whose Run must be called.
func New(config Config) *Supervisor {
	return &Supervisor{
		config: config, syncing: semaphore.NewWeighted(1), starts: rate.NewLimiter(startsPerSecond, startBurst),
		wake: postgres.NewSignal(), ready: make(chan struct{}), runners: map[string]*runner{}, dirty: map[string]bool{},
	}
}

// allConnections is the id that marks every connection dirty. It is also the payload of a periodic notice.
const allConnections = ""

func (s *Supervisor) markDirty(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dirty[id] = true
	s.wake.Raise()
}

// Run applies changes of the catalog until ctx ends. It then stops every connection and waits for it.
func (s *Supervisor) Run(ctx context.Context) {
	defer s.stopAll()
	defer s.config.DB.Subscribe(catalog.Topic, s.markDirty)()
	defer s.config.DB.Subscribe(registry.Topic, func(string) { s.markDirty(allConnections) })()
	s.markDirty(allConnections)
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-retry:
			s.markDirty(allConnections)
		case <-s.wake:
			if err := s.sync(ctx, s.takeDirty()); err != nil {
				postgres.LogUnexpected(ctx, s.config.Log.Error, "reading the connections", err)
				retry = time.After(time.Second)
			} else {
				s.readyOnce.Do(s.signalWhenReady)
			}
		}
	}
}

// signalWhenReady closes s.ready once all current runners are ready.
func (s *Supervisor) signalWhenReady() {
	s.mu.Lock()
	defer s.mu.Unlock()
	initial := slices.Collect(maps.Values(s.runners))
	s.workers.Go(func() {
		for _, r := range initial {
			<-r.ready
		}
		close(s.ready)
	})
}

// WaitReady waits until the connections that existed at startup have loaded their connectors, or failed to.
func (s *Supervisor) WaitReady(ctx context.Context) error {
	select {
	case <-s.ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// takeDirty returns the ids to sync, or nil for all, and clears them.
func (s *Supervisor) takeDirty() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.dirty)
	if s.dirty[allConnections] {
		return nil
	}
	return slices.AppendSeq([]string{}, maps.Keys(s.dirty))
}

func (s *Supervisor) stopAll() {
	s.mu.Lock()
	s.stopped = true
	for _, r := range s.runners {
		r.stop()
	}
	s.mu.Unlock()
	s.workers.Wait()
}

var errStopping = errors.New("the host is stopping")

// sync starts, replaces and stops the listed connections, or all if ids is nil.
func (s *Supervisor) sync(ctx context.Context, ids []string) error {
	if err := s.syncing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.syncing.Release(1)
	assignments, err := catalog.Assignments(ctx, s.config.DB, ids)
	if err != nil {
		return err
	}
	saved := make(map[string]catalog.Assignment, len(assignments))
	for _, assignment := range assignments {
		saved[assignment.ID] = assignment
	}
	// Read the loaded digests before the active ones, or a version activated in between would look outdated.
	loaded := s.loadedDigests(saved)
	active, err := s.config.Registry.All(ctx)
	if err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return errStopping
	}
	if ids == nil {
		ids = slices.Collect(maps.Keys(s.runners))
	}
	for _, id := range ids {
		if r := s.runners[id]; r != nil && r.fingerprint.Key != saved[id].Key {
			r.stop()
			s.config.Keeper.Forget(r.fingerprint.Key)
			delete(s.runners, id)
		}
	}
	for id, assignment := range saved {
		previous, checked := s.runners[id], assignment.Expected != catalog.Unchecked
		// A release restarts its connections. A bundled version that replaces its predecessor does not.
		outdated := loaded[id] != "" && loaded[id] != cmp.Or(assignment.Trial, active[assignment.Plugin].Digest)
		if previous == nil || previous.fingerprint != assignment.Fingerprint || outdated || previous.halted.Load() && !checked {
			s.runners[id] = s.start(assignment, previous)
		} else {
			previous.checked.Store(checked)
		}
	}
	return nil
}

func (s *Supervisor) loadedDigests(saved map[string]catalog.Assignment) map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	digests := map[string]string{}
	for id := range saved {
		if r := s.runners[id]; r != nil {
			digests[id] = r.digest
		}
	}
	return digests
}
