package workspace

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// ServiceTopic is notified with a chat's id when the state of its VPN or Drive sync changes. Both are kept in chat_services.
const ServiceTopic = "services"

// SaveDrivePass stores the result of a chat's latest Drive sync as JSON, unless the chat has been erased.
func SaveDrivePass(ctx context.Context, q sqlx.ExecerContext, chat string, pass any) error {
	_, err := q.ExecContext(ctx, `
		INSERT INTO chat_services (chat, drive_pass) SELECT id, $2 FROM chats WHERE id = $1 ON CONFLICT (chat) DO UPDATE SET drive_pass = $2`,
		chat, postgres.AsJSON(pass))
	return err
}

// LastDrivePass returns what SaveDrivePass stored, or the zero value.
func LastDrivePass[T any](ctx context.Context, q sqlx.QueryerContext, chat string) (T, error) {
	var stored postgres.JSON[T]
	err := sqlx.GetContext(ctx, q, &stored, `SELECT drive_pass FROM chat_services WHERE chat = $1`, chat)
	return stored.V, postgres.IfNoRows(err, nil)
}
