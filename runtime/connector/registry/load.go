package registry

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Loaded is a version that is ready to run, until Release.
type Loaded struct {
	Version
	Module *sandbox.Module
	users  atomic.Int64
}

// Release frees the machine code once the version is neither active nor in use.
func (l *Loaded) Release() {
	if l.users.Add(-1) == 0 {
		l.Module.Close()
	}
}

// slot makes the connections of one connector share one build and one load.
type slot struct {
	turn *semaphore.Weighted
	// built is set once this binary's bundled version has been seen to.
	built   bool
	current *Loaded
}

// Load returns a connector's active version, compiled.
func (r *Registry) Load(ctx context.Context, id string) (*Loaded, error) {
	r.mu.Lock()
	s := r.slots[id]
	if s == nil {
		s = &slot{turn: semaphore.NewWeighted(1)}
		r.slots[id] = s
	}
	r.mu.Unlock()
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.turn.Release(1)

	v, err := r.Active(ctx, r.db, id)
	if bundle := r.bundles[id]; err == nil && bundle != nil && v.Bundled && !s.built {
		v, err = r.refresh(ctx, bundle, v)
		s.built = err == nil
	}
	if err != nil {
		return nil, err
	}
	if s.current == nil || s.current.Digest != v.Digest {
		loaded, err := r.compile(ctx, v)
		if err != nil {
			return nil, err
		}
		if s.current != nil {
			s.current.Release()
		}
		s.current = loaded
	}
	s.current.users.Add(1)
	return s.current, nil
}

// refresh installs this binary's bundled version. If that fails, an older one that is stored goes on running.
func (r *Registry) refresh(ctx context.Context, bundle *pack.Bundle, active Version) (Version, error) {
	if _, err := r.build(ctx, bundle); err != nil && (active.Digest == Unbuilt || ctx.Err() != nil) {
		return Version{}, err
	} else if err != nil {
		r.log.Warn("keeping the stored version of a bundled connector", "connector", active.ID, "error", err)
	}
	return r.Active(ctx, r.db, active.ID)
}

// build stores a bundled version unless it is stored already, and returns its digest.
func (r *Registry) build(ctx context.Context, bundle *pack.Bundle) (digest string, err error) {
	if err := r.db.GetContext(ctx, &digest, `SELECT digest FROM connector_bundles WHERE source = $1`, bundle.Source); !errors.Is(err, sql.ErrNoRows) {
		return digest, err
	}
	id, began := bundle.Manifest.ID, time.Now()
	r.log.Info("building a bundled connector; this happens once, and can take a minute", "connector", id)
	wasm, err := bundle.Build(ctx, r.cacheDir)
	if err != nil {
		return "", fmt.Errorf("the connector %s could not be built: %w", id, err)
	}
	// It never displaces an operator's own version.
	v, err := r.install(ctx, arrival{wasm: wasm, by: access.Host, source: bundle.Source, replaces: func(active Version) bool { return active.Bundled }})
	if err == nil {
		r.log.Info("built a bundled connector", "connector", id, "took", time.Since(began).Round(100*time.Millisecond))
	}
	return v.Digest, err
}

func (r *Registry) compile(ctx context.Context, v Version) (*Loaded, error) {
	var wasm []byte
	if err := r.db.GetContext(ctx, &wasm, `SELECT module FROM connector_versions WHERE digest = $1`, v.Digest); err != nil {
		return nil, err
	}
	module, err := r.engine.Load(ctx, wasm, manifest.SandboxLimits(v.Manifest))
	if err != nil {
		return nil, err
	}
	loaded := &Loaded{Version: v, Module: module}
	loaded.users.Add(1) // the slot's own
	return loaded, nil
}

// unload frees a removed connector's machine code on this replica.
func (r *Registry) unload(ctx context.Context, id string) {
	r.mu.Lock()
	s := r.slots[id]
	r.mu.Unlock()
	if s == nil || s.turn.Acquire(ctx, 1) != nil {
		return
	}
	defer s.turn.Release(1)
	if s.current != nil {
		s.current.Release()
		s.current = nil
	}
}
