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

// Run renews, claims and reports until ctx ends, and then hands the leases back.
func (k *Keeper) Run(ctx context.Context) {
	defer k.own.Close()
	defer k.db.Subscribe(freeTopic, func(string) { k.kick.Raise() })()
	var renewing sync.WaitGroup
	renewing.Go(func() { k.repeat(ctx, "renewing leases", nil, k.renew) })
	k.repeat(ctx, "claiming leases", k.kick, func(ctx context.Context) error {
		if err := k.claim(ctx); err != nil {
			return err
		}
		return k.flush(ctx)
	})
	renewing.Wait()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = k.flush(ctx) // the statement below reports a database that is away
	if _, err := k.own.ExecContext(ctx, `DELETE FROM replicas WHERE id = $1`, k.loseAll()); err != nil {
		k.log.Warn("could not hand back the leases; they will expire", "error", err)
	}
	_ = postgres.Notify(ctx, k.own, freeTopic, "") // The others also look once a second.
}

// repeat logs only the first failure of a series.
func (k *Keeper) repeat(ctx context.Context, what string, kick <-chan struct{}, step func(context.Context) error) {
	for failing := false; ctx.Err() == nil; {
		bounded, cancel := context.WithTimeout(ctx, term/2)
		err := step(bounded)
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			k.log.Warn(what+" failed", "error", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
		case <-kick:
		case <-time.After(interval):
		}
	}
}

func (k *Keeper) renew(ctx context.Context) error {
	k.mu.Lock()
	replica, lapsed := k.replica, time.Since(k.validUntil)
	k.mu.Unlock()
	statement := `UPDATE replicas SET expires_at = now() + $2 * interval '1 second', name = $3, version = $4, mark = $5 WHERE id = $1`
	fresh := replica == "" || lapsed > patience
	if fresh {
		k.loseAll()
		replica = rand.Text()
		statement = `INSERT INTO replicas (id, expires_at, name, version, mark) VALUES ($1, now() + $2 * interval '1 second', $3, $4, $5)`
	}
	// Counting from before the statement ends the term here before it ends there.
	began := time.Now()
	result, err := k.own.ExecContext(ctx, statement, replica, term.Seconds(), k.self.Name, k.self.Version, k.db.PoolID())
	if err != nil {
		return err
	}
	if rows, err := result.RowsAffected(); err != nil {
		return err
	} else if rows == 0 {
		k.log.Warn("another replica has taken over this one's connections")
		k.loseAll()
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.replica, k.validUntil = replica, began.Add(term)
	if fresh {
		k.kick.Raise()
	}
	return nil
}

// loseAll gives up the replica's identity, and returns it.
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

// evict removes the other replicas whose term has run out, and first ends their transactions. Left to the
// server's timeout, those of a frozen replica inherit a lock one after another, each for the full time.
func (k *Keeper) evict(ctx context.Context, replica string) error {
	var expired []struct {
		ID        string          `db:"id"`
		Mark      postgres.PoolID `db:"mark"`
		ExpiresAt time.Time       `db:"expires_at"`
	}
	// The whole pool may be waiting for those locks.
	if err := k.own.SelectContext(ctx, &expired, `SELECT id, mark, expires_at FROM replicas WHERE expires_at < now() AND id <> $1`, replica); err != nil {
		return err
	}
	for _, r := range expired {
		if err := r.Mark.EndTransactions(ctx, k.own, r.ExpiresAt); err != nil {
			return err
		}
		if _, err := k.db.ExecContext(ctx, `DELETE FROM replicas WHERE id = $1 AND expires_at < now()`, r.ID); err != nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) claim(ctx context.Context) error {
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
	if k.unsure != nil {
		if _, err := k.db.ExecContext(ctx, `UPDATE leases SET holder = NULL WHERE holder = $1 AND connection_key <> ALL($2)`, replica, pq.Array(k.unsure)); err != nil {
			return err
		}
	}
	room, err := k.balance(ctx, replica)
	if err != nil {
		return err
	}
	var claimed []statusRow
	err = k.db.SelectContext(ctx, &claimed, `
		WITH free AS MATERIALIZED (SELECT connection_key AS key FROM leases WHERE holder IS NULL LIMIT $2 FOR UPDATE SKIP LOCKED)
		UPDATE leases SET holder = $1, epoch = epoch + 1 FROM free WHERE connection_key = key RETURNING `+statusColumns, replica, room)

	k.mu.Lock()
	defer k.mu.Unlock()
	if k.unsure = nil; err != nil {
		k.unsure = slices.AppendSeq([]int64{}, maps.Keys(k.held))
		return err
	}
	for _, key := range wanted {
		delete(k.wanted, key)
	}
	if len(claimed) > 0 && k.replica == replica {
		for _, row := range claimed {
			lease := &Lease{Key: row.Key, Epoch: row.Epoch, Last: row.status(), keeper: k}
			lease.ctx, lease.lose = context.WithCancel(context.Background())
			lease.kept, lease.yield = context.WithCancel(lease.ctx)
			k.held[row.Key] = lease
		}
		close(k.changed)
		k.changed = make(chan struct{})
	}
	return nil
}
