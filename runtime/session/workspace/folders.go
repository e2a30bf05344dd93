// Package workspace gives each chat a folder, a sandboxed shell in that folder, and the shell's network access.
//
// A shell command can create a symlink at any moment, so a path that was checked earlier is never trusted.
// Folders.Open opens a workspace one path component at a time, without following symlinks, and files are reached
// only through the os.Root that it returns. Start with folders.go. custom.go says which other folders a chat may
// have, and space.go how much it may write. shell.go runs commands, and network.go routes their connections,
// directly or through the chat's VPN.
package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Reserved folders in the workspace root. Neither name is a valid connection id, so they cannot clash with one.
const (
	webRoots  = "_web"
	syncState = ".drive"
)

// maxListed is the most entries in a listing.
const maxListed = 1000

// Paths configures where the folders are.
type Paths struct {
	// Root holds the default workspaces. A custom workspace must be inside Allowed.
	Root, Allowed string
	Data, Plugins string
	// Home, if set, is mounted for an admin in Admin mode.
	Home string
}

// Folders is safe for concurrent use.
type Folders struct {
	db     *postgres.DB
	paths  Paths
	limits Limits
	shell  *shell.Shell
	// linked holds the folders that symlinks in the data directory lead to, such as a database on another disk.
	linked []string
	gauges gauges
}

// NewFolders creates the workspace root and the plugins folder if they are missing, and resolves symlinks in the paths.
func NewFolders(db *postgres.DB, paths Paths, limits Limits, sh *shell.Shell) (*Folders, error) {
	if err := errors.Join(os.MkdirAll(paths.Root, 0o700), os.MkdirAll(paths.Plugins, 0o700)); err != nil {
		return nil, fmt.Errorf("--workspace-root: %w", err)
	}
	for flag, path := range map[string]*string{
		"--workspace-root": &paths.Root, "--allowed-root": &paths.Allowed, "--data": &paths.Data, "--operator-home": &paths.Home,
	} {
		if *path == "" {
			continue
		}
		absolute, err := filepath.Abs(*path)
		if err == nil {
			*path, err = filepath.EvalSymlinks(absolute)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
	}
	f := &Folders{db: db, paths: paths, limits: limits.withDefaults(), shell: sh}
	entries, _ := os.ReadDir(paths.Data) // The host has already written there.
	for _, entry := range entries {
		if real, err := filepath.EvalSymlinks(filepath.Join(paths.Data, entry.Name())); err == nil && !within(real, paths.Data) && real != paths.Root {
			f.linked = append(f.linked, real)
		}
	}
	if home := f.unalias(paths.Home); paths.Home != "" && (f.holdsHost(home) || f.partOfHost(home) || within(home, paths.Root)) {
		return nil, errors.New("--operator-home must neither hold nor lie inside the data directory or the workspace root; choose another folder, or move those with --data and --workspace-root")
	}
	return f, nil
}

func within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Default returns a chat's default workspace.
func (f *Folders) Default(owner session.Owner) string {
	if owner.OnPlatform() {
		return filepath.Join(f.paths.Root, owner.Connection, owner.ChatID)
	}
	return filepath.Join(f.paths.Root, webRoots, owner.ChatID)
}

// SyncState returns the folder for a chat's Drive sync state, which no shell can reach.
func (f *Folders) SyncState(owner session.Owner) string {
	return filepath.Join(f.paths.Root, syncState, owner.ChatID)
}

// SyncStates lists the SyncState of every chat that has one.
func (f *Folders) SyncStates() (dirs []string, err error) {
	entries, err := os.ReadDir(filepath.Join(f.paths.Root, syncState))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(f.paths.Root, syncState, entry.Name()))
		}
	}
	return dirs, err
}

// Erase removes a chat's default workspace and its sync state. A custom workspace is left alone.
func (f *Folders) Erase(owner session.Owner) error {
	root, err := os.OpenRoot(f.paths.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	relative := func(path string) string { return strings.TrimPrefix(path, f.paths.Root+"/") }
	return errors.Join(removeAll(root, relative(f.Default(owner))), removeAll(root, relative(f.SyncState(owner))))
}

// removeAll also removes folders that a command has created read-only, as Go's module cache and many archives do.
func removeAll(root *os.Root, name string) error {
	if err := root.RemoveAll(name); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	// Errors are ignored here, since the second RemoveAll reports whatever is left.
	_ = fs.WalkDir(root.FS(), name, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = root.Chmod(path, 0o700)
		}
		return nil
	})
	return root.RemoveAll(name)
}

func invalidPath(format string, args ...any) error {
	return fault.New(fault.Invalid, "invalid_path", format, args...).At("path")
}

// Open opens a chat's workspace: workdir if that is set, or else the default one, which it creates if need be.
// It checks workdir again, since the host's flags, its connections and other chats' folders may have changed.
func (f *Folders) Open(ctx context.Context, owner session.Owner, workdir string) (*os.Root, error) {
	return f.open(ctx, f.db, owner, workdir)
}

func (f *Folders) open(ctx context.Context, q sqlx.QueryerContext, owner session.Owner, workdir string) (*os.Root, error) {
	if workdir == "" {
		return f.openDefault(ctx, q, owner)
	}
	rules, err := f.rulesFor(ctx, q, owner, workdir)
	if err != nil {
		return nil, err
	}
	var root *os.Root
	if err = rules.keep(workdir); err == nil {
		root, err = f.openBelow(f.paths.Allowed, workdir, false)
	}
	if err != nil {
		return nil, invalidPath("the custom workspace cannot be used: %v. An admin can choose another folder, or clear it, in this chat's controls", err)
	}
	return root, nil
}

// openDefault does not create a workspace whose instructions are expected: an empty folder would hide the loss, and be in the way of the real one.
func (f *Folders) openDefault(ctx context.Context, q sqlx.QueryerContext, owner session.Owner) (*os.Root, error) {
	if root, err := f.openBelow(f.paths.Root, f.Default(owner), false); err == nil {
		return root, nil
	}
	if expected, err := expectsInstructions(ctx, q, owner, ""); err != nil {
		return nil, err
	} else if expected {
		return nil, missingInstructions("its workspace " + f.Default(owner) + " is missing or cannot be opened")
	}
	return f.openBelow(f.paths.Root, f.Default(owner), true)
}

// openBelow opens path, which is inside the trusted folder top, without following any symlink.
func (f *Folders) openBelow(top, path string, create bool) (*os.Root, error) {
	root, err := os.OpenRoot(top)
	components := strings.FieldsFunc(strings.TrimPrefix(path, top), func(r rune) bool { return r == '/' })
	for i := 0; err == nil && i < len(components); i++ {
		parent := root
		created := create && parent.Mkdir(components[i], 0o700) == nil
		root, err = openChild(parent, components[i])
		if parent.Close(); err == nil && created && i == len(components)-1 {
			err = f.chownDir(root, ".")
		}
	}
	if err != nil {
		return nil, invalidPath("%s is missing, is not a folder that the host may read, or has become a symlink", path)
	}
	return root, nil
}

// openChild opens a subfolder, and fails if it is a symlink or was replaced while it was being opened.
func openChild(parent *os.Root, name string) (*os.Root, error) {
	checked, err := parent.Lstat(name)
	if err != nil || !checked.IsDir() {
		return nil, fs.ErrInvalid
	}
	child, err := parent.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	if opened, err := child.Stat("."); err != nil || !os.SameFile(checked, opened) {
		child.Close()
		return nil, fs.ErrInvalid
	}
	return child, nil
}

// Chown gives a file that the host created in a workspace to the account that the shell runs as.
func (f *Folders) Chown(file *os.File) error { return f.shell.Chown(file) }

func (f *Folders) chownDir(root *os.Root, dir string) error {
	file, err := openDir(root, dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return f.Chown(file)
}
