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

// OffersLink reports whether a link can create the first operator. A host with an admin token
// may run for long without any operator, and whoever reads its log must not become an admin.
func (s *Store) OffersLink() bool { return s.adminToken == nil }

// SetupToken ends every earlier link, and returns a token that creates the first operator within a day.
// It returns "" if there is an operator, or the host offers no link.
func (s *Store) SetupToken(ctx context.Context) (token string, err error) {
	err = s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := endSetupLinks(ctx, tx); err != nil {
			return err
		}
		var taken bool
		if err := tx.GetContext(ctx, &taken, `SELECT EXISTS (SELECT FROM operators)`); err != nil || taken || !s.OffersLink() {
			return err
		}
		var hash []byte
		token, hash = access.NewToken("bhi")
		_, err := tx.ExecContext(ctx, `INSERT INTO setup_links VALUES ($1, clock_timestamp() + interval '1 day')`, hash)
		return err
	})
	return token, err
}

// endSetupLinks also keeps other replicas from making a link or an operator until tx ends.
func endSetupLinks(ctx context.Context, tx *sqlx.Tx) error {
	if err := lockOperators(ctx, tx); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `DELETE FROM setup_links`)
	return err
}

// First is the first operator, with the token from the one-time link.
type First struct {
	Token string `json:"token"`
	Login
}

// CreateFirst makes the first operator, an admin.
func (s *Store) CreateFirst(ctx context.Context, first First) error {
	if !s.OffersLink() {
		return fault.New(fault.Forbidden, "forbidden", "a host with an admin token takes no link; run `bulkhead operator add NAME` on its machine")
	}
	check := func(q sqlx.QueryerContext) error {
		// There are several links only if a replica of an older version has added its own.
		var valid bool
		err := sqlx.GetContext(ctx, q, &valid, `
			SELECT EXISTS (SELECT FROM setup_links WHERE hash = $1 AND expires_at > now() AND expires_at = (SELECT max(expires_at) FROM setup_links))
				AND NOT EXISTS (SELECT FROM operators)`, access.Hash(first.Token))
		if err == nil && !valid {
			return fault.New(fault.Forbidden, "forbidden",
				"this link has been used, has expired, or is not the newest; sign in, open the link of the host's latest start, or run `bulkhead operator add NAME`")
		}
		return err
	}
	// Checking first keeps an anonymous caller from making the host hash passwords.
	if err := check(s.db); err != nil {
		return err
	}
	account := Account{Name: first.Name, Role: access.Admin, Password: first.Password}
	_, err := s.create(ctx, access.Operator(normalizeName(first.Name), access.Admin).Through(inPanel), account, func(tx *sqlx.Tx) error {
		if err := lockOperators(ctx, tx); err != nil {
			return err
		}
		return check(tx)
	})
	return err
}
