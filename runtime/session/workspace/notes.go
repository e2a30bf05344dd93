package workspace

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// The files of a workspace that the engine is given at each turn.
const (
	InstructionsFile = "INSTRUCTIONS.md"
	MemoryFile       = "MEMORY.md"
	// maxNote is how much of each it is given.
	maxNote = 32 << 10
)

// Notes are a chat's standing instructions and its memory.
type Notes struct {
	Instructions string `json:"instructions"`
	Memory       string `json:"memory"`
	// Revision changes with either file, whoever changed it.
	Revision string `json:"revision"`
	// Cut says that a file is longer than what is here.
	Cut bool `json:"cut,omitempty"`
}

func readNotes(root *os.Root) (notes Notes, err error) {
	for name, into := range map[string]*string{InstructionsFile: &notes.Instructions, MemoryFile: &notes.Memory} {
		data, size, err := Read(root, name, 0, maxNote)
		if err != nil && fault.Code(err) != codeNoFile {
			return notes, err
		}
		*into, notes.Cut = strings.ToValidUTF8(textfile.Decode(string(data)), "\uFFFD"), notes.Cut || size > maxNote
	}
	notes.Revision = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%q", notes.Instructions, notes.Memory)))
	return notes, nil
}

// Notes returns a workspace's notes.
func (f *Folders) Notes(owner session.Owner, workdir string) (Notes, error) {
	root, err := f.Open(owner, workdir)
	if err != nil {
		return Notes{}, err
	}
	defer root.Close()
	return readNotes(root)
}

// SaveNotes writes those that differ, unless either has changed since the edit's revision. Callers take turns.
func (f *Folders) SaveNotes(owner session.Owner, workdir string, edit Notes) (Notes, error) {
	root, err := f.Open(owner, workdir)
	if err != nil {
		return Notes{}, err
	}
	defer root.Close()
	switch before, err := readNotes(root); {
	case err != nil:
		return before, err
	case before.Revision != edit.Revision:
		return before, settings.ErrStale
	case before.Cut || max(len(edit.Instructions), len(edit.Memory)) > maxNote:
		return before, fault.New(fault.TooLarge, "too_large", "instructions and memory may each have %d KiB; a longer file must be shortened in the workspace", maxNote>>10)
	default:
		for name, texts := range map[string][2]string{InstructionsFile: {before.Instructions, edit.Instructions}, MemoryFile: {before.Memory, edit.Memory}} {
			if texts[0] != texts[1] && err == nil {
				err = f.Write(root, name, []byte(texts[1]))
			}
		}
		if err != nil {
			return before, err
		}
	}
	return readNotes(root)
}
