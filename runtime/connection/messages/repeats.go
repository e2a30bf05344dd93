package messages

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// dedupeKey identifies a message within one platform account.
func dedupeKey(conversation, message string) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q", conversation, message))
	return sum[:]
}

// contentKey identifies a message among those of any account that share its dedupeKey. It leaves out what a
// platform may give anew with a redelivery, such as display names and the refs of attachments.
func contentKey(dedupe []byte, sender, text string, d Details) []byte {
	type file struct {
		Name string
		Size int64
	}
	var files []file
	for _, a := range d.Attachments {
		files = append(files, file{a.Name, a.Size})
	}
	encoded, _ := json.Marshal([]any{dedupe, sender, text, d.SentAt, d.ThreadID, d.ReplyTo, d.Approval, files}) // These are all plain values.
	sum := sha256.Sum256(encoded)
	return sum[:]
}

// judgeOldRepeats prepares for messages whose ids may have been used by another platform account. It concerns the
// connections whose secrets or settings have changed with no word from the connector that the account is the same.
//
// A stored message from before the change that has a new message's ids, but is not that message, gives up its
// dedupeKey for its contentKey. The result lacks the messages that repeat one of those.
func judgeOldRepeats(ctx context.Context, tx *sqlx.Tx, admitted []incoming) ([]incoming, error) {
	type slot struct {
		connection int64
		dedupe     string
	}
	doubtful := func(msg incoming) bool { return msg.MessageID != "" && msg.connection.SameAccountFrom() != 0 }
	var keys []int64
	var wanted pq.ByteaArray
	for _, msg := range admitted {
		if doubtful(msg) {
			dedupe, content := msg.keys()
			keys, wanted = append(keys, msg.connection.Key, msg.connection.Key), append(wanted, dedupe, content)
		}
	}
	if len(keys) == 0 {
		return admitted, nil
	}
	type storedRow struct {
		ID         int64                  `db:"id"`
		Key        int64                  `db:"connection_key"`
		Generation int64                  `db:"generation"`
		Dedupe     []byte                 `db:"dedupe"`
		SenderID   string                 `db:"sender_id"`
		Text       string                 `db:"text"`
		Details    postgres.JSON[Details] `db:"details"`
	}
	var rows []storedRow
	// The lock is insertSQL's. It keeps another replica from judging the same rows at once.
	if err := postgres.Lock(ctx, tx, "inbox"); err != nil {
		return nil, err
	}
	if err := tx.SelectContext(ctx, &rows, `
		SELECT id, connection_key, generation, dedupe, sender_id, text, details FROM inbox
		WHERE (connection_key, dedupe) IN (SELECT * FROM unnest($1::bigint[], $2::bytea[]))`, pq.Array(keys), wanted); err != nil {
		return nil, err
	}
	stored := map[slot]storedRow{}
	for _, row := range rows {
		stored[slot{row.Key, string(row.Dedupe)}] = row
	}
	var kept []incoming
	for _, msg := range admitted {
		if doubtful(msg) {
			dedupe, content := msg.keys()
			if _, repeat := stored[slot{msg.connection.Key, string(content)}]; repeat {
				continue
			}
			if old, taken := stored[slot{msg.connection.Key, string(dedupe)}]; taken && old.Generation < msg.connection.SameAccountFrom() {
				oldContent := contentKey(dedupe, old.SenderID, old.Text, old.Details.V.asText())
				if bytes.Equal(oldContent, content) {
					continue
				}
				if _, err := tx.ExecContext(ctx, `UPDATE inbox SET dedupe = $2 WHERE id = $1`, old.ID, oldContent); err != nil {
					return nil, err
				}
			}
		}
		kept = append(kept, msg)
	}
	return kept, nil
}

func (msg incoming) keys() (dedupe, content []byte) {
	dedupe = dedupeKey(msg.ConversationID, msg.MessageID)
	return dedupe, contentKey(dedupe, postgres.Text(msg.SenderID), postgres.Text(msg.Text), detailsOf(msg.Message))
}

// checkReplyTo refuses a request by a connection's id that answers, or acts on, a message that a former connection with that
// id has. Whoever sends it may have read the message before the change, and mean that connection's person.
func checkReplyTo(ctx context.Context, tx *sqlx.Tx, connection *catalog.Connection, request SendRequest) error {
	message := cmp.Or(request.ReplyTo, request.MessageID)
	if _, _, pinned := catalog.ParseName(request.Connection); pinned || message == "" {
		return nil
	}
	var holders []int64
	if err := tx.SelectContext(ctx, &holders, `
		SELECT key FROM (SELECT key FROM former_connections WHERE id = $1 UNION SELECT $2 FROM former_connections WHERE id = $1) named
		WHERE EXISTS (SELECT FROM inbox WHERE connection_key = key AND dedupe = $3)
			OR EXISTS (SELECT FROM outbox WHERE connection = $1 AND conversation_id = $4 AND connection_key = key AND $5 = ANY(message_ids))`,
		connection.ID, connection.Key, dedupeKey(request.ConversationID, message), request.ConversationID, message); err != nil || len(holders) == 0 {
		return err
	}
	if !slices.Contains(holders, connection.Key) {
		return catalog.ErrFormer
	} else if len(holders) > 1 {
		return fault.New(fault.Conflict, "ambiguous_connection", `a former connection with the id %q also has the message %.80q in this conversation; `+
			`send to the "connection_ref" of the message that you mean, in place of the id`, connection.ID, message)
	}
	return nil
}
