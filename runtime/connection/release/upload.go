package release

import (
	"context"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Upload stores a module. With activate it also releases it, unless something about it needs an operator. The review says
// whether it is active, and if not, why. A connector's first version is active in any case.
func (r *Releases) Upload(ctx context.Context, by access.Caller, wasm []byte, activate bool) (Review, error) {
	stored, err := r.config.Registry.Upload(ctx, by, wasm)
	if err != nil {
		return Review{}, err
	}
	return r.offerUp(ctx, by, stored, activate)
}

// Pull is Upload for a module in an OCI registry.
func (r *Releases) Pull(ctx context.Context, by access.Caller, source registry.Source, activate bool) (Review, error) {
	stored, err := r.config.Registry.Pull(ctx, by, source)
	if err != nil {
		return Review{}, err
	}
	return r.offerUp(ctx, by, stored, activate)
}

func (r *Releases) offerUp(ctx context.Context, by access.Caller, stored registry.Version, activate bool) (Review, error) {
	if !activate {
		return r.Preview(ctx, by, stored.ID, stored.Digest, "")
	}
	review, err := r.release(ctx, by, stored.ID, Activation, Request{Digest: stored.Digest, unattended: true})
	if err == nil && review.Release != nil && review.Release.State == RolledBack {
		// The rollback has restarted the connections, so the review's revision is stale.
		release := review.Release
		review, err = r.Preview(ctx, by, stored.ID, stored.Digest, "")
		review.Release, review.Waits = release, "it was rolled back, since "+release.Cause
	}
	return review, err
}

// whyWait says what keeps a version from being activated without an operator. It is empty if nothing does.
func (p plan) whyWait(checking *Release) string {
	var reasons []string
	add := func(applies bool, reason string) {
		if applies {
			reasons = append(reasons, reason)
		}
	}
	add(len(p.Widens) > 0, "it asks for more than the active version")
	for _, doubt := range p.Doubts {
		reasons = append(reasons, "it"+strings.TrimSuffix(strings.TrimPrefix(doubt, "It"), "."))
	}
	add(len(p.Rejects) > 0, "it rejects the settings of a connection")
	add(p.trial != "", "a trial is under way")
	add(checking != nil, "another release is being checked")
	return strings.Join(reasons, "; ")
}
