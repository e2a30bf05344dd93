package operator

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Empty reports whether there is no operator yet.
func (s *Store) Empty(ctx context.Context) (empty bool, err error) {
	err = s.db.GetContext(ctx, &empty, `SELECT NOT EXISTS (SELECT FROM operators)`)
	return empty, err
}

// SetupToken returns a token that creates the first operator within a day, or "" if there is one already.
func (s *Store) SetupToken(ctx context.Context) (string, error) {
	if empty, err := s.Empty(ctx); err != nil || !empty {
		return "", err
	}
	token, hash := access.NewToken("bhi")
	_, err := s.db.ExecContext(ctx, `INSERT INTO setup_links VALUES ($1, now() + interval '1 day')`, hash)
	return token, err
}

// First is the first operator, with the token from the one-time link.
type First struct {
	Token string `json:"token"`
	Login
}

// CreateFirst makes the first operator, an admin, and spends every link.
func (s *Store) CreateFirst(ctx context.Context, first First) error {
	check := func(q sqlx.QueryerContext) error {
		var valid bool
		err := sqlx.GetContext(ctx, q, &valid, `
			SELECT EXISTS (SELECT FROM setup_links WHERE hash = $1 AND expires_at > now()) AND NOT EXISTS (SELECT FROM operators)`, access.Hash(first.Token))
		if err == nil && !valid {
			return fault.New(fault.Forbidden, "forbidden", "this link has been used or has expired; sign in, or start the host again for a new link")
		}
		return err
	}
	// Checking first keeps a stranger from making the host hash passwords.
	if err := check(s.db); err != nil {
		return err
	}
	_, err := s.create(ctx, access.Operator(normalName(first.Name), access.Admin), Account{Name: first.Name, Role: access.Admin, Password: first.Password}, func(tx *sqlx.Tx) error {
		if err := lockOperators(ctx, tx); err != nil {
			return err
		}
		if err := check(tx); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `DELETE FROM setup_links`)
		return err
	})
	return err
}
