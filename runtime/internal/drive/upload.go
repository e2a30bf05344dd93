package drive

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"time"
)

func (p *pass) upload(ctx context.Context, names []string) error {
	var added, replaced []string
	for _, name := range names {
		if _, exists := p.remote.files[name]; exists {
			replaced = append(replaced, name)
		} else {
			added = append(added, name)
		}
	}
	sent := map[string]file{}
	// rclone's flags keep it from replacing a file that has appeared or changed since the pass last looked.
	for _, batch := range batches(added, p.local) {
		if err := p.send(ctx, batch, time.Time{}, "--ignore-existing", sent); err != nil {
			return err
		}
	}
	for _, batch := range batches(replaced, p.local) {
		checked := time.Now()
		batch, err := p.trashThere(ctx, batch)
		if err == nil {
			err = p.send(ctx, batch, checked, "--update", sent)
		}
		if err != nil {
			return err
		}
	}
	return p.learnStamps(ctx, sent)
}

// trashThere copies the remote's files to the trash, and returns those that have not changed since the survey.
func (p *pass) trashThere(ctx context.Context, names []string) (saved []string, err error) {
	dir := p.trashFolder(There, Overwritten)
	fetched, err := p.fetch(ctx, names, dir)
	for _, name := range names {
		if fetched[name].Hash == p.remote.files[name].Hash {
			saved = append(saved, name)
			p.noteTrashed(name, fetched[name].Hash, dir)
		} else {
			_ = p.dir.root.Remove(path.Join(dir, name)) // The remote keeps this version.
			p.skip(p.remote, name, errChanged)
		}
	}
	return saved, err
}

// send uploads the workspace's files, and adds those that arrived to sent. Unless checked is zero, each
// file gets that time, so that it counts as newer than the version in the trash but older than a later edit.
func (p *pass) send(ctx context.Context, names []string, checked time.Time, flag string, sent map[string]file) error {
	if err := p.job.CheckFree(p.local.size(names)); err != nil {
		return err
	}
	staging, err := p.dir.open(outgoing)
	if err != nil {
		return err
	}
	defer staging.root.Close()
	staged := map[string]file{}
	for _, name := range names {
		how := copying{want: p.local.files[name].Hash, secrets: p.secrets}
		if !checked.IsZero() {
			// The remote's version may have a time in the future.
			if how.modified = checked.UnixNano(); p.remote.files[name].Modified >= how.modified {
				how.modified = p.remote.files[name].Modified + int64(settleTime)
			}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		} else if f, err := staging.copyFrom(p.workspace, name, name, how); err != nil {
			p.skip(p.local, name, err)
		} else {
			staged[name] = f
		}
	}
	if len(staged) == 0 {
		return nil
	}
	log, err := p.rclone.transfer(ctx, "copy", p.dir.path(outgoing), remoteRoot, slices.Sorted(maps.Keys(staged)), flag)
	for name, f := range staged {
		if log.copied[name] {
			sent[name], p.remote.files[name] = f, file{Hash: f.Hash}
			p.setSynced(name, f.Hash)
		} else {
			p.result.Skipped++
		}
	}
	return errors.Join(p.tolerate(ctx, err), p.dir.root.RemoveAll(outgoing))
}

// learnStamps lists the remote again, so that the next pass need not fetch what this one sent.
func (p *pass) learnStamps(ctx context.Context, sent map[string]file) error {
	if len(sent) == 0 {
		return nil
	}
	now, err := p.rclone.list(ctx, p.rules, p.config)
	for name, f := range sent {
		// Some remotes keep only whole seconds.
		if listed := now.files[name]; listed.Size == f.Size && listed.Modified <= f.Modified && f.Modified-listed.Modified < int64(time.Second) {
			p.remote.files[name] = file{stamp: listed.stamp, Hash: f.Hash}
		}
	}
	return err
}
