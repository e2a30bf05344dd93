package control

import (
	"context"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

var errNotAdmin = fault.New(fault.Forbidden, "forbidden", "only an admin can do this with a conversation's Drive sync")

// adminChat returns a chat that the caller may see, if the caller is an admin.
func (d *Drive) adminChat(ctx context.Context, by access.Caller, id string) (session.Chat, error) {
	if !by.IsAdmin() {
		return session.Chat{}, errNotAdmin
	}
	return d.config.Sessions.Chat(ctx, by, id)
}

// preview returns the preview with the given id, if the chat's sync is waiting for its answer.
func (d *Drive) preview(ctx context.Context, chat session.Chat, id string) (drive.Preview, error) {
	last, err := d.lastPass(ctx, chat)
	if err != nil {
		return drive.Preview{}, err
	} else if last == nil || last.Preview == nil || last.Preview.ID != id {
		return drive.Preview{}, drive.ErrStale
	}
	return drive.ReadPreview(d.config.Folders.SyncState(chat.Owner), id)
}

// PreviewPage is a preview with one page of its changes.
type PreviewPage struct {
	drive.Preview
	Next string `json:"next"`
}

// Preview returns a page of a preview, in the order of the paths. It is for admins, since it tells what an unconfirmed folder holds.
func (d *Drive) Preview(ctx context.Context, by access.Caller, chatID, id string, r page.Request) (p PreviewPage, err error) {
	chat, err := d.adminChat(ctx, by, chatID)
	if err != nil {
		return p, err
	}
	if p.Preview, err = d.preview(ctx, chat, id); err != nil {
		return p, err
	}
	changes := slices.DeleteFunc(p.Changes, func(c drive.Change) bool { return c.Path <= r.After || !matches(c.Path, r) })
	p.Changes, p.Next = page.Cut(r, changes, func(c drive.Change) string { return c.Path })
	return p, nil
}

func matches(path string, r page.Request) bool {
	return strings.Contains(strings.ToLower(path), strings.ToLower(strings.TrimSpace(r.Search)))
}

// checkAnswer returns the preview that an answer is for, or a fault if the answer cannot be used.
func (d *Drive) checkAnswer(ctx context.Context, chat session.Chat, answer drive.Answer) (drive.Preview, error) {
	preview, err := d.preview(ctx, chat, answer.Preview)
	if err != nil {
		return preview, err
	} else if err := answer.Check(preview.Reason); err != nil || preview.Reason != drive.NewPairing || chat.Workdir == "" {
		return preview, err
	}
	// Two pairings of one workspace would pass each folder's files on to the other, and only one of them would have asked.
	chats, err := session.WithServices(ctx, d.config.DB)
	for _, other := range chats {
		overlaps := other.Workdir != "" && (strings.HasPrefix(other.Workdir+"/", chat.Workdir+"/") || strings.HasPrefix(chat.Workdir, other.Workdir+"/"))
		if overlaps && other.ChatID != chat.ChatID && other.DriveFolder != "" && other.DriveFolder != chat.DriveFolder {
			return preview, fault.New(fault.Conflict, "workspace_linked",
				"another conversation links this workspace to a different Drive folder, which would get this folder's files; unlink one of them")
		}
	}
	return preview, err
}

// Confirm starts a pass that applies a preview, unless what it would do has changed since.
func (d *Drive) Confirm(ctx context.Context, by access.Caller, chatID string, answer drive.Answer) (SyncResult, error) {
	chat, err := d.adminChat(ctx, by, chatID)
	if err != nil {
		return SyncResult{}, err
	}
	preview, err := d.checkAnswer(ctx, chat, answer)
	if err != nil {
		return SyncResult{}, err
	}
	detail := audit.Detail{"folder": chat.DriveFolder, "preview": preview.Summary, "deletions": answer.Deletions}
	if err := audit.Record(ctx, d.config.DB, by, "drive.confirm", chatID, detail); err != nil {
		return SyncResult{}, err
	}
	return d.sync(ctx, chat, &answer, toolCall{})
}
