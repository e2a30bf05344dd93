package drive

import (
	"context"
	"encoding/json"
	"io"
	"path"
	"strings"
	"time"
)

// listed is an entry in the output of rclone lsjson.
type listed struct {
	Path    string
	Size    int64
	ModTime string
	IsDir   bool
	Hashes  struct{ MD5 string }
}

// list returns the remote's files. It fails if any folder could not be listed, since its files would look deleted.
func (r rclone) list(ctx context.Context, rules rules, config Config) (side, error) {
	s := newSide(There)
	args := []string{"lsjson", remoteRoot, "--recursive", "--no-mimetype", "--filter-from", "-"}
	if config.Remote == "" {
		// Drive has each file's hash at hand; other remotes may read the file for it. Documents are listed so that they can be reported.
		args = append(args, "--hash-type", "md5", "--drive-skip-gdocs=false", "--drive-show-all-gdocs")
	}
	log, err := r.run(ctx, call{args: args, input: rules.filters, read: func(out io.Reader) error {
		entries := json.NewDecoder(out)
		if _, err := entries.Token(); err != nil {
			return err
		}
		for bytes := int64(0); entries.More(); {
			var entry listed
			if err := entries.Decode(&entry); err != nil {
				return err
			}
			bytes += s.add(entry, rules)
			if err := config.checkSize("Drive folder", len(s.files), bytes); err != nil {
				return err
			}
		}
		_, err := entries.Token()
		return err
	}})
	if err == nil && log.hasError {
		err = log.diagnosis()
	}
	for name, reason := range log.skipped {
		s.hold(name, reason, rules)
	}
	// Two folders of one name are noticed only after some of their files.
	for name := range s.files {
		if s.holds(name) {
			delete(s.files, name)
		}
	}
	return s, err
}

// hold records why a name is not synced, unless it is in a folder that is not synced.
func (s *side) hold(name string, reason Reason, rules rules) {
	if top, _ := rules.firstExcluded(name); top == "" || top == name {
		s.held[name] = reason
	}
}

// add records an entry, and returns how many bytes that adds to the sync.
func (s *side) add(entry listed, rules rules) int64 {
	name := entry.Path
	_, isFile := s.files[name]
	switch top, reason := rules.firstExcluded(name); {
	case reason != "":
		s.held[top] = reason
	case !entry.IsDir && entry.Size < 0:
		s.documents = append(s.documents, name)
	case isFile || s.dirs[name]:
		s.held[name] = Duplicate
	case entry.IsDir:
		s.dirs[name] = true
	default:
		f := file{stamp: stamp{Size: entry.Size, MD5: entry.Hashes.MD5}}
		if modified, err := time.Parse(time.RFC3339Nano, entry.ModTime); err == nil {
			f.Modified = modified.UnixNano()
		}
		s.files[name] = f
		return f.Size
	}
	return 0
}

// firstExcluded returns the topmost part of a path that is not synced, and why, or "".
func (r rules) firstExcluded(name string) (string, Reason) {
	top := "."
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." {
			return path.Join(top, "\uFFFD"), Unportable
		}
		top = path.Join(top, part)
		if reason := r.reasonFor(top); reason != "" {
			return top, reason
		}
	}
	return "", ""
}
