package messages

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Limits on what is queued.
const (
	MaxText  = 256 << 10
	maxFiles = 10
)

// Send is a message to send. Text is Markdown.
type Send struct {
	ConversationID string `json:"conversation_id"`
	Text           string `json:"text,omitempty"`
	ThreadID       string `json:"thread_id,omitempty"`
	ReplyTo        string `json:"reply_to,omitempty"`
	// Files holds the ids of stored files.
	Files []string `json:"files,omitempty"`
}

// Action is something to do in a conversation other than sending, such as typing, edit or delete.
type Action struct {
	Action         string `json:"action"`
	ConversationID string `json:"conversation_id"`
	ThreadID       string `json:"thread_id,omitempty"`
	MessageID      string `json:"message_id,omitempty"`
	Text           string `json:"text,omitempty"`
}

// SendRequest is a message or an action, and who asked for it.
type SendRequest struct {
	Connection, Author string
	// IdempotencyKey, if set, makes a repeat of the order return the first entry.
	IdempotencyKey string
	Send
	Action, MessageID string
	// Prompt is the handle of an approval that the text asks for.
	Prompt string
}

// SendRequest returns the action as an order.
func (a Action) SendRequest() (SendRequest, error) {
	if a.Action == "" {
		return SendRequest{}, fault.Request("action", `"action" is required`)
	}
	return SendRequest{Action: a.Action, MessageID: a.MessageID, Send: Send{ConversationID: a.ConversationID, ThreadID: a.ThreadID, Text: a.Text}}, nil
}

// Receipt says that an order is in the outbox.
type Receipt struct {
	ID     int64  `db:"id" json:"id,string"`
	Status Status `db:"status" json:"status"`
	// Repeated says that an earlier order had the idempotency key.
	Repeated      bool  `db:"-" json:"-"`
	ConnectionKey int64 `db:"-" json:"-"`
}

// Check finds what is wrong with an order whatever its connection.
func (o SendRequest) Check() error {
	for field, id := range map[string]string{
		"conversation_id": o.ConversationID, "thread_id": o.ThreadID, "reply_to": o.ReplyTo, "message_id": o.MessageID, "Idempotency-Key": o.IdempotencyKey,
	} {
		if len(id) > abi.MaxID || postgres.Text(id) != id {
			return fault.Request(field, "%q must be text of up to %d bytes, with no NUL", field, abi.MaxID)
		}
	}
	switch blank := strings.TrimSpace(o.Text) == ""; {
	case o.ConversationID == "":
		return fault.Request("conversation_id", `"conversation_id" is required`)
	case len(o.Text) > MaxText:
		return fault.New(fault.TooLarge, "too_large", "a message may have %d KiB of text; send the rest as a file", MaxText>>10).At("text")
	case len(o.Files) > maxFiles:
		return fault.Request("files", "a message may have %d files", maxFiles)
	case blank && (o.Action == "" && len(o.Files) == 0 || o.Action == abi.ActionEdit):
		return fault.Request("text", `"text" is empty`)
	case o.MessageID == "" && (o.Action == abi.ActionEdit || o.Action == abi.ActionDelete):
		return fault.Request("message_id", `%s needs the platform's "message_id"`, o.Action)
	}
	return nil
}

// EnqueueIn adds an order to its conversation's queue, in the caller's transaction.
func (o *Outbox) EnqueueIn(ctx context.Context, tx *sqlx.Tx, order SendRequest) (receipt Receipt, err error) {
	if err := order.Check(); err != nil {
		return receipt, err
	}
	connection, err := catalog.Get(ctx, tx, order.Connection)
	if err != nil {
		return receipt, err
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", order.Send, order.Action, order.MessageID))
	if receipt, err = earlier(ctx, tx, connection.Key, order.IdempotencyKey, hash[:]); !errors.Is(err, sql.ErrNoRows) {
		return receipt, err
	}
	files, err := o.checkChannel(ctx, tx, connection, order)
	if err != nil {
		return receipt, err
	}
	queue, conversation, err := Resolve(ctx, tx, connection.Key, order.ConversationID)
	if err != nil {
		return receipt, err
	}
	if err := lockQueue(ctx, tx, connection.Key, queue); err != nil {
		return receipt, err
	}
	if err := tx.GetContext(ctx, &receipt, `
		WITH entry AS (
			INSERT INTO outbox (connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files, action,
				message_id, idempotency_key, request_hash, delivery_key, prompt, due_at)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, nullif($12, ''), $13, $14, $15,
				(SELECT now() WHERE NOT EXISTS (SELECT FROM outbox WHERE connection_key = $2 AND queue = $4 AND status = 'queued')))
			RETURNING id, status
		), listed AS (
			INSERT INTO conversations (connection, conversation_id, last_id, last_text) SELECT $1, $3, id, left($8, 200) FROM entry WHERE $10 = ''
			ON CONFLICT (connection, conversation_id) DO UPDATE SET last_id = excluded.last_id, last_text = excluded.last_text, last_at = now()
		)
		SELECT * FROM entry`,
		connection.ID, connection.Key, conversation, queue, postgres.Text(order.Author), order.ThreadID, order.ReplyTo, postgres.Text(order.Text),
		postgres.AsJSON(files), order.Action, order.MessageID, order.IdempotencyKey, hash[:], strings.ToLower(rand.Text()[:20]), order.Prompt); err != nil {
		return receipt, err
	}
	receipt.ConnectionKey = connection.Key
	if err := postgres.Notify(ctx, tx, dueTopic(connection.Key), "due"); err != nil {
		return receipt, err
	}
	return receipt, postgres.Notify(ctx, tx, OutboxTopic, "")
}

// earlier returns the entry that has the idempotency key, or sql.ErrNoRows.
func earlier(ctx context.Context, tx *sqlx.Tx, key int64, idempotencyKey string, hash []byte) (Receipt, error) {
	if idempotencyKey == "" {
		return Receipt{}, sql.ErrNoRows
	}
	if err := postgres.Lock(ctx, tx, "idempotency", key, idempotencyKey); err != nil {
		return Receipt{}, err
	}
	var row struct {
		Receipt
		Hash []byte `db:"request_hash"`
	}
	err := tx.GetContext(ctx, &row, `SELECT id, status, request_hash FROM outbox WHERE connection_key = $1 AND idempotency_key = $2`, key, idempotencyKey)
	if err == nil && !bytes.Equal(row.Hash, hash) {
		err = fault.New(fault.Conflict, "idempotency_conflict", "this Idempotency-Key was used for a different request; use a new key")
	}
	row.Repeated = err == nil
	return row.Receipt, err
}

// checkChannel refuses what the connection cannot carry, and returns the order's files.
func (o *Outbox) checkChannel(ctx context.Context, tx *sqlx.Tx, connection *catalog.Connection, order SendRequest) ([]abi.File, error) {
	version, err := o.registry.Active(ctx, tx, connection.Plugin)
	if err != nil {
		return nil, err
	}
	switch channel := version.Manifest.Channel; {
	case channel == nil:
		return nil, fault.New(fault.Invalid, "unsupported", "%s carries no messages", connection.Plugin)
	case !connection.Enabled:
		return nil, fault.New(fault.Conflict, "connection_disabled", "the connection %q is disabled; enable it first", connection.ID)
	case order.Action != "" && !slices.Contains(channel.Actions, order.Action):
		return nil, fault.New(fault.Invalid, "unsupported", "%s has no action %.80q; it has %q", connection.Plugin, order.Action, channel.Actions).At("action")
	case len(order.Files) > 0 && !channel.Files:
		return nil, fault.New(fault.Invalid, "unsupported", "%s cannot send files", connection.Plugin).At("files")
	}
	files := []abi.File{}
	for _, id := range order.Files {
		var file File
		if err := tx.GetContext(ctx, &file, `SELECT `+fileColumns+` FROM files WHERE id = $1`, postgres.Text(id)); errors.Is(err, sql.ErrNoRows) {
			return nil, fault.Request("files", "there is no file %.80q; upload it first", id)
		} else if err != nil {
			return nil, err
		}
		files = append(files, file.handle())
	}
	return files, nil
}

// lockQueue keeps an entry that is being added and one that is being settled from both leaving the queue without a head.
func lockQueue(ctx context.Context, tx *sqlx.Tx, key int64, queue string) error {
	return postgres.Lock(ctx, tx, "outbox", key, queue)
}
