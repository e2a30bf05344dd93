package drive

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"
)

// fileVersion identifies a file's content by size and time. The zero value means that there is no file.
type fileVersion struct {
	Exists         bool
	Size, Modified int64
}

func versionOf(info fs.FileInfo) fileVersion {
	return fileVersion{Exists: true, Size: info.Size(), Modified: info.ModTime().UnixNano()}
}

// tree is the workspace or the mirror, as one scan found it.
type tree struct {
	root *os.Root
	// own sets the owner of each new file and folder. It may be nil.
	own   func(*os.File) error
	files map[string]fileVersion
	// unsyncable holds symlinks, special files, and unreadable or unportable names. Nothing at or below them is synced.
	unsyncable map[string]bool
	excluded   []string
	bytes      int64
}

func (t *tree) scan(ctx context.Context, r rules) error {
	t.files, t.unsyncable, t.excluded, t.bytes = map[string]fileVersion{}, map[string]bool{}, nil, 0
	return t.walk(ctx, r, ".")
}

func (t *tree) walk(ctx context.Context, r rules, at string) error {
	dir, err := t.root.OpenFile(at, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(0)
	dir.Close()
	if err != nil {
		return err
	}
	for _, name := range names {
		name = path.Join(at, name)
		if r.excluded.MatchString(name) {
			t.excluded = append(t.excluded, name)
			continue
		}
		switch info, err := t.root.Lstat(name); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil || !portable(name):
			t.unsyncable[name] = true
		case info.Mode().IsRegular():
			t.files[name], t.bytes = versionOf(info), t.bytes+info.Size()
		case !info.IsDir() || t.walk(ctx, r, name) != nil:
			t.unsyncable[name] = true
		}
	}
	return ctx.Err()
}

// portable reports whether a name comes through rclone unchanged.
func portable(name string) bool {
	return len(name) <= 2048 && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

func (t *tree) isUnsyncable(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if t.unsyncable[name] {
			return true
		}
	}
	return false
}

// openRegular opens a regular file. It does not block if the file was replaced by a named pipe.
func openRegular(root *os.Root, name string) (*os.File, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, fs.ErrInvalid
	}
	return file, nil
}

func (t *tree) digest(name string) (string, error) {
	file, err := openRegular(t.root, name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.CopyN(hash, file, t.files[name].Size)
	return string(hash.Sum(nil)), err
}

var errChanged = errors.New("the file changed during the pass")

// checkUnchanged fails if the file has changed since the scan.
func (t *tree) checkUnchanged(name string) error {
	var now fileVersion
	if info, err := t.root.Lstat(name); err == nil {
		now = versionOf(info)
	}
	if now != t.files[name] {
		return errChanged
	}
	return nil
}

// remove deletes a file, and any folders that this leaves empty.
func (t *tree) remove(name string) error {
	if err := t.checkUnchanged(name); err != nil {
		return err
	}
	if err := t.root.Remove(name); err != nil {
		return err
	}
	delete(t.files, name)
	for dir := path.Dir(name); dir != "." && t.root.Remove(dir) == nil; {
		dir = path.Dir(dir)
	}
	return nil
}

// copyFrom copies a file of the other tree to a name in this one, atomically.
func (t *tree) copyFrom(from *tree, source, name string) error {
	in, err := openRegular(from.root, source)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := t.makeDirs(path.Dir(name)); err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if old, err := t.root.Lstat(name); err == nil {
		mode = old.Mode().Perm()
	}
	temp := path.Join(path.Dir(name), rand.Text()+partialSuffix)
	out, err := t.root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer t.root.Remove(temp) //nolint:errcheck // Once renamed, it is gone.
	defer out.Close()
	version := from.files[source]
	_, err = io.CopyN(out, in, version.Size)
	if err := errors.Join(err, t.setOwner(out), t.root.Chtimes(temp, time.Time{}, time.Unix(0, version.Modified))); err != nil {
		return err
	}
	info, err := out.Stat()
	if err := errors.Join(err, out.Sync(), from.checkUnchanged(source), t.checkUnchanged(name)); err != nil {
		return err
	}
	if err := t.root.Rename(temp, name); err != nil {
		return err
	}
	t.files[name] = versionOf(info)
	return nil
}

func (t *tree) makeDirs(name string) error {
	if _, err := t.root.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := errors.Join(t.makeDirs(path.Dir(name)), t.root.Mkdir(name, 0o755)); err != nil {
		return err
	}
	dir, err := t.root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return t.setOwner(dir)
}

func (t *tree) setOwner(file *os.File) error {
	if t.own == nil {
		return nil
	}
	return t.own(file)
}
