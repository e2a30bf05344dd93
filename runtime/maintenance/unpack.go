package maintenance

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

// readEntries calls visit for each entry of an archive's tar file. It accepts only what a packer writes: each entry is a
// new name in a folder that came just before it. So no path can leave its folder, or pass through a symlink.
func readEntries(from io.Reader, visit func(*tar.Header, io.Reader) error) error {
	type folder struct{ name, lastChild string }
	open, entries := []folder{{name: "."}}, tar.NewReader(from)
	for {
		entry, err := entries.Next()
		if err == io.EOF { //nolint:errorlint // Only a clean io.EOF will do.
			return nil
		} else if err != nil {
			return errDamaged
		}
		dir, base := path.Dir(entry.Name), path.Base(entry.Name)
		for len(open) > 0 && open[len(open)-1].name != dir {
			open = open[:len(open)-1]
		}
		isDir := entry.Typeflag == tar.TypeDir
		if len(open) == 0 || base <= open[len(open)-1].lastChild || entry.Name != path.Clean(entry.Name) || len(entry.Name) > maxPath ||
			!isDir && entry.Typeflag != tar.TypeReg && entry.Typeflag != tar.TypeSymlink ||
			dir == "." && (!isDir || !slices.Contains([]string{notesFolder, pluginsFolder, workspacesFolder}, base)) {
			return fmt.Errorf("the archive has an entry that no backup writes, %.200q, and is not restored", entry.Name)
		}
		if open[len(open)-1].lastChild = base; isDir {
			open = append(open, folder{name: entry.Name})
		}
		if err := visit(entry, entries); err != nil {
			return err
		}
	}
}

// destination is one of a host's folders, as a restore fills it.
//
// Its units, which are workspaces or plugins, arrive whole or not at all: they are written to the staging folder, and
// then renamed. A unit that is there already is newer than the backup, or another host's, and is left as it is.
type destination struct {
	dir string
	// unitDepth is the number of names in a unit's path.
	unitDepth    int
	root, staged *os.Root
	// arrived lists what is staged down to the units, and kept the units that were there.
	arrived, kept []string
}

// unpackFolders restores an archive's files. own gives a workspace's file to the shell's account.
func unpackFolders(ctx context.Context, a *Archive, folders Folders, own func(*os.File) error) (notes []string, err error) {
	destinations := map[string]*destination{
		notesFolder: {dir: folders.Notes, unitDepth: 1}, pluginsFolder: {dir: folders.Plugins, unitDepth: 1}, workspacesFolder: {dir: folders.Workspaces, unitDepth: 2},
	}
	for _, d := range destinations {
		defer d.close()
	}
	rest, err := a.readRows(func(string, string) error { return ctx.Err() })
	if err != nil {
		return nil, err
	}
	if err := readEntries(rest, func(entry *tar.Header, content io.Reader) error {
		top, name, inside := strings.Cut(entry.Name, "/")
		if !inside || ctx.Err() != nil {
			return ctx.Err()
		}
		// A name that begins with a dot is the host's own, such as the trash of Drive syncs.
		if top != workspacesFolder || name[0] == '.' || !strings.Contains(name, "/") {
			return destinations[top].add(name, entry, content, func(*os.File) error { return nil })
		}
		return destinations[top].add(name, entry, content, own)
	}); err != nil {
		return nil, err
	}
	for _, top := range []string{workspacesFolder, pluginsFolder, notesFolder} {
		d := destinations[top]
		if err := d.commit(); err != nil {
			return nil, err
		}
		notes = append(notes, Note("These were in "+d.dir+" already, and are left as they are", d.kept)...)
	}
	if len(destinations[notesFolder].arrived) > 0 {
		notes = append(notes, "The instructions and memory of work folders outside the workspace root are in "+folders.Notes+", by chat id. Copy back those that were lost.")
	}
	return notes, nil
}

func (d *destination) open() (err error) {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return err
	}
	if d.root, err = os.OpenRoot(d.dir); err != nil {
		return err
	}
	if err := errors.Join(d.root.RemoveAll(staging), d.root.Mkdir(staging, 0o700)); err != nil {
		return err
	}
	d.staged, err = d.root.OpenRoot(staging)
	return err
}

func (d *destination) close() {
	if d.staged != nil {
		d.staged.Close()
	}
	if d.root != nil {
		_ = d.root.RemoveAll(staging) // What is left only wastes disk space.
		d.root.Close()
	}
}

func (d *destination) add(name string, entry *tar.Header, content io.Reader, own func(*os.File) error) error {
	if d.root == nil {
		if err := d.open(); err != nil {
			return err
		}
	}
	if len(d.kept) > 0 && strings.HasPrefix(name, d.kept[len(d.kept)-1]+"/") {
		return nil
	}
	if depth := strings.Count(name, "/") + 1; depth <= d.unitDepth {
		if existing, err := d.root.Lstat(name); err != nil {
			d.arrived = append(d.arrived, name)
		} else if depth == d.unitDepth || !existing.IsDir() || entry.Typeflag != tar.TypeDir {
			d.kept = append(d.kept, name)
			return nil
		}
	}
	if err := writeEntry(d.staged, name, entry, content, own); err != nil {
		return fmt.Errorf("writing %q in %s: %w", name, d.dir, err)
	}
	return nil
}

func writeEntry(root *os.Root, name string, entry *tar.Header, content io.Reader, own func(*os.File) error) error {
	mode := fs.FileMode(entry.Mode).Perm()
	switch entry.Typeflag {
	case tar.TypeSymlink:
		return root.Symlink(entry.Linkname, name)
	case tar.TypeDir:
		if err := root.Mkdir(name, 0o700); err != nil {
			return err
		}
		dir, err := root.Open(name)
		if err != nil {
			return err
		}
		return errors.Join(dir.Chmod(mode|0o700), own(dir), dir.Close())
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), own(file), file.Sync(), file.Close(), root.Chtimes(name, time.Time{}, entry.ModTime))
}

// commit moves the staged units into place. Those in a folder that is new come with that folder.
func (d *destination) commit() error {
	moved := ""
	for _, name := range d.arrived {
		if strings.HasPrefix(name, moved+"/") {
			continue
		} else if err := d.root.Rename(path.Join(staging, name), name); err != nil {
			return err
		}
		moved = name
	}
	return nil
}
