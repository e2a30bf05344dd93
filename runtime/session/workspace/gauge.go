package workspace

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// blockSize is the least that a file, folder or link counts as, so that empty ones are limited too.
	blockSize = 4 << 10
	// maxDepth bounds the descriptors that a walk holds open. A folder nested deeper counts as unmeasurable.
	maxDepth = 256
	// unmeasurable is above any limit, so that a workspace cannot hide files from the walk.
	unmeasurable = 1 << 50
	// A workspace with up to fewEntries is walked at every check. A larger one is walked again
	// after restFactor times as long as its last walk took, or sooner if it may have reached its limit.
	fewEntries = 256
	restFactor = 20
)

// Footprint returns what a file of this length counts as in a workspace's size.
func Footprint(length int64) int64 { return max(1, (length+blockSize-1)/blockSize) * blockSize }

// footprintOf counts allocated blocks, so a sparse file counts less than its length, and a preallocated one more.
func footprintOf(info fs.FileInfo) int64 { return Footprint(info.Sys().(*syscall.Stat_t).Blocks * 512) }

type fileID struct{ device, inode uint64 }

func idOf(info fs.FileInfo) fileID {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // The type differs between systems.
}

// walk adds up the files below a folder.
type walk struct {
	bytes   int64
	entries int
	// seen keeps hard links, and files that move during the walk, from counting twice.
	seen map[fileID]bool
}

// add skips entries that vanish, since a command may be running.
func (w *walk) add(ctx context.Context, root *os.Root, depth int) {
	dir, err := openDir(root, ".")
	if err != nil {
		return
	}
	defer dir.Close()
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(1024)
		for _, name := range names {
			info, err := root.Lstat(name)
			if w.entries++; err != nil || w.seen[idOf(info)] {
				continue
			}
			w.seen[idOf(info)] = true
			if w.bytes += footprintOf(info); !info.IsDir() {
				continue
			} else if depth == maxDepth {
				w.bytes = max(w.bytes, unmeasurable)
			} else if child, err := enter(root, name, info); err == nil {
				w.add(ctx, child, depth+1)
				child.Close()
			} else if errors.Is(err, syscall.EMFILE) {
				w.bytes = max(w.bytes, unmeasurable)
			}
		}
		if err != nil {
			return
		}
	}
}

// enter opens a subfolder. A command runs as the host's own account unless that is root, and so could
// lock the host out of a folder that it goes on writing to. Such a folder is made readable again.
func enter(parent *os.Root, name string, info fs.FileInfo) (*os.Root, error) {
	const readable = 0o500
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); info.Mode()&readable != readable && owner != 0 && owner == os.Geteuid() {
		_ = parent.Chmod(name, info.Mode()|readable) // If this fails, so does the open.
	}
	return openChild(parent, name)
}

// gauge estimates one workspace's size, for all of its users in this process. Between two walks it assumes
// that whatever the volume has lost went into this workspace, which takes one system call to find out.
type gauge struct {
	mu sync.Mutex
	// walked is the size at the latest walk, and grown the most that the workspace has probably gained since.
	walked, grown int64
	entries       int
	free          volume
	// finished is when the latest walk ended, and took how long it ran.
	finished time.Time
	took     time.Duration

	// These two are guarded by gauges.mu. After expires, a gauge without meters is of no more use.
	meters  map[*meter]bool
	expires time.Time
}

type gauges struct {
	mu  sync.Mutex
	all map[fileID]*gauge
}

// meter is one command's or one write's use of a gauge.
type meter struct {
	*gauge
	gauges *gauges
	root   *os.Root
	dir    *os.File
	// deleted is the bytes in files that the command has deleted and still holds open, which no walk finds.
	deleted atomic.Int64
}

// keepIdle is how long a gauge outlasts its last meter.
const keepIdle = time.Minute

func (gs *gauges) open(root *os.Root) (*meter, error) {
	dir, err := openDir(root, ".")
	if err != nil {
		return nil, fileFault(".", err)
	}
	info, err := dir.Stat()
	if err != nil {
		dir.Close()
		return nil, fileFault(".", err)
	}
	gs.mu.Lock()
	defer gs.mu.Unlock()
	maps.DeleteFunc(gs.all, func(_ fileID, g *gauge) bool { return len(g.meters) == 0 && time.Now().After(g.expires) })
	if gs.all == nil {
		gs.all = map[fileID]*gauge{}
	}
	g := gs.all[idOf(info)]
	if g == nil {
		g = &gauge{meters: map[*meter]bool{}}
		gs.all[idOf(info)] = g
	}
	m := &meter{gauge: g, gauges: gs, root: root, dir: dir}
	g.meters[m] = true
	return m, nil
}

func (m *meter) close() {
	m.dir.Close()
	m.gauges.mu.Lock()
	defer m.gauges.mu.Unlock()
	delete(m.meters, m)
	m.expires = time.Now().Add(keepIdle)
}

// allDeleted sums the deleted files of every command in the workspace.
func (m *meter) allDeleted() (bytes int64) {
	m.gauges.mu.Lock()
	defer m.gauges.mu.Unlock()
	for other := range m.meters {
		bytes += other.deleted.Load()
	}
	return bytes
}

// add counts bytes that are about to be written.
func (m *meter) add(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.grown += bytes
}

// size returns the workspace's size. A result above the limit always comes from a new walk.
func (m *meter) size(ctx context.Context, limit int64) (int64, error) {
	return m.read(ctx, limit, func() bool { return true })
}

// sample is size for a running command. It walks a workspace that is close to its limit only after
// the volume has lost a 64th of that limit, so that a busy volume does not cause a walk at every check.
func (m *meter) sample(ctx context.Context, limit int64) (int64, error) {
	return m.read(ctx, limit, func() bool { return m.grown >= max(limit/64, 1<<20) && time.Since(m.finished) >= m.took })
}

func (m *meter) read(ctx context.Context, limit int64, worthWalking func() bool) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	free, err := volumeOf(m.dir)
	if err != nil {
		return 0, fileFault(".", err)
	}
	m.grown += max(0, m.free.bytes-free.bytes) + max(0, m.free.inodes-free.inodes)*blockSize
	m.free = free
	deleted := m.allDeleted()
	known := m.walked + deleted
	stale := m.entries <= fewEntries || time.Since(m.finished) > max(time.Second, restFactor*m.took)
	if !stale && known <= limit && (known+m.grown <= limit || !worthWalking()) {
		return known, nil
	}
	started, w := time.Now(), walk{seen: map[fileID]bool{}}
	if w.add(ctx, m.root, 0); ctx.Err() != nil {
		return 0, ctx.Err()
	}
	m.walked, m.grown, m.entries = w.bytes, 0, w.entries
	m.finished, m.took = time.Now(), time.Since(started)
	return m.walked + deleted, nil
}
