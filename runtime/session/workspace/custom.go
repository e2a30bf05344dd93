package workspace

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// unalias spells a path through the workspace root or the data directory, if it reaches one of them
// by another name. A bind mount or a file system that ignores case gives a folder several names.
func (f *Folders) unalias(path string) string {
	for _, known := range []string{f.paths.Root, f.paths.Data} {
		if within(path, known) {
			return path
		}
		want, err := os.Stat(known)
		for dir := path; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if info, err := os.Stat(dir); err == nil && os.SameFile(info, want) {
				return known + strings.TrimPrefix(path, dir)
			}
		}
	}
	return path
}

// holdsHost reports whether a folder is, or contains, the workspace root or a folder of the host's own.
func (f *Folders) holdsHost(path string) bool {
	return within(f.paths.Data, path) || within(f.paths.Root, path) || slices.ContainsFunc(f.linked, func(dir string) bool { return within(dir, path) })
}

// partOfHost reports whether a folder is among the host's own files. A workspace root inside those does not count.
func (f *Folders) partOfHost(path string) bool {
	return slices.ContainsFunc(append([]string{f.paths.Data}, f.linked...), func(dir string) bool {
		return within(path, dir) && (!within(path, f.paths.Root) || within(dir, f.paths.Root))
	})
}

// topName returns, in lower case, the name of the workspace root's subfolder that a path lies in, or "".
func (f *Folders) topName(path string) string {
	if !within(path, f.paths.Root) {
		return ""
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(path[len(f.paths.Root):], "/"), "/")
	return strings.ToLower(name)
}

// folderUser is a chat that has a custom workspace.
type folderUser struct {
	Operator string `db:"operator"`
	Workdir  string `db:"workdir"`
}

func (u folderUser) private() bool { return u.Operator != "" }

// rules decide which folders one chat may have as its workspace.
type rules struct {
	*Folders
	owner session.Owner
	// others leaves out the other web chats of the owner's operator, since one person reads all of those.
	others []folderUser
	// connections holds the top names under which a connection keeps, or will keep, default workspaces.
	connections []string
}

// rulesFor returns rules that can judge the given paths.
func (f *Folders) rulesFor(ctx context.Context, q sqlx.QueryerContext, owner session.Owner, paths ...string) (rules, error) {
	r := rules{Folders: f, owner: owner}
	err := sqlx.SelectContext(ctx, q, &r.others, `
		SELECT DISTINCT operator, workdir FROM chats WHERE workdir <> '' AND id <> $1 AND (operator = '' OR operator <> $2)`, owner.ChatID, owner.Operator)
	var names pq.StringArray
	for _, path := range paths {
		if name := f.topName(f.unalias(path)); name != "" {
			names = append(names, postgres.Text(name))
		}
	}
	if err == nil && len(names) > 0 {
		// A deleted connection's chats keep their folders until they are erased.
		err = sqlx.SelectContext(ctx, q, &r.connections, `
			SELECT DISTINCT name FROM unnest($1::text[]) AS given (name)
			WHERE given.name IN (SELECT lower(id) FROM connections) OR EXISTS (SELECT FROM chats WHERE lower(connection) = given.name)`, names)
	}
	return r, err
}

// closed refuses the host's own folders, the folders of default workspaces, and everything inside either.
func (r rules) closed(path string) error {
	if !within(path, r.paths.Allowed) {
		return invalidPath("%s is outside the allowed root, %s", path, r.paths.Allowed)
	}
	path = r.unalias(path)
	switch top := r.topName(path); {
	case r.partOfHost(path) || strings.HasPrefix(top, "."):
		return invalidPath("that folder is part of the host's own files")
	case top == webRoots || slices.Contains(r.connections, top):
		return invalidPath("the folder %q of the workspace root is kept for chats' default workspaces", top)
	}
	return nil
}

// tooWide refuses a folder that contains the host's own files or the operator's home.
func (r rules) tooWide(path string) error {
	if r.holdsHost(r.unalias(path)) {
		return invalidPath("a workspace cannot be or hold the data directory or the workspace root")
	} else if r.paths.Home != "" && within(r.paths.Home, path) {
		return invalidPath("a workspace cannot be or hold the folder of --operator-home, which is only for an admin in Admin mode")
	}
	return nil
}

func inUse(message string) error {
	return fault.New(fault.Conflict, "in_use", "%s", message).At("path")
}

// keep says why the chat cannot go on using a folder. Of two nested folders it refuses the outer, which exposes the inner.
func (r rules) keep(path string) error {
	if err := r.closed(path); err != nil {
		return err
	} else if err := r.tooWide(path); err != nil {
		return err
	}
	for _, other := range r.others {
		if other.Workdir == path && (other.private() || !r.owner.OnPlatform()) {
			return inUse("another chat has that folder, and an operator's private chat shares its folder with nobody else")
		} else if other.Workdir != path && within(other.Workdir, path) && r.usable(other.Workdir) {
			return inUse("that folder holds another chat's workspace")
		}
	}
	return nil
}

// usable reports whether another chat's saved folder can be in use. One that is refused anyway must not block others.
func (r rules) usable(workdir string) bool {
	return r.closed(workdir) == nil && r.tooWide(workdir) == nil
}

// taken refuses a folder that is, or lies in, another chat's custom workspace. With share, it can be another conversation's.
func (r rules) taken(path string, share bool) error {
	for _, other := range r.others {
		switch {
		case !within(path, other.Workdir) || !r.usable(other.Workdir):
		case other.Workdir != path:
			return inUse("that folder lies inside another chat's workspace")
		case other.private() || !r.owner.OnPlatform():
			return inUse("another chat has that folder, and an operator's private chat shares its folder with nobody else")
		case !share:
			return inUse("another conversation has that folder; to give both the same files, instructions and memory, an admin turns on sharing in this conversation's controls")
		}
	}
	return nil
}

// choose says why the chat cannot be given a folder.
func (r rules) choose(path string, share bool) error {
	if err := r.keep(path); err != nil {
		return err
	}
	return r.taken(path, share)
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
	} else if !utf8.ValidString(real) {
		return "", invalidPath("the folder's name is not UTF-8; rename it")
	}
	// Chats' folders are compared by name, and some file systems open a folder under any case of its name.
	for dir := real; dir != f.paths.Allowed; dir = filepath.Dir(dir) {
		entries, err := os.ReadDir(filepath.Dir(dir))
		if err == nil && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == filepath.Base(dir) }) {
			return "", invalidPath("spell %q exactly as its folder lists it", filepath.Base(dir))
		}
	}
	return real, nil
}

// Check returns the real path of a folder, or a fault if it cannot become the chat's workspace. With share, it may
// be another conversation's. In a transaction, it keeps other chats from choosing a folder until the commit.
func (f *Folders) Check(ctx context.Context, q sqlx.ExtContext, owner session.Owner, path string, share bool) (string, error) {
	real, err := f.resolve(path)
	if err != nil {
		return "", err
	}
	if tx, isTx := q.(*sqlx.Tx); isTx {
		if err := postgres.Lock(ctx, tx, "workdirs", ""); err != nil {
			return "", err
		}
	}
	rules, err := f.rulesFor(ctx, q, owner, real)
	if err == nil {
		err = rules.choose(real, share)
	}
	if err != nil {
		return "", err
	}
	root, err := f.openBelow(f.paths.Allowed, real, false)
	if err != nil {
		return "", err
	}
	return real, root.Close()
}

// Listing is the subfolders of a folder inside the allowed root.
type Listing struct {
	Path string `json:"path"`
	// Parent is empty at the allowed root.
	Parent    string   `json:"parent"`
	Folders   []string `json:"folders"`
	Truncated bool     `json:"truncated"`
	// Refusal says why Path itself cannot be chosen.
	Refusal string `json:"refusal,omitempty"`
}

// List returns the subfolders of a folder inside the allowed root, without those that belong to the host or to
// chats other than the owner. An empty path means the root itself.
func (f *Folders) List(ctx context.Context, owner session.Owner, path string) (list Listing, err error) {
	if list.Path = f.paths.Allowed; path != "" {
		if list.Path, err = f.resolve(path); err != nil {
			return Listing{}, err
		}
	}
	children, readErr := f.subfolders(list.Path)
	rules, err := f.rulesFor(ctx, f.db, owner, append(slices.Clip(children), list.Path)...)
	if err != nil {
		return Listing{}, err
	}
	if err := cmp.Or(rules.closed(list.Path), rules.taken(list.Path, false), readErr); err != nil {
		return Listing{}, err
	}
	if list.Folders = []string{}; list.Path != f.paths.Allowed {
		list.Parent = filepath.Dir(list.Path)
	}
	if err := rules.keep(list.Path); err != nil {
		list.Refusal = err.Error()
	}
	for _, child := range children {
		if rules.closed(child) != nil || f.holdsHost(f.unalias(child)) || rules.taken(child, false) != nil {
			continue
		}
		if list.Truncated = len(list.Folders) == maxListed; list.Truncated {
			break
		}
		list.Folders = append(list.Folders, child)
	}
	return list, nil
}

func (f *Folders) subfolders(path string) (children []string, err error) {
	root, err := f.openBelow(f.paths.Allowed, path, false)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return nil, invalidPath("the host may not read %s", path)
	}
	for _, entry := range entries {
		if entry.IsDir() && utf8.ValidString(entry.Name()) {
			children = append(children, filepath.Join(path, entry.Name()))
		}
	}
	return children, nil
}
