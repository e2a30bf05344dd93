package registry

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// arrival is a module, and how it came.
type arrival struct {
	wasm []byte
	by   access.Caller
	// source is set for a bundled version, and reference for one from a registry.
	source, reference string
	// replaces says whether it may take the place of the active version, if it asks for nothing more.
	replaces func(active Version) bool
}

// Upload checks and stores a module. A first version becomes active, and so
// does one that asks for nothing more and that every saved connection fits.
func (r *Registry) Upload(ctx context.Context, by access.Caller, wasm []byte) (Version, error) {
	return r.install(ctx, arrival{wasm: wasm, by: by, replaces: always})
}

func always(Version) bool { return true }

func digestOf(wasm []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(wasm)) }

// prove refuses a module that could not run, and leaves its machine code in the cache.
func (r *Registry) prove(ctx context.Context, wasm []byte) (*abi.Manifest, error) {
	m, err := manifest.FromModule(wasm)
	if err != nil {
		return nil, err
	}
	module, err := r.engine.Load(ctx, wasm, manifest.SandboxLimits(m))
	if invalid, ok := errors.AsType[*sandbox.InvalidError](err); ok {
		return nil, manifest.Refuse("%v", invalid)
	} else if err != nil {
		return nil, err
	}
	module.Close()
	return m, nil
}

func (r *Registry) install(ctx context.Context, a arrival) (Version, error) {
	if len(a.wasm) > pack.MaxModule {
		return Version{}, fault.New(fault.TooLarge, "too_large", "a module may have %d MiB", pack.MaxModule>>20)
	}
	policy, err := r.Policy(ctx)
	if err != nil {
		return Version{}, err
	}
	// This comes first, so that a stranger's bytes never reach the compiler.
	signer, err := policy.admit(a.wasm, a.source != "")
	if err != nil {
		return Version{}, err
	}
	m, err := r.prove(ctx, a.wasm)
	if err != nil {
		return Version{}, err
	}
	v := describe(m, digestOf(a.wasm))
	v.Bundled, v.Signer, v.Reference = a.source != "", signer, a.reference
	policy.mark(&v)
	err = r.change(ctx, m.ID, func(tx *sqlx.Tx) error {
		if err := r.judge(ctx, tx, a, &v); err != nil {
			return err
		}
		return store(ctx, tx, a, v)
	})
	return v, err
}

// judge decides whether an arrival becomes active, and notes in v what stands against that.
func (r *Registry) judge(ctx context.Context, tx *sqlx.Tx, a arrival, v *Version) error {
	active, err := r.active(ctx, tx, v.ID)
	if err != nil {
		return err
	}
	current, exists := active[v.ID]
	if !exists || current.Digest == v.Digest || current.Digest == Unbuilt && v.Bundled {
		v.Active = true
		return nil
	}
	if err := r.compare(ctx, tx, current, v); err != nil {
		return err
	}
	v.Active = len(v.Widens) == 0 && len(v.Rejects) == 0 && a.replaces(current)
	return nil
}

func store(ctx context.Context, tx *sqlx.Tx, a arrival, v Version) error {
	encoded, err := manifest.ToCBOR(v.Manifest)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO connector_versions (digest, connector, manifest, module, uploaded_by, signer, reference)
		VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING`, v.Digest, v.ID, encoded, a.wasm, a.by.Name, v.Signer, v.Reference); err != nil {
		return err
	}
	if v.Bundled {
		if _, err := tx.ExecContext(ctx, `INSERT INTO connector_bundles VALUES ($1, $2) ON CONFLICT DO NOTHING`, a.source, v.Digest); err != nil {
			return err
		}
	}
	if v.Active {
		if err := activate(ctx, tx, v.ID, v.Digest); err != nil {
			return err
		}
	}
	return audit.Record(ctx, tx, a.by, "connector.upload", v.ID, audit.Detail{
		"version": v.Version, "digest": v.Digest, "active": v.Active, "signer": v.Signer, "reference": v.Reference,
	})
}

// change makes changes to one connector take turns, so that each is compared with the version that it replaces.
func (r *Registry) change(ctx context.Context, id string, apply func(*sqlx.Tx) error) error {
	return r.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := postgres.Lock(ctx, tx, "connector", id); err != nil {
			return err
		}
		if err := apply(tx); err != nil {
			return err
		}
		return postgres.Notify(ctx, tx, Topic, id)
	})
}

func activate(ctx context.Context, tx *sqlx.Tx, id, digest string) error {
	if _, err := tx.ExecContext(ctx, `UPDATE connector_versions SET active = false WHERE connector = $1 AND active`, id); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `UPDATE connector_versions SET active = true WHERE digest = $1`, digest)
	return err
}
