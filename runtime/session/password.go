package session

import (
	"context"

	"github.com/jmoiron/sqlx"
)

// PasswordDigest returns a value that changes when an author's password does. It is nil for a sender.
func (s *Store) PasswordDigest(ctx context.Context, q sqlx.QueryerContext, a Author) ([]byte, error) {
	if a.Operator == "" {
		return nil, nil
	}
	return s.operators.PasswordDigest(ctx, q, a.Operator)
}
