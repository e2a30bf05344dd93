package access

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Empty reports whether there is no operator yet.
func (o *Operators) Empty(ctx context.Context) (empty bool, err error) {
	err = o.db.GetContext(ctx, &empty, `SELECT NOT EXISTS (SELECT FROM operators)`)
	return empty, err
}

// SetupToken returns a token that creates the first operator within a day, or "" if there is one already.
func (o *Operators) SetupToken(ctx context.Context) (string, error) {
	if empty, err := o.Empty(ctx); err != nil || !empty {
		return "", err
	}
	token, hash := NewToken("bhi")
	_, err := o.db.ExecContext(ctx, `INSERT INTO setup_links VALUES ($1, now() + interval '1 day')`, hash)
	return token, err
}

// First is the first operator, with the token from the one-time link.
type First struct {
	Token string `json:"token"`
	Login
}

// CreateFirst makes the first operator, an admin, and spends every link.
func (o *Operators) CreateFirst(ctx context.Context, first First) error {
	check := func(q sqlx.QueryerContext) error {
		var valid bool
		err := sqlx.GetContext(ctx, q, &valid, `
			SELECT EXISTS (SELECT FROM setup_links WHERE hash = $1 AND expires_at > now()) AND NOT EXISTS (SELECT FROM operators)`, Hash(first.Token))
		if err == nil && !valid {
			return fault.New(fault.Forbidden, "forbidden", "this link has been used or has expired; sign in, or start the host again for a new link")
		}
		return err
	}
	// Checking first keeps a stranger from making the host hash passwords.
	if err := check(o.db); err != nil {
		return err
	}
	_, err := o.create(ctx, normalName(first.Name), Account{Name: first.Name, Role: Admin, Password: first.Password}, func(tx *sqlx.Tx) error {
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
