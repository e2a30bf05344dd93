// Package registry stores the installed connectors, with one active version of each.
//
// Modules are stored in the database, so every replica has them. A bundled connector
// is listed from its manifest alone, and is built and installed when a connection
// first needs to run it (load.go).
//
// Every module goes through Registry.install (install.go), whether it was uploaded,
// pulled, found in the plugin folder or bundled. Its signature is verified under the
// policy (policy.go), it is compiled, and it is asked for its operations (offer.go).
// A connector's first version is active at once. The package release decides about the
// later ones, and moves the connections.
package registry

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

// Topic is notified when a version is stored, activated or removed, and when the signature policy changes.
const Topic = string(event.Connector)

// Unbuilt is the placeholder digest of a bundled version that has not been built yet.
const Unbuilt = "bundled"

// Config holds a Registry's dependencies.
type Config struct {
	DB       *postgres.DB
	Engine   *sandbox.Engine
	Settings *settings.Store
	// Dialer connects to OCI registries.
	Dialer *egress.Dialer
	Review Reviewer
	// CacheDir is where bundled connectors are built.
	CacheDir string
	Log      *slog.Logger
}

// Registry is safe for concurrent use.
type Registry struct {
	config  Config
	policy  settings.Kind[Policy]
	bundles map[string]*pack.Bundle

	// manifests caches decoded manifests by digest, so no entry can go stale.
	manifests sync.Map
	// offers does so for what StoredOffer returns.
	offers sync.Map
	mu     sync.Mutex
	cache  map[string]*cacheEntry

	scanning sync.Mutex
	scanned  map[string]scanResult
}

// New returns the registry.
func New(c Config) (*Registry, error) {
	bundles, err := pack.Bundled()
	return &Registry{config: c, policy: settings.Of[Policy](c.Settings, "signing"), bundles: bundles, cache: map[string]*cacheEntry{}}, err
}

// Version is one module of a connector.
type Version struct {
	ID           string            `json:"id"`
	Name         string            `json:"name"`
	Description  string            `json:"description"`
	Version      string            `json:"version"`
	Digest       string            `json:"digest"`
	Active       bool              `json:"active"`
	Bundled      bool              `json:"bundled"`
	Capabilities pack.Capabilities `json:"capabilities"`
	// Signer is the key that signed the module. TrustedAs is that key's name in the policy, if it has one.
	Signer    pack.PublicKey `json:"signer,omitempty"`
	TrustedAs string         `json:"trusted_as,omitempty"`
	// Untrusted is set if the policy requires a trusted signature, and the module has none.
	Untrusted bool `json:"untrusted,omitempty"`
	// Reference is the OCI reference, pinned to a digest, that the module was pulled from.
	Reference  string     `json:"reference,omitempty"`
	UploadedBy string     `json:"uploaded_by,omitempty"`
	UploadedAt *time.Time `json:"uploaded_at,omitempty"`

	Manifest *abi.Manifest `json:"-"`
}

// IsDev reports whether this is a development build.
func (v Version) IsDev() bool { return strings.HasSuffix(v.Version, pack.DevSuffix) }

func describe(m *abi.Manifest, digest string) Version {
	return Version{ID: m.ID, Name: m.Name, Description: m.Description, Version: m.Version, Digest: digest, Capabilities: pack.Describe(m, nil), Manifest: m}
}

func unbuilt(bundle *pack.Bundle) Version {
	v := describe(bundle.Manifest, Unbuilt)
	v.Bundled = true
	return v
}

// stored returns a connector's stored versions, newest first, or every connector's if id is empty.
func (r *Registry) stored(ctx context.Context, q sqlx.QueryerContext, id string, onlyActive bool) ([]Version, error) {
	var rows []struct {
		Digest     string         `db:"digest"`
		Manifest   []byte         `db:"manifest"`
		Active     bool           `db:"active"`
		Bundled    bool           `db:"bundled"`
		Signer     pack.PublicKey `db:"signer"`
		Reference  string         `db:"reference"`
		UploadedBy string         `db:"uploaded_by"`
		UploadedAt time.Time      `db:"uploaded_at"`
	}
	if err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT digest, manifest, active, signer, reference, uploaded_by, uploaded_at, digest IN (SELECT digest FROM connector_bundles) AS bundled
		FROM connector_versions WHERE $1 IN ('', connector) AND (active OR NOT $2) ORDER BY uploaded_at DESC, digest`, postgres.Text(id), onlyActive); err != nil {
		return nil, err
	}
	var versions []Version
	for _, row := range rows {
		m, known := r.manifests.Load(row.Digest)
		if !known {
			decoded := new(abi.Manifest)
			if err := abi.Unmarshal(row.Manifest, decoded); err != nil {
				return nil, err
			}
			m, _ = r.manifests.LoadOrStore(row.Digest, decoded)
		}
		v := describe(m.(*abi.Manifest), row.Digest)
		v.Active, v.Bundled, v.UploadedBy, v.UploadedAt = row.Active, row.Bundled, row.UploadedBy, &row.UploadedAt
		v.Signer, v.Reference = row.Signer, row.Reference
		versions = append(versions, v)
	}
	return versions, nil
}

func (r *Registry) active(ctx context.Context, q sqlx.QueryerContext, id string) (map[string]Version, error) {
	active := map[string]Version{}
	for bundled, bundle := range r.bundles {
		if id == "" || id == bundled {
			v := unbuilt(bundle)
			v.Active = true
			active[bundled] = v
		}
	}
	versions, err := r.stored(ctx, q, id, true)
	for _, v := range versions {
		active[v.ID] = v
	}
	return active, err
}

// All returns the active version of every connector, by id.
func (r *Registry) All(ctx context.Context) (map[string]Version, error) {
	return r.active(ctx, r.config.DB, "")
}

// Active returns a connector's active version.
func (r *Registry) Active(ctx context.Context, q sqlx.QueryerContext, id string) (Version, error) {
	active, err := r.active(ctx, q, id)
	v, installed := active[id]
	if err == nil && !installed {
		err = fault.New(fault.NotFound, "connector_not_found", "no connector %.80q is installed; upload it, or choose one from discovery", id)
	}
	return v, err
}

// Connector is an installed connector.
type Connector struct {
	Active Version
	// Versions has all of them, newest first.
	Versions []Version
	// Revision changes when a version is stored, removed or activated.
	Revision string
}

// revisionOf identifies a connector's stored versions, and which of them is active.
func revisionOf(versions []Version) string {
	digest := sha256.New()
	for _, v := range versions {
		if v.UploadedAt != nil {
			fmt.Fprintln(digest, v.Digest, v.Active, v.UploadedAt.UnixMicro())
		}
	}
	return hex.EncodeToString(digest.Sum(nil))
}

// List returns every connector, by id.
func (r *Registry) List(ctx context.Context) ([]Connector, error) {
	active, err := r.All(ctx)
	if err != nil {
		return nil, err
	}
	versions, err := r.stored(ctx, r.config.DB, "", false)
	if err != nil {
		return nil, err
	}
	var built []string
	if err := r.config.DB.SelectContext(ctx, &built, `SELECT source FROM connector_bundles`); err != nil {
		return nil, err
	}
	for id, bundle := range r.bundles {
		if !slices.Contains(built, bundle.Source) {
			v := unbuilt(bundle)
			v.Active = active[id].Digest == Unbuilt
			versions = append(versions, v)
		}
	}
	policy, err := r.Policy(ctx)
	if err != nil {
		return nil, err
	}
	byID := map[string][]Version{}
	for _, v := range versions {
		policy.setTrust(&v)
		if current, ok := active[v.ID]; ok && current.Digest == v.Digest {
			active[v.ID] = v
		}
		byID[v.ID] = append(byID[v.ID], v)
	}
	list := []Connector{}
	for _, id := range slices.Sorted(maps.Keys(active)) {
		list = append(list, Connector{Active: active[id], Versions: byID[id], Revision: revisionOf(byID[id])})
	}
	return list, nil
}
