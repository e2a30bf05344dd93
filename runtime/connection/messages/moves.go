package messages

import (
	"cmp"
	"context"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// recordMoves records that conversations have new ids. Every earlier id points directly
// at the newest one, and queued outbox entries are redirected to it. A message's id holds only where the message was
// written, so a redirected entry quotes nothing, and an action on a message stays where it is.
func recordMoves(ctx context.Context, tx *sqlx.Tx, key int64, moves []abi.Move) error {
	for _, move := range moves {
		if _, err := tx.ExecContext(ctx, `
			WITH moved_back AS (
				DELETE FROM conversation_moves WHERE connection_key = $1 AND from_id = $3
			), earlier AS (
				UPDATE conversation_moves SET to_id = $3 WHERE connection_key = $1 AND to_id = $2 AND from_id NOT IN ($2, $3)
			), queued AS (
				UPDATE outbox SET conversation_id = $3, reply_to = ''
				WHERE connection_key = $1 AND status = 'queued' AND conversation_id = $2 AND $2 <> $3 AND message_id = ''
			)
			INSERT INTO conversation_moves (connection_key, from_id, to_id) SELECT $1, $2, $3 WHERE $2 <> $3
			ON CONFLICT (connection_key, from_id) DO UPDATE SET to_id = $3`, key, postgres.Text(move.From), postgres.Text(move.To)); err != nil {
			return err
		}
	}
	if len(moves) == 0 {
		return nil
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Inbox, ConnectionKey: key})
}

// UnderEachIDSQL selects a conversation's rows, given the array of its ids. from is a table with a WHERE clause. Each id is
// looked up on its own: given = ANY, the planner may read all of the connection's rows, and do so for each row of a list.
func UnderEachIDSQL(ids, from string) string {
	return `(SELECT found.* FROM unnest(` + ids + `) each_id, LATERAL (SELECT * FROM ` + from + ` AND conversation_id = each_id OFFSET 0) found)`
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

// redirect returns the first id of a request's conversation, and the id to send the request to. That is the current id,
// except for an action on a message from before a move. It drops a quote of such a message, since its id may be another
// message's in the new place.
func redirect(ctx context.Context, q sqlx.QueryerContext, connection *catalog.Connection, request *SendRequest) (first, destination string, err error) {
	first, current, err := Resolve(ctx, q, connection.Key, request.ConversationID)
	message := cmp.Or(request.MessageID, request.ReplyTo)
	if err != nil || first == current || message == "" {
		return first, current, err
	}
	earlier, err := formerIDs(ctx, q, connection.Key, current)
	if err != nil {
		return "", "", err
	}
	// If several places have a message with this id, the one that the request names comes first.
	for _, id := range slices.Concat([]string{request.ConversationID, current}, earlier) {
		var holds bool
		if err := sqlx.GetContext(ctx, q, &holds, `
			SELECT EXISTS (SELECT FROM inbox WHERE connection_key = $2 AND dedupe = $3)
				OR EXISTS (SELECT FROM outbox WHERE connection = $1 AND conversation_id = $4 AND connection_key = $2 AND $5 = ANY(message_ids))`,
			connection.ID, connection.Key, dedupeKey(id, message), id, message); err != nil {
			return "", "", err
		} else if !holds {
			continue
		}
		if request.MessageID != "" {
			return first, id, nil
		} else if id != current {
			request.ReplyTo = ""
		}
		break
	}
	return first, current, nil
}
