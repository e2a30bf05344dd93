package messages

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Status is the state of an outbox entry.
type Status string

// The statuses. All but Queued are final, and let the conversation's next entry go.
const (
	Queued  Status = "queued"
	Sent    Status = "sent"
	Failed  Status = "failed"
	Unknown Status = "unknown" // it may have arrived, so it is not retried automatically
)

// Outbox queues and sends messages and actions.
type Outbox struct {
	db       *postgres.DB
	registry *registry.Registry
	log      *slog.Logger
}

// NewOutbox returns the outbox.
func NewOutbox(db *postgres.DB, registry *registry.Registry, log *slog.Logger) *Outbox {
	return &Outbox{db: db, registry: registry, log: log}
}

// Entry is a message or action in the outbox.
type Entry struct {
	ID     int64  `db:"id" json:"id,string"`
	Status Status `db:"status" json:"status"`
	// Reason may quote the connector, so only operators may see it.
	Reason         string `db:"reason" json:"reason"`
	Connection     string `db:"connection" json:"connection"`
	ConnectionKey  int64  `db:"connection_key" json:"-"`
	ConversationID string `db:"conversation_id" json:"conversation_id"`
	Author         string `db:"author" json:"author"`
	Text           string `db:"text" json:"text"`
	ThreadID       string `db:"thread_id" json:"thread_id,omitempty"`
	ReplyTo        string `db:"reply_to" json:"reply_to,omitempty"`
	// Action is empty for a message. MessageID is the platform's message that an action applies to.
	Action    string     `db:"action" json:"action,omitempty"`
	MessageID string     `db:"message_id" json:"message_id,omitempty"`
	Files     []abi.File `db:"-" json:"files,omitempty"`
	// MessageIDs has the platform's id, possibly empty, for each part that was sent.
	MessageIDs pq.StringArray `db:"message_ids" json:"message_ids"`
	CreatedAt  time.Time      `db:"created_at" json:"created_at"`
}

const entryColumns = `id, status, reason, connection, connection_key, conversation_id, author, text,
	thread_id, reply_to, action, message_id, files, message_ids, created_at`

type entryRow struct {
	Entry
	StoredFiles postgres.JSON[[]abi.File] `db:"files"`
}

func selectEntries(ctx context.Context, q sqlx.QueryerContext, clauses string, args ...any) ([]Entry, error) {
	var rows []entryRow
	err := sqlx.SelectContext(ctx, q, &rows, `SELECT `+entryColumns+` FROM outbox `+clauses, args...)
	entries := make([]Entry, len(rows))
	for i, row := range rows {
		entries[i] = row.Entry
		entries[i].Files = row.StoredFiles.V
	}
	return entries, err
}

// Get returns an entry in the caller's scope.
func (o *Outbox) Get(ctx context.Context, by access.Caller, id int64) (Entry, error) {
	entries, err := selectEntries(ctx, o.db, `WHERE id = $1 AND `+access.InScopeSQL("connection", 2), id, by.Scope.Connections)
	return postgres.First(entries, err, fault.NoSuch("outbox entry"))
}

// GetMany returns the listed entries that exist and are in the caller's scope, oldest first.
func (o *Outbox) GetMany(ctx context.Context, by access.Caller, ids []string) ([]Entry, error) {
	return selectEntries(ctx, o.db, `WHERE id = ANY($1) AND `+access.InScopeSQL("connection", 2)+` ORDER BY id`, pq.Array(ids), by.Scope.Connections)
}

// NeedsAttentionSQL is the condition for an entry that an operator should retry or discard.
// It leaves out typing notices and approval prompts, which are useless when late.
const NeedsAttentionSQL = `status IN ('failed', 'unknown') AND NOT dismissed AND action <> 'typing' AND prompt = ''`

// Entries is a page of the outbox, newest first.
type Entries struct {
	Entries []Entry `json:"entries"`
	Next    string  `json:"next"`
}

// NeedsAttention lists the failed and unknown entries that nobody has retried or discarded.
func (o *Outbox) NeedsAttention(ctx context.Context, by access.Caller, r page.Request) (list Entries, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	list.Entries, err = selectEntries(ctx, o.db, `
		WHERE `+NeedsAttentionSQL+` AND id < $1 AND concat_ws(' ', connection, conversation_id, status, reason) ILIKE $3
			AND `+access.InScopeSQL("connection", 4)+` ORDER BY id DESC LIMIT $2`, before, r.Limit+1, r.Pattern(), by.Scope.Connections)
	list.Entries, list.Next = page.Cut(r, list.Entries, func(e Entry) int64 { return e.ID })
	return list, err
}

// dismiss removes an entry from the NeedsAttention list. Of several callers at once, only one succeeds.
func dismiss(ctx context.Context, tx *sqlx.Tx, by access.Caller, action string, id int64) error {
	err := tx.GetContext(ctx, &id, `UPDATE outbox SET dismissed = true WHERE id = $1 AND `+NeedsAttentionSQL+`
		AND `+access.InScopeSQL("connection", 2)+` RETURNING id`, id, by.Scope.Connections)
	if err != nil {
		return postgres.IfNoRows(err, fault.New(fault.Conflict, "not_troubled", "this is not a failed or unknown entry, or someone has retried or discarded it"))
	}
	return errors.Join(audit.Record(ctx, tx, by, action, strconv.FormatInt(id, 10), nil), postgres.Notify(ctx, tx, OutboxTopic, ""))
}

// Discard removes an entry from the NeedsAttention list. The entry keeps its status.
func (o *Outbox) Discard(ctx context.Context, by access.Caller, id int64) error {
	return o.db.Tx(ctx, func(tx *sqlx.Tx) error { return dismiss(ctx, tx, by, "outbox.discard", id) })
}

// Retry discards an entry, and queues a copy of all of it at the end of its conversation.
func (o *Outbox) Retry(ctx context.Context, by access.Caller, id int64) (receipt Receipt, err error) {
	e, err := o.Get(ctx, by, id)
	if err != nil {
		return receipt, err
	}
	request := SendRequest{Connection: e.Connection, Author: e.Author, Action: e.Action, MessageID: e.MessageID,
		Send: Send{ConversationID: e.ConversationID, Text: e.Text, ThreadID: e.ThreadID, ReplyTo: e.ReplyTo}}
	for _, file := range e.Files {
		request.Files = append(request.Files, file.Handle)
	}
	err = o.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := dismiss(ctx, tx, by, "outbox.retry", id); err != nil {
			return err
		}
		if receipt, err = o.EnqueueIn(ctx, tx, request); err == nil && receipt.ConnectionKey != e.ConnectionKey {
			return fault.New(fault.Conflict, "connection_disabled", "the connection that this was for has been deleted, or given another connector")
		}
		return err
	})
	return receipt, err
}

// Run sweeps the outbox until ctx ends, at each change of the catalog and at each periodic notice.
func (o *Outbox) Run(ctx context.Context) {
	changed, cancel := o.db.Watch(catalog.Topic)
	defer cancel()
	for changed.Wait(ctx) {
		postgres.LogUnexpected(ctx, o.log.Error, "sweeping the outbox", o.sweep(ctx))
	}
}

// sweep wakes every sender that has work, in case it missed a notice, and ends the entries of deleted connections.
func (o *Outbox) sweep(ctx context.Context) error {
	var waiting []int64
	if err := o.db.SelectContext(ctx, &waiting, `SELECT DISTINCT connection_key FROM outbox WHERE due_at IS NOT NULL`); err != nil || len(waiting) == 0 {
		return err
	}
	return o.db.Tx(ctx, func(tx *sqlx.Tx) error {
		existing, err := catalog.Lock(ctx, tx, waiting)
		if err != nil {
			return err
		}
		for _, key := range waiting {
			if _, exists := existing[key]; exists {
				err = postgres.Notify(ctx, tx, dueTopic(key), "due")
			} else {
				err = abandonQueues(ctx, tx, key)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func abandonQueues(ctx context.Context, tx *sqlx.Tx, key int64) error {
	if _, err := tx.ExecContext(ctx, `
		UPDATE outbox SET status = CASE WHEN in_doubt THEN $2 ELSE $3 END, due_at = NULL, parts = NULL,
			reason = 'the connection was deleted, or given another connector'
		WHERE connection_key = $1 AND status = 'queued'`, key, Unknown, Failed); err != nil {
		return err
	}
	return postgres.Notify(ctx, tx, OutboxTopic, "")
}
