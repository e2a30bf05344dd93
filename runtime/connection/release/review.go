package release

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Review is a version, with what moving connections to it would change.
type Review struct {
	Compared
	Operations
	ComparedWith Name `json:"compared_with"`
	// Revision changes with the active version, and when one of the connector's connections is added, deleted or restarted.
	Revision string `json:"revision"`
	// Moves names the connections that would restart on this version.
	Moves []string `json:"moves"`
	// Rejects lists those of them that could not run on it.
	Rejects []registry.Use `json:"rejects,omitempty"`
	// Unchecked lists those of them that the check leaves out, since they are disabled, failing or rejected.
	Unchecked []string `json:"unchecked,omitempty"`
	// Returns lists those of them that have run on it before, and all of them if it is older.
	Returns  []Return        `json:"returns,omitempty"`
	Settings SettingsChanges `json:"settings"`
	// OtherTrial is the version that is on trial, if that is not this one.
	OtherTrial string `json:"other_trial,omitempty"`
	// Held lists the connections on which changed operations are still held after the release.
	Held []string `json:"held,omitempty"`
	// Waits says why an upload was not activated, and Release is set if the request has started one.
	Waits   string   `json:"waits,omitempty"`
	Release *Release `json:"release,omitempty"`
}

// Name names a version.
type Name struct {
	Version string `json:"version"`
	Digest  string `json:"digest"`
}

// SettingsChanges names the settings and secrets that differ between two versions, and has the form of the new ones.
type SettingsChanges struct {
	Added          []string          `json:"added"`
	Changed        []string          `json:"changed"`
	Removed        []string          `json:"removed"`
	RemovedSecrets []string          `json:"removed_secrets"`
	Form           supervisor.Plugin `json:"form"`
}

func settingsChanges(from, to *abi.Manifest) SettingsChanges {
	s := SettingsChanges{Added: []string{}, Changed: []string{}, Removed: []string{}, RemovedSecrets: []string{}, Form: supervisor.PluginOf(to, nil)}
	before, after := manifest.Properties(from), manifest.Properties(to)
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if before[name] == nil {
			s.Added = append(s.Added, name)
		} else if !reflect.DeepEqual(before[name], after[name]) {
			s.Changed = append(s.Changed, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if after[name] == nil && slices.Contains(manifest.SecretFields(from), name) {
			s.RemovedSecrets = append(s.RemovedSecrets, name)
		} else if after[name] == nil {
			s.Removed = append(s.Removed, name)
		}
	}
	return s
}

// plan is a review, with what it takes to carry it out.
type plan struct {
	Review
	from, active registry.Version
	moves        []*catalog.Move
	// trial is the digest of the version that is on trial, if any.
	trial string
}

// Preview reviews a version. The connections that do not run it would move, or only the one that is named.
func (r *Releases) Preview(ctx context.Context, by access.Caller, id, digest, connection string) (Review, error) {
	if err := r.readOffers(ctx, id, digest); err != nil {
		return Review{}, err
	}
	p, err := r.plan(ctx, r.config.DB, by, id, Request{Digest: digest, Connection: connection})
	return p.Review, err
}

// readOffers has the two versions that a review compares list their operations. That may take seconds, so no lock is held.
func (r *Releases) readOffers(ctx context.Context, id, digest string) error {
	v, err := r.config.Registry.Find(ctx, r.config.DB, id, digest)
	if err != nil {
		return err
	}
	active, err := r.config.Registry.Active(ctx, r.config.DB, id)
	if err == nil {
		err = r.config.Registry.ReadOffer(ctx, active)
	}
	if err == nil {
		err = r.config.Registry.ReadOffer(ctx, v)
	}
	return err
}

func (r *Releases) withOffer(ctx context.Context, q sqlx.QueryerContext, id, digest string) (v offered, err error) {
	if v.Version, err = r.config.Registry.Find(ctx, q, id, digest); err == nil {
		v.offer, err = r.config.Registry.StoredOffer(ctx, q, v.Version)
	}
	return v, err
}

// plan works out what a request would do, and writes nothing.
func (r *Releases) plan(ctx context.Context, q sqlx.QueryerContext, by access.Caller, id string, request Request) (p plan, err error) {
	to, err := r.withOffer(ctx, q, id, request.Digest)
	if err != nil {
		return p, err
	}
	if p.active, err = r.config.Registry.Active(ctx, q, id); err != nil {
		return p, err
	}
	to.Active = to.Digest == p.active.Digest
	connections, err := catalog.Of(ctx, q, id)
	if err != nil {
		return p, err
	}
	p.Revision = revisionOf(p.active, connections)
	var onTrial []string
	for _, connection := range connections {
		if connection.Trial != "" {
			p.trial = connection.Trial
		}
		if connection.Trial == to.Digest {
			onTrial = append(onTrial, connection.ID)
		}
	}
	// Only the connections on trial can move to the active version.
	fromDigest := p.active.Digest
	if to.Active && p.trial != "" {
		fromDigest = p.trial
	}
	if p.trial != "" && p.trial != to.Digest && !to.Active {
		tried, err := r.config.Registry.Find(ctx, q, id, p.trial)
		if err != nil {
			return p, err
		}
		p.OtherTrial = tried.Version
	}
	from, err := r.withOffer(ctx, q, id, fromDigest)
	if err != nil {
		return p, err
	}
	p.from, p.ComparedWith, p.Settings = from.Version, Name{from.Version.Version, from.Digest}, settingsChanges(from.Manifest, to.Manifest)
	p.Compared, p.Operations = Compared{Stored: to.Version, Difference: compare(from, to), OnTrial: onTrial}, Summarize(to.offer)
	if connections, err = moving(connections, p.active.Digest, from.Digest, request); err != nil {
		return p, err
	}
	if err := r.planMoves(ctx, q, by, &p, connections, request); err != nil {
		return p, err
	}
	if !request.NoCheck {
		err = expect(ctx, q, p)
	}
	for _, move := range p.moves {
		if move.Expected == catalog.Unchecked {
			p.Unchecked = append(p.Unchecked, move.ID)
		}
	}
	return p, err
}

func revisionOf(active registry.Version, connections []*catalog.Connection) string {
	sum := sha256.New()
	fmt.Fprintln(sum, active.Digest)
	for _, connection := range connections {
		fmt.Fprintln(sum, connection.Key, connection.Generation)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// moving picks the connections that a request moves: those that run the version from.
func moving(connections []*catalog.Connection, active, from string, request Request) ([]*catalog.Connection, error) {
	if name := request.Connection; name != "" {
		if connections = slices.DeleteFunc(connections, func(c *catalog.Connection) bool { return c.ID != name }); len(connections) == 0 {
			return nil, fault.New(fault.NotFound, "not_found", "this connector has no connection %.80q", name).At("connection")
		}
	}
	return slices.DeleteFunc(connections, func(c *catalog.Connection) bool {
		runs := cmp.Or(c.Trial, active)
		return runs != from || runs == request.Digest
	}), nil
}

func (r *Releases) planMoves(ctx context.Context, q sqlx.QueryerContext, by access.Caller, p *plan, connections []*catalog.Connection, request Request) error {
	p.Moves = []string{}
	for _, connection := range connections {
		p.Moves = append(p.Moves, connection.ID)
	}
	if err := by.Scope.Connections.Require(p.Moves...); err != nil {
		return err
	}
	if p.from.Digest == p.Digest {
		return nil
	}
	if err := request.Settings.Check(p.from.Manifest, p.Manifest, p.Moves); err != nil {
		return err
	}
	for _, connection := range connections {
		move, err := r.config.Catalog.PlanMove(ctx, q, connection, p.from, p.Stored, request.Settings)
		if err != nil {
			return err
		}
		if p.moves = append(p.moves, move); move.Rejection.Code != "" {
			p.Rejects = append(p.Rejects, move.Rejection)
		}
		if move.ReturnsTo != 0 || isOlder(p.Stored, p.from) {
			back, err := planReturn(ctx, q, move, request)
			if err != nil {
				return err
			}
			p.Returns = append(p.Returns, back)
		}
	}
	return nil
}
