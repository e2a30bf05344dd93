package control

import (
	"context"
	"errors"
	"os"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

func (c *Controls) openWorkspace(ctx context.Context, by access.Caller, id string) (session.Chat, *os.Root, error) {
	chat, err := c.config.Sessions.Chat(ctx, by, id)
	if err != nil {
		return chat, nil, err
	}
	root, err := c.config.Folders.Open(ctx, chat.Owner, chat.Workdir)
	return chat, root, err
}

// Notes returns a chat's instructions and memory.
func (c *Controls) Notes(ctx context.Context, by access.Caller, id string) (workspace.Notes, error) {
	secrets, err := c.config.Catalog.Guard(ctx)
	if err != nil {
		return workspace.Notes{}, err
	}
	chat, root, err := c.openWorkspace(ctx, by, id)
	if err != nil {
		return workspace.Notes{}, err
	}
	defer root.Close()
	return c.config.Folders.ReadNotes(chat, root, secrets)
}

// recordNotes must come before the files are written, since a rollback does not restore them.
func recordNotes(ctx context.Context, tx *sqlx.Tx, by access.Caller, id string, before, after audit.Detail) error {
	return audit.Record(ctx, tx, by, "chat.notes", id, audit.Detail{"changed": audit.Changes(before, after)})
}

func auditedNotes(notes workspace.Notes) audit.Detail {
	return audit.Detail{"instructions": audit.Summary(notes.Instructions), "memory": audit.Summary(notes.Memory)}
}

// changeNotes makes a change to a chat's notes while no other is made to that folder.
func (c *Controls) changeNotes(ctx context.Context, by access.Caller, id string, change func(*sqlx.Tx, session.Chat, *os.Root) error) error {
	chat, root, err := c.openWorkspace(ctx, by, id)
	if err != nil {
		return err
	}
	defer root.Close()
	return c.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := postgres.Lock(ctx, tx, "notes", root.Name()); err != nil {
			return err
		} else if err := change(tx, chat, root); err != nil {
			return err
		} else if err := session.RetryHeldInFolder(ctx, tx, chat); err != nil {
			return err
		}
		return event.Publish(ctx, tx, event.Event{Kind: event.Chat, Subject: id, Chat: id})
	})
}

// SaveNotes stores a chat's instructions and memory.
func (c *Controls) SaveNotes(ctx context.Context, by access.Caller, id string, edit workspace.Notes) (saved workspace.Notes, err error) {
	secrets, err := c.config.Catalog.Guard(ctx)
	if err != nil {
		return saved, err
	}
	err = c.changeNotes(ctx, by, id, func(tx *sqlx.Tx, chat session.Chat, root *os.Root) (err error) {
		if before, err := c.config.Folders.ReadNotes(chat, root, secrets); err != nil {
			return err
		} else if err := recordNotes(ctx, tx, by, id, auditedNotes(before), auditedNotes(edit)); err != nil {
			return err
		}
		saved, err = c.config.Folders.SaveNotes(ctx, tx, chat, root, edit, secrets)
		return err
	})
	return saved, err
}

// ReplaceNote gives a new text to a note that cannot be read whole.
func (c *Controls) ReplaceNote(ctx context.Context, by access.Caller, id string, r workspace.Replacement) (replaced workspace.Replaced, err error) {
	err = c.changeNotes(ctx, by, id, func(tx *sqlx.Tx, chat session.Chat, root *os.Root) (err error) {
		note := "instructions"
		if r.File == workspace.MemoryFile {
			note = "memory"
		}
		if err := recordNotes(ctx, tx, by, id, audit.Detail{note: "a file that could not be read whole"}, audit.Detail{note: audit.Summary(r.Text)}); err != nil {
			return err
		}
		replaced, err = c.config.Folders.ReplaceNote(ctx, tx, chat, root, r)
		return err
	})
	return replaced, err
}

// GoOnWithoutInstructions lets a conversation whose instructions have disappeared be answered without them.
func (c *Controls) GoOnWithoutInstructions(ctx context.Context, by access.Caller, id string) error {
	chat, err := c.config.Sessions.Chat(ctx, by, id)
	if err != nil {
		return err
	}
	if d, err := c.config.Folders.Diagnose(ctx, chat.Owner, chat.Workdir); err != nil {
		return err
	} else if !d.MissingInstructions {
		return fault.New(fault.Conflict, "conflict", "this chat is not waiting for instructions that have disappeared; someone may have restored them, so read it again")
	}
	return c.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := workspace.ForgetInstructions(ctx, tx, chat); err != nil {
			return err
		} else if err := session.RetryHeldInFolder(ctx, tx, chat); err != nil {
			return err
		}
		return errors.Join(audit.Record(ctx, tx, by, "chat.go_on_without_instructions", id, nil), event.Publish(ctx, tx, event.Event{Kind: event.Chat, Subject: id, Chat: id}))
	})
}
