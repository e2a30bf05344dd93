package operator

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jmoiron/sqlx"
	"golang.org/x/crypto/argon2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/text/unicode/norm"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

const (
	minPassword = 10
	maxPassword = 1024
	// argonParameters are OWASP's for argon2id, in the PHC string format.
	argonParameters = "$argon2id$v=19$m=19456,t=2,p=1$"
)

// hashing limits concurrent hashes, since each takes 19 MiB.
var hashing = semaphore.NewWeighted(2)

func hashPassword(ctx context.Context, password string, salt []byte) (string, error) {
	if err := hashing.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer hashing.Release(1)
	// Keyboards differ in how they compose an accented letter.
	key := argon2.IDKey([]byte(norm.NFC.String(password)), salt, 2, 19456, 1, 32)
	return fmt.Sprintf("%s%s$%s", argonParameters, base64.RawStdEncoding.EncodeToString(salt), base64.RawStdEncoding.EncodeToString(key)), nil
}

func hashNewPassword(ctx context.Context, password string) (string, error) {
	if length := utf8.RuneCountInString(password); length < minPassword || length > maxPassword {
		return "", fault.Request("password", "a password has %d to %d characters", minPassword, maxPassword)
	}
	salt := make([]byte, 16)
	rand.Read(salt)
	return hashPassword(ctx, password, salt)
}

// passwordMatches takes the same time for an unknown operator, whose hash is empty, so timing reveals no names.
func passwordMatches(ctx context.Context, password, hash string) (bool, error) {
	encodedSalt, _, _ := strings.Cut(strings.TrimPrefix(hash, argonParameters), "$")
	salt, _ := base64.RawStdEncoding.DecodeString(encodedSalt) // a damaged hash matches nothing
	again, err := hashPassword(ctx, password, salt)
	return subtle.ConstantTimeCompare([]byte(again), []byte(hash)) == 1, err
}

// setPassword stores the hash, and signs the operator out everywhere except for the cookie in keep.
func setPassword(ctx context.Context, tx *sqlx.Tx, name, hash string, keep []byte) error {
	_, err := tx.ExecContext(ctx, `
		WITH ended AS (DELETE FROM operator_sessions WHERE operator = $1 AND hash IS DISTINCT FROM $3)
		UPDATE operators SET password_hash = $2 WHERE name = $1`, name, hash, keep)
	if err != nil {
		return err
	}
	return publishAccess(ctx, tx, name)
}

// PasswordDigestSQL is an SQL expression that changes whenever the password of the named operator is set.
func PasswordDigestSQL(name string) string {
	return `(SELECT sha256(convert_to(password_hash, 'UTF8')) FROM operators WHERE operators.name = ` + name + `)`
}

// PasswordDigest returns a value that changes with an operator's password, or for access.Automation with the admin token.
func (s *Store) PasswordDigest(ctx context.Context, q sqlx.QueryerContext, name string) (digest []byte, err error) {
	if name == access.Automation {
		return s.adminToken, nil
	}
	err = sqlx.GetContext(ctx, q, &digest, `SELECT `+PasswordDigestSQL("$1"), name)
	return digest, err
}

// reset replaces a password that may have been stolen, so it also ends whatever its holder could have made with it.
func (s *Store) reset(ctx context.Context, tx *sqlx.Tx, o Operator, hash string, keep []byte) error {
	if err := setPassword(ctx, tx, o.Name, hash, keep); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		WITH revoked AS (DELETE FROM operator_tokens WHERE operator = $1)
		UPDATE operators SET password_reset_at = clock_timestamp() WHERE name = $1`, o.Name); err != nil {
		return err
	}
	for _, end := range s.onReset {
		if err := end(ctx, tx, o.Name); err != nil {
			return err
		}
	}
	return notifyChanged(ctx, tx, o.Key)
}

func newPassword() string { return strings.ToLower(rand.Text()) }

// Add makes an operator from the host's own machine, and returns their generated password.
func (s *Store) Add(ctx context.Context, name string, role access.Role) (password string, err error) {
	password = newPassword()
	_, err = s.Create(ctx, access.CommandLine, Account{Name: name, Role: role, Password: password})
	return password, err
}

// ResetPassword gives an operator a generated password, ends their sign-ins, tokens and links, and lifts their lockout.
func (s *Store) ResetPassword(ctx context.Context, name string) (password string, err error) {
	name, password = normalizeName(name), newPassword()
	hash, err := hashNewPassword(ctx, password)
	if err != nil {
		return "", err
	}
	return password, s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := lockOperators(ctx, tx); err != nil {
			return err
		}
		var o Operator
		if err := tx.GetContext(ctx, &o, `SELECT `+operatorColumns+` FROM operators WHERE name = $1`, name); err != nil {
			return postgres.IfNoRows(err, fault.New(fault.NotFound, "not_found", "there is no operator named %.80q; `bulkhead operator list` shows them", name))
		}
		if err := s.reset(ctx, tx, o, hash, nil); err != nil {
			return err
		}
		return audit.Record(ctx, tx, access.CommandLine, "operator.reset_password", name, nil)
	})
}
