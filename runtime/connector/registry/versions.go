package registry

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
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

// compare sets v.Widens and v.Rejects: what would change if v replaced current.
func (r *Registry) compare(ctx context.Context, tx *sqlx.Tx, current Version, v *Version) error {
	uses, err := r.config.Review(ctx, tx, v.Manifest)
	v.Widens = pack.Widens(current.Manifest, v.Manifest)
	v.Rejects = slices.DeleteFunc(uses, func(u Use) bool { return u.Code == "" })
	return err
}

func (r *Registry) find(ctx context.Context, tx *sqlx.Tx, id, digest string) (Version, error) {
	if bundle := r.bundles[id]; bundle != nil && digest == Unbuilt {
		return unbuilt(bundle), nil
	}
	versions, err := r.stored(ctx, tx, id, false)
	if err != nil {
		return Version{}, err
	}
	index := slices.IndexFunc(versions, func(v Version) bool { return v.ID == id && v.Digest == digest })
	if index < 0 {
		return Version{}, fault.New(fault.NotFound, "not_found", "the connector %.80q has no version with that digest", id).At("digest")
	}
	return versions[index], nil
}

func (r *Registry) preview(ctx context.Context, tx *sqlx.Tx, id, digest string) (Version, error) {
	v, err := r.find(ctx, tx, id, digest)
	if err != nil {
		return v, err
	}
	current, err := r.Active(ctx, tx, id)
	if err != nil {
		return v, err
	}
	policy, err := r.policyIn(ctx, tx)
	if err != nil {
		return v, err
	}
	policy.setTrust(&v)
	v.Active = v.Digest == current.Digest
	err = r.compare(ctx, tx, current, &v)
	return v, err
}

// Preview returns a version with what its activation would change.
func (r *Registry) Preview(ctx context.Context, id, digest string) (v Version, err error) {
	err = r.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		v, err = r.preview(ctx, tx, id, digest)
		return err
	})
	return v, err
}

// Activation names a stored version.
type Activation struct {
	Digest string `json:"digest"`
	// Force activates a version that rejects saved settings. Those connections stop until they are saved again.
	Force bool `json:"force,omitempty"`
}

// Activate makes a stored version the active one, whether it is newer or older. Its connections restart.
func (r *Registry) Activate(ctx context.Context, by access.Caller, id string, a Activation) (v Version, err error) {
	if bundle := r.bundles[id]; bundle != nil && a.Digest == Unbuilt {
		if a.Digest, err = r.build(ctx, bundle); err != nil {
			return v, err
		}
	}
	err = r.change(ctx, id, func(tx *sqlx.Tx) error {
		if v, err = r.preview(ctx, tx, id, a.Digest); err != nil {
			return err
		}
		if err := r.verifyStored(ctx, tx, v); err != nil {
			return err
		}
		// A secret that must be entered again for a new origin needs no force: the caller is accepting that origin.
		if !a.Force && !v.Active && slices.ContainsFunc(v.Rejects, func(u Use) bool { return u.Code != "secret_rebind_required" }) {
			return fault.New(fault.Conflict, "connections_rejected",
				"this version rejects the saved settings of %s; correct them first, or activate it with force and correct them afterwards", describeUses(v.Rejects))
		}
		v.Active = true
		if err := activate(ctx, tx, id, a.Digest); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "connector.activate", id, audit.Detail{"version": v.Version, "digest": a.Digest, "rejected": len(v.Rejects)})
	})
	return v, err
}

// describeUses names the first few connections, each with its cause if it has one.
func describeUses(uses []Use) string {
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
	err := r.change(ctx, id, func(tx *sqlx.Tx) error {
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
			return fault.New(fault.Conflict, "in_use", "the connector is used by %s; delete its connections first", describeUses(uses))
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM connector_versions WHERE connector = $1`, id); err != nil {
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
	return r.change(ctx, id, func(tx *sqlx.Tx) error {
		v, err := r.find(ctx, tx, id, digest)
		switch {
		case err != nil:
			return err
		case v.Bundled:
			return errBundled
		case v.Active:
			return fault.New(fault.Conflict, "in_use", "this is the active version; activate another first, or remove the whole connector")
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM connector_versions WHERE digest = $1`, digest); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "connector.delete_version", id, audit.Detail{"version": v.Version, "digest": digest})
	})
}
