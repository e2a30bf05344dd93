package lease

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// LiveReplicasSQL is SQL for the ids of the replicas that are alive. Work that is
// recorded under any other id was cut off.
const LiveReplicasSQL = `(SELECT id FROM replicas WHERE expires_at > now())`

// Replica returns this replica's id. It waits briefly for one that is still registering.
func (k *Keeper) Replica(ctx context.Context) (string, error) {
	for deadline := time.Now().Add(2 * interval); ; {
		k.mu.Lock()
		replica, valid := k.replica, time.Now().Before(k.validUntil)
		k.mu.Unlock()
		if replica != "" && valid {
			return replica, nil
		} else if time.Now().After(deadline) {
			return "", fault.New(fault.Unavailable, "unavailable", "the host is out of touch with its database; try again shortly")
		}
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// ErrClaimed means that someone on a living replica has the claim.
var ErrClaimed = errors.New("it is claimed already")

// Claim takes a name that only one may hold across replicas, until release is called or this replica dies.
func (k *Keeper) Claim(ctx context.Context, name string) (release func(), err error) {
	replica, err := k.Replica(ctx)
	if err != nil {
		return nil, err
	}
	holder := rand.Text()
	// A claim that this replica made and no longer holds is one whose release met a database that was away.
	if _, taken := k.claims.LoadOrStore(name, holder); taken {
		return nil, ErrClaimed
	}
	release = func() {
		ctx, cancel := context.WithTimeout(context.Background(), term/2)
		defer cancel()
		if _, err := k.db.ExecContext(ctx, `DELETE FROM claims WHERE name = $1 AND holder = $2`, name, holder); err != nil {
			k.log.Warn("could not release a claim", "claim", name, "error", err)
		}
		k.claims.CompareAndDelete(name, holder)
	}
	err = k.db.GetContext(ctx, new(string), `
		INSERT INTO claims AS c VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET holder = $2, replica = $3
		WHERE c.replica = $3 OR c.replica NOT IN `+LiveReplicasSQL+` RETURNING name`, name, holder, replica)
	if err == nil {
		return release, nil
	}
	if release(); errors.Is(err, sql.ErrNoRows) {
		err = ErrClaimed
	}
	return nil, err
}

// Claimed reports whether someone holds the name.
func (k *Keeper) Claimed(ctx context.Context, name string) (held bool, err error) {
	err = k.db.GetContext(ctx, &held, `SELECT EXISTS (SELECT FROM claims WHERE name = $1 AND replica IN `+LiveReplicasSQL+`)`, name)
	return held, err
}
