package drive

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// The trash has no index that could fall out of step. A file is kept under its
// own path, in a folder named <time of the pass>-<place>-<side>-<removal>.

// Removal says why a file is in the trash.
type Removal string

// The removals.
const (
	Deleted     Removal = "deleted"
	Overwritten Removal = "overwritten"
)

// Trashed is a file in the trash.
type Trashed struct {
	ID   string `json:"id"`
	Path string `json:"path"`
	// Side is where the file was.
	Side    Side      `json:"side"`
	Removal Removal   `json:"removal"`
	Size    int64     `json:"size"`
	At      time.Time `json:"at"`
	// Place is the Job.Place of the pass that removed it.
	Place string `json:"-"`
}

func (p *pass) trashFolder(side Side, why Removal) string {
	return fmt.Sprintf("%s/%019d-%s-%s-%s", trashDir, p.began.UnixNano(), p.job.Place, side, why)
}

// trashedVersion is a version of a file, and the folder of the trash that has it.
type trashedVersion struct{ Hash, Folder string }

// noteTrashed records that a file was put in the trash. A step that fails after that is
// tried again by each pass, so the copy from the previous try is dropped if it is the same.
func (p *pass) noteTrashed(name, hash, folder string) {
	if previous := p.state.Unfinished[name]; previous.Hash == hash && previous.Folder != folder {
		_ = p.dir.root.Remove(path.Join(previous.Folder, name)) // It may have been restored or erased.
	}
	p.state.Unfinished[name] = trashedVersion{hash, folder}
	p.result.Trashed++
}

// ParseTrashed returns what an id tells of a file, which is all but its size.
func ParseTrashed(id string) (Trashed, bool) {
	folder, name, _ := strings.Cut(id, "/")
	parts := strings.Split(folder, "-")
	nanoseconds, err := strconv.ParseInt(parts[0], 10, 64)
	if err != nil || len(parts) != 4 || name == "" || !fs.ValidPath(id) || path.Ext(name) == partialSuffix {
		return Trashed{}, false
	}
	return Trashed{ID: id, Path: name, At: time.Unix(0, nanoseconds), Place: parts[1], Side: Side(parts[2]), Removal: Removal(parts[3])}, true
}

// ListTrash returns the files in a trash, in descending order of their ids, which puts the newest first.
func ListTrash(stateDir string) ([]Trashed, error) {
	files := []Trashed{}
	err := fs.WalkDir(os.DirFS(filepath.Join(stateDir, trashDir)), ".", func(id string, entry fs.DirEntry, err error) error {
		if f, ok := ParseTrashed(id); ok && err == nil && entry.Type().IsRegular() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				f.Size = info.Size()
				files = append(files, f)
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	slices.SortFunc(files, func(a, b Trashed) int { return cmp.Compare(b.ID, a.ID) })
	return files, diskFault(err)
}

// checkTrashRoom refuses a plan that would grow a full trash. Nothing is dropped to make room, since it may be the only copy.
func (p *pass) checkTrashRoom(plan plan) error {
	adding := p.local.size(plan.paths(Download, DeleteHere)) + p.remote.size(plan.paths(Upload, KeepBoth, DeleteThere))
	if adding == 0 {
		return nil
	}
	files, err := ListTrash(p.dir.root.Name())
	for _, f := range files {
		adding += f.Size
	}
	if len(files) > 0 && (adding > maxBytes || len(files) > defaultMaxFiles) {
		return fault.New(fault.TooLarge, "trash_full", "The trash may hold %d files and %d MiB, and is full. An admin empties it under Controls.", defaultMaxFiles, maxBytes>>20)
	}
	return err
}

// Restored says where a file from the trash was put.
type Restored struct {
	ID   string `json:"id"`
	Path string `json:"path"`
}

// Restore moves files from the trash into the job's workspace. One whose name is taken gets another, so nothing is
// overwritten. Restore calls before once it holds the lock and has found every file, and stops if that fails.
func Restore(job Job, ids []string, before func() error) ([]Restored, error) {
	dir, err := lockStateDir(job.StateDir, job.Workspace)
	if err != nil {
		return nil, diskFault(err)
	}
	defer dir.close()
	trash, err := dir.open(trashDir)
	if err != nil {
		return nil, diskFault(err)
	}
	defer trash.root.Close()
	var files []Trashed
	for _, id := range slices.Backward(slices.Compact(slices.Sorted(slices.Values(ids)))) {
		f, ok := ParseTrashed(id)
		info, err := trash.root.Lstat(id)
		if !ok || err != nil || !info.Mode().IsRegular() {
			return nil, fault.New(fault.NotFound, "not_found", "a file is not in the trash, so none was restored; list the trash again").At("files")
		}
		if err := job.Reserve(-1, info.Size()); err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	if err := before(); err != nil {
		return nil, err
	}
	workspace, restored := tree{root: job.Workspace, own: job.Own}, []Restored{}
	for _, f := range files {
		name := workspace.freeName(f.Path)
		if _, err := workspace.copyFrom(trash, f.ID, name, copying{}); err != nil {
			return restored, diskFault(err)
		}
		restored = append(restored, Restored{f.ID, name})
		if err := trash.root.Remove(f.ID); err != nil {
			return restored, diskFault(err)
		}
	}
	return restored, nil
}

// freeName returns name, with ".restoredN" added to each part that something else has taken.
func (t tree) freeName(name string) string {
	free, parts := ".", strings.Split(name, "/")
	for i, part := range parts {
		candidate, extension := part, path.Ext(part)
		for n := 1; ; n++ {
			if info, err := t.root.Lstat(path.Join(free, candidate)); err != nil || info.IsDir() && i < len(parts)-1 {
				break
			}
			candidate = fmt.Sprintf("%s.restored%d%s", strings.TrimSuffix(part, extension), n, extension)
		}
		free = path.Join(free, candidate)
	}
	return free
}

// EmptyTrash erases what was put in a trash up to the given time. It calls before once it holds the lock, and stops if that fails.
func EmptyTrash(stateDir string, through time.Time, before func() error) error {
	dir, err := lockStateDir(stateDir, nil)
	if err != nil {
		return diskFault(err)
	}
	defer dir.close()
	folders, err := fs.ReadDir(dir.root.FS(), trashDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return diskFault(err)
	} else if err := before(); err != nil {
		return err
	}
	for _, folder := range folders {
		if f, ok := ParseTrashed(folder.Name() + "/any"); ok && !f.At.After(through) {
			if err := dir.root.RemoveAll(path.Join(trashDir, folder.Name())); err != nil {
				return diskFault(err)
			}
		}
	}
	return nil
}
