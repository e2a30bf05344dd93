package drive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// alwaysAllowedDeletions is how many files one pass may delete, even if that is most of them.
const alwaysAllowedDeletions = 10

// ErrBusy means that a pass with the same StateDir is running, in any process.
var ErrBusy = fault.New(fault.Conflict, "busy", "A sync of this folder is already running.")

// Job is one conversation's sync.
type Job struct {
	// Folder is an id from ParseLink.
	Folder    string
	Workspace *os.Root
	// StateDir belongs to this conversation alone, and must be out of the shell's reach. It
	// holds the mirror and rclone.log. Removing it deletes nothing on either side.
	StateDir string
	// Own, unless nil, sets the owner of each file and folder that the pass creates in the workspace.
	Own func(*os.File) error
}

// Result describes a finished pass.
type Result struct {
	// Files is how many are the same on both sides.
	Files int `json:"files"`
	// Skipped is how many could not be copied, or changed meanwhile. The next pass retries them.
	Skipped int `json:"skipped,omitempty"`
	// Resynced says that the sides were merged, as at the first sync: that deletes nothing.
	Resynced bool     `json:"resynced,omitempty"`
	Notes    []string `json:"notes,omitempty"`
}

// state is saved in state.json between passes.
type state struct {
	// Pair identifies the remote folder and the workspace. With any other pair, this state would look like a mass deletion.
	Pair string
	// Filters are those of the last resync. They are empty while one is due.
	Filters string
	Files   map[string]syncedFile
}

type pass struct {
	config            Config
	rclone            rclone
	dir               string
	rules             rules
	workspace, mirror tree
	state             state
	result            Result
}

// Sync runs one pass in both directions. Its error is the context's if that
// ended, and otherwise a fault that never quotes the key, rclone's log or a file.
func (c Config) Sync(ctx context.Context, job Job) (Result, error) {
	p := &pass{config: c, workspace: tree{root: job.Workspace, own: job.Own}}
	err := p.start(ctx, job)
	switch {
	case err == nil:
		return p.result, nil
	case ctx.Err() != nil:
		return Result{}, ctx.Err()
	case fault.Code(err) != "":
		return Result{}, err
	}
	reason := "an unexpected error"
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		reason = errno.Error()
	}
	return Result{}, fault.New(fault.Unavailable, "sync_failed", "The sync could not use the host's disk: %s.", reason)
}

func (p *pass) start(ctx context.Context, job Job) (err error) {
	if p.rclone, err = p.config.rclone(ctx, job.Folder); err != nil {
		return err
	}
	if p.dir, err = filepath.Abs(job.StateDir); err != nil {
		return err
	}
	if p.rclone.lock, err = lock(p.dir, job.Workspace); err != nil {
		return err
	}
	defer unlock(p.rclone.lock)
	if p.rclone.log, err = os.Create(p.path("rclone.log")); err != nil {
		return err
	}
	defer p.rclone.log.Close()
	if p.rules, err = readRules(job.Workspace); err != nil {
		return err
	}
	if err := errors.Join(p.load(job), os.WriteFile(p.path("filters"), []byte(p.rules.filters), 0o600)); err != nil {
		return err
	}
	if p.mirror.root, err = os.OpenRoot(p.path("mirror")); err != nil {
		return err
	}
	defer p.mirror.root.Close()
	return p.run(ctx)
}

func (p *pass) path(name string) string { return filepath.Join(p.dir, name) }

func (p *pass) run(ctx context.Context) error {
	files, bytes, err := p.rclone.size(ctx, p.path("filters"))
	if err != nil {
		return err
	}
	if err := p.config.checkSize("Drive folder", files, bytes); err != nil {
		return err
	}
	if err = p.sync(ctx); fault.Code(err) == codeOutOfStep {
		p.result.Notes = append(p.result.Notes, err.Error()+" The two sides were merged, so deleted files are back.")
		p.state.Filters = ""
		err = p.sync(ctx)
	}
	if err != nil {
		return err
	}
	for name, synced := range p.state.Files {
		synced.Unsent = false
		p.state.Files[name] = synced
	}
	if p.rules.hasNegation {
		p.result.Notes = append(p.result.Notes, "Lines of "+ignoreFile+" that begin with ! have no effect.")
	}
	err = p.exchange(ctx)
	p.result.Files = len(p.state.Files)
	return err
}

func (p *pass) sync(ctx context.Context) error {
	if p.state.Filters != p.rules.filters {
		if err := p.resync(ctx); err != nil {
			return err
		}
	}
	percent := min(100, max(50, 100*alwaysAllowedDeletions/(len(p.state.Files)+1)+1))
	if err := p.exchange(ctx); err != nil {
		return err
	}
	return p.bisync(ctx, "--check-access", "--check-filename", marker, "--max-delete", fmt.Sprint(percent))
}

// resync merges the remote into the mirror, and the remote's version wins. It first drops the records of unsent
// files. If one is overwritten, the next exchange then sees a conflict and keeps both versions.
func (p *pass) resync(ctx context.Context) error {
	p.state.Filters, p.result.Resynced = "", true
	maps.DeleteFunc(p.state.Files, func(_ string, synced syncedFile) bool { return synced.Unsent })
	const note = "Bulkhead syncs this folder, and uses this file to recognise it.\n"
	if err := errors.Join(p.save(), p.mirror.root.WriteFile(marker, []byte(note), 0o644)); err != nil {
		return err
	}
	if err := p.bisync(ctx, "--resync-mode", "path2"); err != nil {
		return err
	}
	p.state.Filters = p.rules.filters
	return p.save()
}

func (p *pass) bisync(ctx context.Context, flags ...string) error {
	// This pass holds the state directory's lock, so any lock file of rclone's is left over from a crash.
	entries, _ := os.ReadDir(p.path("listings"))
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".lck" {
			os.Remove(filepath.Join(p.path("listings"), entry.Name()))
		}
	}
	_, err := p.rclone.run(ctx, append([]string{
		"bisync", p.path("mirror"), p.rclone.remote, "--workdir", p.path("listings"), "--filter-from", p.path("filters"),
		"--conflict-resolve", "path1", "--conflict-loser", "num", "--suffix-keep-extension",
		"--resilient", "--recover", "--partial-suffix", partialSuffix,
	}, flags...)...)
	return err
}

// load reads the saved state. It resets the state and the mirror if either is damaged or belongs to another pair.
func (p *pass) load(job Job) error {
	info, err := job.Workspace.Stat(".")
	if err != nil {
		return err
	}
	pair := fmt.Sprintln(p.rclone.remote, job.Folder, job.Workspace.Name(), info.Sys().(*syscall.Stat_t).Ino)
	saved, _ := os.ReadFile(p.path("state.json"))
	if _, err := os.Stat(p.path("mirror/" + marker)); err == nil && json.Unmarshal(saved, &p.state) == nil && p.state.Pair == pair {
		return nil
	}
	p.state = state{Pair: pair, Files: map[string]syncedFile{}}
	return errors.Join(os.RemoveAll(p.path("mirror")), os.RemoveAll(p.path("listings")), p.save(), os.Mkdir(p.path("mirror"), 0o700))
}

func (p *pass) save() error {
	encoded, err := json.Marshal(p.state)
	if err := errors.Join(err, os.WriteFile(p.path("state.new"), encoded, 0o600)); err != nil {
		return err
	}
	return os.Rename(p.path("state.new"), p.path("state.json"))
}

// syncedFile records a file's versions when the workspace and the mirror last had the same content.
type syncedFile struct {
	Workspace, Mirror fileVersion
	// Unsent says that the remote may not have this version yet.
	Unsent bool
}

// exchange copies changes both ways between the workspace and the mirror.
func (p *pass) exchange(ctx context.Context) error {
	if err := errors.Join(p.workspace.scan(ctx, p.rules), p.mirror.scan(ctx, p.rules)); err != nil {
		return err
	}
	if err := p.config.checkSize("workspace", len(p.workspace.files), p.workspace.bytes); err != nil {
		return err
	}
	for _, name := range p.mirror.excluded {
		if name != marker {
			_ = p.mirror.root.RemoveAll(name) // rclone ignores it either way
		}
	}
	names := slices.Sorted(maps.Keys(p.state.Files))
	for _, files := range []map[string]fileVersion{p.workspace.files, p.mirror.files} {
		names = slices.AppendSeq(names, maps.Keys(files))
	}
	p.result.Skipped = 0
	// Files that were synced before come first, so that a deletion makes room for a folder of the same name.
	seen := map[string]bool{}
	for _, name := range names {
		if ctx.Err() != nil {
			break
		}
		if !seen[name] && !p.workspace.isUnsyncable(name) && !p.mirror.isUnsyncable(name) && p.reconcile(name) != nil {
			p.result.Skipped++
		}
		seen[name] = true
	}
	return errors.Join(p.save(), ctx.Err())
}

// reconcile copies a file from the side that changed. An edit wins over a deletion.
func (p *pass) reconcile(name string) (err error) {
	synced, local, mirrored := p.state.Files[name], p.workspace.files[name], p.mirror.files[name]
	localChanged, mirrorChanged := local != synced.Workspace, mirrored != synced.Mirror
	switch {
	case !localChanged && !mirrorChanged:
		return nil
	case !local.Exists && !mirrored.Exists:
	case !local.Exists && !mirrorChanged:
		err = p.mirror.remove(name)
	case !mirrored.Exists && !localChanged:
		err = p.workspace.remove(name)
	case !local.Exists || !localChanged:
		err = p.workspace.copyFrom(&p.mirror, name, name)
	case !mirrored.Exists || !mirrorChanged:
		err = p.mirror.copyFrom(&p.workspace, name, name)
	default:
		err = p.keepBoth(name)
	}
	if err != nil {
		return err
	}
	if now, exists := p.workspace.files[name]; exists {
		p.state.Files[name] = syncedFile{Workspace: now, Mirror: p.mirror.files[name], Unsent: localChanged || synced.Unsent}
	} else {
		delete(p.state.Files, name)
	}
	return nil
}

// keepBoth resolves a conflict as bisync does: the workspace's version keeps the name.
func (p *pass) keepBoth(name string) error {
	local, localErr := p.workspace.digest(name)
	mirrored, mirrorErr := p.mirror.digest(name)
	if err := errors.Join(localErr, mirrorErr); err != nil || local == mirrored {
		return err
	}
	for n, extension := 1, path.Ext(name); ; n++ {
		other := fmt.Sprintf("%s.conflict%d%s", strings.TrimSuffix(name, extension), n, extension)
		if _, err := p.workspace.root.Lstat(other); err == nil || p.mirror.files[other].Exists {
			continue
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := p.workspace.copyFrom(&p.mirror, name, other); err != nil {
			return err
		}
		if !p.rules.excluded.MatchString(other) {
			_ = p.reconcile(other) // the next exchange retries
		}
		return p.mirror.copyFrom(&p.workspace, name, name)
	}
}

// lock locks a state directory for one pass. It refuses one inside the workspace.
func lock(dir string, workspace *os.Root) (*os.File, error) {
	top, err := workspace.Stat(".")
	if err != nil {
		return nil, err
	}
	for at := dir; at != filepath.Dir(at); at = filepath.Dir(at) {
		if info, err := os.Stat(at); err == nil && os.SameFile(info, top) {
			return nil, fault.New(fault.Invalid, "sync_failed", "The workspace contains the sync's own state. Choose another workspace.")
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrBusy
		}
		return nil, err
	}
	return file, nil
}

// unlock releases the lock explicitly. Closing is not enough, since a child process that is starting shares the descriptor.
func unlock(file *os.File) {
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	file.Close()
}
