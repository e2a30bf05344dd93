package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// workspaceMount is where a shell sees its workspace. The file tools accept paths under it too.
const workspaceMount = "/workspace"

// codeNoFile is the code of the fault for a file that does not exist.
const codeNoFile = "file_not_found"

func relativePath(name string) (string, error) {
	if name = path.Clean(cmp.Or(name, ".")); within(name, workspaceMount) {
		name = path.Clean("." + strings.TrimPrefix(name, workspaceMount))
	}
	if !fs.ValidPath(name) {
		return "", invalidPath("the path must be inside the workspace, such as notes/today.md")
	}
	return name, nil
}

// fileFault turns a file system error into a fault that does not show the host's own paths.
func fileFault(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fault.New(fault.NotFound, codeNoFile, "there is no %q in the workspace", name).At("path")
	} else if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	} else if inner, ok := errors.AsType[*os.LinkError](err); ok {
		err = inner.Err
	}
	return invalidPath("%q cannot be used: %v", name, err)
}

func openDir(root *os.Root, name string) (*os.File, error) {
	return root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NONBLOCK, 0)
}

// Read returns up to limit bytes of a regular file from an offset, and the file's whole size.
func Read(root *os.Root, name string, offset, limit int64) (data []byte, size int64, err error) {
	file, size, err := Open(root, name)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	if data, err = io.ReadAll(io.NewSectionReader(file, offset, limit)); err != nil {
		return nil, 0, fileFault(name, err)
	}
	return data, size, nil
}

// Open opens a regular file for reading.
func Open(root *os.Root, name string) (file *os.File, size int64, err error) {
	if name, err = relativePath(name); err != nil {
		return nil, 0, err
	}
	// Without O_NONBLOCK, opening a named pipe would block forever.
	if file, err = root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0); err != nil {
		return nil, 0, fileFault(name, err)
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, 0, invalidPath("%q is not a regular file", name)
	}
	return file, info.Size(), nil
}

// Write replaces a text file atomically, and creates its parent folders. It refuses to go beyond the limits of
// space, and to leave a note that no turn could use.
func (f *Folders) Write(ctx context.Context, root *os.Root, name, text string) (err error) {
	if name, err = relativePath(name); err != nil {
		return err
	}
	if name == InstructionsFile || name == MemoryFile {
		if err := checkNote(name, text); err != nil {
			return err
		}
	}
	if err := f.Reserve(ctx, root, growth(root, name, int64(len(text)))); err != nil {
		return err
	}
	return f.replace(root, name, text)
}

// CopyIn is Write for a file from outside, of any kind. Such a file may not become a note, since every turn obeys those.
func (f *Folders) CopyIn(ctx context.Context, root *os.Root, name string, content io.Reader, size int64) (err error) {
	if name, err = relativePath(name); err != nil {
		return err
	} else if err := RefuseNote(name); err != nil {
		return err
	} else if err := f.Reserve(ctx, root, growth(root, name, size)); err != nil {
		return err
	}
	return f.replaceFrom(root, name, content)
}

// RefuseNote refuses a note's name in any folder and letter case, since a link or the file system can make that the note itself.
func RefuseNote(name string) error {
	for _, note := range []string{InstructionsFile, MemoryFile} {
		if strings.EqualFold(path.Base(path.Clean(name)), note) {
			return invalidPath("a file that someone sent cannot be saved as %s, which every turn follows; choose another name", note)
		}
	}
	return nil
}

// growth returns how many bytes a workspace gains when a file is given the size.
func growth(root *os.Root, name string, size int64) int64 {
	bytes := Footprint(size)
	if before, err := root.Lstat(name); err == nil {
		return bytes - footprintOf(before)
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if _, err := root.Lstat(dir); err == nil {
			break
		}
		bytes += blockSize
	}
	return bytes
}

func (f *Folders) replace(root *os.Root, name, text string) error {
	return f.replaceFrom(root, name, strings.NewReader(text))
}

func (f *Folders) replaceFrom(root *os.Root, name string, content io.Reader) (err error) {
	dir := "."
	for part := range strings.SplitSeq(path.Dir(name), "/") {
		if dir = path.Join(dir, part); root.Mkdir(dir, 0o755) == nil {
			err = errors.Join(err, f.chownDir(root, dir))
		}
	}
	mode := fs.FileMode(0o644)
	if before, err := root.Lstat(name); err == nil && before.Mode().IsRegular() {
		mode = before.Mode().Perm()
	}
	temporary := path.Join(dir, ".write-"+rand.Text())
	file, fileErr := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if fileErr != nil {
		return fileFault(name, fileErr)
	}
	defer root.Remove(temporary) //nolint:errcheck // After the rename it is gone.
	_, fileErr = io.Copy(file, content)
	// A failure of the content's source is not the path's fault.
	if _, onDisk := errors.AsType[*fs.PathError](fileErr); fileErr != nil && !onDisk {
		file.Close()
		return fileErr
	}
	if err = errors.Join(err, fileErr, f.Chown(file), file.Sync(), file.Close()); err == nil {
		err = root.Rename(temporary, name)
	}
	if err != nil {
		return fileFault(name, err)
	}
	return nil
}

// maxHashed is the most bytes of a file that Describe reads.
const maxHashed = 4 << 20

// Describe says in words what is at a path. The words change whenever the file does, and quote none of it.
func Describe(root *os.Root, name string) (string, error) {
	name, err := relativePath(name)
	if err != nil {
		return "", err
	}
	info, err := root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "does not exist", nil
	case err != nil:
		return "", fileFault(name, err)
	case info.IsDir():
		return "", invalidPath("%q is a folder", name)
	case !info.Mode().IsRegular():
		return "is a link or a special file", nil
	}
	if info.Size() <= maxHashed {
		if data, _, err := Read(root, name, 0, maxHashed); err == nil {
			return "has " + Summarize(string(data)), nil
		}
	}
	return fmt.Sprintf("has %d bytes, written at %s", info.Size(), info.ModTime().UTC().Format(time.RFC3339Nano)), nil
}

// Summarize gives a text's length and a checksum, for an approval's card.
func Summarize(text string) string {
	lines, unit := strings.Count(strings.TrimSuffix(text, "\n"), "\n")+1, "lines"
	if text == "" {
		return "no text"
	} else if lines == 1 {
		unit = "line"
	}
	return fmt.Sprintf("%d %s (%d bytes, checksum %.6x)", lines, unit, len(text), sha256.Sum256([]byte(text)))
}

// File is an entry of a folder.
type File struct {
	Name string `json:"name"`
	// Type is file, folder or other.
	Type string `json:"type"`
	Size int64  `json:"size"`
}

// Files is a folder's entries, by name.
type Files struct {
	Files     []File `json:"files"`
	Truncated bool   `json:"truncated"`
}

// ReadDir lists a folder of a workspace.
func ReadDir(root *os.Root, name string) (list Files, err error) {
	if name, err = relativePath(name); err != nil {
		return list, err
	}
	dir, err := openDir(root, name)
	if err != nil {
		return list, fileFault(name, err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(maxListed + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return list, fileFault(name, err)
	}
	slices.Sort(names)
	list.Files, list.Truncated = []File{}, len(names) > maxListed
	for _, child := range names[:min(len(names), maxListed)] {
		file := File{Name: child, Type: "other"}
		if info, err := root.Lstat(path.Join(name, child)); err == nil && info.IsDir() {
			file.Type = "folder"
		} else if err == nil && info.Mode().IsRegular() {
			file.Type, file.Size = "file", info.Size()
		}
		list.Files = append(list.Files, file)
	}
	return list, nil
}
