package release

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/toolset"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

const (
	defaultSteady = 3 * time.Second
	checkInterval = 200 * time.Millisecond
	// A platform may refuse a connection that comes back at once. maxFailures attempts take up to 7 s, as long as toolsPatience.
	maxFailures   = 4
	toolsPatience = 7 * time.Second
	// toolsWait is how long one look waits for a provider. Its read goes on meanwhile.
	toolsWait = 200 * time.Millisecond
)

// Run judges the releases that are being checked, and ends the builds whose `connector dev` has gone, until ctx ends.
// Every replica does so. A verdict is given under the connector's lock, so it is given once.
func (r *Releases) Run(ctx context.Context) {
	changed, cancel := r.config.DB.Watch(registry.Topic)
	defer cancel()
	for wait := time.Duration(0); changed.WaitAtMost(ctx, wait); {
		var checking []*Release
		err := r.config.DB.SelectContext(ctx, &checking, selectReleases+`WHERE state = 'checking'`)
		if wait = time.Hour; err != nil {
			wait = time.Second
		}
		for _, release := range checking {
			wait, err = checkInterval, cmp.Or(err, r.judge(ctx, release))
		}
		postgres.LogUnexpected(ctx, r.config.Log.Error, "checking releases", cmp.Or(err, r.endAbandonedBuilds(ctx)))
	}
}

// health is what the database says of some connections, by key. A connection with no status has not been started by any live replica.
type health struct {
	statuses map[int64]lease.Status
	sends    map[int64]messages.SendFailure
}

func healthOf(ctx context.Context, q sqlx.QueryerContext, connections []catalog.Fingerprint) (h health, err error) {
	var keys []int64
	for _, connection := range connections {
		keys = append(keys, connection.Key)
	}
	if h.statuses, err = lease.Statuses(ctx, q, keys); err != nil {
		return h, err
	}
	for _, connection := range connections {
		if h.statuses[connection.Key].Generation != connection.Generation {
			delete(h.statuses, connection.Key)
		}
	}
	h.sends, err = messages.SendFailures(ctx, q, keys)
	return h, err
}

// expect sets what is expected of each connection that moves, from how it is doing now.
func expect(ctx context.Context, q sqlx.QueryerContext, p plan) error {
	var connections []catalog.Fingerprint
	for _, move := range p.moves {
		connections = append(connections, move.Fingerprint)
	}
	h, err := healthOf(ctx, q, connections)
	if err != nil {
		return err
	}
	readable, err := toolset.Readable(ctx, q, slices.Collect(maps.Keys(h.statuses)))
	if err != nil {
		return err
	}
	for _, move := range p.moves {
		state := h.statuses[move.Key].State
		if !move.Enabled || move.Rejection.Code != "" || state == abi.Failing {
			continue
		}
		_, sendsFail := h.sends[move.Key]
		works := state == abi.Running && !sendsFail && (p.from.Manifest.Tools == nil || slices.Contains(readable, move.Key))
		if move.Expected = catalog.MustNotFail; works {
			move.Expected = catalog.MustWork
		}
	}
	return nil
}

// verdict is the result of one look at a release's connections. With neither text, all of them work.
type verdict struct {
	// failed is why the release is to be rolled back, and pending why it cannot be kept yet.
	failed, pending string
}

func (r *Releases) judge(ctx context.Context, release *Release) error {
	v, err := r.look(ctx, release)
	if err != nil {
		return err
	}
	if v.failed == "" && v.pending != "" && release.Age > release.Allowed {
		v.failed = fmt.Sprintf("%s, after %.0f s", v.pending, release.Allowed)
	}
	if v.failed == "" && (v.pending != "" || release.SteadyFor.duration() < cmp.Or(r.config.Steady, defaultSteady)) {
		if steady := v.pending == ""; steady != (release.SteadyFor > 0) {
			_, err = r.config.DB.ExecContext(ctx, `UPDATE releases SET steady_since = CASE WHEN $2 THEN coalesce(steady_since, clock_timestamp()) END WHERE id = $1`, release.ID, steady)
		}
		return err
	}
	return r.config.Registry.Change(ctx, release.Connector, func(tx *sqlx.Tx) error {
		if current, err := beingChecked(ctx, tx, release.Connector); err != nil || current == nil || current.ID != release.ID {
			return err
		}
		if err := catalog.HoldAll(ctx, tx); err != nil {
			return err
		}
		// A crash may have been reported since the look.
		connections, err := catalog.Checked(ctx, tx, release.Connector)
		if err != nil {
			return err
		}
		if cause := cmp.Or(reportedFailure(connections), v.failed); cause != "" {
			return r.rollBack(ctx, tx, release, cause)
		}
		return keep(ctx, tx, release)
	})
}

func reportedFailure(connections []catalog.Assignment) string {
	if i := slices.IndexFunc(connections, func(c catalog.Assignment) bool { return c.Failure != "" }); i >= 0 {
		return "the connection " + connections[i].ID + " " + connections[i].Failure
	}
	return ""
}

func (r *Releases) look(ctx context.Context, release *Release) (v verdict, err error) {
	connections, err := catalog.Checked(ctx, r.config.DB, release.Connector)
	if v.failed = reportedFailure(connections); err != nil || v.failed != "" {
		return v, err
	}
	version, err := r.config.Registry.Find(ctx, r.config.DB, release.Connector, release.Digest)
	if err != nil {
		return v, err
	}
	var fingerprints []catalog.Fingerprint
	for _, connection := range connections {
		fingerprints = append(fingerprints, connection.Fingerprint)
	}
	h, err := healthOf(ctx, r.config.DB, fingerprints)
	if err != nil {
		return v, err
	}
	for _, connection := range connections {
		own := h.judge(connection, release.Age > release.Allowed)
		if own == (verdict{}) && version.Manifest.Tools != nil {
			own = r.judgeTools(ctx, connection, release.Age.duration())
		}
		if own.failed != "" {
			return verdict{failed: "the connection " + connection.ID + " " + own.failed}, nil
		} else if own.pending != "" && v.pending == "" {
			v.pending = "the connection " + connection.ID + " " + own.pending
		}
	}
	return v, nil
}

func (h health) judge(connection catalog.Assignment, late bool) verdict {
	status, started := h.statuses[connection.Key]
	sends, sendsFail := h.sends[connection.Key]
	mustWork := connection.Expected == catalog.MustWork
	switch {
	case status.State == abi.Failing && status.Failures >= maxFailures:
		return verdict{failed: fmt.Sprintf("failed %d times in a row: %s", status.Failures, status.Error)}
	case status.State == abi.Failing:
		return verdict{pending: "is failing: " + status.Error}
	case !started:
		return verdict{pending: "has not been started"}
	case status.State != abi.Running && (mustWork || !late):
		return verdict{pending: "is still starting" + inBrackets(status.Detail)}
	case sendsFail && mustWork:
		return verdict{pending: "cannot send: " + sends.Reason}
	}
	return verdict{}
}

func inBrackets(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}

// judgeTools has a provider list its operations. That shows a crash also where nothing more is expected of it.
func (r *Releases) judgeTools(ctx context.Context, connection catalog.Assignment, age time.Duration) verdict {
	ctx, cancel := context.WithTimeout(ctx, toolsWait)
	defer cancel()
	switch tools, err := r.config.Connections.Tools(ctx, connection.ID, false); {
	case connection.Expected != catalog.MustWork || err == nil && tools.Connection == connection.Fingerprint:
		return verdict{}
	case fault.Code(err) != "provider_failed":
		return verdict{pending: "has not listed its operations"}
	case age < toolsPatience:
		return verdict{pending: "fails: " + err.Error()}
	default:
		return verdict{failed: "fails: " + err.Error()}
	}
}

// waitStarted waits, for at most startWait, until no connection of some moves is starting.
func (r *Releases) waitStarted(ctx context.Context, moves []*catalog.Move) {
	ctx, cancel := context.WithTimeout(ctx, startWait)
	defer cancel()
	changed, unwatch := r.config.DB.Watch(lease.Topic)
	defer unwatch()
	ids := []string{}
	for _, move := range moves {
		ids = append(ids, move.ID)
	}
	for {
		connections, err := catalog.Fingerprints(ctx, r.config.DB, ids)
		if err != nil {
			return
		}
		h, err := healthOf(ctx, r.config.DB, connections)
		starting := func(c catalog.Fingerprint) bool {
			return c.Enabled && cmp.Or(h.statuses[c.Key].State, abi.Starting) == abi.Starting
		}
		if err != nil || !slices.ContainsFunc(connections, starting) || !changed.Wait(ctx) {
			return
		}
	}
}
