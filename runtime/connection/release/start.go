package release

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// MaxTimeout is the most seconds that a check may be given.
const MaxTimeout = 600

const defaultTimeout = 60

// Request asks for a release.
type Request struct {
	// Digest names the version to activate or to try, or the one whose trial is to end.
	Digest string `json:"digest"`
	// Connection names the connection of a trial.
	Connection string `json:"connection,omitempty"`
	// From and Revision are those of the review that the caller has seen: its ComparedWith.Digest, and its Revision.
	From     string              `json:"from,omitempty"`
	Revision string              `json:"revision,omitempty"`
	Settings catalog.NewSettings `json:"settings,omitzero"`
	// Force moves connections whose settings the version rejects. They stop until they are saved again.
	Force bool `json:"force,omitempty"`
	// KeepState leaves the state as it is on the way back to a version.
	KeepState bool `json:"keep_state,omitempty"`
	// ResetState deletes the state of the connections that go back with no copy of an earlier one.
	ResetState bool `json:"reset_state,omitempty"`
	// NoCheck keeps the release whatever becomes of the connections.
	NoCheck bool `json:"no_check,omitempty"`
	// TimeoutS is how long they have to work again.
	TimeoutS int `json:"timeout_s,omitempty"`

	// unattended is set for an upload, which goes ahead only if nothing needs an operator.
	unattended bool
	// started, if set, runs in the release's transaction.
	started func(*sqlx.Tx, plan) error
	// dev is set for the releases of `connector dev`, and verified for its way back, which no signature policy may bar.
	dev, verified bool
}

// Activate makes a stored version the active one, whether it is newer or older, and waits for the verdict.
// It also promotes a version that is on trial.
func (r *Releases) Activate(ctx context.Context, by access.Caller, id string, request Request) (Review, error) {
	if request.Connection != "" {
		return Review{}, fault.Request("connection", "an activation moves every connection; to move one, start a trial")
	}
	return failIfRolledBack(r.release(ctx, by, id, Activation, request))
}

// Try moves one connection to a version that is not active, and waits for the verdict.
func (r *Releases) Try(ctx context.Context, by access.Caller, id string, request Request) (Review, error) {
	if request.Connection == "" {
		return Review{}, fault.Request("connection", `"connection" is required: the one that is to run this version`)
	}
	return failIfRolledBack(r.release(ctx, by, id, Trial, request))
}

// Abandon moves the connections that have a version on trial back to the active one, and waits for the verdict.
func (r *Releases) Abandon(ctx context.Context, by access.Caller, id string, request Request) (Review, error) {
	return failIfRolledBack(r.release(ctx, by, id, Abandonment, request))
}

func failIfRolledBack(review Review, err error) (Review, error) {
	if err == nil && review.Release != nil && review.Release.State == RolledBack {
		err = fault.New(fault.Conflict, "rolled_back", "%s", review.Release.rolledBackText())
	}
	return review, err
}

func (r *Release) rolledBackText() string {
	return r.Connector + " " + r.Version + " was rolled back to " + r.FromVersion + ", since " + r.Cause
}

// errWaits ends the transaction of an upload that needs an operator.
var errWaits = errors.New("the version waits")

func (r *Releases) release(ctx context.Context, by access.Caller, id string, kind Kind, request Request) (_ Review, err error) {
	if request.TimeoutS < 0 || request.TimeoutS > MaxTimeout {
		return Review{}, fault.Request("timeout_s", `"timeout_s" must be from 1 to %d`, MaxTimeout)
	}
	if request.KeepState && request.ResetState {
		return Review{}, fault.Request("reset_state", "the state can be kept or reset, but not both")
	}
	if !request.Settings.Empty() || request.ResetState {
		if err := by.Require(access.ConnectionsWrite); err != nil {
			return Review{}, err
		}
	}
	if request.Digest, err = r.config.Registry.Built(ctx, id, request.Digest); err != nil {
		return Review{}, err
	}
	if err := r.readOffers(ctx, id, request.Digest); err != nil {
		return Review{}, err
	}
	var p plan
	err = r.config.Registry.Change(ctx, id, func(tx *sqlx.Tx) (err error) {
		if p, err = r.start(ctx, tx, by, id, kind, request); err == nil && request.started != nil {
			err = request.started(tx, p)
		}
		return err
	})
	if errors.Is(err, errWaits) || err == nil && p.Release == nil {
		return p.Review, nil
	} else if err != nil {
		return p.Review, err
	}
	return r.finish(ctx, by, p)
}

// start checks a request, and carries it out up to the check. The plan has no Release if there is nothing to do.
func (r *Releases) start(ctx context.Context, tx *sqlx.Tx, by access.Caller, id string, kind Kind, request Request) (p plan, err error) {
	if err := catalog.HoldAll(ctx, tx); err != nil {
		return p, err
	}
	named := request.Digest
	if kind == Abandonment {
		active, err := r.config.Registry.Active(ctx, tx, id)
		if err != nil {
			return p, err
		}
		request.Digest = active.Digest
	}
	if p, err = r.plan(ctx, tx, by, id, request); err != nil {
		return p, err
	}
	checking, err := beingChecked(ctx, tx, id)
	if err != nil {
		return p, err
	}
	if request.unattended && !p.Active {
		if p.Waits = p.whyWait(checking); p.Waits != "" {
			return p, errWaits
		}
	}
	if request.Revision != "" && request.Revision != p.Revision {
		return p, fault.New(fault.Conflict, "stale_revision",
			"nothing was changed, because the active version or a connection has changed since this version was reviewed; it is now compared with %s, so review it again", p.from.Version).At("revision")
	} else if request.From != "" && request.From != p.from.Digest {
		return p, fault.New(fault.Conflict, "stale_revision", "nothing was changed, because the connections are on %s, which is not the version that was expected", p.from.Version).At("from")
	}
	done := kind == Activation && p.Active || kind == Trial && len(p.moves) == 0 && p.trial == p.Digest
	switch {
	case done && !request.Settings.Empty():
		return p, fault.New(fault.Conflict, "already_there", "%s %s is in use already, so these settings were not applied; save the connections to change them", id, p.Version)
	case done:
		// A request that is made twice has the verdict of the first.
		p.Release, p.moves, p.Unchecked = checking, nil, nil
		return p, nil
	case checking != nil:
		return p, errChecking(checking)
	}
	if err := p.check(by, kind, named, request); err != nil {
		return p, err
	}
	if kind != Abandonment && !request.verified {
		if err := r.config.Registry.Verify(ctx, tx, p.Stored); err != nil {
			return p, err
		}
	}
	p.Release, err = r.begin(ctx, tx, by, kind, p, request)
	return p, err
}

func errChecking(release *Release) error {
	return fault.New(fault.Conflict, "release_in_progress", "%s %s is being checked, for at most %.0f s more; try again after that",
		release.Connector, release.Version, max(release.Allowed-release.Age, 1))
}

// check refuses a release that does not fit the trial, or that would stop connections.
func (p plan) check(by access.Caller, kind Kind, named string, request Request) error {
	switch {
	case kind == Abandonment && (p.trial != named || len(p.moves) == 0):
		return fault.New(fault.Conflict, "no_trial", "this version is not on trial; the trial may have been promoted or abandoned meanwhile").At("digest")
	case kind == Trial && p.Active:
		return fault.New(fault.Conflict, "already_there", "this is the active version; only another can be tried").At("digest")
	case kind != Abandonment && p.trial != "" && p.trial != p.Digest:
		return fault.New(fault.Conflict, "trial_in_progress", "another version of %s is on trial; promote or abandon it first", p.ID)
	case len(p.Rejects) > 0 && !request.Force:
		return fault.New(fault.Conflict, "connections_rejected",
			"this version rejects the settings of %s; give new settings with it, or use force and correct them afterwards", registry.DescribeUses(p.Rejects))
	}
	// Whoever sets the server's address could forge a linked admin's messages.
	if !request.Settings.Empty() && !by.IsAdmin() && slices.ContainsFunc(p.moves, func(m *catalog.Move) bool { return m.SenderLinks && len(m.Changed) > 0 }) {
		return fault.New(fault.Forbidden, "forbidden", "only an admin can change the settings of a connection on which senders may be linked to operators")
	}
	return nil
}

var actions = map[Kind]string{Activation: "connector.activate", Trial: "connector.try", Abandonment: "connector.abandon"}

// begin moves the connections, and records the release. One that has nothing to check is kept at once.
func (r *Releases) begin(ctx context.Context, tx *sqlx.Tx, by access.Caller, kind Kind, p plan, request Request) (*Release, error) {
	var id int64
	if err := tx.GetContext(ctx, &id, `
		WITH forgotten AS (DELETE FROM releases WHERE connector = $1 AND deadline < now() - interval '1 hour')
		INSERT INTO releases (connector, kind, from_digest, from_version, digest, version, state, started_by, started_at, deadline)
		SELECT $1, $2, $3, $4, $5, $6, 'checking', $7, now, now + $8 * interval '1 second' FROM clock_timestamp() AS now RETURNING id`,
		p.ID, kind, p.from.Digest, p.from.Version, p.Digest, p.Version, postgres.Text(by.Name), cmp.Or(request.TimeoutS, defaultTimeout)); err != nil {
		return nil, err
	}
	if kind == Activation {
		if err := r.config.Registry.SetActive(ctx, tx, p.ID, p.Digest); err != nil {
			return nil, err
		}
	}
	if err := audit.Record(ctx, tx, by, actions[kind], p.ID, audit.Detail{
		"version": p.Version, "digest": p.Digest, "from": p.from.Version, "rejected": len(p.Rejects), "connections": len(p.moves), "checked": len(p.moves) - len(p.Unchecked),
	}); err != nil {
		return nil, err
	}
	for _, move := range p.moves {
		if kind == Trial {
			move.Trial = p.Digest
		}
	}
	if err := r.config.Catalog.ApplyMoves(ctx, tx, by, p.moves); err != nil {
		return nil, err
	}
	// Each build of `connector dev` would otherwise push the way back to the real version further down.
	if betweenBuilds := request.dev && p.from.IsDev() && p.IsDev(); !betweenBuilds {
		points, err := r.config.Catalog.AddRestorePoints(ctx, tx, id, p.from.Digest, p.moves)
		if err == nil {
			err = messages.KeepState(ctx, tx, points)
		}
		if err != nil {
			return nil, err
		}
	}
	if !request.KeepState {
		if err := restoreStates(ctx, tx, p.moves, p.from, p.Stored); err != nil {
			return nil, err
		}
	}
	if err := resetStates(ctx, tx, by, p); err != nil {
		return nil, err
	}
	release, err := find(ctx, tx, `id = $1`, id)
	if err == nil && len(p.Unchecked) == len(p.moves) {
		err = keep(ctx, tx, release)
	}
	return release, err
}

// startWait is how long a reply waits for connections that no check has waited for.
const startWait = 10 * time.Second

// finish waits for the verdict on a release, and then for its connections.
func (r *Releases) finish(ctx context.Context, by access.Caller, p plan) (Review, error) {
	changed, cancel := r.config.DB.Watch(registry.Topic)
	defer cancel()
	checked := p.Release.State == Checking
	for p.Release.State == Checking {
		switch release, err := find(ctx, r.config.DB, `id = $1`, p.Release.ID); {
		case release == nil:
			return p.Review, fault.New(fault.NotFound, "connector_not_found", "the connector has been removed since this release began")
		case err == nil && release.State != Checking:
			p.Release = release
		case !changed.WaitAtMost(ctx, time.Second):
			return p.Review, fault.New(fault.Unavailable, "unavailable", "the host is stopping; the check goes on, and the list of connectors will have its verdict")
		}
	}
	if kept := p.Release.State == Kept; !kept || !checked {
		r.waitStarted(ctx, p.moves)
	}
	if p.Release.State == Kept {
		p.Active = p.Release.Kind != Trial
		if p.OnTrial = append(p.OnTrial, p.Moves...); p.Active {
			p.OnTrial = nil
		}
		p.Held = r.acceptOperations(ctx, by, p)
	} else {
		p.Active = p.Release.Kind == Abandonment
	}
	return p.Review, nil
}
