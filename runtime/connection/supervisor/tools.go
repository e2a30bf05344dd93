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
	// MaxWriteAge is the age beyond which a write waits for the operations to be read again, for up to writeWait.
	MaxWriteAge = 5 * time.Second
	writeWait   = 30 * time.Second
	// maxToolsAge is the age beyond which operations are stale, and any use waits for a read.
	maxToolsAge = time.Minute
	// From refreshAge on, a use starts a read without waiting for it, so a provider in steady use never delays a call.
	refreshAge = maxToolsAge / 2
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
	// Stale means that the last read failed, or that one is overdue.
	Stale bool
}

// ErrUnconfirmed means that the stored operations are not known to be the present ones.
var ErrUnconfirmed = fault.New(fault.Unavailable, "catalog_stale", "the provider's operations could not be confirmed; try again shortly")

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
func (s *Supervisor) Tools(ctx context.Context, id string, reload bool) (*Toolset, error) {
	return s.toolsOf(ctx, id, func(r *runner) (*Toolset, error) { return r.currentTools(ctx, reload) })
}

// ToolsForWrite returns operations that were confirmed at most MaxWriteAge before it was called, and by the latest
// read. If they were not, it waits for a read, and returns ErrUnconfirmed if that fails or takes too long.
func (s *Supervisor) ToolsForWrite(ctx context.Context, id string) (*Toolset, error) {
	return s.toolsOf(ctx, id, func(r *runner) (*Toolset, error) { return r.confirmedTools(ctx) })
}

// StoredTools never waits for the provider. It starts a read if one is due, and returns ErrUnconfirmed if none has
// succeeded with the connection's present settings.
func (s *Supervisor) StoredTools(ctx context.Context, id string) (*Toolset, error) {
	return s.toolsOf(ctx, id, func(r *runner) (*Toolset, error) {
		head, err := s.toolsets().Head(ctx, r.fingerprint.Key)
		if err != nil {
			return nil, err
		}
		current := head.Source == r.toolSource()
		if !current || head.Age() > refreshAge {
			r.startToolRead(time.Time{})
		}
		if !current {
			return nil, ErrUnconfirmed
		}
		return r.toolsAt(ctx, head)
	})
}

func (s *Supervisor) toolsOf(ctx context.Context, id string, get func(*runner) (*Toolset, error)) (tools *Toolset, err error) {
	err = s.withRunner(ctx, id, func(r *runner) (err error) {
		if r.manifest.Tools == nil {
			return fault.New(fault.Invalid, "unsupported", "the connection %q offers no tools", id)
		}
		tools, err = get(r)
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
	if needed || head.Age() > maxToolsAge {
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
	return r.toolsAt(ctx, head)
}

func (r *runner) confirmedTools(ctx context.Context) (*Toolset, error) {
	store, source := r.supervisor.toolsets(), r.toolSource()
	head, err := store.Head(ctx, r.fingerprint.Key)
	oldest, asked := head.Now.Add(-MaxWriteAge), time.Now()
	for reads := 0; err == nil && (head.Source != source || head.Failed || head.CheckedAt.Before(oldest)); reads++ {
		// A read does not count if it began too early, or if another replica stored its own meanwhile.
		if reads == 3 {
			return nil, ErrUnconfirmed
		}
		read := r.startToolRead(time.Time{})
		left := min(time.Until(asked.Add(writeWait)), time.Until(read.began.Add(writeWait)))
		select {
		case <-read.done:
		case <-time.After(left):
			return nil, ErrUnconfirmed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if errors.Is(read.err, driver.ErrFenced) {
			return nil, read.err
		} else if read.err != nil {
			return nil, ErrUnconfirmed
		}
		head, err = store.Head(ctx, r.fingerprint.Key)
	}
	if err != nil {
		return nil, err
	}
	return r.toolsAt(ctx, head)
}

func (r *runner) toolsAt(ctx context.Context, head toolset.Head) (*Toolset, error) {
	set, err := r.loadTools(ctx, head.Revision)
	if err != nil {
		return nil, err
	}
	return &Toolset{
		Set: set, Connection: r.fingerprint, Signed: r.signsCalls,
		CheckedAt: head.CheckedAt, Age: head.Age(), Stale: head.Failed || head.Age() > maxToolsAge,
	}, nil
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
		if err := store.NoteFailure(r.ctx, r.fingerprint.Key, head); err != nil {
			return err
		}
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
