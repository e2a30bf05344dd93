package release

import (
	"context"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// DevLease is how long a development build stays active after `connector dev` was last heard of.
const DevLease = 30 * time.Second

// Build names a development build.
type Build struct {
	Digest string `json:"digest"`
}

// StartBuild activates a development build, whatever it asks for and whether or not it works. It stays active only while it is renewed.
func (r *Releases) StartBuild(ctx context.Context, by access.Caller, id string, build Build) (Review, error) {
	v, err := r.config.Registry.Find(ctx, r.config.DB, id, build.Digest)
	if err != nil {
		return Review{}, err
	} else if !v.IsDev() {
		return Review{}, fault.Request("digest", "the version of a development build ends in %q", pack.DevSuffix)
	}
	return r.release(ctx, by, id, Activation, Request{Digest: build.Digest, Force: true, NoCheck: true, dev: true, started: func(tx *sqlx.Tx, p plan) error {
		earlier := p.active.Digest
		if p.active.IsDev() {
			earlier = ""
		}
		_, err := tx.ExecContext(ctx, `
			INSERT INTO dev_builds VALUES ($1, $2, $3, clock_timestamp() + $4 * interval '1 second')
			ON CONFLICT (connector) DO UPDATE SET digest = $2, earlier = coalesce(nullif($3, ''), dev_builds.earlier), expires_at = excluded.expires_at`,
			id, build.Digest, earlier, DevLease.Seconds())
		return err
	}})
}

var errBuildEnded = fault.New(fault.Conflict, "build_ended", "this development build is no longer the active version")

// RenewBuild keeps a development build active for another DevLease.
func (r *Releases) RenewBuild(ctx context.Context, _ access.Caller, id string, build Build) (Build, error) {
	renewed, err := postgres.Changed(r.config.DB.ExecContext(ctx, `
		UPDATE dev_builds SET expires_at = clock_timestamp() + $3 * interval '1 second'
		WHERE connector = $1 AND digest = $2 AND digest IN (SELECT digest FROM connector_versions WHERE active)`, id, postgres.Text(build.Digest), DevLease.Seconds()))
	if err == nil && !renewed {
		err = errBuildEnded
	}
	return build, err
}

// EndBuild goes back to the version that a development build has replaced, and removes the build. Where there was none, the build
// stays under its version without the suffix.
func (r *Releases) EndBuild(ctx context.Context, by access.Caller, id, digest string) (Review, error) {
	var earlier string
	if err := r.config.DB.GetContext(ctx, &earlier, `SELECT earlier FROM dev_builds WHERE connector = $1 AND digest = $2`, id, digest); err != nil {
		return Review{}, postgres.IfNoRows(err, errBuildEnded)
	}
	_, err := r.config.Registry.Find(ctx, r.config.DB, id, earlier)
	if fault.Code(err) != "" {
		earlier, err = r.storePlain(ctx, by, digest)
	}
	var review Review
	if err == nil {
		review, err = r.release(ctx, by, id, Activation, Request{Digest: earlier, From: digest, Force: true, NoCheck: true, dev: true, verified: true})
	}
	// A fault would come again at each try. The build then stays, for an operator to replace.
	if code := fault.Code(err); err == nil || code != "" && code != "release_in_progress" && code != "unavailable" {
		if _, err := r.config.DB.ExecContext(ctx, `DELETE FROM dev_builds WHERE connector = $1 AND digest = $2`, id, digest); err != nil {
			return review, err
		}
	}
	if fault.Code(err) == "stale_revision" {
		return review, errBuildEnded
	} else if err != nil {
		return review, err
	}
	if err := r.config.Registry.RemoveVersion(ctx, by, id, digest); fault.Code(err) == "" {
		return review, err
	}
	return review, nil
}

// storePlain stores a development build as `connector build` would have written it.
func (r *Releases) storePlain(ctx context.Context, by access.Caller, digest string) (string, error) {
	wasm, err := r.config.Registry.Module(ctx, digest)
	if err != nil {
		return "", err
	}
	m, err := pack.Inspect(wasm)
	if err != nil {
		return "", err
	}
	m.Version = strings.TrimSuffix(m.Version, pack.DevSuffix)
	if wasm, err = pack.Pack(wasm, m); err != nil {
		return "", err
	}
	v, err := r.config.Registry.Upload(ctx, by, wasm)
	return v.Digest, err
}

// endAbandonedBuilds ends the builds whose `connector dev` was killed, or has lost its network.
func (r *Releases) endAbandonedBuilds(ctx context.Context) error {
	var builds []struct{ Connector, Digest string }
	if err := r.config.DB.SelectContext(ctx, &builds, `
		SELECT connector, digest FROM dev_builds WHERE expires_at < now() AND connector NOT IN (SELECT connector FROM releases WHERE state = 'checking')`); err != nil {
		return err
	}
	for _, build := range builds {
		if _, err := r.EndBuild(ctx, access.Host, build.Connector, build.Digest); err != nil && fault.Code(err) != errBuildEnded.Code {
			r.config.Log.Warn("a development build could not be ended", "connector", build.Connector, "error", err)
		}
	}
	return nil
}
