package drive

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"
)

// Side names the workspace or the remote.
type Side string

// The sides.
const (
	Here  Side = "workspace"
	There Side = "drive"
)

// Reason says why a file or folder is not synced.
type Reason string

// The reasons.
const (
	SavedSecret  Reason = "saved_secret"
	HoldsKey     Reason = "holds_key"
	KeyName      Reason = "key_name"
	Unreadable   Reason = "unreadable"
	Duplicate    Reason = "duplicate_name"
	Unportable   Reason = "unportable_name"
	Symlink      Reason = "symlink"
	Special      Reason = "special_file"
	Document     Reason = "google_document"
	Dotfile      Reason = "dotfile"
	AgentNotes   Reason = "agent_notes"
	Dependencies Reason = "dependencies"
	Ignored      Reason = "driveignore"
)

type explanation struct {
	reason Reason
	why    string
}

// explanations has the least expected reason first, since a long list is cut off.
var explanations = []explanation{
	{SavedSecret, "It holds one of the host's saved secrets."},
	{HoldsKey, "It holds a key or a token."},
	{KeyName, "Files of this name usually hold keys."},
	{Unreadable, "It could not be read, or was being changed. The next sync tries again."},
	{Duplicate, "The folder has two items of this name. Rename one."},
	{Unportable, "Its name is too long, or has a character that cannot be copied."},
	{Symlink, "It is a symlink."},
	{Special, "It is not a regular file."},
	{Document, "It is one of Google's own documents, which have no file."},
	{Dotfile, "Its name begins with a dot."},
	{AgentNotes, "The agent's instructions and memory are never synced."},
	{Dependencies, "Installed packages are never synced."},
	{Ignored, "It is listed in " + ignoreFile + "."},
}

// Stayed is a file or folder that is not synced.
type Stayed struct {
	Path   string `json:"path"`
	Side   Side   `json:"side"`
	Reason Reason `json:"reason"`
	Why    string `json:"why"`
}

// ConflictKind says what the two sides did with a file.
type ConflictKind string

// The kinds of conflict.
const (
	BothChanged    ConflictKind = "both_changed"
	Withdrawn      ConflictKind = "deleted_in_drive"
	Revived        ConflictKind = "deleted_in_workspace"
	ChangedTooLate ConflictKind = "changed_while_deleted"
	FileAndFolder  ConflictKind = "file_and_folder"
)

var outcomes = map[ConflictKind]string{
	BothChanged:    "Both sides changed it. The workspace's version keeps the name, and Drive's is in the copy. Delete the copy once you have compared them.",
	Withdrawn:      "It was deleted or moved in Drive, and changed in the workspace, where it stays. Rename it to upload it, or delete it.",
	Revived:        "It was deleted or moved in the workspace, and changed in Drive, so Drive's version came back.",
	ChangedTooLate: "It was changed in Drive just as the sync deleted it. That version is in the trash.",
	FileAndFolder:  "It is a file on one side and a folder on the other. Rename one of them.",
}

// Conflict is a file with which the two sides did different things.
type Conflict struct {
	Path string       `json:"path"`
	Kind ConflictKind `json:"kind"`
	// Copy names the file that has Drive's version.
	Copy    string `json:"copy,omitempty"`
	Outcome string `json:"outcome"`
	// At is absent for a conflict that the sync cannot resolve.
	At *time.Time `json:"at,omitempty"`
}

// conflictAge is how long a resolved conflict that left no copy is reported.
const conflictAge = 7 * 24 * time.Hour

func (p *pass) recordConflict(c Conflict) {
	c.At = new(time.Now())
	p.state.Conflicts = append(p.state.Conflicts, c)
}

// report fills in the result's lists. Until a pairing is confirmed, they tell nothing of the remote.
func (p *pass) report(plan plan) {
	byReason := map[Reason][]Stayed{}
	for _, s := range []side{p.local, p.remote} {
		if s.name == There && !p.confirmed {
			continue
		}
		for name, reason := range s.held {
			if name != ignoreFile && name != mirrorMarker && path.Ext(name) != partialSuffix {
				byReason[reason] = append(byReason[reason], Stayed{Path: name, Side: s.name})
			}
		}
		for _, name := range s.documents {
			byReason[Document] = append(byReason[Document], Stayed{Path: name, Side: s.name})
		}
	}
	for _, e := range explanations {
		list := byReason[e.reason]
		slices.SortFunc(list, func(a, b Stayed) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(b.Side, a.Side)) })
		for _, s := range list[:min(len(list), maxListed-len(p.result.Stayed))] {
			s.Path, s.Reason, s.Why = p.secrets.redact(strings.ToValidUTF8(s.Path, "\uFFFD")), e.reason, e.why
			p.result.Stayed = append(p.result.Stayed, s)
		}
		p.result.StayedCount += len(list)
	}
	if !p.confirmed {
		return
	}
	p.state.Conflicts = slices.DeleteFunc(p.state.Conflicts, func(c Conflict) bool {
		if c.Copy == "" {
			return time.Since(*c.At) > conflictAge
		}
		_, err := p.workspace.root.Lstat(c.Copy)
		return err != nil
	})
	conflicts := slices.Concat(p.state.Conflicts, plan.blocked)
	slices.Reverse(conflicts)
	p.result.Conflicts, p.result.ConflictCount = conflicts[:min(len(conflicts), maxListed)], len(conflicts)
	for i, c := range p.result.Conflicts {
		p.result.Conflicts[i].Outcome = outcomes[c.Kind]
	}
	for name, f := range p.local.files {
		if f.Hash != "" && f.Hash == p.remote.files[name].Hash {
			p.result.Files++
		}
	}
}
