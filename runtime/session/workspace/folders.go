// Package workspace gives each chat a folder, a sandboxed shell in that folder, and the shell's network access.
//
// A shell command can create a symlink at any moment, so a path that was checked earlier is never trusted.
// Folders.Open opens a workspace one path component at a time, without following symlinks, and files are reached
// only through the os.Root that it returns. Start with folders.go. shell.go runs commands, and network.go routes
// their connections, directly or through the chat's VPN.
package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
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
	paths Paths
	shell *shell.Shell
}

// NewFolders creates the workspace root and the plugins folder if they are missing, and resolves symlinks in the paths.
func NewFolders(paths Paths, sh *shell.Shell) (*Folders, error) {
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
	f := &Folders{paths: paths, shell: sh}
	if paths.Home != "" && f.exposesHost(paths.Home) {
		return nil, errors.New("--operator-home must not hold the data directory or the workspace root; move those with --data and --workspace-root")
	}
	return f, nil
}

func within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// exposesHost reports whether a folder would expose the host's own files, or all workspaces at once.
func (f *Folders) exposesHost(path string) bool {
	inWorkspaces := within(path, f.paths.Root) && !within(f.paths.Data, f.paths.Root)
	return within(f.paths.Data, path) || within(path, f.paths.Data) && !inWorkspaces ||
		within(f.paths.Root, path) || within(path, filepath.Join(f.paths.Root, syncState))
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

// resolve returns the real path of a folder inside the allowed root. Its errors do not reveal what exists outside that.
func (f *Folders) resolve(path string) (string, error) {
	if path = strings.TrimSpace(path); !filepath.IsAbs(path) {
		return "", invalidPath("the path must be absolute, and inside %s", f.paths.Allowed)
	} else if strings.Contains(path+"/", "/../") {
		return "", invalidPath(`the path must not hold ".."`)
	}
	real, err := filepath.EvalSymlinks(path)
	if err != nil && within(filepath.Clean(path), f.paths.Allowed) {
		return "", invalidPath("there is no folder %s; make it first", path)
	} else if err != nil || !within(real, f.paths.Allowed) {
		return "", invalidPath("the path leads outside the allowed root, %s; --allowed-root sets that", f.paths.Allowed)
	}
	return real, nil
}

// Check returns the real path of a folder, or a fault if the folder cannot be a workspace.
func (f *Folders) Check(path string) (string, error) {
	real, err := f.resolve(path)
	if err != nil {
		return "", err
	}
	root, err := f.Open(session.Owner{}, real)
	if err != nil {
		return "", err
	}
	return real, root.Close()
}

// Open opens a chat's workspace: workdir if that is set, or else the default one, which it creates if need be.
func (f *Folders) Open(owner session.Owner, workdir string) (*os.Root, error) {
	if workdir == "" {
		return f.openBelow(f.paths.Root, f.Default(owner), true)
	} else if !within(workdir, f.paths.Allowed) {
		return nil, invalidPath("the workspace is no longer inside the allowed root; an admin must set or clear it")
	} else if f.exposesHost(workdir) {
		return nil, invalidPath("a workspace cannot hold the data directory or the workspace root, or be part of the host's own files")
	}
	return f.openBelow(f.paths.Allowed, workdir, false)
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
		return nil, invalidPath("%s is missing, is not a folder, or has become a symlink", path)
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

// Listing is the subfolders of a folder inside the allowed root.
type Listing struct {
	Path string `json:"path"`
	// Parent is empty at the allowed root.
	Parent    string   `json:"parent"`
	Folders   []string `json:"folders"`
	Truncated bool     `json:"truncated"`
}

// List returns the subfolders of a folder inside the allowed root. An empty path means the root itself.
func (f *Folders) List(path string) (list Listing, err error) {
	if list.Path = f.paths.Allowed; path != "" {
		if list.Path, err = f.resolve(path); err != nil {
			return list, err
		}
	}
	hidden := func(path string) bool {
		return f.exposesHost(path) && !within(f.paths.Root, path) && (path == f.paths.Data || !within(f.paths.Data, path))
	}
	if hidden(list.Path) {
		return list, invalidPath("that folder is part of the host's own files")
	}
	root, err := f.openBelow(f.paths.Allowed, list.Path, false)
	if err != nil {
		return list, err
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return list, invalidPath("the host may not read %s", list.Path)
	}
	if list.Folders = []string{}; list.Path != f.paths.Allowed {
		list.Parent = filepath.Dir(list.Path)
	}
	for _, entry := range entries {
		if child := filepath.Join(list.Path, entry.Name()); entry.IsDir() && !hidden(child) {
			list.Folders = append(list.Folders, child)
		}
	}
	list.Truncated, list.Folders = len(list.Folders) > maxListed, list.Folders[:min(len(list.Folders), maxListed)]
	return list, nil
}
