package messages

import (
	"context"
	"database/sql"
	"errors"
	"strconv"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// NeedsAttentionSQL is SQL for an entry that needs an operator. A typing notice or a prompt is of no use later.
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

func dismiss(ctx context.Context, tx *sqlx.Tx, by access.Caller, action string, id int64) error {
	err := tx.GetContext(ctx, &id, `UPDATE outbox SET dismissed = true WHERE id = $1 AND `+NeedsAttentionSQL+`
		AND `+access.InScopeSQL("connection", 2)+` RETURNING id`, id, by.Scope.Connections)
	if errors.Is(err, sql.ErrNoRows) {
		return fault.New(fault.Conflict, "not_troubled", "this is not a failed or unknown entry, or someone has retried or discarded it")
	} else if err != nil {
		return err
	}
	return errors.Join(audit.Record(ctx, tx, by, action, strconv.FormatInt(id, 10), nil), postgres.Notify(ctx, tx, OutboxTopic, ""))
}

// Discard takes an entry off the list. It keeps its status.
func (o *Outbox) Discard(ctx context.Context, by access.Caller, id int64) error {
	return o.db.Tx(ctx, func(tx *sqlx.Tx) error { return dismiss(ctx, tx, by, "outbox.discard", id) })
}

// Retry queues the whole of an entry again, as a new one at the end of its conversation.
func (o *Outbox) Retry(ctx context.Context, by access.Caller, id int64) (receipt Receipt, err error) {
	e, err := o.Get(ctx, by, id)
	if err != nil {
		return receipt, err
	}
	order := SendRequest{Connection: e.Connection, Author: e.Author, Action: e.Action, MessageID: e.MessageID,
		Send: Send{ConversationID: e.ConversationID, Text: e.Text, ThreadID: e.ThreadID, ReplyTo: e.ReplyTo}}
	for _, file := range e.Files {
		order.Files = append(order.Files, file.Handle)
	}
	err = o.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := dismiss(ctx, tx, by, "outbox.retry", id); err != nil {
			return err
		}
		if receipt, err = o.EnqueueIn(ctx, tx, order); err == nil && receipt.ConnectionKey != e.ConnectionKey {
			return fault.New(fault.Conflict, "connection_disabled", "the connection that this was for has been deleted, or given another connector")
		}
		return err
	})
	return receipt, err
}
