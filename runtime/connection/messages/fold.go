package messages

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// StoredID returns the id under which a send to a conversation is stored, for reading or erasing it. An id that has a
// conversation as it is spelt stays, since earlier versions stored sends that way.
func StoredID(ctx context.Context, q sqlx.QueryerContext, ref catalog.Ref, id string) (string, error) {
	if id = postgres.Text(id); ref.Former {
		return id, nil
	}
	connection, err := catalog.Get(ctx, q, ref.ID)
	if fault.Code(err) != "" {
		return id, nil //nolint:nilerr // Without the connection, nothing says how its ids fold.
	} else if err != nil || connection.Fold(id) == id {
		return id, err
	}
	err = sqlx.GetContext(ctx, q, &id, `SELECT coalesce((SELECT conversation_id FROM conversations WHERE connection = $1 AND conversation_id = $2), $3)`,
		ref.ID, id, connection.Fold(id))
	return id, err
}
