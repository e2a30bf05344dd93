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
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

// workdir is a chat's custom work folder.
type workdir struct{ ID, Workdir string }

// packer writes folders to a tar file, depth first and in order of name.
//
// A shell command may change a workspace meanwhile. So the packer follows no symlink, and a file that it cannot copy
// is reported and does not stop the backup.
type packer struct {
	ctx     context.Context
	to      *tar.Writer
	private []fs.FileInfo
	// These hold paths, for the operator.
	unreadable, changed, outside []string
}

func (p *packer) packFolders(folders Folders, workdirs []workdir) error {
	for _, private := range folders.Private {
		if info, err := os.Lstat(private); err == nil {
			p.private = append(p.private, info)
		}
	}
	if err := p.packNotes(folders.Workspaces, workdirs); err != nil {
		return err
	}
	for _, folder := range []struct{ name, dir string }{{pluginsFolder, folders.Plugins}, {workspacesFolder, folders.Workspaces}} {
		root, err := os.OpenRoot(folder.dir)
		if folder.dir == "" || folder.name == pluginsFolder && errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if err := errors.Join(p.packDir(root, folder.name, 0o700), root.Close()); err != nil {
			return err
		}
	}
	return nil
}

// packNotes copies the instructions and memory of the work folders that are outside the workspace root.
func (p *packer) packNotes(workspaceRoot string, workdirs []workdir) error {
	err := p.header(tar.TypeDir, notesFolder, 0o700)
	for _, w := range workdirs {
		if err != nil || workspaceRoot == "" || strings.HasPrefix(w.Workdir, workspaceRoot+"/") {
			continue
		}
		// The path was saved with its symlinks resolved, so one that is in it was put there since.
		real, _ := filepath.EvalSymlinks(w.Workdir)
		root, openErr := os.OpenRoot(real)
		if real != w.Workdir || openErr != nil {
			p.unreadable = append(p.unreadable, w.Workdir)
		} else {
			p.outside = append(p.outside, w.Workdir)
			dir := path.Join(notesFolder, w.ID)
			err = errors.Join(p.header(tar.TypeDir, dir, 0o700), p.pack(root, dir, workspace.InstructionsFile), p.pack(root, dir, workspace.MemoryFile))
		}
		if openErr == nil {
			root.Close()
		}
	}
	return err
}

func (p *packer) header(kind byte, name string, mode fs.FileMode) error {
	return p.to.WriteHeader(&tar.Header{Typeflag: kind, Name: name, Mode: int64(mode.Perm()), Format: tar.FormatPAX})
}

// skip notes a file that cannot be read. One that has been deleted meanwhile is not missed.
func (p *packer) skip(name string, cause error) error {
	if !errors.Is(cause, fs.ErrNotExist) {
		p.unreadable = append(p.unreadable, name)
	}
	return nil
}

func (p *packer) packDir(root *os.Root, name string, mode fs.FileMode) error {
	dir, err := root.Open(".")
	if err != nil {
		return p.skip(name, err)
	}
	children, err := dir.Readdirnames(0)
	if dir.Close(); err != nil {
		return p.skip(name, err)
	}
	slices.Sort(children)
	err = p.header(tar.TypeDir, name, mode)
	for _, child := range children {
		if err == nil && !isScratch(name, child) {
			err = p.pack(root, name, child)
		}
	}
	return err
}

// isScratch reports whether a folder's child is a restore's staging folder, or a working file of a chat's Drive sync.
// A sync needs only its trash, which may hold the only copy of a file, and after a move the list of what was synced.
func isScratch(dir, child string) bool {
	return child == staging && path.Dir(dir) == "." || child != "trash" && child != "state.json" && path.Dir(dir) == workspacesFolder+"/.drive"
}

// pack writes a folder's child. Sockets, pipes and devices hold no data, and are passed over.
func (p *packer) pack(parent *os.Root, dir, child string) error {
	name := dir + "/" + child
	info, err := parent.Lstat(child)
	switch {
	case p.ctx.Err() != nil:
		return p.ctx.Err()
	case err != nil || len(name) > maxPath:
		return p.skip(name, err)
	case slices.ContainsFunc(p.private, func(private fs.FileInfo) bool { return os.SameFile(private, info) }):
		return nil
	case info.IsDir():
		// The suffix makes the call fail, and not wait, if the folder has been replaced with a pipe.
		root, err := parent.OpenRoot(child + "/.")
		if err != nil {
			return p.skip(name, err)
		}
		defer root.Close()
		if opened, err := root.Stat("."); err != nil || !os.SameFile(info, opened) {
			return p.skip(name, err)
		}
		return p.packDir(root, name, info.Mode())
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := parent.Readlink(child)
		if err != nil {
			return p.skip(name, err)
		}
		return p.to.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Format: tar.FormatPAX})
	case info.Mode().IsRegular():
		return p.packFile(parent, child, name)
	}
	return nil
}

func (p *packer) packFile(parent *os.Root, child, name string) error {
	file, err := parent.OpenFile(child, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return p.skip(name, err)
	}
	defer file.Close()
	// A file that was replaced since it was listed, as each save does, is copied in its new version.
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return p.skip(name, err)
	} else if listed, err := parent.Lstat(child); err == nil && !listed.Mode().IsRegular() {
		return p.skip(name, nil)
	}
	if err := p.to.WriteHeader(&tar.Header{
		Typeflag: tar.TypeReg, Name: name, Mode: int64(info.Mode().Perm()), Size: info.Size(), ModTime: info.ModTime(), Format: tar.FormatPAX,
	}); err != nil {
		return err
	}
	// The size has been written, so a file that shrinks is filled up.
	content := io.MultiReader(file, zeros{})
	for left := info.Size(); left > 0; left -= 1 << 20 {
		if _, err := io.CopyN(p.to, content, min(left, 1<<20)); err != nil || p.ctx.Err() != nil {
			return fmt.Errorf("copying %q: %w", name, errors.Join(err, p.ctx.Err()))
		}
	}
	if after, err := file.Stat(); err != nil || after.Size() != info.Size() || !after.ModTime().Equal(info.ModTime()) {
		p.changed = append(p.changed, name)
	}
	return nil
}

type zeros struct{}

func (zeros) Read(into []byte) (int, error) {
	clear(into)
	return len(into), nil
}

// UnreadableNote starts the note of a backup that lacks files.
const UnreadableNote = "Left out, because they could not be read"

func (p *packer) notes() []string {
	return slices.Concat(
		Note(UnreadableNote, p.unreadable),
		Note("These changed while they were copied, so their copies may be torn", p.changed),
		Note("Of these work folders outside the workspace root, it holds only the instructions and memory", p.outside))
}

// Note returns a sentence that lists the first of the names, or none if there are no names.
func Note(sentence string, names []string) []string {
	const most = 10
	if len(names) == 0 {
		return nil
	}
	list := strings.Join(names[:min(len(names), most)], ", ")
	if len(names) > most {
		list += fmt.Sprintf(" and %d more", len(names)-most)
	}
	return []string{sentence + ": " + list + "."}
}
