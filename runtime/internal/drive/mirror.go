package drive

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
)

// Up to schema 8, a sync kept a mirror of the remote in a subfolder of the state directory. This file reads that format.

// MirrorName returns the value of Job.Mirrored for a pairing.
func MirrorName(remote, folder, workdir string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q%q%q", remote, folder, workdir)))
}

var mirrorName = regexp.MustCompile(`^[0-9a-f]{16}$`)

type mirrorState struct {
	// Filters is empty until the first merge has succeeded.
	Filters string
	Files   map[string]struct {
		Workspace, Mirror stamp
		// Unsent says that the remote may not have this version.
		Unsent bool
	}
}

// adoptMirror counts the pairing as confirmed if it was synced through a mirror, and takes over what was synced.
func (p *pass) adoptMirror(ctx context.Context) error {
	var saved mirrorState
	if !p.dir.read(path.Join(p.job.Mirrored, stateFile), &saved) || saved.Filters == "" {
		return nil
	}
	mirror, err := p.dir.open(path.Join(p.job.Mirrored, "mirror"))
	if err != nil {
		return err
	}
	defer mirror.root.Close()
	sent := len(saved.Files) == 0
	for name, record := range saved.Files {
		if ctx.Err() != nil {
			return ctx.Err()
		} else if record.Unsent {
			continue
		}
		sent = true
		// A file that cannot be read has no hash. It then counts as new, and so is deleted nowhere.
		mirrored, _ := mirror.inspect(name, nil)
		hash := mirrored.Hash
		if mirrored.stamp != record.Mirror {
			local, _ := p.workspace.inspect(name, nil)
			if hash = local.Hash; local.stamp != record.Workspace && local.Hash != mirrored.Hash {
				continue
			}
		}
		if hash != "" {
			p.state.Synced[name] = hash
		}
	}
	if p.confirmed = sent; !sent {
		return nil
	}
	return p.saveState()
}

// ScrubMirrors removes all that may quote the remote from the mirrors in a state directory, and keeps what adoptMirror needs.
func ScrubMirrors(stateDir string) error {
	entries, err := os.ReadDir(stateDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() && mirrorName.MatchString(entry.Name()) {
			err = errors.Join(err, scrubMirror(stateDir, entry.Name()))
		}
	}
	return err
}

func scrubMirror(stateDir, mirror string) error {
	d, err := lockStateDir(stateDir, nil)
	if err != nil {
		return err
	}
	defer d.close()
	for _, name := range []string{"rclone.log", "listings", "state.new"} {
		err = errors.Join(err, d.root.RemoveAll(path.Join(mirror, name)))
	}
	var saved struct {
		mirrorState
		// Pair holds the remote.
		Pair string
	}
	if name := path.Join(mirror, stateFile); !d.read(name, &saved) {
		return errors.Join(err, d.root.RemoveAll(name))
	} else if saved.Pair != "" {
		return errors.Join(err, d.write(name, saved.mirrorState))
	}
	return err
}

func (d *stateDir) removeMirrors() error {
	entries, err := fs.ReadDir(d.root.FS(), ".")
	for _, entry := range entries {
		if err == nil && mirrorName.MatchString(entry.Name()) {
			err = d.root.RemoveAll(entry.Name())
		}
	}
	return err
}

// mirrorMarker is a file that a sync with a mirror left in the remote.
const mirrorMarker = ".bulkhead-sync"
