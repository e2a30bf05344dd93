package drive

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Question is why a pass stopped to ask.
type Question string

// The questions.
const (
	NewPairing    Question = "new_pairing"
	ManyDeletions Question = "many_deletions"
)

// Summary counts what a pass that stopped would do. It names no file.
type Summary struct {
	// ID changes with anything that the preview lists, and with the content of those files.
	ID     string   `json:"id"`
	Reason Question `json:"reason"`
	// Uploads and Downloads leave out the Differing files, of which both sides get both versions.
	Uploads   int `json:"uploads"`
	Downloads int `json:"downloads"`
	Differing int `json:"differing"`
	// SyncedElsewhere is how many of the files that go up were synced under the previous pairing.
	SyncedElsewhere int `json:"synced_elsewhere"`
	DeleteHere      int `json:"delete_in_workspace"`
	DeleteThere     int `json:"delete_in_drive"`
}

// Preview lists all that a new pairing would copy, or all that a pass with many deletions would delete.
type Preview struct {
	Summary
	Changes []Change `json:"changes"`
}

// Change is a line of a preview.
type Change struct {
	Path   string `json:"path"`
	Action Action `json:"action"`
}

// Choice says what to do about many deletions.
type Choice string

// The choices.
const (
	Delete  Choice = "delete"
	PutBack Choice = "put_back"
)

// Answer confirms a preview.
type Answer struct {
	Preview   string `json:"preview" jsonschema:"The id of the preview, from the status of the last sync."`
	Deletions Choice `json:"deletions,omitempty" jsonschema:"Only for many deletions: delete, to move the files to the trash, or put_back, to copy them back."`
}

// Check returns a fault unless the answer fits the question.
func (a Answer) Check(question Question) error {
	if question == ManyDeletions && a.Deletions != Delete && a.Deletions != PutBack {
		return fault.Request("deletions", `"deletions" must be %q or %q`, Delete, PutBack)
	} else if question == NewPairing && a.Deletions != "" {
		return fault.Request("deletions", `a new pairing deletes nothing, so leave out "deletions"`)
	}
	return nil
}

// ErrStale is the reply to an Answer whose preview is not the current one.
var ErrStale = fault.New(fault.Conflict, "stale_preview",
	"this preview is out of date or has been answered, so it was not applied; read the sync's status again").At("preview")

// previewOf returns nil if the plan needs no confirmation.
func (p *pass) previewOf(plan plan) *Preview {
	preview := &Preview{Summary: Summary{Reason: NewPairing}, Changes: []Change{}}
	if p.confirmed && !plan.deletesMany() {
		return nil
	} else if p.confirmed {
		preview.Reason = ManyDeletions
	}
	digest := sha256.New()
	fmt.Fprintln(digest, p.state.Pairing, p.state.Inode, p.state.Serial, preview.Reason)
	counts := map[Action]*int{
		Upload: &preview.Uploads, Download: &preview.Downloads, KeepBoth: &preview.Differing, DeleteHere: &preview.DeleteHere, DeleteThere: &preview.DeleteThere,
	}
	for _, s := range plan.steps {
		if p.confirmed && !s.deletes() {
			continue
		}
		here := p.local.files[s.Path].Hash
		fmt.Fprintf(digest, "%q %q %q %q\n", s.Action, s.Path, here, p.remote.files[s.Path].Hash)
		preview.Changes = append(preview.Changes, Change{s.Path, s.Action})
		if *counts[s.Action]++; p.state.former[here] {
			preview.SyncedElsewhere++
		}
	}
	preview.ID = fmt.Sprintf("%.16x", digest.Sum(nil))
	return preview
}

func (p *Preview) summary() *Summary {
	summary := p.Summary
	return &summary
}

// ReadPreview returns the preview with the given id, or ErrStale if it is not the latest.
func ReadPreview(stateDir, id string) (preview Preview, err error) {
	encoded, err := os.ReadFile(filepath.Join(stateDir, previewFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Preview{}, diskFault(err)
	} else if json.Unmarshal(encoded, &preview) != nil || preview.ID != id {
		return Preview{}, ErrStale
	}
	return preview, nil
}
