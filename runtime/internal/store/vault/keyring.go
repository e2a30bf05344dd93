package vault

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/jmoiron/sqlx"
)

// RetiredDir is the folder of a data directory that keeps every retired key. A key that was a file is ID.key. One from
// the environment is ID.SUCCESSOR.sealed, sealed under a later key, so that it is never on the disk in plain text.
const RetiredDir = "retired-keys"

// RetiredContext is, with the key's id, the context under which a retired key is sealed.
const RetiredContext = "retired key"

// IDOf returns the name of the key with this fingerprint. It reveals nothing about the key.
func IDOf(fingerprint []byte) string {
	return hex.EncodeToString(fingerprint[:min(len(fingerprint), 8)])
}

// ID returns the key's name.
func (v *Vault) ID() string { return IDOf(v.fingerprint) }

// Keyring holds the keys among which a backup's key is looked for. The zero value is empty.
type Keyring struct {
	keys map[string]*Vault
	// sealed holds the retired keys that no key of the ring has opened yet, by file name.
	sealed map[string][]byte
}

// Add adds a key, and the retired keys that it opens.
func (k *Keyring) Add(v *Vault) {
	if k.keys == nil {
		k.keys = map[string]*Vault{}
	}
	k.keys[v.ID()] = v
	k.openSealed()
}

func (k *Keyring) openSealed() {
	for name, sealed := range k.sealed {
		id, successor, _ := strings.Cut(strings.TrimSuffix(name, ".sealed"), ".")
		if under := k.keys[successor]; under != nil {
			delete(k.sealed, name)
			// A damaged file counts as a missing key.
			if v, err := under.unsealKey(id, sealed); err == nil {
				k.Add(v)
			}
		}
	}
}

func (v *Vault) unsealKey(id string, sealed []byte) (*Vault, error) {
	key, err := v.Unseal(sealed, RetiredContext, id)
	if err != nil {
		return nil, fmt.Errorf("the retired key %s: %w", id, err)
	}
	return FromKey(string(key), "the retired key "+id)
}

// Find returns the key with the id, or nil.
func (k *Keyring) Find(id string) *Vault { return k.keys[id] }

// AddFile adds the key in a file.
func (k *Keyring) AddFile(path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if strings.HasSuffix(path, ".sealed") {
		if k.sealed == nil {
			k.sealed = map[string][]byte{}
		}
		k.sealed[filepath.Base(path)] = content
		k.openSealed()
		return nil
	}
	v, err := FromKey(string(content), path)
	if err == nil {
		k.Add(v)
	}
	return err
}

// AddFolder adds the keys of a data directory, of its retired keys' folder, or of a folder that keys were exported to.
// It passes over whatever it cannot read as a key.
func (k *Keyring) AddFolder(dir string) {
	for _, dir := range []string{dir, filepath.Join(dir, RetiredDir)} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			named := strings.HasPrefix(entry.Name(), keyFile) || filepath.Ext(path) == ".key" || filepath.Ext(path) == ".sealed"
			if info, err := os.Stat(path); named && err == nil && info.Mode().IsRegular() && info.Size() < 1024 {
				_ = k.AddFile(path)
			}
		}
	}
}

// keepFile copies the key in a file, if there is one, among the retired keys.
func keepFile(dir, name string) error {
	content, err := os.ReadFile(filepath.Join(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	v, err := FromKey(string(content), name)
	if err != nil {
		return nil //nolint:nilerr // What is no key opens no backup.
	}
	return writeDurably(filepath.Join(dir, RetiredDir, v.ID()+".key"), v.Key()+"\n")
}

// Retire stores an earlier key in the database, sealed under this one.
func (v *Vault) Retire(ctx context.Context, e sqlx.ExecerContext, earlier *Vault) error {
	_, err := e.ExecContext(ctx, `INSERT INTO retired_keys VALUES ($1, $2) ON CONFLICT DO NOTHING`, earlier.ID(), v.Seal([]byte(earlier.Key()), RetiredContext, earlier.ID()))
	return err
}

type retiredKey struct {
	ID     string
	Sealed []byte
}

func readRetired(ctx context.Context, q sqlx.QueryerContext) (rows []retiredKey, err error) {
	err = sqlx.SelectContext(ctx, q, &rows, `SELECT id, sealed FROM retired_keys`)
	return rows, err
}

// KeepRetired gives the database and the data directory each the retired keys of the other, so that losing either loses none.
// inFile says that this key is the data directory's key file.
func (v *Vault) KeepRetired(ctx context.Context, db sqlx.ExtContext, dir string, inFile bool) error {
	var onDisk, previous Keyring
	onDisk.Add(v)
	onDisk.AddFolder(filepath.Join(dir, RetiredDir))
	_ = previous.AddFile(filepath.Join(dir, keyFile+previousSuffix)) // Only a rotation makes one.
	for _, ring := range []Keyring{onDisk, previous} {
		for id, earlier := range ring.keys {
			if id == v.ID() {
				continue
			} else if err := v.Retire(ctx, db, earlier); err != nil {
				return err
			}
		}
	}
	rows, err := readRetired(ctx, db)
	if err != nil {
		return err
	}
	var failures error
	for _, row := range rows {
		if onDisk.Find(row.ID) != nil {
			continue
		}
		earlier, err := v.unsealKey(row.ID, row.Sealed)
		if err == nil && inFile {
			err = writeDurably(filepath.Join(dir, RetiredDir, earlier.ID()+".key"), earlier.Key()+"\n")
		} else if err == nil {
			err = writeDurably(filepath.Join(dir, RetiredDir, earlier.ID()+"."+v.ID()+".sealed"), string(row.Sealed))
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// KeyTexts returns this key and every retired one as a file could hold them: in both base64 alphabets, without padding.
func (v *Vault) KeyTexts(ctx context.Context, q sqlx.QueryerContext) (texts []string, err error) {
	rows, err := readRetired(ctx, q)
	if err != nil {
		return nil, err
	}
	keys := []*Vault{v}
	for _, row := range rows {
		// A damaged row holds no key to look for.
		if earlier, err := v.unsealKey(row.ID, row.Sealed); err == nil {
			keys = append(keys, earlier)
		}
	}
	for _, key := range keys {
		text := strings.TrimRight(key.Key(), "=")
		texts = append(texts, text, strings.NewReplacer("+", "-", "/", "_").Replace(text))
	}
	return texts, nil
}
