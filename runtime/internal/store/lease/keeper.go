// Package lease decides which replica runs each connection.
//
// Each replica renews one row in the replicas table, timed by the database's
// clock. Its leases last as long as that row, so one renewal covers any number of
// connections. A replica that finds another's row expired deletes it, which frees
// its leases; a successful renewal therefore proves that no lease was lost.
//
// Each new holder raises the lease's epoch, and every commit checks it (Epochs), so
// a replica that wakes from a freeze can store nothing. Start with Keeper.Run.
// balance.go spreads the leases evenly, status.go stores what their holders report,
// and replica.go has named claims for work that is not a connection.
package lease

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

const (
	leaseTerm = 10 * time.Second
	interval  = time.Second
	// gracePeriod is how long connections keep their sockets after the term has
	// expired, in case the database is only restarting.
	gracePeriod = time.Minute
)

// Keeper holds this replica's leases.
type Keeper struct {
	db *postgres.DB
	// dedicated is a connection for renewals, so that an exhausted pool cannot cost the leases.
	dedicated *sqlx.DB
	log       *slog.Logger
	wake      postgres.Signal
	// heldBeforeFailedClaim is not nil after an attempt to take leases got no answer. It may
	// have won some, so the next attempt first frees all leases but these.
	heldBeforeFailedClaim []int64
	// claims maps each name that this replica has claimed to its holder id.
	claims   sync.Map
	self     Identity
	draining atomic.Bool

	mu sync.Mutex
	// replica is this replica's id, and is empty until it is registered.
	replica    string
	validUntil time.Time
	// renewalErr is the result of the latest renewal.
	renewalErr error
	held       map[int64]*Lease
	wanted     map[int64]bool
	reports    map[int64]statusRow
	// changed is closed and replaced when leases are gained.
	changed chan struct{}
	// lastYield is when a lease was last given up.
	lastYield time.Time
}

// Identity is how operators know a replica.
type Identity struct{ Name, Version string }

// Lease is this replica's hold on one connection.
type Lease struct {
	Key, Epoch int64
	// Last is the status that the previous holder left, including its backoff.
	Last Status

	keeper *Keeper
	ctx    context.Context
	lose   context.CancelFunc
	// usable ends when the lease is lost, or is to be handed to another replica.
	usable context.Context
	yield  context.CancelFunc
	// users counts the calls of Use that are not done. The keeper's lock guards it.
	users int
}

// Context ends when the lease is lost.
func (l *Lease) Context() context.Context { return l.ctx }

// Valid reports whether the lease is certainly still held.
func (l *Lease) Valid() bool {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	return l.ctx.Err() == nil && time.Now().Before(l.keeper.validUntil)
}

// NewKeeper returns a keeper, which does nothing until Run. Set alone if the database can
// have no other replica: the leases of a killed predecessor are then freed at once.
func NewKeeper(ctx context.Context, db *postgres.DB, log *slog.Logger, self Identity, alone bool) (*Keeper, error) {
	if alone {
		if _, err := db.ExecContext(ctx, `DELETE FROM replicas`); err != nil {
			return nil, err
		}
	}
	return &Keeper{
		db: db, dedicated: db.Dedicated(), self: self, log: log, wake: postgres.NewSignal(), changed: make(chan struct{}),
		held: map[int64]*Lease{}, wanted: map[int64]bool{}, reports: map[int64]statusRow{},
	}, nil
}

// Acquire waits until this replica holds the connection's lease.
func (k *Keeper) Acquire(ctx context.Context, key int64) (*Lease, error) {
	for requested := false; ; requested = true {
		k.mu.Lock()
		lease, changed := k.held[key], k.changed
		if lease == nil && !requested {
			k.wanted[key] = true
			k.wake.Raise()
		}
		k.mu.Unlock()
		if lease != nil && lease.usable.Err() == nil {
			return lease, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Forget drops the lease of a deleted connection.
func (k *Keeper) Forget(key int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if lease := k.held[key]; lease != nil {
		lease.lose()
	}
	delete(k.held, key)
}

// Run renews and takes leases and saves status reports until ctx ends, and then releases the leases.
func (k *Keeper) Run(ctx context.Context) {
	defer k.dedicated.Close()
	defer k.db.Subscribe(freeTopic, func(string) { k.wake.Raise() })()
	var renewing sync.WaitGroup
	renewing.Go(func() { k.loop(ctx, "renewing leases", nil, k.renew) })
	k.loop(ctx, "claiming leases", k.wake, func(ctx context.Context) error {
		if err := k.takeLeases(ctx); err != nil {
			return err
		}
		return k.saveReports(ctx)
	})
	renewing.Wait()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	postgres.LogUnexpected(ctx, k.log.Warn, "saving the connections' last status", k.saveReports(ctx))
	if _, err := k.dedicated.ExecContext(ctx, `DELETE FROM replicas WHERE id = $1`, k.loseAll()); err != nil {
		k.log.Warn("could not hand back the leases; they will expire", "error", err)
	}
	_ = postgres.Notify(ctx, k.dedicated, freeTopic, "") // The other replicas also poll once a second.
}

// loop runs step at each interval or wake-up.
func (k *Keeper) loop(ctx context.Context, what string, wake postgres.Signal, step func(context.Context) error) {
	for ctx.Err() == nil {
		stepCtx, cancel := context.WithTimeout(ctx, leaseTerm/2)
		err := step(stepCtx)
		cancel()
		postgres.LogUnexpected(ctx, k.log.Warn, what+" failed", err)
		wake.WaitAtMost(ctx, interval)
	}
}

func (k *Keeper) renew(ctx context.Context) error {
	k.mu.Lock()
	replica, sinceExpiry := k.replica, time.Since(k.validUntil)
	k.mu.Unlock()
	statement := `UPDATE replicas SET expires_at = now() + $2 * interval '1 second', name = $3, version = $4, mark = $5 WHERE id = $1`
	register := replica == "" || sinceExpiry > gracePeriod
	if register {
		k.loseAll()
		replica = rand.Text()
		statement = `INSERT INTO replicas (id, expires_at, name, version, mark) VALUES ($1, now() + $2 * interval '1 second', $3, $4, $5)`
	}
	// Timing the term from before the statement makes it end here before it ends in the database.
	began := time.Now()
	renewed, err := postgres.Changed(k.dedicated.ExecContext(ctx, statement, replica, leaseTerm.Seconds(), k.self.Name, k.self.Version, k.db.PoolID()))
	k.mu.Lock()
	k.renewalErr = err
	k.mu.Unlock()
	if err != nil {
		return err
	} else if !renewed {
		k.log.Warn("another replica has taken over this one's connections")
		k.loseAll()
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.replica, k.validUntil = replica, began.Add(leaseTerm)
	if register {
		k.wake.Raise()
	}
	return nil
}

// Lapsed returns the cause if this replica's term has ended because its renewals fail.
func (k *Keeper) Lapsed() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Now().Before(k.validUntil) {
		return nil
	}
	return k.renewalErr
}

// loseAll drops every lease and this replica's id, and returns that id.
func (k *Keeper) loseAll() (replica string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, lease := range k.held {
		lease.lose()
	}
	clear(k.held)
	replica, k.replica = k.replica, ""
	return replica
}

// evict removes other replicas whose term has expired, and first ends their transactions. Otherwise a frozen
// replica's queued transactions would get a lock one after another, and each hold it until the server's timeout.
func (k *Keeper) evict(ctx context.Context, replica string) error {
	var expired []struct {
		ID        string          `db:"id"`
		PoolID    postgres.PoolID `db:"mark"`
		ExpiresAt time.Time       `db:"expires_at"`
	}
	// Use the dedicated connection, since the whole pool may be waiting for that replica's locks.
	if err := k.dedicated.SelectContext(ctx, &expired, `SELECT id, mark, expires_at FROM replicas WHERE expires_at < now() AND id <> $1`, replica); err != nil {
		return err
	}
	for _, r := range expired {
		if err := r.PoolID.EndTransactions(ctx, k.dedicated, r.ExpiresAt); err != nil {
			return err
		}
		if _, err := k.db.ExecContext(ctx, `DELETE FROM replicas WHERE id = $1 AND expires_at < now()`, r.ID); err != nil {
			return err
		}
	}
	return nil
}

// takeLeases creates the leases that Acquire asked for, and takes free ones up to this replica's share.
func (k *Keeper) takeLeases(ctx context.Context) error {
	k.mu.Lock()
	replica, valid, wanted := k.replica, time.Now().Before(k.validUntil), slices.Collect(maps.Keys(k.wanted))
	k.mu.Unlock()
	if replica == "" || !valid {
		return nil
	}
	if err := k.evict(ctx, replica); err != nil {
		return err
	}
	if len(wanted) > 0 {
		if _, err := k.db.ExecContext(ctx, `
			INSERT INTO leases (connection_key)
			SELECT key FROM connections WHERE key = ANY($1) FOR KEY SHARE ON CONFLICT DO NOTHING`, pq.Array(wanted)); err != nil {
			return err
		}
	}
	if k.heldBeforeFailedClaim != nil {
		if _, err := k.db.ExecContext(ctx, `UPDATE leases SET holder = NULL WHERE holder = $1 AND connection_key <> ALL($2)`, replica, pq.Array(k.heldBeforeFailedClaim)); err != nil {
			return err
		}
	}
	capacity, err := k.balance(ctx, replica)
	if err != nil {
		return err
	}
	var claimed []statusRow
	err = k.db.SelectContext(ctx, &claimed, `
		WITH free AS MATERIALIZED (SELECT connection_key AS key FROM leases WHERE holder IS NULL LIMIT $2 FOR UPDATE SKIP LOCKED)
		UPDATE leases SET holder = $1, epoch = epoch + 1 FROM free WHERE connection_key = key RETURNING `+statusColumns, replica, capacity)

	k.mu.Lock()
	defer k.mu.Unlock()
	if k.heldBeforeFailedClaim = nil; err != nil {
		k.heldBeforeFailedClaim = slices.AppendSeq([]int64{}, maps.Keys(k.held))
		return err
	}
	for _, key := range wanted {
		delete(k.wanted, key)
	}
	if len(claimed) > 0 && k.replica == replica {
		for _, row := range claimed {
			lease := &Lease{Key: row.Key, Epoch: row.Epoch, Last: row.status(), keeper: k}
			lease.ctx, lease.lose = context.WithCancel(context.Background())
			lease.usable, lease.yield = context.WithCancel(lease.ctx)
			k.held[row.Key] = lease
		}
		close(k.changed)
		k.changed = make(chan struct{})
	}
	return nil
}
