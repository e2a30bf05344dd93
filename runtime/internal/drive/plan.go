package drive

import (
	"maps"
	"path"
	"slices"
)

// Action is what a pass does with one file.
type Action string

// The actions. Here is the workspace, and there is the remote.
const (
	Upload      Action = "upload"
	Download    Action = "download"
	KeepBoth    Action = "keep_both"
	DeleteHere  Action = "delete_in_workspace"
	DeleteThere Action = "delete_in_drive"
)

// manyDeletions on one side always stop a pass. So do fewer, if they are several and most of the files.
const manyDeletions = 10

type step struct {
	Path   string
	Action Action
	// moved says that a deleted file's content arrives under another name in the same pass.
	moved bool
}

func (s step) deletes() bool { return (s.Action == DeleteHere || s.Action == DeleteThere) && !s.moved }

// plan is everything that a pass would do.
type plan struct {
	steps []step
	// same holds the hash of each name on which the sides agree. It is empty for a file that is gone from both.
	same map[string]string
	// blocked holds the conflicts that only a person can resolve.
	blocked []Conflict
	// syncedBefore counts the files that could have been deleted.
	syncedBefore int
}

// makePlan compares each file's content on both sides with what was last synced.
func makePlan(local, remote side, synced map[string]string) plan {
	p := plan{same: map[string]string{}}
	names := slices.AppendSeq(slices.AppendSeq(slices.Collect(maps.Keys(synced)), maps.Keys(local.files)), maps.Keys(remote.files))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if local.holds(name) || remote.holds(name) {
			continue
		}
		here, there, before := local.files[name].Hash, remote.files[name].Hash, synced[name]
		if before != "" {
			p.syncedBefore++
		}
		add := func(action Action) { p.steps = append(p.steps, step{Path: name, Action: action}) }
		switch {
		case here == there:
			p.same[name] = here
		case there == "" && here == before:
			add(DeleteHere)
		case here == "" && there == before:
			add(DeleteThere)
		case there == "" && before != "":
			// Someone withdrew the file, so an edit must not publish it again.
			p.blocked = append(p.blocked, Conflict{Path: name, Kind: Withdrawn})
		case here == "" || here == before:
			add(Download)
		case there == before:
			add(Upload)
		default:
			add(KeepBoth)
		}
	}
	p.blockClashes(local, remote)
	p.markMoves(Download, remote, DeleteHere, synced)
	p.markMoves(Upload, local, DeleteThere, synced)
	return p
}

// blockClashes drops each copy that needs a name which is a file on one side and a folder on the other.
func (p *plan) blockClashes(local, remote side) {
	deleted := map[string]bool{}
	for _, s := range p.steps {
		deleted[s.Path] = s.deletes()
	}
	files, folders := map[string]bool{}, map[string]bool{}
	for _, s := range []side{local, remote} {
		for name := range s.files {
			files[name] = !deleted[name]
			for dir := path.Dir(name); dir != "." && !deleted[name]; dir = path.Dir(dir) {
				folders[dir] = true
			}
		}
	}
	reported := map[string]bool{}
	p.steps = slices.DeleteFunc(p.steps, func(s step) bool {
		for name := s.Path; name != "." && !s.deletes(); name = path.Dir(name) {
			if files[name] && folders[name] {
				if !reported[name] {
					p.blocked, reported[name] = append(p.blocked, Conflict{Path: name, Kind: FileAndFolder}), true
				}
				return true
			}
		}
		return false
	})
}

// markMoves matches each new file of a side with at most one deleted file of the same content.
func (p *plan) markMoves(copying Action, from side, deleting Action, synced map[string]string) {
	added := map[string]int{}
	for _, s := range p.steps {
		if s.Action == copying && synced[s.Path] == "" {
			added[from.files[s.Path].Hash]++
		}
	}
	for i, s := range p.steps {
		if hash := synced[s.Path]; s.Action == deleting && added[hash] > 0 {
			added[hash]--
			p.steps[i].moved = true
		}
	}
}

func (p *plan) deletesMany() bool {
	counts := map[Action]int{}
	for _, s := range p.steps {
		if s.deletes() {
			counts[s.Action]++
		}
	}
	most := max(counts[DeleteHere], counts[DeleteThere])
	return most >= manyDeletions || most > 1 && 2*most > p.syncedBefore
}

// putBack copies each deleted file from the side that still has it.
func (p *plan) putBack() {
	for i, s := range p.steps {
		if s.deletes() {
			p.steps[i].Action = map[Action]Action{DeleteHere: Upload, DeleteThere: Download}[s.Action]
		}
	}
}

func (p *plan) paths(actions ...Action) (names []string) {
	for _, s := range p.steps {
		if slices.Contains(actions, s.Action) {
			names = append(names, s.Path)
		}
	}
	return names
}
