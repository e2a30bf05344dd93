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
)

const (
	minPassword = 10
	maxPassword = 1024
	// parameters are OWASP's for argon2id, in the PHC string format.
	parameters = "$argon2id$v=19$m=19456,t=2,p=1$"
)

// hashing bounds the memory that a crowd of sign-ins can take.
var hashing = semaphore.NewWeighted(2)

func hashPassword(ctx context.Context, password string, salt []byte) (string, error) {
	if err := hashing.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer hashing.Release(1)
	// Keyboards differ in how they compose an accented letter.
	key := argon2.IDKey([]byte(norm.NFC.String(password)), salt, 2, 19456, 1, 32)
	return fmt.Sprintf("%s%s$%s", parameters, base64.RawStdEncoding.EncodeToString(salt), base64.RawStdEncoding.EncodeToString(key)), nil
}

func hashNewPassword(ctx context.Context, field, password string) (string, error) {
	if length := utf8.RuneCountInString(password); length < minPassword || length > maxPassword {
		return "", fault.Request(field, "a password has %d to %d characters", minPassword, maxPassword)
	}
	salt := make([]byte, 16)
	rand.Read(salt)
	return hashPassword(ctx, password, salt)
}

// passwordMatches takes as long for an empty hash, which stands for an unknown operator.
func passwordMatches(ctx context.Context, password, hash string) (bool, error) {
	encodedSalt, _, _ := strings.Cut(strings.TrimPrefix(hash, parameters), "$")
	salt, _ := base64.RawStdEncoding.DecodeString(encodedSalt) // a damaged hash matches nothing
	again, err := hashPassword(ctx, password, salt)
	return subtle.ConstantTimeCompare([]byte(again), []byte(hash)) == 1, err
}

// setPassword ends every sign-in of the operator but the one to keep.
func setPassword(ctx context.Context, tx *sqlx.Tx, name, hash string, keep []byte) error {
	_, err := tx.ExecContext(ctx, `
		WITH ended AS (DELETE FROM operator_sessions WHERE operator = $1 AND hash IS DISTINCT FROM $3)
		UPDATE operators SET password_hash = $2 WHERE name = $1`, name, hash, keep)
	return err
}
