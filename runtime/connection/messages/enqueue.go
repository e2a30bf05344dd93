package messages

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Limits on what is queued.
const (
	MaxText  = 256 << 10
	maxFiles = 10
)

var errTooLong = fault.New(fault.TooLarge, "too_large", "a message may have %d KiB of text; send the rest as a file", MaxText>>10).At("text")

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
	// Connection is an id, or a pinned name if the request must reach no other connection with that id.
	Connection string
	Author     string
	// By must be allowed to attach the Files.
	By access.Caller
	// IdempotencyKey, if set, makes a duplicate request return the first one's entry.
	IdempotencyKey string
	Send
	Action, MessageID string
	// Prompt is the handle of an approval that the text asks for.
	Prompt string
}

// SendRequest converts the action to a request.
func (a Action) SendRequest() (SendRequest, error) {
	if a.Action == "" {
		return SendRequest{}, fault.Request("action", `"action" is required`)
	}
	return SendRequest{Action: a.Action, MessageID: a.MessageID, Send: Send{ConversationID: a.ConversationID, ThreadID: a.ThreadID, Text: a.Text}}, nil
}

// Receipt identifies a request's entry in the outbox.
type Receipt struct {
	ID     int64  `db:"id" json:"id,string"`
	Status Status `db:"status" json:"status"`
	// Duplicate is set if an earlier request had the same idempotency key.
	Duplicate     bool  `db:"-" json:"-"`
	ConnectionKey int64 `db:"-" json:"-"`
	// ConversationID is the request's, as its connector spells it.
	ConversationID string `db:"-" json:"-"`
}

// Check validates what does not depend on the connection.
func (r SendRequest) Check() error {
	for field, id := range map[string]string{
		"conversation_id": r.ConversationID, "thread_id": r.ThreadID, "reply_to": r.ReplyTo, "message_id": r.MessageID, "Idempotency-Key": r.IdempotencyKey,
	} {
		if len(id) > abi.MaxID || postgres.Text(id) != id {
			return fault.Request(field, "%q must be text of up to %d bytes, with no NUL", field, abi.MaxID)
		}
	}
	switch blank := strings.TrimSpace(r.Text) == ""; {
	case r.ConversationID == "":
		return fault.Request("conversation_id", `"conversation_id" is required`)
	case len(r.Text) > MaxText:
		return errTooLong
	case len(r.Files) > maxFiles:
		return fault.Request("files", "a message may have %d files", maxFiles)
	case blank && (r.Action == "" && len(r.Files) == 0 || r.Action == abi.ActionEdit):
		return fault.Request("text", `"text" is empty`)
	case r.MessageID == "" && (r.Action == abi.ActionEdit || r.Action == abi.ActionDelete):
		return fault.Request("message_id", `%s needs the platform's "message_id"`, r.Action)
	}
	return nil
}

// EnqueueIn adds a request to its conversation's queue, in the caller's transaction.
// Only the first entry of a queue has a due time; each later one gets it when its predecessor ends.
func (o *Outbox) EnqueueIn(ctx context.Context, tx *sqlx.Tx, request SendRequest) (receipt Receipt, err error) {
	if err := request.Check(); err != nil {
		return receipt, err
	}
	connection, err := catalog.Hold(ctx, tx, request.Connection)
	if err != nil {
		return receipt, err
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", request.Send, request.Action, request.MessageID))
	if receipt, err = findDuplicate(ctx, tx, connection.Key, request.IdempotencyKey, hash[:]); !errors.Is(err, sql.ErrNoRows) {
		return receipt, err
	}
	files, err := o.checkChannel(ctx, tx, connection, request)
	if err != nil {
		return receipt, err
	}
	request.ConversationID = connection.Fold(request.ConversationID)
	if err := checkReplyTo(ctx, tx, connection, request); err != nil {
		return receipt, err
	}
	queue, conversation, err := redirect(ctx, tx, connection, &request)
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
		connection.ID, connection.Key, conversation, queue, postgres.Text(request.Author), request.ThreadID, request.ReplyTo, postgres.Text(request.Text),
		postgres.AsJSON(files), request.Action, request.MessageID, request.IdempotencyKey, hash[:], strings.ToLower(rand.Text()[:20]), request.Prompt); err != nil {
		return receipt, err
	}
	receipt.ConnectionKey, receipt.ConversationID = connection.Key, request.ConversationID
	if err := postgres.Notify(ctx, tx, dueTopic(connection.Key), "due"); err != nil {
		return receipt, err
	}
	return receipt, publishEntry(ctx, tx, connection.Key, receipt.ID)
}

// findDuplicate returns the entry that has the idempotency key, or sql.ErrNoRows.
func findDuplicate(ctx context.Context, tx *sqlx.Tx, key int64, idempotencyKey string, hash []byte) (Receipt, error) {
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
	row.Duplicate = err == nil
	return row.Receipt, err
}

// checkChannel refuses what the connection cannot send, and returns the request's files.
func (o *Outbox) checkChannel(ctx context.Context, q sqlx.QueryerContext, connection *catalog.Connection, request SendRequest) ([]abi.File, error) {
	version, err := o.registry.For(ctx, q, connection.Plugin, connection.Trial)
	if err != nil {
		return nil, err
	}
	switch channel := version.Manifest.Channel; {
	case channel == nil:
		return nil, fault.New(fault.Invalid, "unsupported", "%s carries no messages", connection.Plugin)
	case !connection.Enabled:
		return nil, fault.New(fault.Conflict, "connection_disabled", "the connection %q is disabled; enable it first", connection.ID)
	case request.Action != "" && !slices.Contains(channel.Actions, request.Action):
		return nil, fault.New(fault.Invalid, "unsupported", "%s has no action %.80q; it has %q", connection.Plugin, request.Action, channel.Actions).At("action")
	case len(request.Files) > 0 && !channel.Files:
		return nil, fault.New(fault.Invalid, "unsupported", "%s cannot send files", connection.Plugin).At("files")
	}
	return attachFiles(ctx, q, request.By, request.Files)
}

// CheckSending says why no message to a connection can be sent, if that is so. The panel then offers no button.
func (o *Outbox) CheckSending(ctx context.Context, q sqlx.QueryerContext, name string) error {
	connection, err := catalog.Hold(ctx, q, name)
	if err != nil {
		return err
	} else if _, err := o.checkChannel(ctx, q, connection, SendRequest{}); err != nil {
		return err
	}
	return o.checkSendNeeds(ctx, q, connection)
}

// checkSendNeeds refuses a connection that lacks a setting which its connector needs for sending.
func (o *Outbox) checkSendNeeds(ctx context.Context, q sqlx.QueryerContext, connection *catalog.Connection) error {
	version, err := o.registry.For(ctx, q, connection.Plugin, connection.Trial)
	if err != nil {
		return err
	}
	m := version.Manifest
	for _, name := range m.Channel.SendNeeds {
		var settings map[string]any
		if err := json.Unmarshal(connection.Config, &settings); err != nil {
			return err
		}
		property := manifest.Properties(m)[name]
		value, saved := settings[name]
		if !saved {
			value = property["default"]
		}
		if (value == nil || value == "") && !slices.Contains(connection.ConfiguredSecrets, name) {
			title, _ := property["title"].(string)
			return fault.New(fault.Conflict, "receive_only", "the connection %q only receives, since it has no %q; enter that in its settings", connection.ID, cmp.Or(title, name))
		}
	}
	return nil
}

// lockQueue serializes adding to a queue and finishing its first entry. Otherwise each
// transaction could miss the other's write, and leave the queue with no entry that is due.
func lockQueue(ctx context.Context, tx *sqlx.Tx, key int64, queue string) error {
	_, err := tx.ExecContext(ctx, `SELECT `+queueLockSQL(key, queue))
	return err
}

func queueLockSQL(key int64, queue string) string { return postgres.LockSQL("outbox", key, queue) }
