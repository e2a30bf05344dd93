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
	Module     *sandbox.Module
	references atomic.Int64
}

// Release drops a reference. The last one frees the machine code.
func (l *Loaded) Release() {
	if l.references.Add(-1) == 0 {
		l.Module.Close()
	}
}

// cacheEntry lets the connections of one connector share one build and one compiled module.
type cacheEntry struct {
	lock *semaphore.Weighted
	// bundleChecked is set once this process has tried to install its bundled version.
	bundleChecked bool
	// active and tried are the versions that were last loaded as the active one, and for a trial.
	active, tried *Loaded
}

// replace puts a version, or nil, into one of the entry's places.
func replace(place **Loaded, with *Loaded) {
	if *place != nil {
		(*place).Release()
	}
	*place = with
}

// Load returns the version that a connection runs, compiled. See For.
func (r *Registry) Load(ctx context.Context, id, trial string) (*Loaded, error) {
	r.mu.Lock()
	entry := r.cache[id]
	if entry == nil {
		entry = &cacheEntry{lock: semaphore.NewWeighted(1)}
		r.cache[id] = entry
	}
	r.mu.Unlock()
	if err := entry.lock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer entry.lock.Release(1)

	v, err := r.For(ctx, r.config.DB, id, trial)
	if bundle := r.bundles[id]; err == nil && bundle != nil && v.Active && v.Bundled && !entry.bundleChecked {
		v, err = r.installBundle(ctx, bundle, v)
		entry.bundleChecked = err == nil
	}
	if err != nil {
		return nil, err
	}
	place := &entry.active
	if !v.Active {
		place = &entry.tried
	} else if entry.tried != nil && entry.tried.Digest == v.Digest {
		replace(place, entry.tried)
		entry.tried = nil
	}
	if *place == nil || (*place).Digest != v.Digest {
		loaded, err := r.compile(ctx, v)
		if err != nil {
			return nil, err
		}
		replace(place, loaded)
	}
	(*place).references.Add(1)
	return *place, nil
}

// installBundle installs this binary's bundled version, and returns the active one.
// If the build fails, a stored older version stays in use.
func (r *Registry) installBundle(ctx context.Context, bundle *pack.Bundle, active Version) (Version, error) {
	if _, err := r.build(ctx, bundle); err != nil && (active.Digest == Unbuilt || ctx.Err() != nil) {
		return Version{}, err
	} else if err != nil {
		r.config.Log.Warn("keeping the stored version of a bundled connector", "connector", active.ID, "error", err)
	}
	return r.Active(ctx, r.config.DB, active.ID)
}

// build stores a bundled version unless it is stored already, and returns its digest.
func (r *Registry) build(ctx context.Context, bundle *pack.Bundle) (digest string, err error) {
	if err := r.config.DB.GetContext(ctx, &digest, `SELECT digest FROM connector_bundles WHERE source = $1`, bundle.Source); !errors.Is(err, sql.ErrNoRows) {
		return digest, err
	}
	id, start := bundle.Manifest.ID, time.Now()
	r.config.Log.Info("building a bundled connector; this happens once, and can take a minute", "connector", id)
	wasm, err := bundle.Build(ctx, r.config.CacheDir)
	if err != nil {
		return "", fmt.Errorf("the connector %s could not be built: %w", id, err)
	}
	v, err := r.install(ctx, candidate{wasm: wasm, by: access.Host, bundleSource: bundle.Source})
	if err == nil {
		r.config.Log.Info("built a bundled connector", "connector", id, "took", time.Since(start).Round(100*time.Millisecond))
	}
	return v.Digest, err
}

func (r *Registry) compile(ctx context.Context, v Version) (*Loaded, error) {
	wasm, err := r.Module(ctx, v.Digest)
	if err != nil {
		return nil, err
	}
	module, err := r.config.Engine.Load(ctx, wasm, manifest.SandboxLimits(v.Manifest))
	if err != nil {
		return nil, err
	}
	loaded := &Loaded{Version: v, Module: module}
	loaded.references.Add(1) // the cache's own reference
	return loaded, nil
}

// unload frees a removed connector's machine code on this replica.
func (r *Registry) unload(ctx context.Context, id string) {
	r.mu.Lock()
	entry := r.cache[id]
	r.mu.Unlock()
	if entry == nil || entry.lock.Acquire(ctx, 1) != nil {
		return
	}
	defer entry.lock.Release(1)
	replace(&entry.active, nil)
	replace(&entry.tried, nil)
}
