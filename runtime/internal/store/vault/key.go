package vault

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

const (
	keyLength   = 32
	keyFile     = "master.key"
	draftPrefix = "." + keyFile + "-"
	keyVariable = "BULKHEAD_MASTER_KEY"
	// master.key.next holds the new key from the start of a rotation to its very end. master.key.previous is the key that was retired last.
	nextSuffix, previousSuffix = ".next", ".previous"
)

// Open returns the vault for encodedKey, the value of BULKHEAD_MASTER_KEY, or if
// that is empty for the file master.key in dir. The database stores the fingerprint
// of the first key, and any other key is refused. Open generates a key only if there
// is neither a key nor a fingerprint.
func Open(ctx context.Context, db *postgres.DB, dir, encodedKey string) (v *Vault, err error) {
	err = db.Tx(ctx, func(tx *sqlx.Tx) error {
		stored, err := lockKey(ctx, tx)
		if err != nil {
			return err
		}
		if encodedKey == "" {
			if err := prepareFile(dir, stored); err != nil {
				return err
			}
		}
		if v, err = Load(dir, encodedKey, stored); err == nil && stored == nil {
			_, err = tx.ExecContext(ctx, `INSERT INTO master_key (fingerprint) VALUES ($1)`, v.fingerprint)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return v, nil
}

// lockKey returns the stored fingerprint, or nil. Its lock ensures that only one of several starting replicas generates a key.
func lockKey(ctx context.Context, tx *sqlx.Tx) (fingerprint []byte, err error) {
	if _, err = tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(hashtext('bulkhead master key'))`); err == nil {
		err = tx.GetContext(ctx, &fingerprint, `SELECT fingerprint FROM master_key`)
	}
	return fingerprint, postgres.IfNoRows(err, nil)
}

// prepareFile generates the first key, or finishes a rotation that was interrupted after its commit.
func prepareFile(dir string, stored []byte) error {
	path := filepath.Join(dir, keyFile)
	if _, err := os.Stat(path); stored == nil && errors.Is(err, fs.ErrNotExist) {
		return SaveKey(dir, generateKey())
	}
	next := Next(dir)
	if next == nil || !bytes.Equal(next.fingerprint, stored) {
		return nil
	} else if _, err := Load(dir, "", stored); err == nil {
		return nil
	}
	if err := errors.Join(keepFile(dir, keyFile+previousSuffix), keepFile(dir, keyFile)); err != nil {
		return err
	}
	if err := os.Rename(path, path+previousSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return SaveKey(dir, next.Key())
}

// Next returns the new key of a rotation that has begun and not ended, or nil.
func Next(dir string) *Vault {
	content, _ := os.ReadFile(filepath.Join(dir, keyFile+nextSuffix)) // Usually there is none.
	next, _ := FromKey(string(content), keyFile)
	return next
}

// EndRotation ends the rotation that led to this key, if one has not ended. Until then, rotate-key starts no other.
func (v *Vault) EndRotation(dir string) error {
	if err := removeDrafts(dir); err != nil {
		return err
	}
	if next := Next(dir); next == nil || next.ID() != v.ID() {
		return nil
	} else if _, err := Load(dir, "", v.fingerprint); err != nil {
		return nil //nolint:nilerr // The key comes from the environment, and this may be its only file.
	}
	return os.Remove(filepath.Join(dir, keyFile+nextSuffix))
}

// Load returns the vault for encodedKey, or if that is empty for the key file. Given a fingerprint, it refuses any other key.
func Load(dir, encodedKey string, fingerprint []byte) (*Vault, error) {
	source := keyVariable
	if encodedKey == "" {
		source = filepath.Join(dir, keyFile)
		content, err := os.ReadFile(source)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("this database's secrets are encrypted with a master key, but %s is missing and %s is not set; "+
				"restore the file, or set the variable to the key (every replica needs the same one)", source, keyVariable)
		} else if err != nil {
			return nil, err
		}
		encodedKey = string(content)
	}
	v, err := FromKey(encodedKey, source)
	if err == nil && fingerprint != nil && !bytes.Equal(fingerprint, v.fingerprint) {
		return nil, fmt.Errorf("the master key in %s is not the one that this database's secrets are encrypted with; "+
			"use the original, which is either %s or the file %s of the first start", source, keyVariable, keyFile)
	}
	return v, err
}

// FromKey returns the vault for a key in either base64 alphabet, with or without padding, quotes
// or surrounding space. source says where the key came from, for error messages.
func FromKey(encoded, source string) (*Vault, error) {
	encoded = strings.Trim(textfile.Decode(encoded), " \t\r\n\"'=")
	key, err := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(encoded))
	if err != nil || len(key) != keyLength {
		return nil, fmt.Errorf("%s must hold %d bytes in base64, as `openssl rand -base64 32` prints them", source, keyLength)
	}
	return newVault(key)
}

// Key returns the master key in base64.
func (v *Vault) Key() string { return v.key() }

// Replace stores the fingerprint of the next key in place of this one's. Hosts cannot start until tx ends.
func (v *Vault) Replace(ctx context.Context, tx *sqlx.Tx, next *Vault) error {
	if stored, err := lockKey(ctx, tx); err != nil {
		return err
	} else if !bytes.Equal(stored, v.fingerprint) {
		return errors.New("the master key was changed meanwhile")
	}
	_, err := tx.ExecContext(ctx, `UPDATE master_key SET fingerprint = $1`, next.fingerprint)
	return err
}

// PrepareNext generates a key and saves it as master.key.next. Open makes it master.key once Replace has committed.
func PrepareNext(dir string) (*Vault, error) {
	key := generateKey()
	if err := writeDurably(filepath.Join(dir, keyFile+nextSuffix), key+"\n"); err != nil {
		return nil, fmt.Errorf("saving the new master key: %w", err)
	}
	return FromKey(key, keyFile)
}

// DiscardNext removes the key of a rotation that was refused.
func DiscardNext(dir string) error {
	return errors.Join(os.Remove(filepath.Join(dir, keyFile+nextSuffix)), removeDrafts(dir))
}

// removeDrafts removes what a killed writeDurably left. A key comes into force only after its rename, so no draft is needed.
func removeDrafts(dir string) (err error) {
	for _, dir := range []string{dir, filepath.Join(dir, RetiredDir)} {
		entries, _ := os.ReadDir(dir) // The folder need not exist.
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), draftPrefix) {
				err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
			}
		}
	}
	return err
}

func generateKey() string {
	key := make([]byte, keyLength)
	rand.Read(key)
	return base64.StdEncoding.EncodeToString(key)
}

// HasKeyFile reports whether dir has a key file.
func HasKeyFile(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, keyFile))
	return err == nil
}

// SaveKey writes the key file.
func SaveKey(dir, encodedKey string) error {
	if err := writeDurably(filepath.Join(dir, keyFile), encodedKey+"\n"); err != nil {
		return fmt.Errorf("saving the master key: %w", err)
	}
	return nil
}

// writeDurably writes a file with mode 0600 atomically, and syncs it to disk.
func writeDurably(path, content string) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	temporary, err := os.CreateTemp(dir, draftPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	_, err = temporary.WriteString(content)
	if err := errors.Join(err, temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	if err := os.Rename(temporary.Name(), path); err != nil {
		return err
	}
	parent, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.Sync()
}
