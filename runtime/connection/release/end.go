package release

import (
	"context"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// keep makes a release final. The caller holds the connector and the catalog.
func keep(ctx context.Context, tx *sqlx.Tx, release *Release) error {
	if err := catalog.KeepMoves(ctx, tx, release.ID); err != nil {
		return err
	}
	if release.Kind == Activation {
		if err := catalog.EndTrial(ctx, tx, release.Digest); err != nil {
			return err
		}
	}
	return end(ctx, tx, release, Kept, "")
}

// rollBack puts a release's connections back as they were. Nothing can refuse that, and it is not checked.
func (r *Releases) rollBack(ctx context.Context, tx *sqlx.Tx, release *Release, cause string) error {
	failed, err := r.config.Registry.Find(ctx, tx, release.Connector, release.Digest)
	if err != nil {
		return err
	}
	earlier, err := r.config.Registry.Find(ctx, tx, release.Connector, release.FromDigest)
	if err != nil {
		return err
	}
	connections, err := movedBy(ctx, tx, release)
	if err != nil {
		return err
	}
	var moves []*catalog.Move
	for _, connection := range connections {
		move, err := r.config.Catalog.PlanMove(ctx, tx, connection, failed, earlier, catalog.NewSettings{})
		if err != nil {
			return err
		}
		if moves = append(moves, move); release.Kind == Abandonment {
			move.Trial = earlier.Digest
		}
	}
	if release.Kind == Activation {
		if err := r.config.Registry.SetActive(ctx, tx, release.Connector, earlier.Digest); err != nil {
			return err
		}
	}
	if err := audit.Record(ctx, tx, access.Host, "connector.roll_back", release.Connector, audit.Detail{
		"version": release.Version, "digest": release.Digest, "to": release.FromVersion, "connections": len(moves),
	}); err != nil {
		return err
	}
	if err := r.config.Catalog.ApplyMoves(ctx, tx, access.Host, moves); err != nil {
		return err
	}
	if err := restoreStates(ctx, tx, moves, failed, earlier); err != nil {
		return err
	}
	if err := catalog.ForgetMoves(ctx, tx, release.ID); err != nil {
		return err
	}
	r.config.Log.Warn("rolling back a release", "connector", release.Connector, "version", release.Version, "to", release.FromVersion, "cause", cause)
	return end(ctx, tx, release, RolledBack, cause)
}

// movedBy returns the connections that a release has put on its version. For an activation that includes those made since.
func movedBy(ctx context.Context, tx *sqlx.Tx, release *Release) ([]*catalog.Connection, error) {
	if release.Kind != Activation {
		return catalog.MovedBy(ctx, tx, release.ID)
	}
	connections, err := catalog.Of(ctx, tx, release.Connector)
	return slices.DeleteFunc(connections, func(c *catalog.Connection) bool { return c.Trial != "" }), err
}

func end(ctx context.Context, tx *sqlx.Tx, release *Release, state State, cause string) error {
	release.State, release.Cause = state, postgres.Text(cause)
	if _, err := tx.ExecContext(ctx, `UPDATE releases SET state = $2, cause = $3 WHERE id = $1`, release.ID, release.State, release.Cause); err != nil {
		return err
	}
	return catalog.EndCheck(ctx, tx, release.Connector)
}
