package operator

import (
	"context"
	"strconv"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Topic is notified when any operator is removed, gets another role or password, signs out or loses a token.
const Topic = string(event.Operator)

// publishAccess makes every replica check the credentials of an operator's streams again. Automation has the key 0.
func publishAccess(ctx context.Context, tx *sqlx.Tx, name string) error {
	var key int64
	if err := tx.GetContext(ctx, &key, `SELECT coalesce((SELECT key FROM operators WHERE name = $1), 0)`, name); err != nil {
		return err
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Operator, OperatorKey: key})
}

// changedTopic is notified when an operator is removed, or gets another role or a reset password.
func changedTopic(key int64) string { return "operator " + strconv.FormatInt(key, 10) }

func notifyChanged(ctx context.Context, tx *sqlx.Tx, key int64) error {
	if err := event.Publish(ctx, tx, event.Event{Kind: event.Operator, OperatorKey: key}); err != nil {
		return err
	}
	return postgres.Notify(ctx, tx, changedTopic(key), "changed")
}

// WhileUnchanged returns a context for a request that outlasts the check of its caller. It ends when the
// operator's authority changes on any replica, before the notice of anything that happened later is delivered.
func (s *Store) WhileUnchanged(ctx context.Context, caller access.Caller) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unsubscribe := s.db.Subscribe(changedTopic(caller.Key), func(payload string) {
		// The empty payload is the periodic poll.
		if payload != "" {
			cancel()
		}
	})
	return ctx, func() {
		cancel()
		unsubscribe()
	}
}
