package drive

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"
)

// partialSuffix ends the name of a file that is being written.
const partialSuffix = ".bulkhead-part"

// tree is the workspace, or a folder of the state directory.
type tree struct {
	root *os.Root
	// own sets the owner of each new file and folder. It may be nil.
	own func(*os.File) error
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

var errChanged = errors.New("the file changed during the pass")

// inspect hashes a file. Unless secrets is nil, it also looks for keys.
func (t tree) inspect(name string, secrets guards) (file, error) {
	return t.read(name, secrets, io.Discard)
}

// read is inspect, and also writes the content to out.
func (t tree) read(name string, secrets guards, out io.Writer) (file, error) {
	in, err := openRegular(t.root, name)
	if err != nil {
		return file{}, err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return file{}, err
	}
	f, hash, keys := file{stamp: stampOf(info)}, sha256.New(), &keyFinder{name: name, secrets: secrets}
	if secrets != nil {
		out = io.MultiWriter(out, keys)
	}
	if _, err := io.CopyN(io.MultiWriter(out, hash), in, f.Size); err != nil {
		return file{}, err
	}
	if f.Hash = hex.EncodeToString(hash.Sum(nil)); secrets != nil {
		f.Stays = keys.verdict()
	}
	if err := t.checkUnchanged(name, f); err != nil {
		return file{}, err
	}
	return f, nil
}

// checkUnchanged fails unless the name is still the given version of a regular file, or for the zero value is still free.
func (t tree) checkUnchanged(name string, version file) error {
	info, err := t.root.Lstat(name)
	if version.Hash == "" && errors.Is(err, fs.ErrNotExist) || version.Hash != "" && err == nil && info.Mode().IsRegular() && stampOf(info) == version.stamp {
		return nil
	}
	return errChanged
}

func (t tree) remove(name string, version file) error {
	if err := t.checkUnchanged(name, version); err != nil {
		return err
	}
	return t.root.Remove(name)
}

// removeEmpty removes the folders at and below dir that hold no file.
func (t tree) removeEmpty(dir string) {
	var dirs []string
	_ = fs.WalkDir(t.root.FS(), dir, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			dirs = append(dirs, name)
		}
		return nil
	})
	for _, name := range slices.Backward(dirs) {
		_ = t.root.Remove(name + "/") // The slash keeps it from removing a file that has taken the name.
	}
}

// copying holds the conditions of a copy.
type copying struct {
	// want, unless empty, is the hash that the content must have.
	want string
	// secrets, unless nil, refuses content that holds a key.
	secrets guards
	// replaces is the version that the target must have.
	replaces file
	// modified, unless zero, is the copy's time in place of the source's.
	modified int64
}

// copyFrom copies a file of another tree to a name in this one, atomically, and returns the new version.
func (t tree) copyFrom(from tree, source, name string, how copying) (file, error) {
	if err := t.makeDirs(path.Dir(name)); err != nil {
		return file{}, err
	}
	mode := fs.FileMode(0o644)
	if old, err := t.root.Lstat(name); err == nil {
		mode = old.Mode().Perm()
	}
	temp := path.Join(path.Dir(name), rand.Text()+partialSuffix)
	out, err := t.root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return file{}, err
	}
	defer t.root.Remove(temp) //nolint:errcheck // Once renamed, it is gone.
	defer out.Close()
	f, err := from.read(source, how.secrets, out)
	if err != nil {
		return file{}, err
	} else if f.Stays != "" || how.want != "" && f.Hash != how.want {
		return file{}, errChanged
	}
	if err := errors.Join(t.setOwner(out), t.root.Chtimes(temp, time.Time{}, time.Unix(0, cmp.Or(how.modified, f.Modified)))); err != nil {
		return file{}, err
	}
	info, err := out.Stat()
	if err := errors.Join(err, out.Sync(), t.checkUnchanged(name, how.replaces)); err != nil {
		return file{}, err
	}
	f.stamp = stampOf(info)
	return f, t.root.Rename(temp, name)
}

// makeDirs creates a folder and its parents. It refuses a path through a symlink.
func (t tree) makeDirs(name string) error {
	if name == "." {
		return nil
	} else if err := t.makeDirs(path.Dir(name)); err != nil {
		return err
	}
	if info, err := t.root.Lstat(name); err == nil && !info.IsDir() {
		return syscall.ENOTDIR
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := t.root.Mkdir(name, 0o755); err != nil {
		return err
	}
	dir, err := t.root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return t.setOwner(dir)
}

func (t tree) setOwner(file *os.File) error {
	if t.own == nil {
		return nil
	}
	return t.own(file)
}
