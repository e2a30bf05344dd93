package control

import (
	"context"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// TrashedFile is a file that a sync deleted or overwrote.
type TrashedFile struct {
	drive.Trashed
	// Earlier says that the chat had another workspace, folder, remote or account then.
	Earlier bool `json:"earlier_pairing"`
}

// TrashPage is a page of a chat's trash, newest first.
type TrashPage struct {
	Files []TrashedFile `json:"files"`
	// Count and Bytes are those of the whole trash, and Newest is the time of its newest file.
	Count  int        `json:"count"`
	Bytes  int64      `json:"bytes"`
	Newest *time.Time `json:"newest,omitempty"`
	Next   string     `json:"next"`
}

// Trash lists a chat's trash.
func (d *Drive) Trash(ctx context.Context, by access.Caller, chatID string, r page.Request) (list TrashPage, err error) {
	chat, err := d.config.Sessions.Chat(ctx, by, chatID)
	if err != nil {
		return list, err
	}
	setup, err := d.readSetup(ctx, d.config.DB)
	if err != nil {
		return list, err
	}
	files, err := drive.ListTrash(d.config.Folders.SyncState(chat.Owner))
	place := setup.place(chat)
	for _, f := range files {
		list.Count, list.Bytes, list.Newest = list.Count+1, list.Bytes+f.Size, &files[0].At
		if (r.After == "" || f.ID < r.After) && matches(f.Path, r) {
			list.Files = append(list.Files, TrashedFile{f, f.Place != place})
		}
	}
	list.Files, list.Next = page.Cut(r, list.Files, func(f TrashedFile) string { return f.ID })
	return list, err
}

// RestoreRequest holds the ids of files in the trash.
type RestoreRequest struct {
	Files []string `json:"files"`
}

// RestoredFiles says where each file was put.
type RestoredFiles struct {
	Files []drive.Restored `json:"files"`
}

// Restore moves files from the trash into the chat's workspace, from where the next pass uploads them.
// A file of an earlier pairing needs an admin, and makes that pass ask first.
func (d *Drive) Restore(ctx context.Context, by access.Caller, chatID string, r RestoreRequest) (restored RestoredFiles, err error) {
	if len(r.Files) == 0 || len(r.Files) > page.MaxLimit {
		return restored, fault.Request("files", `"files" must list from 1 to %d ids from the trash`, page.MaxLimit)
	}
	chat, err := d.config.Sessions.Chat(ctx, by, chatID)
	if err != nil {
		return restored, err
	}
	setup, err := d.readSetup(ctx, d.config.DB)
	if err != nil {
		return restored, err
	}
	earlier := slices.ContainsFunc(r.Files, func(id string) bool {
		f, ok := drive.ParseTrashed(id)
		return ok && f.Place != setup.place(chat)
	})
	if earlier && !by.IsAdmin() {
		return restored, fault.New(fault.Forbidden, "forbidden", "only an admin can restore a file from a time when the conversation had another workspace or Drive folder")
	}
	job, err := d.openJob(ctx, chat)
	if err != nil {
		return restored, err
	}
	defer job.Workspace.Close()
	restored.Files, err = drive.Restore(job, r.Files, func() error {
		return d.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
			if _, err := tx.ExecContext(ctx, `DELETE FROM drive_pairings WHERE chat = $1 AND $2`, chatID, earlier); err != nil {
				return err
			}
			return audit.Record(ctx, tx, by, "drive.restore", chatID, audit.Detail{"files": len(r.Files), "earlier_pairing": earlier})
		})
	})
	d.announce(ctx, chat)
	return restored, err
}

// EmptyRequest gives the time of the newest file to erase, so that a file which nobody has seen yet stays.
type EmptyRequest struct {
	Through time.Time `json:"through"`
}

// EmptyTrash erases files from a chat's trash for good.
func (d *Drive) EmptyTrash(ctx context.Context, by access.Caller, chatID string, r EmptyRequest) error {
	chat, err := d.adminChat(ctx, by, chatID)
	if err != nil {
		return err
	}
	defer d.announce(ctx, chat)
	return drive.EmptyTrash(d.config.Folders.SyncState(chat.Owner), r.Through, func() error {
		return audit.Record(ctx, d.config.DB, by, "drive.empty_trash", chatID, audit.Detail{"through": r.Through})
	})
}
