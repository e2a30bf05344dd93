package operator

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

func newPassword() string { return strings.ToLower(rand.Text()) }

// Add makes an operator from the host's own machine, and returns their generated password.
func (s *Store) Add(ctx context.Context, name string, role access.Role) (password string, err error) {
	password = newPassword()
	_, err = s.Create(ctx, access.CommandLine, Account{Name: name, Role: role, Password: password})
	return password, err
}

// ResetPassword gives an operator a generated password, ends their sign-ins, and lifts any lock-out.
func (s *Store) ResetPassword(ctx context.Context, name string) (password string, err error) {
	name, password = normalName(name), newPassword()
	hash, err := hashNewPassword(ctx, "password", password)
	if err != nil {
		return "", err
	}
	return password, s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if current, err := s.Current(ctx, tx, name); err != nil {
			return err
		} else if current.Role == "" {
			return fault.New(fault.NotFound, "not_found", "there is no operator named %.80q; `bulkhead operator list` shows them", name)
		}
		if err := setPassword(ctx, tx, name, hash, nil); err != nil {
			return err
		}
		// The counts are kept by a hash of name and address, so one operator's cannot be picked out.
		if _, err := tx.ExecContext(ctx, `DELETE FROM password_attempts`); err != nil {
			return err
		}
		return audit.Record(ctx, tx, access.CommandLine, "operator.reset_password", name, nil)
	})
}
