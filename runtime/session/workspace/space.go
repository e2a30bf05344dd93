package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Limits bound the disk space of workspaces. A zero field takes its default.
type Limits struct {
	// Size is the most bytes in one workspace. The default is 2 GiB.
	Size int64 `json:"max_workspace_bytes"`
	// MinFree is the bytes that must stay free on a volume that a workspace writes to. The default is 1 GiB.
	MinFree int64 `json:"min_free_bytes"`
}

func (l Limits) withDefaults() Limits {
	return Limits{Size: cmp.Or(l.Size, 2<<30), MinFree: cmp.Or(l.MinFree, 1<<30)}
}

// The codes of the faults for the two limits.
const (
	CodeFull       = "workspace_full"
	CodeVolumeFull = "volume_full"
)

func (l Limits) full() error {
	return fault.New(fault.TooLarge, CodeFull, "the workspace has reached its size limit of %s; delete files in it, or have an admin raise --workspace-max-mib", shell.FormatSize(l.Size))
}

const (
	// spareInodes is how many files others must still be able to create on a volume, unless that is over a twentieth of all.
	spareInodes = 10_000
	// checkInterval is how often a running command is checked.
	checkInterval = 100 * time.Millisecond
	// cleanUpMargin is how much a full workspace may grow during a command, since moving files can enlarge a folder.
	cleanUpMargin = 16 * blockSize
)

// volume is what is free on a file system.
type volume struct {
	bytes, inodes, allInodes int64
}

func volumeOf(dir *os.File) (volume, error) {
	var stat unix.Statfs_t
	err := unix.Fstatfs(int(dir.Fd()), &stat)
	return volume{int64(stat.Bavail) * int64(stat.Bsize), int64(stat.Ffree), int64(stat.Files)}, err //nolint:unconvert // The types differ between systems.
}

// checkFloor fails if writing the bytes would leave too little free on any of the folders' volumes.
func (l Limits) checkFloor(bytes int64, dirs ...*os.File) error {
	for _, dir := range dirs {
		switch free, err := volumeOf(dir); {
		case err != nil:
			return fault.New(fault.Unavailable, CodeVolumeFull, "the disk's free space cannot be read: %v", err)
		case free.bytes-bytes < l.MinFree:
			return fault.New(fault.TooLarge, CodeVolumeFull,
				"the disk has reached its floor of %s of free space; delete files, or have an admin make room or lower --workspace-min-free-mib", shell.FormatSize(l.MinFree))
		case free.inodes < min(spareInodes, free.allInodes/20):
			return fault.New(fault.TooLarge, CodeVolumeFull, "the disk can hold almost no more files; delete some, or have an admin make room")
		}
	}
	return nil
}

// Limits returns the limits of space.
func (f *Folders) Limits() Limits { return f.limits }

// CheckFree fails if writing the bytes into an existing folder would leave less than the floor free on its volume.
func (f *Folders) CheckFree(path string, bytes int64) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return f.limits.checkFloor(bytes, dir)
}

// Reserve fails if a workspace may not grow by the bytes, which Footprint counts. It never refuses a change that adds none.
func (f *Folders) Reserve(ctx context.Context, root *os.Root, bytes int64) error {
	if bytes <= 0 {
		return nil
	}
	m, err := f.gauges.open(root)
	if err != nil {
		return err
	}
	defer m.close()
	if err := f.limits.checkFloor(bytes, m.dir); err != nil {
		return err
	}
	size, err := m.size(ctx, f.limits.Size-bytes)
	if err != nil {
		return err
	} else if size+bytes > f.limits.Size {
		return f.limits.full()
	}
	m.add(bytes)
	return nil
}

// runWithinSpace runs a command, and stops it at either limit. If one has been reached already, the command
// can read and delete files, and write to none: otherwise many short commands could each add a little.
func (f *Folders) runWithinSpace(parent context.Context, root *os.Root, job shell.Job) (shell.Result, error) {
	m, err := f.gauges.open(root)
	if err != nil {
		return shell.Result{}, err
	}
	defer m.close()
	size, err := m.size(parent, f.limits.Size-1)
	if err != nil {
		return shell.Result{}, err
	}
	writable := []*os.File{job.Workspace}
	for _, mount := range job.Mounts {
		writable = append(writable, mount.Dir)
	}
	reached := f.limits.checkFloor(0, writable...)
	if size >= f.limits.Size {
		reached = f.limits.full()
	}
	limit, fileSize, watched := f.limits.Size, f.limits.Size, writable
	if reached != nil {
		// The floor is not watched, since others' writes must not stop a command that makes room.
		if size, err = m.size(parent, 0); err != nil {
			return shell.Result{}, err
		}
		limit, fileSize, watched = size+cleanUpMargin, 0, nil
	}
	job.MaxFile, job.OnDeleted = &fileSize, m.deleted.Store

	ctx, stop := context.WithCancelCause(parent)
	tooLarge := cmp.Or(reached, f.limits.full())
	var watching sync.WaitGroup
	// Measuring can take a while, and the floor must be checked meanwhile.
	watching.Go(func() { stop(every(ctx, func() error { return f.limits.checkFloor(0, watched...) })) })
	watching.Go(func() {
		stop(every(ctx, func() error {
			size, err := m.sample(ctx, limit)
			if err == nil && size > limit {
				return tooLarge
			}
			return err
		}))
	})
	result, err := f.shell.Run(ctx, job)
	stop(nil)
	watching.Wait()
	m.deleted.Store(0)

	cause, stopped := errors.AsType[*fault.Error](context.Cause(ctx))
	switch {
	case parent.Err() != nil:
		return result, parent.Err()
	case stopped:
		result.Stopped = cause.Message
		return result, nil
	case err != nil:
		return result, err
	}
	// A command can reach a limit between two checks, or make room.
	if size, err = m.size(parent, f.limits.Size-1); err != nil {
		return result, err
	} else if size >= f.limits.Size {
		reached = f.limits.full()
	} else if floor := f.limits.checkFloor(0, writable...); floor != nil {
		reached = floor
	} else if reached != nil {
		result.Notice = "this command could not write to any file, because space had run out; there is room for the next one"
		reached = nil
	}
	if reached != nil {
		result.Notice = fmt.Sprintf("%v. Until then, commands can read and delete files, but not write to any", reached)
		if result.ReachedFileSize() {
			result.Stopped = reached.Error()
		}
	}
	return result, nil
}

// every repeats a check until it fails or ctx ends.
func every(ctx context.Context, check func() error) error {
	for postgres.Sleep(ctx, checkInterval) {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}
