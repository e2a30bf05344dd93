package drive

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// The staging folders.
const (
	incoming = stagingDir + "/in"
	outgoing = stagingDir + "/out"
)

// apply carries out a plan. A file that has changed since the survey is left for the next pass.
// Deletions come first, since they may make room for a folder or a file of the same name.
func (p *pass) apply(ctx context.Context, plan plan) error {
	for name, hash := range plan.same {
		p.setSynced(name, hash)
	}
	if err := p.deleteHere(ctx, plan.paths(DeleteHere)); err != nil {
		return err
	}
	if err := p.deleteThere(ctx, plan.paths(DeleteThere), plan.paths(Upload)); err != nil {
		return err
	}
	uploads := plan.paths(Upload)
	if err := p.download(ctx, plan.paths(Download), p.local.files, p.place); err != nil {
		return err
	}
	if err := p.download(ctx, plan.paths(KeepBoth), nil, func(staging tree, name string) error {
		names, err := p.keepBoth(staging, name)
		uploads = append(uploads, names...)
		return err
	}); err != nil {
		return err
	}
	return p.upload(ctx, uploads)
}

func (p *pass) setSynced(name, hash string) {
	delete(p.state.Unfinished, name)
	if p.state.Synced[name] = hash; hash == "" {
		delete(p.state.Synced, name)
	}
}

// fetch copies the remote's files into a subfolder of the state directory, and returns those that arrived.
func (p *pass) fetch(ctx context.Context, names []string, dir string) (map[string]file, error) {
	arrived := map[string]file{}
	if len(names) == 0 {
		return arrived, nil
	}
	to, err := p.dir.open(dir)
	if err != nil {
		return nil, err
	}
	defer to.root.Close()
	_, err = p.receive(ctx, "copy", names, dir)
	for _, name := range names {
		if f, err := to.inspect(name, p.secrets); err == nil && ctx.Err() == nil {
			arrived[name] = f
		}
	}
	return arrived, p.tolerate(ctx, err)
}

// receive runs rclone to copy or move the remote's files to the host. It stops rclone if the disk gets too full.
func (p *pass) receive(ctx context.Context, command string, names []string, dir string) (runLog, error) {
	if err := p.job.CheckFree(p.remote.size(names)); err != nil {
		return runLog{}, err
	}
	running, stop := context.WithCancel(ctx)
	var full error
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer stop()
		for ticks := time.Tick(200 * time.Millisecond); full == nil; full = p.job.CheckFree(0) {
			select {
			case <-running.Done():
				return
			case <-ticks:
			}
		}
	})
	log, err := p.rclone.transfer(running, command, remoteRoot, p.dir.path(dir), names, "--ignore-times")
	stop()
	watcher.Wait()
	return log, cmp.Or(full, err)
}

// tolerate keeps rclone's failure for the end of the pass, so that one bad file does not stop the others.
func (p *pass) tolerate(ctx context.Context, err error) error {
	if code := fault.Code(err); ctx.Err() != nil || code != "" && code != codeFailed && code != codeNoAccess {
		return cmp.Or(ctx.Err(), err)
	}
	p.failure = cmp.Or(p.failure, err)
	return nil
}

// trashHere copies a file of the workspace to the trash, unless it has changed since the survey.
func (p *pass) trashHere(name string, why Removal) error {
	dir, hash := p.trashFolder(Here, why), p.local.files[name].Hash
	if err := p.job.CheckFree(p.local.files[name].Size); err != nil {
		p.failure = cmp.Or(p.failure, err)
		return err
	}
	trash, err := p.dir.open(dir)
	if err != nil {
		return err
	}
	defer trash.root.Close()
	if _, err := trash.copyFrom(p.workspace, name, name, copying{want: hash}); err != nil {
		return err
	}
	p.noteTrashed(name, hash, dir)
	return nil
}

func (p *pass) deleteHere(ctx context.Context, names []string) error {
	var deleted []string
	for _, name := range names {
		if ctx.Err() != nil {
			break
		} else if p.trashHere(name, Deleted) != nil || p.workspace.remove(name, p.local.files[name]) != nil {
			p.result.Skipped++
			continue
		}
		delete(p.local.files, name)
		p.setSynced(name, "")
		deleted = append(deleted, name)
	}
	for _, dir := range goneFolders(deleted, p.remote) {
		p.workspace.removeEmpty(dir)
	}
	return ctx.Err()
}

// goneFolders returns the topmost folders of deleted files that the other side does not have.
func goneFolders(deleted []string, other side) []string {
	gone := map[string]bool{}
	for _, name := range deleted {
		top := ""
		for dir := path.Dir(name); dir != "." && !other.dirs[dir]; dir = path.Dir(dir) {
			top = dir
		}
		gone[top] = true
	}
	delete(gone, "")
	return slices.Sorted(maps.Keys(gone))
}

// deleteThere has rclone move files into the trash, so that it is the latest version that is kept.
// It then removes the folders that are gone, and empty ones that have the name of a file to upload.
func (p *pass) deleteThere(ctx context.Context, names, uploads []string) error {
	for _, batch := range batches(names, p.remote) {
		dir := p.trashFolder(There, Deleted)
		if err := p.dir.root.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		log, err := p.receive(ctx, "move", batch, dir)
		for _, name := range batch {
			moved, err := tree{root: p.dir.root}.inspect(path.Join(dir, name), nil)
			if err == nil {
				p.noteTrashed(name, moved.Hash, dir)
			}
			if !log.removed[name] {
				p.result.Skipped++
				continue
			}
			if moved.Hash != p.remote.files[name].Hash {
				p.recordConflict(Conflict{Path: name, Kind: ChangedTooLate})
			}
			delete(p.remote.files, name)
			p.setSynced(name, "")
		}
		if err := p.tolerate(ctx, err); err != nil {
			return err
		}
	}
	inTheWay := slices.DeleteFunc(uploads, func(name string) bool { return !p.remote.dirs[name] })
	for _, dir := range append(goneFolders(names, p.local), inTheWay...) {
		_, _ = p.rclone.run(ctx, call{args: []string{"rmdirs", remoteRoot + dir}}) // A folder that still holds something stays.
	}
	return ctx.Err()
}
