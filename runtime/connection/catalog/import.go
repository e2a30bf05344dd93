package catalog

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Change is what an import does to one connection, in the sentences of Plan.Describe.
type Change struct {
	ID    string   `json:"id"`
	New   bool     `json:"new"`
	Lines []string `json:"lines"`
}

// ImportPreview is what importing a file would do at one revision.
type ImportPreview struct {
	Revision string   `json:"revision"`
	Changes  []Change `json:"changes"`
	// Outdated is set if the file was exported at another revision.
	Outdated bool `json:"outdated"`
	// NeedsConfirmation is set if the file changes a saved connection, and its author may not have seen how it is saved.
	NeedsConfirmation bool `json:"needs_confirmation"`
	// Code confirms these changes from this file at this revision, and nothing else.
	Code string `json:"code"`
	// twins is a fault if two of the file's new ids differ only in letter case. They need confirmation, since an export may have a stored pair.
	twins error
}

// Imported is the result of an import.
type Imported struct {
	Revision string `json:"revision"`
	// Connections counts the file's connections, changed or not.
	Connections int      `json:"connections"`
	Changes     []Change `json:"changes"`
}

var errStalePreview = fault.New(fault.Conflict, "stale_preview",
	"nothing was imported, because the catalog or the file has changed since the preview; preview it again").At("confirm")

// PreviewImport validates a file as Import would, and stores nothing.
func (c *Catalog) PreviewImport(ctx context.Context, by access.Caller, file File) (preview ImportPreview, err error) {
	revision, err := c.Revision(ctx)
	if err != nil {
		return preview, err
	}
	err = c.db.Tx(ctx, func(tx *sqlx.Tx) error {
		_, preview, err = c.planImport(ctx, tx, by, revision, file)
		return err
	})
	return preview, err
}

// Import saves all of a file's connections or none. Other connections are untouched, and so are those that the file
// would not change. code is that of a preview, and may be empty unless the preview needs confirmation.
func (c *Catalog) Import(ctx context.Context, by access.Caller, revision, code string, file File) (result Imported, err error) {
	err = c.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := HoldRevision(ctx, tx, revision); errors.Is(err, ErrStale) && code != "" {
			return errStalePreview
		} else if err != nil {
			return err
		}
		plans, preview, err := c.planImport(ctx, tx, by, revision, file)
		if err != nil {
			return err
		} else if code != "" && code != preview.Code {
			return errStalePreview
		} else if code == "" && preview.twins != nil {
			return preview.twins
		} else if code == "" && preview.NeedsConfirmation {
			first := preview.Changes[slices.IndexFunc(preview.Changes, overwrites)]
			return fault.New(fault.Conflict, "confirmation_required", "the file would change saved connections, such as %s; "+
				`review it with POST /admin/api/catalog/preview, and send that reply's code as "?confirm="`, first.ID).At("confirm")
		}
		result = Imported{Revision: revision, Connections: len(file.Connections), Changes: preview.Changes}
		if len(plans) == 0 {
			return nil
		}
		if result.Revision, err = c.Apply(ctx, tx, revision, plans...); err != nil {
			return err
		}
		// Export uses the imported version, unless a connection has a setting that version 1 cannot hold.
		_, err = tx.ExecContext(ctx, `UPDATE catalog SET version = $1 WHERE NOT EXISTS (SELECT FROM connections WHERE auto_reply OR chat_approvals)`, file.Version)
		return err
	})
	return result, err
}

func overwrites(change Change) bool { return !change.New }

// planImport returns the plans of the file's connections that would change.
func (c *Catalog) planImport(ctx context.Context, tx *sqlx.Tx, by access.Caller, revision string, file File) (plans []*Plan, preview ImportPreview, err error) {
	if file.Version != 1 && file.Version != 2 {
		return nil, preview, fault.Request("version", `"version" must be 1 or 2; a later one needs a newer Bulkhead`)
	}
	preview = ImportPreview{Revision: revision, Changes: []Change{}, Outdated: file.Revision != "" && file.Revision != revision}
	newIDs := map[string][]string{}
	for _, id := range slices.Sorted(maps.Keys(file.Connections)) {
		entry := file.Connections[id]
		edit := Edit{Revision: revision, Settings: entry.Settings, OperatorSettings: entry.OperatorSettings, imported: true}
		if file.Version == 1 {
			edit.AutoReply, edit.ChatApprovals = new(false), new(false)
		}
		plan, err := c.Plan(ctx, tx, by, id, edit)
		if f, ok := errors.AsType[*fault.Error](err); ok {
			return nil, preview, fault.New(f.Kind, f.Code, "the connection %.80q: %s", id, f.Message).At("connections." + id + "." + f.Field)
		} else if err != nil {
			return nil, preview, err
		}
		if plan.Changes() {
			plans = append(plans, plan)
			change := Change{ID: id, New: plan.Before == nil, Lines: plan.Describe()}
			if lower := strings.ToLower(id); change.New {
				if err := (distinct.Name{What: "connection", Field: "connections." + id, Text: id}).From(newIDs[lower]); err != nil {
					preview.twins, change.Lines = err, append(change.Lines, "Its id differs from "+newIDs[lower][0]+" only in upper and lower case.")
				}
				newIDs[lower] = append(newIDs[lower], id)
			}
			preview.Changes = append(preview.Changes, change)
		}
	}
	preview.NeedsConfirmation = preview.twins != nil || file.Revision != revision && slices.ContainsFunc(preview.Changes, overwrites)
	digest := sha256.New()
	err = json.NewEncoder(digest).Encode([]any{preview, file})
	preview.Code = hex.EncodeToString(digest.Sum(nil)[:16])
	return plans, preview, err
}
