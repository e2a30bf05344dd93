package drive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// download stages the remote's files, and has place put each in the workspace.
func (p *pass) download(ctx context.Context, names []string, replaced map[string]file, place func(staging tree, name string) error) error {
	staging, err := p.dir.open(incoming)
	if err != nil {
		return err
	}
	defer staging.root.Close()
	for _, batch := range batches(names, p.remote) {
		batch = p.reserve(batch, replaced)
		missing := slices.DeleteFunc(slices.Clone(batch), func(name string) bool { return p.staged[name] })
		if _, err := p.fetch(ctx, missing, incoming); err != nil {
			return err
		}
		for _, name := range batch {
			if ctx.Err() != nil {
				return ctx.Err()
			} else if err := place(staging, name); err != nil {
				p.skip(p.remote, name, err)
			}
			_ = staging.root.Remove(name) // The end of the pass removes whatever is left.
		}
	}
	return nil
}

// reserve returns the downloads that the workspace has room for. After the first that does not fit, it refuses all.
func (p *pass) reserve(names []string, replaced map[string]file) []string {
	for i, name := range names {
		if !p.full {
			err := p.reserveOne(name, replaced)
			p.failure, p.full = cmp.Or(err, p.failure), err != nil
		}
		if p.full {
			p.result.Skipped += len(names) - i
			return names[:i]
		}
	}
	return names
}

func (p *pass) reserveOne(name string, replaced map[string]file) error {
	for dir := path.Dir(name); dir != "." && !p.local.dirs[dir]; dir = path.Dir(dir) {
		if err := p.job.Reserve(-1, 0); err != nil {
			return err
		}
		p.local.dirs[dir] = true
	}
	if old, exists := replaced[name]; exists {
		return p.job.Reserve(old.Size, p.remote.files[name].Size)
	}
	return p.job.Reserve(-1, p.remote.files[name].Size)
}

// skip leaves a file for the next pass, which reads it again if it was not what the survey saw.
func (p *pass) skip(s side, name string, err error) {
	if p.result.Skipped++; errors.Is(err, errChanged) {
		s.files[name] = file{}
	}
}

func (p *pass) place(staging tree, name string) error {
	old, hash := p.local.files[name], p.remote.files[name].Hash
	if old.Hash != "" {
		if err := p.trashHere(name, Overwritten); err != nil {
			return err
		}
	} else if p.local.dirs[name] {
		p.workspace.removeEmpty(name)
	}
	placed, err := p.workspace.copyFrom(staging, name, name, copying{want: hash, secrets: p.secrets, replaces: old})
	if err != nil {
		return err
	}
	if before := p.state.Synced[name]; old.Hash == "" && before != "" && before != hash {
		p.recordConflict(Conflict{Path: name, Kind: Revived})
	}
	p.local.files[name] = placed
	p.setSynced(name, hash)
	return nil
}

// keepBoth saves the remote's version beside the workspace's, and returns the names to upload.
func (p *pass) keepBoth(staging tree, name string) ([]string, error) {
	hash, extension := p.remote.files[name].Hash, path.Ext(name)
	for n := 1; ; n++ {
		other := fmt.Sprintf("%s.conflict%d%s", strings.TrimSuffix(name, extension), n, extension)
		_, taken := p.remote.files[other]
		if _, err := p.workspace.root.Lstat(other); err == nil || taken || p.remote.dirs[other] || p.remote.held[other] != "" {
			continue
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		placed, err := p.workspace.copyFrom(staging, name, other, copying{want: hash, secrets: p.secrets})
		if err != nil {
			return nil, err
		}
		// With the remote's version safe, the workspace's counts as an edit of it, even if the pass ends here.
		p.setSynced(name, hash)
		p.setSynced(other, "")
		p.recordConflict(Conflict{Path: name, Kind: BothChanged, Copy: other})
		if p.rules.reasonFor(other) != "" {
			return []string{name}, nil
		}
		p.local.files[other] = placed
		return []string{name, other}, nil
	}
}
