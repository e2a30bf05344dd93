package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
)

// RestoreOptions are the choices of a restore.
type RestoreOptions struct {
	// Keys are key files, and folders of keys such as a data directory, among which the archive's key is looked for.
	Keys []string
	// Move lets open work carry on, and releases the host at once. It is refused for a backup of a host
	// that was running, and has no effect unless the backup shows that its host had stopped.
	Move bool
}

// Restored is the outcome of a restore.
type Restored struct {
	maintenance.Review
	// Moved says that the host is not held.
	Moved bool
	// Notes are sentences for the operator.
	Notes []string
}

// Restore loads an archive into an empty database, and leaves the host held. It checks the whole archive and the key before it writes anything.
func Restore(ctx context.Context, config Config, path string, options RestoreOptions) (r Restored, err error) {
	if err := config.completeStorage(); err != nil {
		return r, err
	}
	file, err := os.Open(path)
	if err != nil {
		return r, err
	}
	defer file.Close()
	archive, present, err := openArchive(config, file, options.Keys)
	if err != nil {
		return r, err
	} else if options.Move && archive.Serving {
		return r, errors.New("--move is for a backup of a stopped host, and this one was taken while a host was running; " +
			"stop the host and take another, or restore without --move and then release the host")
	}
	err = withDatabase(ctx, &config, true, func(db *postgres.DB) error {
		return db.WithExclusiveLock(ctx, "restore", func() (err error) {
			r, err = restore(ctx, db, config, archive, present, options.Move && archive.Stopped)
			return err
		})
	})
	if options.Move && !r.Moved {
		r.Notes = append(r.Notes, "--move was not applied: the backup does not show that its host had stopped, because an older version took it or the host was held.")
	}
	return r, err
}

// openArchive also returns the key that the host is set to use, which is nil if it has none yet.
func openArchive(config Config, file *os.File, keyPaths []string) (archive *maintenance.Archive, present *vault.Vault, err error) {
	var keys vault.Keyring
	if config.MasterKey != "" || vault.HasKeyFile(config.DataDir) {
		if present, err = vault.Load(config.DataDir, config.MasterKey, nil); err != nil {
			return nil, nil, err
		}
		keys.Add(present)
	}
	keys.AddFolder(config.DataDir)
	keys.AddFolder(filepath.Dir(file.Name()))
	for _, path := range keyPaths {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			keys.AddFolder(path)
		} else if err := keys.AddFile(path); err != nil {
			return nil, nil, fmt.Errorf("--key: %w", err)
		}
	}
	archive, err = maintenance.OpenArchive(file, &keys)
	if missing, ok := errors.AsType[*vault.MissingKeyError](err); ok {
		if present != nil {
			err = fmt.Errorf("%w (this host's key, %s, is not the one)", err, present.ID())
		}
		err = fmt.Errorf("%w; give --key the file that a backup exported, bulkhead-%s.key, or the data directory of the host that the backup is of, "+
			"or set BULKHEAD_MASTER_KEY", err, missing.ID)
	}
	return archive, present, err
}

func restore(ctx context.Context, db *postgres.DB, config Config, archive *maintenance.Archive, key *vault.Vault, move bool) (r Restored, err error) {
	if _, err := maintenance.RequireEmpty(ctx, db, archive); err != nil {
		return r, err
	}
	if config.DatabaseURL != "" {
		// The files must not go into the data directory of a host that is running on another database.
		release, err := postgres.LockDir(config.DataDir)
		if err != nil {
			return r, err
		}
		defer release()
	}
	if key == nil {
		if key, err = archive.Key, vault.SaveKey(config.DataDir, archive.Key.Key()); err != nil {
			return r, err
		}
	}
	folders := maintenance.Folders{Plugins: config.pluginPath(), Notes: filepath.Join(config.DataDir, "restored-notes")}
	if err := os.MkdirAll(config.WorkspaceRoot, 0o700); err != nil {
		return r, fmt.Errorf("--workspace-root: %w", err)
	} else if folders.Workspaces, err = realPath(config.WorkspaceRoot); err != nil {
		return r, err
	}
	r.Moved = move
	target := maintenance.Target{DB: db, Key: key, Folders: folders, Own: shell.New(shell.Config{}).Chown, Move: move}
	if r.Review, r.Notes, err = maintenance.Restore(ctx, archive, target); err != nil {
		return r, err
	}
	if archive.WorkspaceRoot == "" {
		r.Notes = append(r.Notes, "This backup holds no workspaces, instructions or memory. If you have them, copy them to "+folders.Workspaces+".")
	} else {
		r.Notes = append(r.Notes, "The workspaces are in "+folders.Workspaces+", which must be the host's workspace root.")
	}
	if key.ID() != archive.Key.ID() {
		r.Notes = append(r.Notes, fmt.Sprintf("It was taken under the master key %s, and has been re-encrypted under this host's, %s.", archive.Key.ID(), key.ID()))
	}
	return r, recordFolders(ctx, db, config, key)
}

// recordFolders leaves what a later backup or restore needs: where the workspaces are, and the retired keys.
func recordFolders(ctx context.Context, db *postgres.DB, config Config, key *vault.Vault) error {
	root, err := filepath.Abs(config.WorkspaceRoot)
	if err != nil {
		return err
	} else if root == filepath.Join(config.DataDir, "workspaces") {
		root = ""
	}
	return errors.Join(maintenance.SaveWorkspaceRoot(ctx, db, root), key.KeepRetired(ctx, db, config.DataDir, config.MasterKey == ""))
}
