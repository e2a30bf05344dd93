package drive

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// What a state directory holds, besides its lock and rclone.log.
const (
	stateFile   = "state.json"
	seenFile    = "seen.json"
	previewFile = "preview.json"
	stagingDir  = "staging"
	trashDir    = "trash"
)

// ErrBusy means that a pass with the same StateDir is running, in any process.
var ErrBusy = fault.New(fault.Conflict, "busy", "A sync of this folder is running. Try again when it has ended.")

// state is what the two sides last agreed on. It exists only for a pairing that was confirmed.
type state struct {
	Pairing string
	// Inode tells the workspace from another folder that was moved to its path.
	Inode  uint64
	Serial int64
	// Synced holds the hash of each file when it was last the same on both sides.
	Synced    map[string]string
	Conflicts []Conflict
	// Unfinished holds the files that were put in the trash, but then could not be deleted or replaced.
	Unfinished map[string]trashedVersion
	// former holds the hashes that another pairing synced.
	former map[string]bool
}

// seen saves a pass from reading files that have not changed. Losing it costs only time.
type seen struct {
	Pairing       string
	Local, Remote map[string]file
}

func (p *pass) loadState(ctx context.Context) error {
	info, err := p.job.Workspace.Stat(".")
	if err != nil {
		return err
	}
	p.state = state{Pairing: p.job.Pairing, Inode: info.Sys().(*syscall.Stat_t).Ino, Serial: p.job.Serial}
	p.state.Synced, p.state.Unfinished = map[string]string{}, map[string]trashedVersion{}
	var saved state
	switch found := p.dir.read(stateFile, &saved) && saved.Synced != nil && saved.Unfinished != nil; {
	case found && saved.Pairing == p.state.Pairing && saved.Serial >= p.state.Serial && (saved.Inode == p.state.Inode || p.holdsAll(ctx, saved.Synced)):
		saved.Inode = p.state.Inode
		p.state, p.confirmed = saved, true
	case found && saved.Pairing != p.state.Pairing:
		p.earlier, p.state.former = saved.Synced, map[string]bool{}
		for _, hash := range saved.Synced {
			p.state.former[hash] = true
		}
	case !found && p.job.Mirrored != "" && p.job.Serial == 0:
		return p.adoptMirror(ctx)
	}
	return nil
}

// holdsAll reports whether the workspace is a whole copy of what was synced, as after a host has moved.
func (p *pass) holdsAll(ctx context.Context, synced map[string]string) bool {
	for name, hash := range synced {
		if f, err := p.workspace.inspect(name, nil); err != nil || f.Hash != hash || ctx.Err() != nil {
			return false
		}
	}
	return len(synced) > 0
}

// recallEarlier keeps an edit in the workspace from being a conflict in a new pairing, if the remote
// still has the version that was edited. It leaves out files that a side lacks, since a merge deletes nothing.
func (p *pass) recallEarlier() {
	for name, hash := range p.earlier {
		if p.remote.files[name].Hash == hash && p.local.files[name].Hash != "" {
			p.state.Synced[name] = hash
		}
	}
}

func (p *pass) saveState() error {
	p.state.Serial++
	if err := p.dir.write(stateFile, p.state); err != nil {
		return err
	}
	p.result.Serial = p.state.Serial
	return nil
}

func (p *pass) loadSeen() seen {
	var saved seen
	if !p.dir.read(seenFile, &saved) || saved.Pairing != p.job.Pairing {
		return seen{}
	}
	return saved
}

func (p *pass) saveSeen() error {
	return p.dir.write(seenFile, seen{Pairing: p.job.Pairing, Local: p.local.settled(), Remote: p.remote.settled()})
}

// settleTime is how long after a write another can leave a file with the same modification time.
const settleTime = 2 * time.Second

// stateDir is a conversation's state directory, locked.
type stateDir struct {
	root *os.Root
	lock *os.File
}

// lockStateDir opens a state directory, and creates it if need be. It refuses one inside the workspace.
func lockStateDir(dir string, workspace *os.Root) (*stateDir, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if workspace != nil && holds(workspace, dir) {
		return nil, fault.New(fault.Invalid, "sync_failed", "The workspace contains the sync's own state. Choose another workspace.")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	d := &stateDir{}
	if d.root, err = os.OpenRoot(dir); err != nil {
		return nil, err
	}
	if d.lock, err = d.root.OpenFile("lock", os.O_CREATE|os.O_RDWR, 0o600); err != nil {
		d.root.Close()
		return nil, err
	}
	if err := syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		d.close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrBusy
		}
		return nil, err
	}
	return d, nil
}

func holds(folder *os.Root, path string) bool {
	top, err := folder.Stat(".")
	for at := path; err == nil && at != filepath.Dir(at); at = filepath.Dir(at) {
		if info, err := os.Stat(at); err == nil && os.SameFile(info, top) {
			return true
		}
	}
	return false
}

// close releases the lock explicitly. Closing is not enough, since a child process that is starting shares the descriptor.
func (d *stateDir) close() {
	_ = syscall.Flock(int(d.lock.Fd()), syscall.LOCK_UN)
	d.lock.Close()
	d.root.Close()
}

// path returns the absolute path of a name, for rclone.
func (d *stateDir) path(name string) string { return filepath.Join(d.root.Name(), name) }

// open returns a subfolder as a tree, and creates it if need be. The caller closes its root.
func (d *stateDir) open(name string) (tree, error) {
	if err := d.root.MkdirAll(name, 0o700); err != nil {
		return tree{}, err
	}
	root, err := d.root.OpenRoot(name)
	return tree{root: root}, err
}

// read decodes a file, and reports whether it was there and whole.
func (d *stateDir) read(name string, into any) bool {
	encoded, err := d.root.ReadFile(name)
	return err == nil && json.Unmarshal(encoded, into) == nil
}

// write replaces a file atomically.
func (d *stateDir) write(name string, value any) error {
	out, err := d.root.OpenFile(name+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(out).Encode(value), out.Sync(), out.Close()); err != nil {
		return err
	}
	return d.root.Rename(name+".new", name)
}
