package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
)

// notBackedUp matches what a host keeps in its data directory and a backup has no need to copy: the database's own
// files, keys, caches, and the state of running processes. A backup names whatever else it leaves out.
var notBackedUp = []string{"postgres", "postgres-binaries", "cache", "master.key*", vault.RetiredDir, "*.lock", "update.json", "*-asked-by"}

// BackupOptions are the choices of a backup.
type BackupOptions struct {
	// WithKey puts the master key into the archive, so that anyone who has the archive can open it.
	WithKey bool
	// KeyFile, if set, is where the master key is exported, even if it has been before.
	KeyFile           string
	WithoutWorkspaces bool
}

// Backup writes an archive to a new file, which appears under its name only once it is complete and synced.
// It returns sentences for the operator.
func Backup(ctx context.Context, config Config, path string, options BackupOptions) (notes []string, err error) {
	if _, err := os.Lstat(path); err == nil {
		return nil, fmt.Errorf("%s exists, and a backup never replaces a file; choose another name", path)
	} else if options.KeyFile == path {
		return nil, errors.New("--key-file names the archive; give the key a file of its own")
	}
	givenRoot := config.WorkspaceRoot
	err = withDatabase(ctx, &config, false, func(db *postgres.DB) error {
		key, err := currentKey(ctx, db, config)
		if err != nil {
			return err
		}
		folders := maintenance.Folders{Plugins: config.pluginPath()}
		if !options.WithoutWorkspaces {
			if folders.Workspaces, err = findWorkspaces(ctx, db, config, givenRoot); err != nil {
				return err
			}
		}
		for _, written := range []string{path, options.KeyFile} {
			if written != "" && folders.Workspaces != "" && inside(written, folders.Workspaces) {
				return fmt.Errorf("%s is among the workspaces, where the agent could read it; choose another folder", written)
			}
		}
		var unknown []string
		folders.Private, unknown = sortDataDir(config.DataDir, folders)

		draft, err := os.CreateTemp(filepath.Dir(path), ".bulkhead-backup-")
		if err != nil {
			return err
		}
		defer os.Remove(draft.Name())
		skipped, err := maintenance.Backup(ctx, db, draft, key, options.WithKey, folders)
		if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
			return err
		}
		keyNote, err := exportKey(config, key, path, options)
		if err != nil {
			return fmt.Errorf("writing the master key: %w", err)
		}
		contents := "It holds the database, the plugin folder, and the workspaces in " + folders.Workspaces + "."
		if options.WithoutWorkspaces {
			contents = "It holds the database and the plugin folder, and no workspace, instructions or memory."
		}
		notes = slices.Concat([]string{contents, "Left out: one-time codes, flags and environment variables."},
			maintenance.Note("Left out of "+config.DataDir+", because a host does not use them", unknown), skipped, []string{keyNote})
		return os.Rename(draft.Name(), path)
	})
	return notes, err
}

// findWorkspaces returns the real path of the workspace root: the one given, or else the one that a host last started with.
func findWorkspaces(ctx context.Context, db *postgres.DB, config Config, given string) (string, error) {
	recorded, err := maintenance.WorkspaceRoot(ctx, db)
	if err != nil {
		return "", err
	}
	root, err := realPath(cmp.Or(given, recorded, config.WorkspaceRoot))
	if err != nil {
		return "", fmt.Errorf("the workspaces cannot be found (%w), so the backup would be incomplete; "+
			"take it on a host's machine with that host's --data, name them with --workspace-root, or pass --without-workspaces", err)
	}
	return root, nil
}

func realPath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

// inside reports whether a file, which need not exist, would be in a folder or below it.
func inside(file, folder string) bool {
	dir, _ := realPath(filepath.Dir(file)) // Nothing can be written to a folder that is missing.
	folder, _ = realPath(folder)
	return folder != "" && strings.HasPrefix(dir+"/", folder+"/")
}

// sortDataDir returns the paths that must not get into a backup even if the workspace root holds them, and the names that a backup does not know.
func sortDataDir(dir string, folders maintenance.Folders) (private, unknown []string) {
	entries, _ := os.ReadDir(dir) // With a server and a key in the environment, there need be no data directory.
	real, _ := realPath(dir)
	private = []string{real}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if slices.ContainsFunc(notBackedUp, func(pattern string) bool {
			matches, _ := filepath.Match(pattern, entry.Name())
			return matches
		}) {
			private = append(private, path)
		} else if real, _ := realPath(path); real != folders.Workspaces && path != folders.Plugins && (folders.Workspaces != "" || entry.Name() != "workspaces") {
			unknown = append(unknown, entry.Name())
		}
	}
	return private, unknown
}

// exportKey writes the key out if its only copy may be on the host's disk, and returns what the operator must know of it.
func exportKey(config Config, key *vault.Vault, archive string, options BackupOptions) (note string, err error) {
	beside, file := filepath.Join(filepath.Dir(archive), key.ExportName()), options.KeyFile
	if file == "" && !options.WithKey && config.MasterKey == "" && !key.Exported(config.DataDir) {
		file = beside
	}
	if file != "" {
		if err := key.Export(file); err != nil {
			return "", err
		}
		// A copy in the data directory would be lost with the original.
		if config.MasterKey == "" && !inside(file, config.DataDir) {
			err = key.NoteExported(config.DataDir)
		}
	}
	note = "It is sealed, and cannot be restored without the master key " + key.ID() + "."
	if options.WithKey {
		note = "It holds the master key, so whoever has it can read every message and secret."
	}
	if file != "" {
		note += " That key was written to " + file + ". Move this file off the machine, and keep it apart from the backups: whoever has both can read everything."
	} else if _, statErr := os.Stat(beside); statErr == nil {
		note += " That key still lies beside it, in " + beside + "; move it somewhere else."
	} else if !options.WithKey {
		note += " If you have no copy of that key off this machine, write one with --key-file."
	}
	return note, err
}
