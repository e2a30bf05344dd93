package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/toolset"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

const (
	// MaxToolsAge is the age beyond which operations are stale, and no write may run on them.
	MaxToolsAge = time.Minute
	// From refreshAge on, a use starts a read without waiting for it, so a provider in steady use never delays a call.
	refreshAge = MaxToolsAge / 2
	// Stale operations serve reads up to maxStaleAge, so that a broken document does not stop all work at once.
	maxStaleAge = time.Hour
	// staleWait is how long after its start a read holds up callers that could go on with stale operations.
	staleWait = 10 * time.Second
	// retryDelay is the pause after a failed read.
	retryDelay = 2 * time.Second
)

// Toolset is a connection's operations, and how fresh they are.
type Toolset struct {
	*toolset.Set
	Connection catalog.Fingerprint
	// Signed means that calls are signed, so the business system can verify who is acting.
	Signed bool
	// CheckedAt is when the provider was last seen to offer them, which is Age ago.
	CheckedAt time.Time
	Age       time.Duration
}

// Stale reports whether the operations are too old for a write.
func (t *Toolset) Stale() bool { return t.Age > MaxToolsAge }

// toolCache holds a runner's copy of the stored operations, and its latest read of them.
type toolCache struct {
	loading sync.Mutex
	current *toolset.Set

	mu     sync.Mutex
	latest *toolRead
}

// toolRead is one attempt to read a connection's operations. Its ended and err are set before done is closed.
type toolRead struct {
	began, ended time.Time
	err          error
	done         chan struct{}
}

// Tools returns a connection's operations, as every replica has them. It reads them again if they are old, and
// returns stale ones if that fails. With reload, it reads them now, and a failure is an error.
func (s *Supervisor) Tools(ctx context.Context, id string, reload bool) (tools *Toolset, err error) {
	err = s.withRunner(ctx, id, func(r *runner) (err error) {
		if r.manifest.Tools == nil {
			return fault.New(fault.Invalid, "unsupported", "the connection %q offers no tools", id)
		}
		tools, err = r.currentTools(ctx, reload)
		return err
	})
	return tools, err
}

func (s *Supervisor) toolsets() toolset.Store { return toolset.Store{DB: s.config.DB} }

// toolSource names the settings and the module from which this runner's operations come.
func (r *runner) toolSource() string {
	r.supervisor.mu.Lock()
	defer r.supervisor.mu.Unlock()
	return fmt.Sprint(r.fingerprint.Generation, " ", r.digest)
}

func (r *runner) currentTools(ctx context.Context, reload bool) (*Toolset, error) {
	store, source := r.supervisor.toolsets(), r.toolSource()
	head, err := store.Head(ctx, r.fingerprint.Key)
	if err != nil {
		return nil, err
	}
	needed := reload || head.Source != source || head.Age() > maxStaleAge
	if needed || head.Age() > MaxToolsAge {
		if err := r.awaitToolRead(ctx, reload, needed); err != nil {
			return nil, err
		}
		if head, err = store.Head(ctx, r.fingerprint.Key); err != nil {
			return nil, err
		} else if head.Source != source {
			return nil, driver.ErrFenced
		}
	} else if head.Age() > refreshAge {
		r.startToolRead(time.Time{})
	}
	set, err := r.loadTools(ctx, head.Revision)
	if err != nil {
		return nil, err
	}
	return &Toolset{Set: set, Connection: r.fingerprint, Signed: r.signsCalls, CheckedAt: head.CheckedAt, Age: head.Age()}, nil
}

// awaitToolRead waits for a read. Unless the read is needed, it ignores a failure and does not wait long.
func (r *runner) awaitToolRead(ctx context.Context, reload, needed bool) error {
	var since time.Time
	if reload {
		since = time.Now()
	}
	for {
		read := r.startToolRead(since)
		var giveUp <-chan time.Time
		if !needed {
			giveUp = time.After(time.Until(read.began.Add(staleWait)))
		}
		select {
		case <-read.done:
		case <-giveUp:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
		if !needed && !errors.Is(read.err, driver.ErrFenced) {
			return nil
		} else if !read.began.Before(since) {
			return read.err
		}
	}
}

// startToolRead returns the read in progress, or one that began after since and has just failed, or else a new one.
func (r *runner) startToolRead(since time.Time) *toolRead {
	r.tools.mu.Lock()
	defer r.tools.mu.Unlock()
	if latest := r.tools.latest; latest != nil {
		select {
		case <-latest.done:
			if latest.err != nil && time.Since(latest.ended) < retryDelay && !latest.began.Before(since) {
				return latest
			}
		default:
			return latest
		}
	}
	read := &toolRead{began: time.Now(), done: make(chan struct{})}
	finish := func(err error) {
		read.err, read.ended = err, time.Now()
		close(read.done)
	}
	r.tools.latest = read
	s := r.supervisor
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		finish(errStopping)
	} else {
		s.workers.Go(func() { finish(r.readTools()) })
	}
	return read
}

// readTools stores what the connector offers now. Every waiting caller shares it, so it uses the runner's context.
func (r *runner) readTools() (err error) {
	defer func() {
		if r.ctx.Err() != nil || errors.Is(err, toolset.ErrSavedAgain) {
			err = driver.ErrFenced
		}
	}()
	store, source, d := r.supervisor.toolsets(), r.toolSource(), r.driver.Load()
	head, err := store.Head(r.ctx, r.fingerprint.Key)
	if err != nil {
		return err
	}
	if head.Source == source {
		evidence, err := store.Evidence(r.ctx, r.fingerprint.Key, head)
		if err != nil {
			return err
		} else if d.ToolsUnchanged(r.ctx, evidence) {
			return store.Confirm(r.ctx, r.fingerprint.Key, head)
		}
	}
	reading := toolset.Reading{Source: source, Began: head.Now}
	if reading.Offered, reading.Evidence, err = d.ToolsWithEvidence(r.ctx); err != nil {
		return fault.New(fault.Upstream, "provider_failed", "the tools of %q cannot be read: %v", r.fingerprint.ID, err)
	}
	held, err := store.Save(r.ctx, r.fingerprint, reading)
	if err == nil && len(held) > 0 {
		r.Log(slog.LevelWarn, fmt.Sprintf("tools: a change to %.200q, and %d more, wait for an operator to accept them in Read Tool Catalog", held[0].Operation, len(held)-1))
	}
	return err
}

// loadTools returns the stored operations. It reads them from the database only if their revision has changed.
func (r *runner) loadTools(ctx context.Context, revision string) (*toolset.Set, error) {
	r.tools.loading.Lock()
	defer r.tools.loading.Unlock()
	if r.tools.current == nil || r.tools.current.Revision != revision {
		set, err := r.supervisor.toolsets().Load(ctx, r.fingerprint.Key)
		if err != nil {
			return nil, err
		}
		r.tools.current = set
	}
	return r.tools.current, nil
}
