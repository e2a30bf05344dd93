package drive

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"syscall"
	"time"
)

// stamp is what a listing tells of a file's version.
type stamp struct {
	Size, Modified int64
	// MD5 is known only on Google Drive.
	MD5 string `json:",omitempty"`
}

func stampOf(info fs.FileInfo) stamp {
	return stamp{Size: info.Size(), Modified: info.ModTime().UnixNano()}
}

// file is a version of a file. The zero value means that there is no file.
type file struct {
	stamp
	// Hash is empty until the content has been read.
	Hash string
	// Stays, unless empty, says what in the content keeps the file from being synced.
	Stays Reason `json:",omitempty"`
}

// side is the workspace or the remote.
type side struct {
	name     Side
	listedAt time.Time
	files    map[string]file
	dirs     map[string]bool
	// held holds the names that are not synced. Nothing at or below one is touched, on either side.
	held map[string]Reason
	// documents are Google's own. They have no content, and may share a name with a file.
	documents []string
}

func newSide(name Side) side {
	return side{name: name, listedAt: time.Now(), files: map[string]file{}, dirs: map[string]bool{}, held: map[string]Reason{}}
}

func (s side) holds(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if s.held[name] != "" {
			return true
		}
	}
	return false
}

// settled returns the files whose stamps will show any later change.
func (s side) settled() map[string]file {
	files := maps.Clone(s.files)
	maps.DeleteFunc(files, func(_ string, f file) bool {
		modified := time.Unix(0, f.Modified)
		return f.Hash == "" || f.MD5 == "" && s.listedAt.Sub(modified) < settleTime && time.Until(modified) < settleTime
	})
	return files
}

// recall takes over what is known of unchanged files, and returns the names of the others.
func (s side) recall(known map[string]file) (unread []string) {
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		if f, ok := known[name]; ok && f.stamp == s.files[name].stamp {
			s.learn(name, f)
		} else {
			unread = append(unread, name)
		}
	}
	return unread
}

// learn records a file's content. If that is unknown or must not move, it holds the file.
func (s side) learn(name string, f file) {
	if s.files[name] = f; f.Hash == "" {
		s.held[name] = Unreadable
	} else if f.Stays != "" {
		s.held[name] = f.Stays
	}
}

// survey lists both sides, and reads each file that is new or has changed. It changes neither side.
func (p *pass) survey(ctx context.Context) (err error) {
	if p.remote, err = p.rclone.list(ctx, p.rules, p.config); err != nil {
		return err
	}
	p.local = newSide(Here)
	if err := p.walk(ctx, "."); err != nil {
		return err
	}
	var bytes int64
	for _, f := range p.local.files {
		bytes += f.Size
	}
	if err := p.config.checkSize("workspace", len(p.local.files), bytes); err != nil {
		return err
	}
	known := p.loadSeen()
	unreadHere, unreadThere := p.local.recall(known.Local), p.remote.recall(known.Remote)
	for _, name := range unreadHere {
		if ctx.Err() != nil {
			break
		}
		f, _ := p.workspace.inspect(name, p.secrets) // A file that cannot be read has no hash, and is held.
		p.local.learn(name, f)
	}
	// What was read is saved even after a failure, so that a large first sync makes progress.
	return errors.Join(p.readRemote(ctx, unreadThere), ctx.Err(), p.saveSeen())
}

func (p *pass) walk(ctx context.Context, at string) error {
	dir, err := p.workspace.root.OpenFile(at, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(0)
	dir.Close()
	if err != nil {
		return err
	}
	for _, name := range names {
		name = path.Join(at, name)
		excluded := p.rules.reasonFor(name)
		switch info, err := p.workspace.root.Lstat(name); {
		case ctx.Err() != nil:
			return ctx.Err()
		case excluded != "":
			p.local.held[name] = excluded
		case err != nil:
			p.local.held[name] = Unreadable
		case info.Mode().IsRegular():
			p.local.files[name] = file{stamp: stampOf(info)}
		case info.Mode()&fs.ModeSymlink != 0:
			p.local.held[name] = Symlink
		case !info.IsDir():
			p.local.held[name] = Special
		case p.walk(ctx, name) != nil:
			p.local.held[name] = Unreadable
		default:
			p.local.dirs[name] = true
		}
	}
	return ctx.Err()
}

// readRemote fetches files into the staging folder, to hash them and to look for keys.
func (p *pass) readRemote(ctx context.Context, names []string) error {
	// keptBytes is how much stays staged for the download. The rest is fetched again.
	const keptBytes = 512 << 20
	var kept int64
	for _, batch := range batches(names, p.remote) {
		fetched, err := p.fetch(ctx, batch, incoming)
		if err != nil {
			return err
		}
		for _, name := range batch {
			f := fetched[name]
			f.stamp = p.remote.files[name].stamp
			p.remote.learn(name, f)
			if f.Hash != "" && kept+f.Size <= keptBytes {
				p.staged[name], kept = true, kept+f.Size
			} else {
				_ = p.dir.root.Remove(path.Join(incoming, name)) // It may not have arrived.
			}
		}
	}
	return nil
}

func (s side) size(names []string) (bytes int64) {
	for _, name := range names {
		bytes += s.files[name].Size
	}
	return bytes
}

// batches splits files into runs of rclone that are short enough to repeat after an interruption.
func batches(names []string, s side) (all [][]string) {
	const batchFiles, batchBytes = 1000, 256 << 20
	start, bytes := 0, int64(0)
	for i, name := range names {
		if bytes += s.files[name].Size; bytes >= batchBytes || i+1-start == batchFiles || i+1 == len(names) {
			all, start, bytes = append(all, names[start:i+1]), i+1, 0
		}
	}
	return all
}
