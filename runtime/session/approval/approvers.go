package approval

import (
	"context"
	"crypto/rand"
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

// Subscribe registers an operator as an approver for a session, or for all sessions if session is empty, until
// unsubscribe is called. The caller must have checked that the operator may approve.
func (s *Store) Subscribe(ctx context.Context, by access.Caller, session string) (unsubscribe func(), err error) {
	id := rand.Text()
	extend := func(lifetime time.Duration) error {
		_, err := s.db.ExecContext(ctx, `
			WITH gone AS (DELETE FROM subscribers WHERE expires_at < now() - interval '1 hour' AND id <> $1)
			INSERT INTO subscribers VALUES ($1, $2, $3, $4, now() + $5 * interval '1 second')
			ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at`, id, by.Name, by.IsAdmin(), session, lifetime.Seconds())
		return err
	}
	if err := extend(subscriberLifetime); err != nil {
		return nil, err
	}
	// Errors are ignored from here on, since the row expires by itself.
	subscribed, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for postgres.Sleep(subscribed, subscriberLifetime/3) {
			_ = extend(subscriberLifetime)
		}
	})
	return func() {
		stop()
		renewing.Wait()
		if by.SignedIn() {
			_ = extend(navigationGrace)
		} else {
			_, _ = s.db.ExecContext(ctx, `DELETE FROM subscribers WHERE id = $1`, id)
		}
	}, nil
}

// HasApprover reports whether an operator who could decide a run's approval is subscribed. In a web root that is
// only its own operator. In a conversation it is an admin, or for a tool call any approver.
func HasApprover(ctx context.Context, q sqlx.QueryerContext, run *session.Run, kind Kind) (found bool, err error) {
	err = sqlx.GetContext(ctx, q, &found, `
		SELECT EXISTS (SELECT FROM subscribers WHERE expires_at > now() AND session IN ('', $1) AND (operator = $2 OR $2 = '' AND (admin OR $3)))`,
		run.SessionID, run.Operator, kind == Tool)
	return found, err
}
