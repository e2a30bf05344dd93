package control

import (
	"context"
	"os"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

func (c *Controls) openWorkspace(ctx context.Context, by access.Caller, id string) (*os.Root, error) {
	chat, err := c.config.Sessions.Chat(ctx, by, id)
	if err != nil {
		return nil, err
	}
	return c.config.Folders.Open(ctx, chat.Owner, chat.Workdir)
}

// Notes returns a chat's instructions and memory.
func (c *Controls) Notes(ctx context.Context, by access.Caller, id string) (workspace.Notes, error) {
	secrets, err := c.config.Catalog.Guard(ctx)
	if err != nil {
		return workspace.Notes{}, err
	}
	root, err := c.openWorkspace(ctx, by, id)
	if err != nil {
		return workspace.Notes{}, err
	}
	defer root.Close()
	return workspace.ReadNotes(root, secrets)
}

// changeNotes audits a change to a chat's notes, and makes it while no other is made to that folder.
func (c *Controls) changeNotes(ctx context.Context, by access.Caller, id string, change func(*os.Root) error) error {
	root, err := c.openWorkspace(ctx, by, id)
	if err != nil {
		return err
	}
	defer root.Close()
	return c.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := postgres.Lock(ctx, tx, "notes", root.Name()); err != nil {
			return err
		} else if err := audit.Record(ctx, tx, by, "chat.notes", id, nil); err != nil {
			return err
		} else if err := change(root); err != nil {
			return err
		}
		// This starts the turns that a broken note has held.
		return postgres.Notify(ctx, tx, session.ChatTopic, id)
	})
}

// SaveNotes stores a chat's instructions and memory.
func (c *Controls) SaveNotes(ctx context.Context, by access.Caller, id string, edit workspace.Notes) (saved workspace.Notes, err error) {
	secrets, err := c.config.Catalog.Guard(ctx)
	if err != nil {
		return saved, err
	}
	err = c.changeNotes(ctx, by, id, func(root *os.Root) (err error) {
		saved, err = c.config.Folders.SaveNotes(ctx, root, edit, secrets)
		return err
	})
	return saved, err
}

// ReplaceNote gives a new text to a note that cannot be read whole.
func (c *Controls) ReplaceNote(ctx context.Context, by access.Caller, id string, r workspace.Replacement) (replaced workspace.Replaced, err error) {
	err = c.changeNotes(ctx, by, id, func(root *os.Root) (err error) {
		replaced, err = c.config.Folders.ReplaceNote(root, r)
		return err
	})
	return replaced, err
}
