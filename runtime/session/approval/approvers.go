package approval

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// subscriberLifetime is how long a subscription lasts unless it is renewed, and so how long it outlives a dead replica.
const subscriberLifetime = 15 * time.Second

// navigationGrace keeps a browser's subscription after its stream closes, since that happens at every page load.
const navigationGrace = 5 * time.Second

// subscriber is a row of the table subscribers.
type subscriber struct {
	ID       string `json:"id"`
	Operator string `json:"operator"`
	Admin    bool   `json:"admin"`
	Session  string `json:"session"`
}

// subscribers are a replica's subscriptions. One goroutine renews them all, from the first to the last.
type subscribers struct {
	// mu is held during a renewal, so that none can bring back a subscription that has ended.
	mu           sync.Mutex
	open         map[subscriber]bool
	stopRenewing func()
}

// Subscribe registers an operator as an approver for a session, or for all sessions if session is empty, until
// unsubscribe is called. The caller must have checked that the operator may approve.
func (s *Store) Subscribe(ctx context.Context, by access.Caller, session string) (unsubscribe func(), err error) {
	own, all := subscriber{rand.Text(), by.Name, by.IsAdmin(), session}, &s.subscribers
	if err := s.extend(ctx, subscriberLifetime, own); err != nil {
		return nil, err
	}
	ctx = context.WithoutCancel(ctx)
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.open) == 0 {
		all.open, all.stopRenewing = map[subscriber]bool{}, s.startRenewing(ctx)
	}
	all.open[own] = true
	return func() {
		all.mu.Lock()
		delete(all.open, own)
		last, stop := len(all.open) == 0, all.stopRenewing
		all.mu.Unlock()
		if last {
			stop()
		}
		// If this fails, the row expires by itself.
		if by.SignedIn() {
			_ = s.extend(ctx, navigationGrace, own)
		} else {
			_, _ = s.db.ExecContext(ctx, `DELETE FROM subscribers WHERE id = $1`, own.ID)
		}
	}, nil
}

func (s *Store) startRenewing(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for postgres.Sleep(ctx, subscriberLifetime/3) {
			s.subscribers.mu.Lock()
			// While the database fails, no approval can be asked for either.
			_ = s.extend(ctx, subscriberLifetime, slices.Collect(maps.Keys(s.subscribers.open))...)
			s.subscribers.mu.Unlock()
		}
	})
	return func() {
		cancel()
		renewing.Wait()
	}
}

func (s *Store) extend(ctx context.Context, lifetime time.Duration, rows ...subscriber) error {
	_, err := s.db.ExecContext(ctx, `
		WITH given AS (SELECT * FROM json_to_recordset($1) AS given (id text, operator text, admin boolean, session text)),
			gone AS (DELETE FROM subscribers WHERE expires_at < now() - interval '1 hour' AND id NOT IN (SELECT id FROM given))
		INSERT INTO subscribers SELECT *, now() + $2 * interval '1 second' FROM given
		ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at`, postgres.AsJSON(rows), lifetime.Seconds())
	return err
}

// HasApprover reports whether an operator who could decide a run's approval is subscribed. In a web root that is
// only its own operator. In a conversation it is an admin, or for a tool call any approver.
func HasApprover(ctx context.Context, q sqlx.QueryerContext, run *session.Run, kind Kind) (found bool, err error) {
	err = sqlx.GetContext(ctx, q, &found, `
		SELECT EXISTS (SELECT FROM subscribers WHERE expires_at > now() AND session IN ('', $1) AND (operator = $2 OR $2 = '' AND (admin OR $3)))`,
		run.SessionID, run.Operator, kind == Tool)
	return found, err
}
