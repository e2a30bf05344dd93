package control

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

func (c *Controls) reportDrive(ctx context.Context, chat session.Chat) (any, error) {
	return c.config.Drive.Status(ctx, chat)
}

func (c *Controls) driveStatus(_ context.Context, run *session.Run, _ none) (gate.Plan, error) {
	return c.reads(run, c.reportDrive)
}

func (c *Controls) syncDrive(_ context.Context, run *session.Run, _ none) (gate.Plan, error) {
	return c.reads(run, func(ctx context.Context, chat session.Chat) (any, error) { return c.config.Drive.Sync(ctx, chat) })
}

type driveLink struct {
	Link string `json:"link" jsonschema:"The folder's address in Drive, or its id."`
}

func linksTo(folder string) func(*sqlx.Tx, *session.Chat) error {
	return func(_ *sqlx.Tx, chat *session.Chat) error {
		chat.DriveFolder, chat.DriveVerified = folder, false
		return nil
	}
}

func (c *Controls) linkDrive(_ context.Context, run *session.Run, l driveLink) (gate.Plan, error) {
	folder, err := drive.ParseLink(l.Link)
	return changes(run, linksTo(folder), func(ctx context.Context, chat session.Chat) (any, error) { return c.config.Drive.Verify(ctx, chat) }), err
}

func (c *Controls) unlinkDrive(_ context.Context, run *session.Run, _ none) (gate.Plan, error) {
	return changes(run, linksTo(""), c.reportDrive), nil
}
