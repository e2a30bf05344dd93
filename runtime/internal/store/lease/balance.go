package lease

import (
	"context"
	"time"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// freeTopic is notified when leases have been given up.
const freeTopic = "leases"

// maxYield limits how many leases move in one round, so that a new replica does not start them all at once.
const maxYield = 100

// Use returns a context that also ends when the lease is lost or is to be handed to another replica.
// The handover waits until done is called, so that work in progress can finish.
func (l *Lease) Use(ctx context.Context) (_ context.Context, done func()) {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	l.users++
	ctx, cancel := context.WithCancel(ctx)
	if l.usable.Err() != nil {
		cancel()
	}
	unwatch := context.AfterFunc(l.usable, cancel)
	return ctx, func() {
		unwatch()
		cancel()
		l.keeper.mu.Lock()
		defer l.keeper.mu.Unlock()
		if l.users--; l.usable.Err() != nil {
			l.keeper.wake.Raise()
		}
	}
}

// Drain hands every lease to the other replicas, if there are any, and stops taking new ones.
func (k *Keeper) Drain() {
	k.draining.Store(true)
	k.wake.Raise()
}

// Draining reports whether Drain has been called.
func (k *Keeper) Draining() bool { return k.draining.Load() }

// balance gives up the leases above this replica's share, and returns how many more it may take, or nil for any number.
func (k *Keeper) balance(ctx context.Context, replica string) (capacity *int, err error) {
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
	var active []*Lease
	for _, lease := range k.held {
		if lease.usable.Err() == nil {
			active = append(active, lease)
		}
	}
	// Moving a connection drops its socket, so a lease moves only if that makes the spread more even.
	excess := min(max(len(active)-share, min(len(active)-fewest-1, 1)), (len(active)-fewest)/2, maxYield)
	switch {
	case others == 0 || !draining && (len(active) < len(k.held) || time.Since(k.lastYield) < interval):
		excess = 0
	case draining:
		excess = len(active)
	}
	for _, lease := range active[:max(excess, 0)] {
		lease.yield()
		k.lastYield = time.Now()
	}
	// Take nothing just after giving leases up, so that the other replicas get them first.
	if coolingDown := time.Since(k.lastYield) < interval; draining || others > 0 && coolingDown {
		capacity = new(0)
	} else if others > 0 {
		capacity = new(max(share-len(active), 0))
	}
	k.mu.Unlock()
	return capacity, k.handOver(ctx, replica)
}

// handOver frees the leases that have been given up and are no longer in use.
func (k *Keeper) handOver(ctx context.Context, replica string) error {
	var keys []int64
	k.mu.Lock()
	for key, lease := range k.held {
		if lease.usable.Err() != nil && lease.users == 0 {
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
	k.lastYield = time.Now()
	k.mu.Unlock()
	return postgres.Notify(ctx, k.db, freeTopic, "")
}
