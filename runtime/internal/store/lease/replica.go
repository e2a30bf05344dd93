package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// LiveReplicasSQL selects the ids of the live replicas. Work that is recorded
// under any other id was interrupted.
const LiveReplicasSQL = `(SELECT id FROM replicas WHERE expires_at > now())`

// Replica returns this replica's id. It waits briefly if the replica is not registered, or its term has expired.
func (k *Keeper) Replica(ctx context.Context) (string, error) {
	for deadline := time.Now().Add(2 * interval); ; {
		k.mu.Lock()
		replica, valid := k.replica, time.Now().Before(k.validUntil)
		k.mu.Unlock()
		if replica != "" && valid {
			return replica, nil
		} else if time.Now().After(deadline) {
			return "", fault.New(fault.Unavailable, "unavailable", "the host cannot reach its database; try again shortly")
		} else if !postgres.Sleep(ctx, 10*time.Millisecond) {
			return "", ctx.Err()
		}
	}
}

// ErrClaimed means that a live replica, perhaps this one, holds the claim.
var ErrClaimed = errors.New("it is claimed already")

// Claim takes an exclusive lock on a name across all replicas, until release is called or this replica dies.
func (k *Keeper) Claim(ctx context.Context, name string) (release func(), err error) {
	replica, err := k.Replica(ctx)
	if err != nil {
		return nil, err
	}
	holder := rand.Text()
	// This map, not the table, says what this replica holds. A row of its own that is
	// not in the map is left from a failed release, and the statement below takes it over.
	if _, taken := k.claims.LoadOrStore(name, holder); taken {
		return nil, ErrClaimed
	}
	release = func() {
		ctx, cancel := context.WithTimeout(context.Background(), leaseTerm/2)
		defer cancel()
		if _, err := k.db.ExecContext(ctx, `DELETE FROM claims WHERE name = $1 AND holder = $2`, name, holder); err != nil {
			k.log.Warn("could not release a claim", "claim", name, "error", err)
		}
		k.claims.CompareAndDelete(name, holder)
	}
	err = k.db.GetContext(ctx, new(string), `
		INSERT INTO claims AS c VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET holder = $2, replica = $3
		WHERE c.replica = $3 OR c.replica NOT IN `+LiveReplicasSQL+` RETURNING name`, name, holder, replica)
	if err != nil {
		release()
		return nil, postgres.IfNoRows(err, ErrClaimed)
	}
	return release, nil
}

// Claimed reports whether a live replica holds the name.
func (k *Keeper) Claimed(ctx context.Context, name string) (held bool, err error) {
	err = k.db.GetContext(ctx, &held, `SELECT EXISTS (SELECT FROM claims WHERE name = $1 AND replica IN `+LiveReplicasSQL+`)`, name)
	return held, err
}

// Replica is a running host.
type Replica struct {
	ID          string    `db:"id" json:"id"`
	Name        string    `db:"name" json:"name"`
	Version     string    `db:"version" json:"version"`
	StartedAt   time.Time `db:"started_at" json:"started_at"`
	Draining    bool      `db:"draining" json:"draining"`
	Connections int       `db:"connections" json:"connections"`
}

// Replicas lists the live replicas, oldest first.
func Replicas(ctx context.Context, q sqlx.QueryerContext) ([]Replica, error) {
	list := []Replica{}
	err := sqlx.SelectContext(ctx, q, &list, `
		SELECT id, name, version, started_at, draining, (SELECT count(*) FROM leases WHERE holder = id) AS connections
		FROM replicas WHERE expires_at > now() ORDER BY started_at`)
	return list, err
}
