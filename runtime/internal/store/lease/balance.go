package lease

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// freeTopic is notified when leases have been given up.
const freeTopic = "leases"

// maxYield is how many leases move for balance in one round, so that a new replica meets no stampede.
const maxYield = 100

// Use returns a context that also ends when the lease is to go to another replica. It goes only after done, so that what is on its way can finish.
func (l *Lease) Use(ctx context.Context) (_ context.Context, done func()) {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	l.users++
	ctx, cancel := context.WithCancel(ctx)
	if l.kept.Err() != nil {
		cancel()
	}
	unwatch := context.AfterFunc(l.kept, cancel)
	return ctx, func() {
		unwatch()
		cancel()
		l.keeper.mu.Lock()
		defer l.keeper.mu.Unlock()
		if l.users--; l.kept.Err() != nil {
			l.keeper.kick.Raise()
		}
	}
}

// Drain has every lease go to the other replicas, and takes no more.
func (k *Keeper) Drain() {
	k.draining.Store(true)
	k.kick.Raise()
}

// Draining reports whether Drain has been called.
func (k *Keeper) Draining() bool { return k.draining.Load() }

// balance gives up what is over this replica's share, and returns how many more leases it may take: nil for any number.
func (k *Keeper) balance(ctx context.Context, replica string) (room *int, err error) {
	draining := k.draining.Load()
	if draining {
		if _, err := k.db.ExecContext(ctx, `UPDATE replicas SET draining = true WHERE id = $1`, replica); err != nil {
			return nil, err
		}
	}
	var others, fewest, total int
	if err := k.db.QueryRowContext(ctx, `
		SELECT count(*), coalesce(min((SELECT count(*) FROM leases WHERE holder = r.id)), 0), CASE WHEN count(*) > 0 THEN (SELECT count(*) FROM leases) ELSE 0 END
		FROM replicas r WHERE id <> $1 AND expires_at > now() AND NOT draining`, replica).Scan(&others, &fewest, &total); err != nil {
		return nil, err
	}
	share := (total + others) / (others + 1)

	k.mu.Lock()
	var kept []*Lease
	for _, lease := range k.held {
		if lease.kept.Err() == nil {
			kept = append(kept, lease)
		}
	}
	// Moving a connection drops its socket, so one moves only if that makes things more even.
	excess := min(max(len(kept)-share, min(len(kept)-fewest-1, 1)), (len(kept)-fewest)/2, maxYield)
	switch {
	case others == 0 || !draining && (len(kept) < len(k.held) || time.Since(k.yielded) < interval):
		excess = 0
	case draining:
		excess = len(kept)
	}
	for _, lease := range kept[:max(excess, 0)] {
		lease.yield()
		k.yielded = time.Now()
	}
	// What it has just given up, it must not take back before the others have looked.
	if resting := time.Since(k.yielded) < interval; draining || others > 0 && resting {
		room = new(0)
	} else if others > 0 {
		room = new(max(share-len(kept), 0))
	}
	k.mu.Unlock()
	return room, k.handOver(ctx, replica)
}

// handOver frees the leases that are to go and are no longer in use.
func (k *Keeper) handOver(ctx context.Context, replica string) error {
	var keys []int64
	k.mu.Lock()
	for key, lease := range k.held {
		if lease.kept.Err() != nil && lease.users == 0 {
			lease.lose()
			keys = append(keys, key)
		}
	}
	k.mu.Unlock()
	if len(keys) == 0 {
		return nil
	}
	if _, err := k.db.ExecContext(ctx, `UPDATE leases SET holder = NULL WHERE holder = $1 AND connection_key = ANY($2)`, replica, pq.Array(keys)); err != nil {
		return err
	}
	k.mu.Lock()
	for _, key := range keys {
		delete(k.held, key)
	}
	k.yielded = time.Now()
	k.mu.Unlock()
	return postgres.Notify(ctx, k.db, freeTopic, "")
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

// Replicas lists those that are alive, the oldest first.
func Replicas(ctx context.Context, q sqlx.QueryerContext) ([]Replica, error) {
	list := []Replica{}
	err := sqlx.SelectContext(ctx, q, &list, `
		SELECT id, name, version, started_at, draining, (SELECT count(*) FROM leases WHERE holder = id) AS connections
		FROM replicas WHERE expires_at > now() ORDER BY started_at`)
	return list, err
}
