package messages

import (
	"context"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"
)

// The most that Between returns in each direction. It keeps the latest.
const (
	maxExchange      = 200
	maxExchangeBytes = 4 << 20
)

// Address is a conversation of one connection, by any id that it has had.
type Address struct {
	Connection     string
	ConnectionKey  int64
	ConversationID string
}

// Position is a point in a conversation. It has an id for each direction, since the two do not commit in one order.
type Position struct{ Received, Sent int64 }

// Exchange is what a conversation received and was sent, each oldest first. Nothing in it is masked.
type Exchange struct {
	Received []Message
	Sent     []Entry
}

// latestSQL selects the id and size of the latest rows of a table that meet a condition. The query's first three
// parameters are an Address.
func latestSQL(table, condition string, limit int) string {
	return fmt.Sprintf(`
		SELECT id, size FROM unnest(conversation_ids($2, $3)) AS known, LATERAL (
			SELECT id, octet_length(text) AS size FROM %[1]s
			WHERE connection = $1 AND conversation_id = known AND connection_key = $2 AND %[2]s ORDER BY id DESC LIMIT %[3]d
		) latest ORDER BY id DESC LIMIT %[3]d`, table, condition, limit)
}

func betweenSQL(table, condition string) string {
	return fmt.Sprintf(`WHERE id = ANY(ARRAY(SELECT id FROM (SELECT id, sum(size) OVER (ORDER BY id DESC) AS bytes FROM (%s) picked) sized WHERE bytes <= %d))`,
		latestSQL(table, `id > $4 AND id <= $5 AND `+condition, maxExchange), maxExchangeBytes)
}

// Between returns what came after a position, up to and including an id. It leaves out typing notices.
func Between(ctx context.Context, q sqlx.QueryerContext, at Address, after Position, last int64) (e Exchange, err error) {
	if e.Received, err = selectMessages(ctx, q, betweenSQL("inbox", "true"), at.Connection, at.ConnectionKey, at.ConversationID, after.Received, last); err != nil {
		return e, err
	}
	var rows []entryRow
	err = sqlx.SelectContext(ctx, q, &rows, `
		SELECT id, author, text, thread_id, reply_to, action, message_id, files, message_ids FROM outbox `+betweenSQL("outbox", `action <> 'typing'`)+` ORDER BY id`,
		at.Connection, at.ConnectionKey, at.ConversationID, after.Sent, last)
	for _, row := range rows {
		row.Files = row.StoredFiles.V
		e.Sent = append(e.Sent, row.Entry)
	}
	return e, err
}

// PositionAt returns how far a conversation had come at a time.
func PositionAt(ctx context.Context, q sqlx.QueryerContext, at Address, when time.Time) (position Position, err error) {
	err = q.QueryRowxContext(ctx, `SELECT
		coalesce((SELECT id FROM (`+latestSQL("inbox", `received_at <= $4`, 1)+`) received), 0),
		coalesce((SELECT id FROM (`+latestSQL("outbox", `created_at <= $4`, 1)+`) sent), 0)`,
		at.Connection, at.ConnectionKey, at.ConversationID, when).Scan(&position.Received, &position.Sent)
	return position, err
}

// SentText returns the text of the message that the platform gave an id, or "" if it is not among the latest sent.
func SentText(ctx context.Context, q sqlx.QueryerContext, at Address, messageID string) (text string, err error) {
	err = sqlx.GetContext(ctx, q, &text, `
		SELECT coalesce((SELECT text FROM outbox JOIN (`+latestSQL("outbox", `action = ''`, maxExchange)+`) latest USING (id) WHERE $4 = ANY(message_ids) LIMIT 1), '')`,
		at.Connection, at.ConnectionKey, at.ConversationID, messageID)
	return text, err
}

// Following returns the messages that were sent to a conversation after it received one, until its sender wrote again,
// and any that reply to it. It looks at the next maxExchange of them. An entry has only its id, author, thread and reply_to.
func Following(ctx context.Context, q sqlx.QueryerContext, m Message) (sent []Entry, err error) {
	const later = `connection = split_part($1, '~', 1) AND conversation_id = known AND connection_key = $2 AND id > $4`
	err = sqlx.SelectContext(ctx, q, &sent, `
		SELECT id, author, thread_id, reply_to FROM unnest(conversation_ids($2, $3)) AS known,
			LATERAL (SELECT * FROM outbox WHERE `+later+` AND action = '' ORDER BY id LIMIT $7) next
		WHERE reply_to = $6 OR id < ALL(
			SELECT id FROM unnest(conversation_ids($2, $3)) AS known, LATERAL (SELECT id FROM inbox WHERE `+later+` AND sender_id = $5 ORDER BY id LIMIT 1) again)`,
		m.ConnectionRef, m.ConnectionKey, m.ConversationID, m.ID, m.SenderID, m.MessageID, maxExchange)
	return sent, err
}
