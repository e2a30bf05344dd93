package approval

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// subscriberLasts is how long the stream of a replica that has died still counts.
const subscriberLasts = 15 * time.Second

// betweenPages is how long the panel's stream counts after it has closed, which it does at each reload and each link.
const betweenPages = 5 * time.Second

// Subscribe records that an operator who may approve is watching a session, or with none all that they may see, until leave.
func (s *Store) Subscribe(ctx context.Context, by access.Caller, session string) (leave func(), err error) {
	id := rand.Text()
	countFor := func(lasts time.Duration) error {
		_, err := s.db.ExecContext(ctx, `
			WITH gone AS (DELETE FROM subscribers WHERE expires_at < now() - interval '1 hour' AND id <> $1)
			INSERT INTO subscribers VALUES ($1, $2, $3, $4, now() + $5 * interval '1 second')
			ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at`, id, by.Name, by.IsAdmin(), session, lasts.Seconds())
		return err
	}
	if err := countFor(subscriberLasts); err != nil {
		return nil, err
	}
	left := make(chan struct{})
	var renewing sync.WaitGroup
	renewing.Go(func() {
		// Should a statement here fail, the row expires by itself.
		for tick := time.Tick(subscriberLasts / 3); ctx.Err() == nil; {
			select {
			case <-left:
				if by.SignedIn() {
					_ = countFor(betweenPages)
				} else {
					_, _ = s.db.ExecContext(ctx, `DELETE FROM subscribers WHERE id = $1`, id)
				}
				return
			case <-ctx.Done():
			case <-tick:
				_ = countFor(subscriberLasts)
			}
		}
	})
	return func() {
		close(left)
		renewing.Wait()
	}, nil
}

// HasApprover reports whether someone is watching who could decide a run's question.
// Any operator but a web root's own needs to be an admin to decide a control.
func HasApprover(ctx context.Context, q sqlx.QueryerContext, run *session.Run, kind Kind) (watched bool, err error) {
	err = sqlx.GetContext(ctx, q, &watched, `
		SELECT EXISTS (SELECT FROM subscribers WHERE expires_at > now() AND session IN ('', $1) AND (admin OR operator = $2 OR $2 = '' AND $3))`,
		run.SessionID, run.Operator, kind == Tool)
	return watched, err
}
