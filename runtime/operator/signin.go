package operator

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// SignInLifetime is how long a cookie is valid.
const SignInLifetime = 7 * 24 * time.Hour

// Attempts are counted by source address, so that an attacker elsewhere cannot lock an operator out.
const (
	attemptsPerName   = 10
	attemptsPerSource = 100
	attemptWindow     = 15 * time.Minute
)

var inPanel = access.Via{Way: access.ViaPanel}

var errWrongPassword = fault.New(fault.Unauthorized, "unauthorized", "the name or password is wrong")

// Login is a name and a password.
type Login struct {
	Name     string `json:"name"`
	Password string `json:"password"`
}

// SignIn checks a password, and returns the value for a cookie. source is the caller's address.
func (s *Store) SignIn(ctx context.Context, login Login, source string) (cookie string, err error) {
	name := normalizeName(login.Name)
	checked, err := s.checkPassword(ctx, name, login.Password, source)
	if fault.Code(err) != "" {
		return "", cmp.Or(s.recordFailedSignIn(ctx, name, source, err), err)
	} else if err != nil {
		return "", err
	}
	cookie, hash := access.NewToken("bhs")
	return cookie, s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		// The password may have been changed while it was being checked.
		err := tx.GetContext(ctx, &name, `
			WITH expired AS (DELETE FROM operator_sessions WHERE expires_at < now())
			INSERT INTO operator_sessions (hash, operator, expires_at)
			SELECT $1, name, now() + $4 * interval '1 second' FROM operators WHERE name = $2 AND password_hash = $3 FOR SHARE
			RETURNING operator`, hash, name, checked, SignInLifetime.Seconds())
		if err != nil {
			return postgres.IfNoRows(err, errWrongPassword)
		}
		return audit.Record(ctx, tx, access.Operator(name, "").Through(inPanel), "operator.sign_in", name, audit.Detail{"from": source})
	})
}

// recordFailedSignIn keeps the name only if an operator has it. Any other text may be a password in the wrong field.
func (s *Store) recordFailedSignIn(ctx context.Context, name, source string, refusal error) error {
	var known string
	if err := s.db.GetContext(ctx, &known, `SELECT coalesce((SELECT name FROM operators WHERE name = $1), '')`, name); err != nil {
		return err
	}
	reason := "the password is wrong"
	if !errors.Is(refusal, errWrongPassword) {
		reason = "locked out after too many wrong passwords"
	} else if known == "" {
		reason = "no operator has that name"
	}
	return audit.RecordAttempt(ctx, s.db, audit.Attempt{
		By: access.Stranger, Action: "operator.sign_in_failed", Target: known, PerTarget: true, Detail: audit.Detail{"from": source, "reason": reason},
	})
}

// checkPassword counts the attempt before it checks, so that parallel guesses count too. It returns the hash that matched.
func (s *Store) checkPassword(ctx context.Context, name, password, source string) (hash string, err error) {
	var account struct {
		Key  int64  `db:"key"`
		Hash string `db:"password_hash"`
		// ResetAt is empty if the password has never been reset.
		ResetAt   string `db:"reset_at"`
		JustReset bool   `db:"just_reset"`
	}
	if err := s.db.GetContext(ctx, &account, `
		SELECT key, password_hash, coalesce(extract(epoch FROM password_reset_at)::text, '') AS reset_at,
			coalesce(password_reset_at > now() - $2 * interval '1 second', false) AS just_reset
		FROM operators WHERE name = $1`, name, attemptWindow.Seconds()); err != nil && !errors.Is(err, sql.ErrNoRows) {
		return "", err
	}
	// A new account or a reset starts the operator's own count afresh. A reset also exempts them from their address's count until that has run out.
	byName, bySource := access.Hash(source+"\x00"+name+"\x00"+strconv.FormatInt(account.Key, 10)+"\x00"+account.ResetAt), access.Hash(source)
	sourceLimit := attemptsPerSource
	if account.JustReset {
		sourceLimit = math.MaxInt
	}
	if _, err := s.db.ExecContext(ctx, `DELETE FROM password_attempts WHERE resets_at < now()`); err != nil {
		return "", err
	}
	for _, count := range []struct {
		key   []byte
		limit int
	}{{bySource, sourceLimit}, {byName, attemptsPerName}} {
		var attempts int
		if err := s.db.GetContext(ctx, &attempts, `
			INSERT INTO password_attempts AS a VALUES ($1, 1, now() + $2 * interval '1 second')
			ON CONFLICT (key) DO UPDATE SET attempts = a.attempts + 1 RETURNING attempts`, count.key, attemptWindow.Seconds()); err != nil {
			return "", err
		}
		if attempts > count.limit {
			return "", fault.New(fault.Throttled, "too_many_attempts", "too many wrong passwords; try again in %.0f minutes, or have an admin reset the password", attemptWindow.Minutes())
		}
	}
	if matches, err := passwordMatches(ctx, password, account.Hash); err != nil {
		return "", err
	} else if !matches {
		return "", errWrongPassword
	}
	_, err = s.db.ExecContext(ctx, `UPDATE password_attempts SET attempts = CASE WHEN key = $1 THEN 0 ELSE attempts - 1 END WHERE key = ANY($2)`,
		byName, pq.ByteaArray{byName, bySource})
	return account.Hash, err
}

// ByCookie returns the operator who is signed in with the cookie.
func (s *Store) ByCookie(ctx context.Context, cookie string) (access.Caller, error) {
	var o Operator
	hash := access.Hash(cookie)
	err := s.db.QueryRowContext(ctx, `
		SELECT key, name, role FROM operator_sessions JOIN operators ON name = operator WHERE hash = $1 AND expires_at > now()`,
		hash).Scan(&o.Key, &o.Name, &o.Role)
	if err != nil {
		return access.Caller{}, postgres.IfNoRows(err, access.ErrUnauthorized)
	}
	caller := o.caller().Through(inPanel)
	caller.CookieHash = hash
	return caller, nil
}

// SignOut ends the caller's sign-in.
func (s *Store) SignOut(ctx context.Context, by access.Caller) error {
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		// A token has no sign-in to end.
		if ended, err := postgres.Changed(tx.ExecContext(ctx, `DELETE FROM operator_sessions WHERE hash = $1`, by.CookieHash)); err != nil || !ended {
			return err
		} else if err := audit.Record(ctx, tx, by, "operator.sign_out", by.Name, nil); err != nil {
			return err
		}
		return publishAccess(ctx, tx, by.Name)
	})
}

// NewPassword is an operator's change of their own password.
type NewPassword struct {
	Current  string `json:"current"`
	Password string `json:"password"`
}

// ChangePassword sets the caller's password, and ends their other sign-ins.
func (s *Store) ChangePassword(ctx context.Context, by access.Caller, change NewPassword, source string) error {
	wrong := fault.New(fault.Forbidden, "forbidden", "the current password is wrong").At("current")
	checked, err := s.checkPassword(ctx, by.Name, change.Current, source)
	if errors.Is(err, errWrongPassword) {
		return wrong
	} else if err != nil {
		return err
	}
	hash, err := hashNewPassword(ctx, change.Password)
	if err != nil {
		return err
	}
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		// A reset that came meanwhile must stand.
		if err := lockOperators(ctx, tx); err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &checked, `SELECT password_hash FROM operators WHERE name = $1 AND password_hash = $2`, by.Name, checked); err != nil {
			return postgres.IfNoRows(err, wrong)
		}
		if err := setPassword(ctx, tx, by.Name, hash, by.CookieHash); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "operator.change_password", by.Name, nil)
	})
}
