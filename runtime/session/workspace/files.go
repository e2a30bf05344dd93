package workspace

import (
	"cmp"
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

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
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

// Write replaces a file atomically, and creates its parent folders.
func (f *Folders) Write(root *os.Root, name string, data []byte) (err error) {
	if name, err = relativePath(name); err != nil {
		return err
	}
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
	_, fileErr = file.Write(data)
	if err = errors.Join(err, fileErr, f.Chown(file), file.Sync(), file.Close()); err == nil {
		err = root.Rename(temporary, name)
	}
	if err != nil {
		return fileFault(name, err)
	}
	return nil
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

// The notes are the files of a workspace that go into the engine's prompt at each turn.
const (
	InstructionsFile = "INSTRUCTIONS.md"
	MemoryFile       = "MEMORY.md"
	// maxNote is how many bytes of each file go into the prompt.
	maxNote = 32 << 10
)

// Notes are a chat's instructions and memory.
type Notes struct {
	Instructions string `json:"instructions"`
	Memory       string `json:"memory"`
	// Revision is a hash of both texts, so it also changes when a shell edits a file.
	Revision string `json:"revision"`
	// Cut is true if a file is longer than maxNote, and was truncated.
	Cut bool `json:"cut,omitempty"`
}

func readNotes(root *os.Root) (notes Notes, err error) {
	for name, into := range map[string]*string{InstructionsFile: &notes.Instructions, MemoryFile: &notes.Memory} {
		data, size, err := Read(root, name, 0, maxNote)
		if err != nil && fault.Code(err) != codeNoFile {
			return notes, err
		}
		*into, notes.Cut = strings.ToValidUTF8(textfile.Decode(string(data)), "\uFFFD"), notes.Cut || size > maxNote
	}
	notes.Revision = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%q", notes.Instructions, notes.Memory)))
	return notes, nil
}

// Notes returns a workspace's notes.
func (f *Folders) Notes(owner session.Owner, workdir string) (Notes, error) {
	root, err := f.Open(owner, workdir)
	if err != nil {
		return Notes{}, err
	}
	defer root.Close()
	return readNotes(root)
}

// SaveNotes writes the notes that the edit changes. It fails if either file has changed since the edit's revision.
// The caller must serialize calls for one workspace.
func (f *Folders) SaveNotes(owner session.Owner, workdir string, edit Notes) (Notes, error) {
	root, err := f.Open(owner, workdir)
	if err != nil {
		return Notes{}, err
	}
	defer root.Close()
	before, err := readNotes(root)
	switch {
	case err != nil:
		return before, err
	case before.Revision != edit.Revision:
		return before, settings.ErrStale
	case before.Cut || max(len(edit.Instructions), len(edit.Memory)) > maxNote:
		return before, fault.New(fault.TooLarge, "too_large", "instructions and memory may each have %d KiB; a longer file must be shortened in the workspace", maxNote>>10)
	}
	if edit.Instructions != before.Instructions {
		err = f.Write(root, InstructionsFile, []byte(edit.Instructions))
	}
	if err == nil && edit.Memory != before.Memory {
		err = f.Write(root, MemoryFile, []byte(edit.Memory))
	}
	if err != nil {
		return before, err
	}
	return readNotes(root)
}
