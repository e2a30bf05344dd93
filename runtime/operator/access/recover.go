package access

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// console is the actor of a command that was run on the host's own machine. No operator can have this name.
const console = "the command line"

func newPassword() string { return strings.ToLower(rand.Text()) }

// Add makes an operator from the host's own machine, and returns their generated password.
func (o *Operators) Add(ctx context.Context, name string, role Role) (password string, err error) {
	password = newPassword()
	_, err = o.Create(ctx, Caller{Name: console}, Account{Name: name, Role: role, Password: password})
	return password, err
}

// ResetPassword gives an operator a generated password, ends their sign-ins, and lifts any lock-out.
func (o *Operators) ResetPassword(ctx context.Context, name string) (password string, err error) {
	name, password = normalName(name), newPassword()
	hash, err := hashNewPassword(ctx, "password", password)
	if err != nil {
		return "", err
	}
	return password, o.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if current, err := o.Current(ctx, tx, name); err != nil {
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
		return audit.Record(ctx, tx, console, "operator.reset_password", name, nil)
	})
}
