// Package lease decides which replica runs each connection.
//
// A replica keeps one row alive, on the database's clock, and its leases last as
// long as that row: one renewal covers any number of connections. Whoever finds
// a row expired deletes it, which frees its leases, so a renewal that succeeds
// proves that none was lost. Each new holder raises the lease's epoch, and every
// commit checks it, so a replica that wakes up late can store nothing. No replica
// takes more than its share, and one that has more hands the rest over (share.go).
package lease

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

const (
	term     = 10 * time.Second
	interval = time.Second
	// patience is how long sockets stay open after the term, in the hope that
	// the database was only restarting.
	patience = time.Minute
)

// Keeper holds this replica's leases.
type Keeper struct {
	db *postgres.DB
	// own renews, so that a drained pool cannot cost the leases.
	own  *sqlx.DB
	log  *slog.Logger
	kick postgres.Signal
	// unsure lists the known leases after a claim whose answer was lost, which may have won others.
	unsure []int64
	// claims has the holder of each name that is claimed here.
	claims   sync.Map
	self     Identity
	draining atomic.Bool

	mu sync.Mutex
	// replica is empty until it is registered.
	replica    string
	validUntil time.Time
	held       map[int64]*Lease
	wanted     map[int64]bool
	reports    map[int64]report
	// changed is closed when leases are gained.
	changed chan struct{}
	// yielded is when a lease was last given up.
	yielded time.Time
}

// Identity is how operators know a replica.
type Identity struct{ Name, Version string }

// Lease is this replica's hold on one connection.
type Lease struct {
	Key, Epoch int64
	// Last is the status that the holder before left, with its backoff.
	Last Status

	keeper *Keeper
	ctx    context.Context
	lose   context.CancelFunc
	// kept ends when the lease is to go to another replica, or is lost. The keeper's lock guards users.
	kept  context.Context
	yield context.CancelFunc
	users int
}

// Context ends when the lease is lost.
func (l *Lease) Context() context.Context { return l.ctx }

// Valid reports whether the lease surely still runs.
func (l *Lease) Valid() bool {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	return l.ctx.Err() == nil && time.Now().Before(l.keeper.validUntil)
}

// NewKeeper returns a keeper, which does nothing until Run. When the database
// can have no other replica, alone frees what a killed predecessor held.
func NewKeeper(ctx context.Context, db *postgres.DB, log *slog.Logger, self Identity, alone bool) (*Keeper, error) {
	if alone {
		if _, err := db.ExecContext(ctx, `DELETE FROM replicas`); err != nil {
			return nil, err
		}
	}
	return &Keeper{
		db: db, own: db.Dedicated(), self: self, log: log, kick: postgres.NewSignal(), changed: make(chan struct{}),
		held: map[int64]*Lease{}, wanted: map[int64]bool{}, reports: map[int64]report{},
	}, nil
}

// Acquire waits until this replica holds the connection's lease.
func (k *Keeper) Acquire(ctx context.Context, key int64) (*Lease, error) {
	for asked := false; ; asked = true {
		k.mu.Lock()
		lease, changed := k.held[key], k.changed
		if lease == nil && !asked {
			k.wanted[key] = true
			k.kick.Raise()
		}
		k.mu.Unlock()
		if lease != nil && lease.kept.Err() == nil {
			return lease, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Forget drops what is known of a deleted connection.
func (k *Keeper) Forget(key int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if lease := k.held[key]; lease != nil {
		lease.lose()
	}
	delete(k.held, key)
}
