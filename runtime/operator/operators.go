// Package operator keeps the people who run a host: their accounts, passwords,
// sign-ins and API tokens. It turns a cookie or a token into an access.Caller.
//
// Passwords are stored as argon2id hashes and every other credential as a
// SHA-256 hash, so nothing in the database can be presented to sign in.
package operator

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Store keeps operators and their credentials.
type Store struct {
	db *postgres.DB
	// adminToken is the hash of BULKHEAD_ADMIN_TOKEN, if that is set.
	adminToken []byte
	onReset    []ResetHook
}

// ResetHook ends what another package keeps of an operator's authority, in the transaction that resets their password.
type ResetHook func(ctx context.Context, tx *sqlx.Tx, name string) error

// NewStore returns the store. adminToken may be empty.
func NewStore(db *postgres.DB, adminToken string, onReset ...ResetHook) *Store {
	s := &Store{db: db, onReset: onReset}
	if adminToken = strings.TrimSpace(adminToken); adminToken != "" {
		s.adminToken = access.Hash(adminToken)
	}
	return s
}

// Operator is a person with an account.
type Operator struct {
	Key       int64       `db:"key" json:"-"`
	Name      string      `db:"name" json:"name"`
	Role      access.Role `db:"role" json:"role"`
	Revision  string      `db:"revision" json:"revision"`
	CreatedAt time.Time   `db:"created_at" json:"created_at"`
}

const operatorColumns = `key, name, role, revision, created_at`

func (o Operator) caller() access.Caller {
	caller := access.Operator(o.Name, o.Role)
	caller.Key = o.Key
	return caller
}

// List is a page of operators, by name.
type List struct {
	Operators []Operator `json:"operators"`
	Next      string     `json:"next"`
}

// List returns a page of operators.
func (s *Store) List(ctx context.Context, r page.Request) (list List, err error) {
	err = s.db.SelectContext(ctx, &list.Operators,
		`SELECT `+operatorColumns+` FROM operators WHERE name > $1 AND concat_ws(' ', name, role) ~ $3 ORDER BY name LIMIT $2`, r.After, r.Limit+1, r.Pattern())
	list.Operators, list.Next = page.Cut(r, list.Operators, func(o Operator) string { return o.Name })
	return list, err
}

// Current returns what the named operator may do now, which is nothing once the account is gone.
func (s *Store) Current(ctx context.Context, q sqlx.QueryerContext, name string) (access.Caller, error) {
	o := Operator{Name: name}
	if name == access.Automation && s.adminToken != nil {
		o.Role = access.Admin
	} else if err := sqlx.GetContext(ctx, q, &o, `SELECT key, role FROM operators WHERE name = $1`, name); err != nil && !errors.Is(err, sql.ErrNoRows) {
		return access.Caller{}, err
	}
	return o.caller(), nil
}

// Account is a new operator.
type Account struct {
	Name     string      `json:"name"`
	Role     access.Role `json:"role"`
	Password string      `json:"password"`
}

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_.@+-]{0,63}$`)

func normalizeName(name string) string {
	return postgres.Text(strings.ToLower(strings.TrimSpace(name)))
}

func checkRole(role access.Role) error {
	if len(role.Permissions()) == 0 {
		return fault.Request("role", "the role must be admin, editor or viewer")
	}
	return nil
}

// Create adds an operator.
func (s *Store) Create(ctx context.Context, by access.Caller, account Account) (Operator, error) {
	return s.create(ctx, by, account, func(*sqlx.Tx) error { return nil })
}

func (s *Store) create(ctx context.Context, by access.Caller, account Account, allowed func(*sqlx.Tx) error) (created Operator, err error) {
	name := normalizeName(account.Name)
	if !namePattern.MatchString(name) {
		return created, fault.Request("name", `a name has up to 64 letters, digits and "_.@+-"`)
	} else if access.Reserved(name) {
		return created, fault.Request("name", "the host itself acts under the name %q; choose another", name)
	}
	if err := checkRole(account.Role); err != nil {
		return created, err
	}
	hash, err := hashNewPassword(ctx, account.Password)
	if err != nil {
		return created, err
	}
	err = s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := allowed(tx); err != nil {
			return err
		}
		if err := endSetupLinks(ctx, tx); err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &created, `
			INSERT INTO operators (name, role, password_hash) VALUES ($1, $2, $3)
			ON CONFLICT DO NOTHING RETURNING `+operatorColumns, name, account.Role, hash); err != nil {
			return postgres.IfNoRows(err, fault.New(fault.Conflict, "already_exists", "there is already an operator named %q", name).At("name"))
		}
		return audit.Record(ctx, tx, by, "operator.create", name, audit.Detail{"role": account.Role})
	})
	return created, err
}

// Change is an admin's edit of an operator. A new password is a reset.
type Change struct {
	Revision string      `json:"revision"`
	Role     access.Role `json:"role"`
	Password string      `json:"password,omitempty"`
}

// Update changes an operator's role, and the password if one is given.
func (s *Store) Update(ctx context.Context, by access.Caller, name string, change Change) (updated Operator, err error) {
	if err := checkRole(change.Role); err != nil {
		return updated, err
	}
	var hash string
	if change.Password != "" {
		if hash, err = hashNewPassword(ctx, change.Password); err != nil {
			return updated, err
		}
	}
	name = normalizeName(name)
	err = s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		before, err := checkChange(ctx, tx, name, &change.Revision, change.Role)
		if err == nil && hash != "" {
			err = s.reset(ctx, tx, before, hash, by.CookieHash)
		}
		if err == nil && before.Role != change.Role {
			err = notifyChanged(ctx, tx, before.Key)
		}
		if err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &updated,
			`UPDATE operators SET role = $2, revision = gen_random_uuid() WHERE name = $1 RETURNING `+operatorColumns, name, change.Role); err != nil {
			return err
		}
		changed := audit.Changes(audit.Detail{"role": before.Role}, audit.Detail{"role": change.Role})
		if hash != "" {
			changed = append(changed, audit.Change{Field: "password", To: "a new value"})
		}
		return audit.Record(ctx, tx, by, "operator.update", name, audit.Detail{"changed": changed})
	})
	return updated, err
}

// Delete removes an operator, with their sign-ins and tokens. Given a revision, it refuses an
// operator who has been changed since, or another who has been given the name.
func (s *Store) Delete(ctx context.Context, by access.Caller, name, revision string) error {
	name = normalizeName(name)
	var expected *string
	if revision != "" {
		expected = &revision
	}
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		removed, err := checkChange(ctx, tx, name, expected, "")
		if err == nil {
			err = notifyChanged(ctx, tx, removed.Key)
		}
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM operators WHERE name = $1`, name); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "operator.delete", name, audit.Detail{"role": removed.Role})
	})
}

// lockOperators serializes changes, so that two admins cannot each remove the other.
func lockOperators(ctx context.Context, tx *sqlx.Tx) error {
	_, err := tx.ExecContext(ctx, `LOCK TABLE operators IN SHARE ROW EXCLUSIVE MODE`)
	return err
}

// checkChange returns the operator as they are, unless they may not be given the next role.
func checkChange(ctx context.Context, tx *sqlx.Tx, name string, revision *string, next access.Role) (Operator, error) {
	if err := lockOperators(ctx, tx); err != nil {
		return Operator{}, err
	}
	var current struct {
		Operator
		Admins int `db:"admins"`
	}
	err := tx.GetContext(ctx, &current,
		`SELECT `+operatorColumns+`, (SELECT count(*) FROM operators WHERE role = $2) AS admins FROM operators WHERE name = $1`, name, access.Admin)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return Operator{}, fault.New(fault.NotFound, "not_found", "there is no operator named %.80q", name)
	case err != nil:
		return Operator{}, err
	case revision != nil && *revision != current.Revision:
		return Operator{}, fault.New(fault.Conflict, "stale_revision", "someone else has changed this operator, or given their name to another; read it again and repeat the change")
	case current.Role == access.Admin && next != access.Admin && current.Admins == 1:
		return Operator{}, fault.New(fault.Conflict, "last_admin", "this is the only admin; make another operator an admin first")
	}
	return current.Operator, nil
}
