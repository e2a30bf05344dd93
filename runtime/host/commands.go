package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
)

// withDatabase calls work with a host's database, whether or not a host is running on it.
func withDatabase(ctx context.Context, config *Config, create bool, work func(*postgres.DB) error) error {
	if err := config.completeStorage(); err != nil {
		return err
	}
	url := config.DatabaseURL
	if url == "" {
		if err := postgres.RequireCluster(config.DataDir); err != nil && !create {
			return err
		}
		release, err := postgres.LockDir(config.DataDir)
		if url = postgres.ClusterURL(config.DataDir); err == nil {
			defer release()
			cluster, err := postgres.StartCluster(ctx, postgres.ClusterConfig{Dir: config.DataDir})
			if err != nil {
				return err
			}
			defer cluster.Stop()
		} else if !errors.Is(err, postgres.ErrDirInUse) {
			return err
		}
	}
	db, err := postgres.Open(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close()
	return work(db)
}

// currentKey returns the vault of a database that a host has run on.
func currentKey(ctx context.Context, db *postgres.DB, config Config) (*vault.Vault, error) {
	if maintenance.RequireEmpty(ctx, db) == nil {
		return nil, errors.New("no host has run on this database yet; start one with `bulkhead serve`")
	}
	return vault.Open(ctx, db, config.DataDir, config.MasterKey)
}

// Backup writes an archive to a new file, which appears under its name only once it is complete and synced.
func Backup(ctx context.Context, config Config, path string, withKey bool) (header maintenance.Header, err error) {
	if _, err := os.Lstat(path); err == nil {
		return header, fmt.Errorf("%s exists, and a backup never replaces a file; choose another name", path)
	}
	err = withDatabase(ctx, &config, false, func(db *postgres.DB) error {
		key := ""
		if withKey {
			v, err := currentKey(ctx, db, config)
			if err != nil {
				return err
			}
			key = v.Key()
		}
		draft, err := os.CreateTemp(filepath.Dir(path), ".bulkhead-backup-")
		if err != nil {
			return err
		}
		defer os.Remove(draft.Name())
		header, err = maintenance.Backup(ctx, db, draft, key)
		if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
			return err
		}
		return os.Rename(draft.Name(), path)
	})
	return header, err
}

// Restore loads an archive into an empty database. It checks the whole archive and the key before it writes anything.
func Restore(ctx context.Context, config Config, archive io.ReadSeeker) (maintenance.Header, error) {
	header, err := maintenance.Verify(archive)
	if err != nil {
		return header, err
	}
	fromArchive := ""
	if config.MasterKey == "" && !vault.HasKeyFile(config.DataDir) {
		fromArchive = header.MasterKey
	}
	if _, err := vault.Load(config.DataDir, cmp.Or(config.MasterKey, fromArchive), header.KeyFingerprint); err != nil {
		return header, err
	}
	return header, withDatabase(ctx, &config, true, func(db *postgres.DB) error {
		err := maintenance.RequireEmpty(ctx, db)
		if err == nil && fromArchive != "" {
			err = vault.SaveKey(config.DataDir, fromArchive)
		}
		if err == nil {
			_, err = archive.Seek(0, io.SeekStart)
		}
		if err != nil {
			return err
		}
		return maintenance.Restore(ctx, db, header, archive)
	})
}

// RotateKey encrypts everything under a new master key. That is newKey if the present key comes from the environment, and otherwise a generated key file.
func RotateKey(ctx context.Context, config Config, newKey string) (values int, err error) {
	if (config.MasterKey == "") != (newKey == "") {
		return 0, errors.New("with a key file, set neither BULKHEAD_MASTER_KEY nor BULKHEAD_NEW_MASTER_KEY; otherwise set both")
	}
	err = withDatabase(ctx, &config, false, func(db *postgres.DB) error {
		return db.WithExclusiveLock(ctx, "rotate-key", func() (err error) {
			values, err = rotateKey(ctx, db, config, newKey)
			return err
		})
	})
	return values, err
}

func rotateKey(ctx context.Context, db *postgres.DB, config Config, newKey string) (values int, err error) {
	from, err := currentKey(ctx, db, config)
	if err != nil && newKey != "" {
		// An earlier run may have been interrupted after its commit.
		config.MasterKey = newKey
		if _, again := currentKey(ctx, db, config); again == nil {
			return 0, nil
		}
	}
	if err == nil {
		err = db.RequireCurrent(ctx)
	}
	if err != nil {
		return 0, err
	}
	to, err := vault.FromKey(newKey, "BULKHEAD_NEW_MASTER_KEY")
	if newKey == "" {
		to, err = vault.PrepareNext(config.DataDir)
	}
	if err == nil {
		values, err = maintenance.RotateKey(ctx, db, from, to)
	}
	if err == nil {
		_, err = vault.Open(ctx, db, config.DataDir, newKey)
	}
	return values, err
}

// WithOperators gives a command the operators of a host's database.
func WithOperators(ctx context.Context, config Config, work func(*operator.Store) error) error {
	return withDatabase(ctx, &config, false, func(db *postgres.DB) error { return work(operator.NewStore(db, "")) })
}
