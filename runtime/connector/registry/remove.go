package registry

import (
	"context"
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// Use is a saved connection of a connector. Code and Cause are set if the reviewed version rejects its settings.
type Use struct {
	Connection string `json:"connection"`
	Code       string `json:"error"`
	Cause      string `json:"cause"`
}

// Reviewer checks each saved connection of m's connector against m, and blocks saves until tx ends.
type Reviewer func(ctx context.Context, tx *sqlx.Tx, m *abi.Manifest) ([]Use, error)

// DescribeUses names the first few connections, each with its cause if it has one.
func DescribeUses(uses []Use) string {
	const maxNamed = 5
	var names []string
	for _, use := range uses[:min(len(uses), maxNamed)] {
		if use.Cause != "" {
			use.Connection += " (" + use.Cause + ")"
		}
		names = append(names, use.Connection)
	}
	if len(uses) > maxNamed {
		names = append(names, fmt.Sprintf("and %d more", len(uses)-maxNamed))
	}
	return strings.Join(names, ", ")
}

var errBundled = fault.New(fault.Conflict, "bundled", "this comes with Bulkhead and cannot be removed; it does nothing unless a connection uses it")

// Remove deletes a connector that no connection uses, with all its versions. If a revision is given, it must be current.
func (r *Registry) Remove(ctx context.Context, by access.Caller, id, revision string) error {
	if r.bundles[id] != nil {
		return errBundled
	}
	err := r.Change(ctx, id, func(tx *sqlx.Tx) error {
		v, err := r.Active(ctx, tx, id)
		if err != nil {
			return err
		}
		if versions, err := r.stored(ctx, tx, id, false); err != nil {
			return err
		} else if revision != "" && revision != revisionOf(versions) {
			return fault.New(fault.Conflict, "stale_revision", "nothing was removed, because the connector's versions have changed; review them, and try again").At("revision")
		}
		uses, err := r.config.Review(ctx, tx, v.Manifest)
		if err != nil {
			return err
		} else if len(uses) > 0 {
			return fault.New(fault.Conflict, "in_use", "the connector is used by %s; delete its connections first", DescribeUses(uses))
		}
		if err := deleteModules(ctx, tx, `connector = $1`, id); err != nil {
			return err
		}
		// The next connector of this name has no part in these.
		if _, err := tx.ExecContext(ctx, `DELETE FROM releases WHERE connector = $1`, id); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "connector.delete", id, nil)
	})
	if err == nil {
		r.unload(ctx, id)
	}
	return err
}

// RemoveVersion deletes a version that is not active.
func (r *Registry) RemoveVersion(ctx context.Context, by access.Caller, id, digest string) error {
	return r.Change(ctx, id, func(tx *sqlx.Tx) error {
		v, err := r.Find(ctx, tx, id, digest)
		switch {
		case err != nil:
			return err
		case v.Bundled:
			return errBundled
		case v.Active:
			return fault.New(fault.Conflict, "in_use", "this is the active version; activate another first, or remove the whole connector")
		}
		var needed bool
		if err := tx.GetContext(ctx, &needed, `
			SELECT EXISTS (SELECT FROM connections WHERE trial = $1) OR EXISTS (SELECT FROM releases WHERE state = 'checking' AND $1 IN (digest, from_digest))`, digest); err != nil {
			return err
		} else if needed {
			return fault.New(fault.Conflict, "in_use", "this version is on trial, or a release that is being checked may need it; abandon the trial, or wait for the release")
		}
		if err := deleteModules(ctx, tx, `digest = $1`, digest); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "connector.delete_version", id, audit.Detail{"version": v.Version, "digest": digest})
	})
}

// deleteModules remembers what it deletes, or the plugin folder would bring it back.
func deleteModules(ctx context.Context, tx *sqlx.Tx, condition, argument string) error {
	_, err := tx.ExecContext(ctx, `
		WITH deleted AS (DELETE FROM connector_versions WHERE `+condition+` RETURNING digest)
		INSERT INTO removed_modules SELECT digest FROM deleted ON CONFLICT DO NOTHING`, argument)
	return err
}
