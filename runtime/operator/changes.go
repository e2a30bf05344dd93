package operator

import (
	"context"
	"strconv"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Topic is notified with an operator's key when they are removed, get another role or password, sign out or lose a token.
const Topic = string(event.Operator)

// notifyChanged makes every replica check the credentials of its streams, and end the operator's long polls.
func notifyChanged(ctx context.Context, tx *sqlx.Tx, key int64) error {
	return event.Publish(ctx, tx, event.Event{Kind: event.Operator, Subject: strconv.FormatInt(key, 10), OperatorKey: key})
}

// publishAccess is notifyChanged for an operator's name. Automation has the key 0.
func publishAccess(ctx context.Context, tx *sqlx.Tx, name string) error {
	var key int64
	if err := tx.GetContext(ctx, &key, `SELECT coalesce((SELECT key FROM operators WHERE name = $1), 0)`, name); err != nil {
		return err
	}
	return notifyChanged(ctx, tx, key)
}

// WhileUnchanged returns a context for a request that outlasts the check of its caller. It ends when the operator's
// role or one of their credentials changes on any replica, before the notice of anything that happened later is delivered.
func (s *Store) WhileUnchanged(ctx context.Context, caller access.Caller) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	key := strconv.FormatInt(caller.Key, 10)
	unsubscribe := s.db.Subscribe(Topic, func(payload string) {
		if payload == key {
			cancel()
		}
	})
	return ctx, func() {
		cancel()
		unsubscribe()
	}
}

// Lapsed returns the indexes of the operators whose sign-in, token or account has ended, or who have another role. It takes one query.
func (s *Store) Lapsed(ctx context.Context, callers []access.Caller) (indexes []int, err error) {
	var keys, tokens []int64
	var roles []string
	var cookies [][]byte
	for _, c := range callers {
		keys, tokens, roles, cookies = append(keys, c.Key), append(tokens, c.Via.TokenID), append(roles, string(c.Role)), append(cookies, c.CookieHash)
	}
	err = s.db.SelectContext(ctx, &indexes, `
		SELECT place - 1 FROM unnest($1::bigint[], $2::bigint[], $3::text[], $4::bytea[]) WITH ORDINALITY AS c (key, token, role, cookie, place)
		WHERE c.key <> 0 AND NOT EXISTS (SELECT FROM operators o WHERE o.key = c.key AND o.role = c.role)
			OR token <> 0 AND NOT EXISTS (SELECT FROM operator_tokens WHERE id = token AND (expires_at IS NULL OR expires_at > now()))
			OR cookie <> '' AND NOT EXISTS (SELECT FROM operator_sessions WHERE hash = cookie AND expires_at > now())`,
		pq.Array(keys), pq.Array(tokens), pq.Array(roles), pq.Array(cookies))
	return indexes, err
}
