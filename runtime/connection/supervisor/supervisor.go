// Package supervisor keeps what runs in step with what is saved.
//
// Every replica has a driver for every enabled connection, so that any of them
// can take a webhook or call a tool. The one that holds a connection's lease also
// runs its lane and its outbox. A save, or a new version of the connector,
// replaces the driver without a restart of the host.
package supervisor

import (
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
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
)

// StatusTopic is notified when a connection's status changes.
const StatusTopic = lease.Topic

const startsPerSecond, startBurst = 200, 50

// Config is what a Supervisor is made of.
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
	// PublicURL has no trailing slash.
	PublicURL  string
	PluginPath string
}

// Supervisor runs the connections. It is safe for concurrent use.
type Supervisor struct {
	config Config
	// syncing makes reads of the catalog take effect in the order in which they were made.
	syncing *semaphore.Weighted
	// starts spreads out the lanes that begin together, after a start or a takeover.
	starts  *rate.Limiter
	wake    postgres.Signal
	workers sync.WaitGroup
	// warm is closed once each connection that was there at the start has loaded its connector, or failed to.
	warm    chan struct{}
	warming sync.Once

	mu    sync.Mutex
	live  map[string]*live
	dirty map[string]bool
	// stopped is set when Run is ending, after which nothing starts.
	stopped bool
}

// New returns a supervisor. Run must follow.
func New(config Config) *Supervisor {
	return &Supervisor{
		config: config, syncing: semaphore.NewWeighted(1), starts: rate.NewLimiter(startsPerSecond, startBurst),
		wake: postgres.NewSignal(), warm: make(chan struct{}), live: map[string]*live{}, dirty: map[string]bool{},
	}
}

// everything, as an id, has every connection looked at.
const everything = ""

func (s *Supervisor) lookAt(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dirty[id] = true
	s.wake.Raise()
}

// Run follows the catalog until ctx ends, and then stops every connection and waits for it.
func (s *Supervisor) Run(ctx context.Context) {
	defer s.stopAll()
	defer s.config.DB.Subscribe(catalog.Topic, s.lookAt)()
	defer s.config.DB.Subscribe(registry.Topic, func(string) { s.lookAt(everything) })()
	defer s.config.DB.Subscribe(toolsTopic, s.forgetTools)()
	s.lookAt(everything)
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-retry:
			s.lookAt(everything)
		case <-s.wake:
			if err := s.sync(ctx, s.takeDirty()); err != nil {
				retry = time.After(time.Second)
			} else {
				s.warming.Do(s.watchStart)
			}
		}
	}
}

func (s *Supervisor) watchStart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := slices.Collect(maps.Values(s.live))
	s.workers.Go(func() {
		for _, l := range first {
			<-l.ready
		}
		close(s.warm)
	})
}

// WaitReady waits until webhooks no longer have to wait for the host's start.
func (s *Supervisor) WaitReady(ctx context.Context) error {
	select {
	case <-s.warm:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// takeDirty returns the ids to look at, or nil for all.
func (s *Supervisor) takeDirty() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.dirty)
	if s.dirty[everything] {
		return nil
	}
	return slices.AppendSeq([]string{}, maps.Keys(s.dirty))
}

func (s *Supervisor) stopAll() {
	s.mu.Lock()
	s.stopped = true
	for _, l := range s.live {
		l.stop()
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
	stamps, err := catalog.Fingerprints(ctx, s.config.DB, ids)
	if err != nil {
		return err
	}
	saved := make(map[string]catalog.Fingerprint, len(stamps))
	for _, stamp := range stamps {
		saved[stamp.ID] = stamp
	}
	// Only a version that was loaded before this read can be judged by it.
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
		ids = slices.Collect(maps.Keys(s.live))
	}
	for _, id := range ids {
		if l := s.live[id]; l != nil && l.stamp.Key != saved[id].Key {
			l.stop()
			s.config.Keeper.Forget(l.stamp.Key)
			delete(s.live, id)
		}
	}
	for id, stamp := range saved {
		before := s.live[id]
		if before == nil || before.stamp != stamp || loaded[id] != "" && loaded[id] != active[stamp.Plugin].Digest {
			s.live[id] = s.start(stamp, before)
		}
	}
	return nil
}

func (s *Supervisor) loadedDigests(among map[string]catalog.Fingerprint) map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	digests := map[string]string{}
	for id := range among {
		if l := s.live[id]; l != nil {
			digests[id] = l.digest
		}
	}
	return digests
}
