package messages

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// recordMoves records that conversations have new ids. Every earlier id points directly
// at the newest one, and queued outbox entries are redirected to it.
func recordMoves(ctx context.Context, tx *sqlx.Tx, key int64, moves []abi.Move) error {
	for _, move := range moves {
		if _, err := tx.ExecContext(ctx, `
			WITH moved_back AS (
				DELETE FROM conversation_moves WHERE connection_key = $1 AND from_id = $3
			), earlier AS (
				UPDATE conversation_moves SET to_id = $3 WHERE connection_key = $1 AND to_id = $2 AND from_id NOT IN ($2, $3)
			), queued AS (
				UPDATE outbox SET conversation_id = $3 WHERE connection_key = $1 AND status = 'queued' AND conversation_id = $2
			)
			INSERT INTO conversation_moves (connection_key, from_id, to_id) SELECT $1, $2, $3 WHERE $2 <> $3
			ON CONFLICT (connection_key, from_id) DO UPDATE SET to_id = $3`, key, postgres.Text(move.From), postgres.Text(move.To)); err != nil {
			return err
		}
	}
	return nil
}

// formerIDs returns the earlier ids of a conversation, oldest first.
func formerIDs(ctx context.Context, q sqlx.QueryerContext, key int64, id string) (ids []string, err error) {
	err = sqlx.SelectContext(ctx, q, &ids, `SELECT from_id FROM conversation_moves WHERE connection_key = $1 AND to_id = $2 ORDER BY moved_at`, key, id)
	return ids, err
}

// Resolve takes any id that a conversation has had. It returns the first id, which never changes
// and so is the key for other records, and the current id, which the platform knows.
func Resolve(ctx context.Context, q sqlx.QueryerContext, key int64, id string) (first, current string, err error) {
	err = q.QueryRowxContext(ctx, `
		SELECT coalesce((SELECT from_id FROM conversation_moves WHERE connection_key = $1 AND to_id = latest.id ORDER BY moved_at LIMIT 1), latest.id), latest.id
		FROM (SELECT coalesce((SELECT to_id FROM conversation_moves WHERE connection_key = $1 AND from_id = $2), $2) AS id) latest`,
		key, postgres.Text(id)).Scan(&first, &current)
	return first, current, err
}
