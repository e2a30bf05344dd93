package messages

import (
	"context"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Admits reports whether a connection admits a message. An allowed conversation stays allowed under a new id.
func Admits(ctx context.Context, q sqlx.QueryerContext, key int64, admission catalog.Admission, m abi.Message) (bool, error) {
	if admitted := admission.Admits(m); admitted || len(admission.ConversationIDs) == 0 {
		return admitted, nil
	}
	_, current, err := Resolve(ctx, q, key, m.ConversationID)
	if err != nil {
		return false, err
	}
	former, err := formerIDs(ctx, q, key, current)
	return admission.Admits(m, append(former, current)...), err
}

// maxRefused is how many refused senders are kept for each connection.
const maxRefused = 100

// Refused is a sender whose messages were not stored.
type Refused struct {
	Key            int64  `db:"connection_key" json:"-"`
	SenderID       string `db:"sender_id" json:"sender_id"`
	SenderName     string `db:"sender_name" json:"sender_name"`
	SenderUsername string `db:"sender_username" json:"sender_username"`
	ConversationID string `db:"conversation_id" json:"conversation_id"`
	// ConversationName is the conversation's id if no name is known.
	ConversationName string    `db:"conversation_name" json:"conversation_name"`
	Private          bool      `db:"private" json:"private"`
	Count            int64     `db:"count" json:"count"`
	LastAt           time.Time `db:"last_at" json:"last_at"`
}

// recordRefused counts the messages of refused senders, so that an operator can admit them. It stores no text.
func recordRefused(ctx context.Context, tx *sqlx.Tx, refused []incoming) error {
	if len(refused) == 0 {
		return nil
	}
	var keys []int64
	var columns [5][]string
	var private []bool
	for _, m := range refused {
		keys, private = append(keys, m.connection.Key), append(private, m.Private)
		for i, text := range []string{m.SenderID, m.SenderName, m.SenderUsername, m.ConversationID, m.ConversationName} {
			columns[i] = append(columns[i], postgres.Text(text))
		}
	}
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO refused_senders AS r (connection_key, sender_id, sender_name, sender_username, conversation_id, private, count)
		SELECT DISTINCT ON (key, id) key, id, name, username, conversation, private, count(*) OVER (PARTITION BY key, id)
		FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[], $5::text[], $6::boolean[])
			WITH ORDINALITY AS given (key, id, name, username, conversation, private, position)
		ORDER BY key, id, position DESC
		ON CONFLICT (connection_key, sender_id) DO UPDATE SET sender_name = excluded.sender_name, sender_username = excluded.sender_username,
			conversation_id = excluded.conversation_id, private = excluded.private, count = r.count + excluded.count, last_at = clock_timestamp()`,
		pq.Array(keys), pq.Array(columns[0]), pq.Array(columns[1]), pq.Array(columns[2]), pq.Array(columns[3]), pq.Array(private)); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO refused_places SELECT DISTINCT ON (key, id) key, id, conversation, name
		FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[]) WITH ORDINALITY AS given (key, id, conversation, name, position)
		ORDER BY key, id, position DESC
		ON CONFLICT (connection_key, sender_id) DO UPDATE SET conversation_id = excluded.conversation_id, name = excluded.name`,
		pq.Array(keys), pq.Array(columns[0]), pq.Array(columns[3]), pq.Array(columns[4])); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		DELETE FROM refused_senders WHERE (connection_key, sender_id) IN (
			SELECT connection_key, sender_id FROM (
				SELECT *, row_number() OVER (PARTITION BY connection_key ORDER BY last_at DESC) AS position FROM refused_senders WHERE connection_key = ANY($1)
			) ranked WHERE position > $2)`, pq.Array(keys), maxRefused); err != nil {
		return err
	}
	return event.Publish(ctx, tx, event.ForConnections(event.Refused, keys...)...)
}

// RefusedList is a connection's refused senders, the most recent first.
type RefusedList struct {
	Senders []Refused `json:"senders"`
}

// Refused lists the senders that a connection has refused and would still refuse.
func (in *Inbox) Refused(ctx context.Context, by access.Caller, id string) (RefusedList, error) {
	if err := by.Scope.Connections.Require(id); err != nil {
		return RefusedList{}, err
	}
	list := RefusedList{Senders: []Refused{}}
	connection, err := catalog.Get(ctx, in.db, id)
	if err != nil {
		return list, err
	}
	mask, err := newMasker(ctx, in.catalog)
	if err != nil {
		return list, err
	}
	err = in.db.SelectContext(ctx, &list.Senders, `
		SELECT r.*, coalesce(nullif(p.name, ''), conversation_name($2, $1, conversation_id)) AS conversation_name
		FROM refused_senders r LEFT JOIN refused_places p USING (connection_key, sender_id, conversation_id)
		WHERE connection_key = $1 ORDER BY last_at DESC`, connection.Key, connection.ID)
	list.Senders = slices.DeleteFunc(list.Senders, func(r Refused) bool {
		return connection.Admission.V.Admits(abi.Message{SenderID: r.SenderID, SenderUsername: r.SenderUsername, ConversationID: r.ConversationID, Private: r.Private})
	})
	for i := range list.Senders {
		mask.text(&list.Senders[i].SenderName, &list.Senders[i].SenderUsername, &list.Senders[i].ConversationName)
	}
	return list, err
}
