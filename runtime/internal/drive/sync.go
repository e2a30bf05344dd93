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

// freeDeletions is how many files may go in one pass, even if that is most of them.
const freeDeletions = 10

// ErrBusy means that a pass with the same StateDir is running, in any process.
var ErrBusy = fault.New(fault.Conflict, "busy", "A sync of this folder is already running.")

// Job is one conversation's sync.
type Job struct {
	// Folder is an id from ParseLink.
	Folder    string
	Workspace *os.Root
	// StateDir belongs to this conversation alone, where no shell can reach. It
	// holds a copy of the synced files, and rclone.log. Removing it deletes nothing on either side.
	StateDir string
	// Own, if set, is given each file and folder that the pass creates in the workspace.
	Own func(*os.File) error
}

// Result is a pass that finished.
type Result struct {
	// Files is how many are the same on both sides.
	Files int `json:"files"`
	// Skipped is how many could not be copied, or changed meanwhile. The next pass tries them again.
	Skipped int `json:"skipped,omitempty"`
	// Resynced says that the sides were merged, as at the first sync: that deletes nothing.
	Resynced bool     `json:"resynced,omitempty"`
	Notes    []string `json:"notes,omitempty"`
}

// state lasts from one pass to the next.
type state struct {
	// Pair names both ends. To compare others with this state would look like mass deletion.
	Pair string
	// Filters are those of the last resync. They are empty while one is due.
	Filters string
	Files   map[string]agreement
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
// ended, and otherwise a fault with no text of the key, of rclone or of a file.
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
	if err = p.sync(ctx); fault.Code(err) == outOfStep {
		p.result.Notes = append(p.result.Notes, err.Error()+" The two sides were merged, so deleted files are back.")
		p.state.Filters = ""
		err = p.sync(ctx)
	}
	if err != nil {
		return err
	}
	for name, agreed := range p.state.Files {
		agreed.Unsent = false
		p.state.Files[name] = agreed
	}
	if p.rules.negated {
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
	percent := min(100, max(50, 100*freeDeletions/(len(p.state.Files)+1)+1))
	if err := p.exchange(ctx); err != nil {
		return err
	}
	return p.bisync(ctx, "--check-access", "--check-filename", marker, "--max-delete", fmt.Sprint(percent))
}

// resync lets the remote overwrite the mirror. Forgetting what was not sent
// turns that into a conflict with the workspace, where both versions are kept.
func (p *pass) resync(ctx context.Context) error {
	p.state.Filters, p.result.Resynced = "", true
	maps.DeleteFunc(p.state.Files, func(_ string, agreed agreement) bool { return agreed.Unsent })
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
	// The pass holds the real lock, so rclone's own can only be left from a crash.
	entries, _ := os.ReadDir(p.path("listings"))
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".lck" {
			os.Remove(filepath.Join(p.path("listings"), entry.Name()))
		}
	}
	_, err := p.rclone.run(ctx, append([]string{
		"bisync", p.path("mirror"), p.rclone.remote, "--workdir", p.path("listings"), "--filter-from", p.path("filters"),
		"--conflict-resolve", "path1", "--conflict-loser", "num", "--suffix-keep-extension",
		"--resilient", "--recover", "--partial-suffix", partial,
	}, flags...)...)
	return err
}

// load starts afresh unless the state is whole and is about the same two ends.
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
	p.state = state{Pair: pair, Files: map[string]agreement{}}
	return errors.Join(os.RemoveAll(p.path("mirror")), os.RemoveAll(p.path("listings")), p.save(), os.Mkdir(p.path("mirror"), 0o700))
}

func (p *pass) save() error {
	encoded, err := json.Marshal(p.state)
	if err := errors.Join(err, os.WriteFile(p.path("state.new"), encoded, 0o600)); err != nil {
		return err
	}
	return os.Rename(p.path("state.new"), p.path("state.json"))
}

// agreement is a file as it was when the workspace and the mirror last held the same.
type agreement struct {
	Workspace, Mirror stamp
	// Unsent says that the remote may not have this version yet.
	Unsent bool
}

// exchange brings the workspace and the mirror into agreement.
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
	for _, files := range []map[string]stamp{p.workspace.files, p.mirror.files} {
		names = slices.AppendSeq(names, maps.Keys(files))
	}
	p.result.Skipped = 0
	// Files that were agreed come first, so that a deletion makes room for a folder of the same name.
	seen := map[string]bool{}
	for _, name := range names {
		if ctx.Err() != nil {
			break
		}
		if !seen[name] && !p.workspace.blocks(name) && !p.mirror.blocks(name) && p.settle(name) != nil {
			p.result.Skipped++
		}
		seen[name] = true
	}
	return errors.Join(p.save(), ctx.Err())
}

// settle passes on whichever side changed. A change outweighs a deletion.
func (p *pass) settle(name string) (err error) {
	agreed, ours, theirs := p.state.Files[name], p.workspace.files[name], p.mirror.files[name]
	weChanged, theyChanged := ours != agreed.Workspace, theirs != agreed.Mirror
	switch {
	case !weChanged && !theyChanged:
		return nil
	case !ours.Exists && !theirs.Exists:
	case !ours.Exists && !theyChanged:
		err = p.mirror.remove(name)
	case !theirs.Exists && !weChanged:
		err = p.workspace.remove(name)
	case !ours.Exists || !weChanged:
		err = p.workspace.receive(&p.mirror, name, name)
	case !theirs.Exists || !theyChanged:
		err = p.mirror.receive(&p.workspace, name, name)
	default:
		err = p.keepBoth(name)
	}
	if err != nil {
		return err
	}
	if now, exists := p.workspace.files[name]; exists {
		p.state.Files[name] = agreement{Workspace: now, Mirror: p.mirror.files[name], Unsent: weChanged || agreed.Unsent}
	} else {
		delete(p.state.Files, name)
	}
	return nil
}

// keepBoth settles a conflict as bisync does: the workspace's version keeps the name.
func (p *pass) keepBoth(name string) error {
	ours, ourErr := p.workspace.digest(name)
	theirs, theirErr := p.mirror.digest(name)
	if err := errors.Join(ourErr, theirErr); err != nil || ours == theirs {
		return err
	}
	for n, extension := 1, path.Ext(name); ; n++ {
		other := fmt.Sprintf("%s.conflict%d%s", strings.TrimSuffix(name, extension), n, extension)
		if _, err := p.workspace.root.Lstat(other); err == nil || p.mirror.files[other].Exists {
			continue
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := p.workspace.receive(&p.mirror, name, other); err != nil {
			return err
		}
		if !p.rules.excluded.MatchString(other) {
			_ = p.settle(other) // the next exchange tries again
		}
		return p.mirror.receive(&p.workspace, name, name)
	}
}

// lock takes a state directory for one pass.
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

// unlock does not rely on closing, as any child that is just starting shares the file.
func unlock(file *os.File) {
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	file.Close()
}
