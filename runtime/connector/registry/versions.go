package registry

import (
	"context"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Find returns one of a connector's versions.
func (r *Registry) Find(ctx context.Context, q sqlx.QueryerContext, id, digest string) (Version, error) {
	if bundle := r.bundles[id]; bundle != nil && digest == Unbuilt {
		return unbuilt(bundle), nil
	}
	versions, err := r.stored(ctx, q, id, false)
	if err != nil {
		return Version{}, err
	}
	index := slices.IndexFunc(versions, func(v Version) bool { return v.ID == id && v.Digest == digest })
	if index < 0 {
		return Version{}, fault.New(fault.NotFound, "not_found", "the connector %.80q has no version with that digest", id).At("digest")
	}
	policy, err := r.policyIn(ctx, q)
	policy.setTrust(&versions[index])
	return versions[index], err
}

// For returns the version that a connection runs: the one that it has on trial, or else the active one.
func (r *Registry) For(ctx context.Context, q sqlx.QueryerContext, id, trial string) (Version, error) {
	if trial == "" {
		return r.Active(ctx, q, id)
	}
	return r.Find(ctx, q, id, trial)
}

// Built returns the digest of a version, after building it if it is Unbuilt.
func (r *Registry) Built(ctx context.Context, id, digest string) (string, error) {
	if bundle := r.bundles[id]; bundle != nil && digest == Unbuilt {
		return r.build(ctx, bundle)
	}
	return digest, nil
}

// Module returns a stored version's bytes.
func (r *Registry) Module(ctx context.Context, digest string) ([]byte, error) {
	return module(ctx, r.config.DB, digest)
}

func module(ctx context.Context, q sqlx.QueryerContext, digest string) (wasm []byte, err error) {
	err = sqlx.GetContext(ctx, q, &wasm, `SELECT module FROM connector_versions WHERE digest = $1`, digest)
	return wasm, postgres.IfNoRows(err, fault.New(fault.NotFound, "not_found", "the version has been removed"))
}

// Change serializes changes to one connector, so that each is compared with the version that it replaces.
func (r *Registry) Change(ctx context.Context, id string, apply func(*sqlx.Tx) error) error {
	return r.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := postgres.Lock(ctx, tx, "connector", id); err != nil {
			return err
		}
		if err := apply(tx); err != nil {
			return err
		}
		return event.Publish(ctx, tx, event.Event{Kind: event.Connector, Subject: id})
	})
}

// SetActive makes a version the active one, within Change. Unbuilt stands for the bundled one, which may have been built since.
func (r *Registry) SetActive(ctx context.Context, tx *sqlx.Tx, id, digest string) error {
	source := ""
	if bundle := r.bundles[id]; bundle != nil && digest == Unbuilt {
		source = bundle.Source
	}
	if _, err := tx.ExecContext(ctx, `UPDATE connector_versions SET active = false WHERE connector = $1 AND active`, id); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `UPDATE connector_versions SET active = true WHERE digest IN ($1, (SELECT digest FROM connector_bundles WHERE source = $2))`, digest, source)
	return err
}
