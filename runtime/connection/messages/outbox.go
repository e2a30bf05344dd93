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
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Status is the state of an outbox entry.
type Status string

// The statuses. All but Queued are final unless an operator retries the entry, and let the conversation's next entry go.
const (
	Queued  Status = "queued"
	Sent    Status = "sent"
	Failed  Status = "failed"
	Unknown Status = "unknown" // it may have arrived, so it is not retried automatically
	// Cancelled means that an operator withdrew the entry, and that its unsent parts certainly did not arrive.
	Cancelled Status = "cancelled"
)

// Outbox queues and sends messages and actions.
type Outbox struct {
	db       *postgres.DB
	registry *registry.Registry
	catalog  *catalog.Catalog
	log      *slog.Logger
}

// NewOutbox returns the outbox.
func NewOutbox(db *postgres.DB, registry *registry.Registry, catalog *catalog.Catalog, log *slog.Logger) *Outbox {
	return &Outbox{db: db, registry: registry, catalog: catalog, log: log}
}

// Entry is a message or action in the outbox.
type Entry struct {
	ID     int64  `db:"id" json:"id,string"`
	Status Status `db:"status" json:"status"`
	// Reason says why the entry did not arrive, or why it is stuck. It may quote the connector, so only operators may see it.
	Reason string `db:"reason" json:"reason"`
	// Connection is the connection's id, or the pinned name of a former one. ConnectionRef is always pinned.
	Connection       string        `db:"connection" json:"connection"`
	ConnectionRef    string        `db:"connection_ref" json:"connection_ref"`
	FormerConnection bool          `db:"former" json:"former_connection"`
	FormerCause      catalog.Cause `db:"former_cause" json:"former_cause,omitempty"`
	ConnectionKey    int64         `db:"connection_key" json:"-"`
	ConversationID   string        `db:"conversation_id" json:"conversation_id"`
	ConversationName string        `db:"conversation_name" json:"conversation_name"`
	Author           string        `db:"author" json:"author"`
	Text             string        `db:"text" json:"text"`
	ThreadID         string        `db:"thread_id" json:"thread_id,omitempty"`
	ReplyTo          string        `db:"reply_to" json:"reply_to,omitempty"`
	// Formatted is Text as its chat shows it. It is absent if that is as it was typed.
	Formatted []Span `db:"-" json:"formatted,omitempty"`
	// Action is empty for a message. MessageID is the platform's message that an action applies to.
	Action    string     `db:"action" json:"action,omitempty"`
	MessageID string     `db:"message_id" json:"message_id,omitempty"`
	Files     []abi.File `db:"-" json:"files,omitempty"`
	// MessageIDs has the platform's id, possibly empty, for each part that was sent.
	MessageIDs pq.StringArray `db:"message_ids" json:"message_ids"`
	CreatedAt  time.Time      `db:"created_at" json:"created_at"`
	// Retries counts the times that an operator has retried the entry.
	Retries int `db:"retries" json:"retries"`
	// Tries counts the failed attempts at the first unsent part.
	Tries int `db:"tries" json:"tries"`
	// Stuck is set for a queued entry that is not getting through, and Sending while an attempt at it is in flight.
	Stuck   bool `db:"stuck" json:"stuck"`
	Sending bool `db:"sending" json:"sending"`
	// Cancelling is set for a cancelled entry that is still queued, because its attempt in flight may yet arrive.
	Cancelling bool `db:"cancelling" json:"cancelling"`
	// NextTryAt is when a queued entry is next tried, or the one that it waits behind. It is nil while the connection is disabled or not running.
	NextTryAt *time.Time `db:"next_try_at" json:"next_try_at,omitempty"`
	// CanTryNow is set if that time has not come.
	CanTryNow bool `db:"can_try_now" json:"can_try_now"`
	// NeedsAttention is set if the entry waits to be retried or discarded. In a list, RetryRefusal says why a retry would be refused.
	NeedsAttention bool   `db:"needs_attention" json:"needs_attention"`
	RetryRefusal   string `db:"-" json:"retry_refusal,omitempty"`
	// A failed or unknown entry has the number of its parts, and the start of the text of its first unsent one, where they are known.
	PartCount int    `db:"-" json:"part_count,omitempty"`
	NextPart  string `db:"-" json:"next_part,omitempty"`
}

var (
	entryConnectionSQL = catalog.NameSQL("outbox")
	entryColumns       = `id, status, ` + connectionColumns("outbox") + `, ` + catalog.CauseSQL("connection_key") + ` AS former_cause, conversation_id, author, text,
		thread_id, reply_to, action, message_id, files, message_ids, created_at, retries, tries, status = 'queued' AND cancelled_by IS NOT NULL AS cancelling`
)

type entryRow struct {
	Entry
	StoredFiles postgres.JSON[[]abi.File] `db:"files"`
	StoredParts []byte                    `db:"parts"`
}

// selectEntries reads the entries that the SQL clauses select, as an operator may see them.
func selectEntries(ctx context.Context, q sqlx.QueryerContext, mask masker, clauses string, args ...any) ([]Entry, error) {
	var rows []entryRow
	if err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT `+entryColumns+`, `+ConversationNameSQL("outbox")+` AS conversation_name, `+reasonSQL+` AS reason, `+StuckSQL+` AS stuck,
			`+sendingSQL+` AS sending, `+nextTrySQL+` AS next_try_at, coalesce(`+postponedSQL+`, false) AS can_try_now,
			`+NeedsAttentionSQL+` AS needs_attention, CASE WHEN status <> 'queued' THEN parts END AS parts
		FROM outbox `+clauses, args...); err != nil {
		return nil, err
	}
	entries := make([]Entry, len(rows))
	for i, row := range rows {
		row.Files = row.StoredFiles.V
		var parts []abi.Part
		if sent := len(row.MessageIDs); row.StoredParts != nil && abi.Unmarshal(row.StoredParts, &parts) == nil && sent < len(parts) {
			row.PartCount, row.NextPart = len(parts), parts[sent].Text
		} else if row.Status != Queued {
			row.PartCount = partsInReason(row.Reason)
		}
		if err := mask.entry(ctx, &row.Entry); err != nil {
			return nil, err
		}
		mask.text(&row.ConversationName)
		entries[i] = row.Entry
	}
	return entries, nil
}

// Get returns an entry in the caller's scope.
func (o *Outbox) Get(ctx context.Context, by access.Caller, id int64) (Entry, error) {
	entries, err := o.GetMany(ctx, by, []string{strconv.FormatInt(id, 10)})
	return postgres.First(entries, err, fault.NoSuch("outbox entry"))
}

// GetMany returns the listed entries that exist and are in the caller's scope, oldest first.
func (o *Outbox) GetMany(ctx context.Context, by access.Caller, ids []string) ([]Entry, error) {
	mask, err := newMasker(ctx, o.catalog)
	if err != nil {
		return nil, err
	}
	return selectEntries(ctx, o.db, mask, `WHERE id = ANY($1) AND `+access.InScopeSQL(entryConnectionSQL, 2)+` ORDER BY id`, pq.Array(ids), by.Scope.Connections)
}

// Run sweeps the outbox until ctx ends, at each change of the catalog and at each periodic notice.
func (o *Outbox) Run(ctx context.Context) {
	changed, cancel := o.db.Watch(catalog.Topic)
	defer cancel()
	for changed.Wait(ctx) {
		postgres.LogUnexpected(ctx, o.log.Error, "sweeping the outbox", o.sweep(ctx))
	}
}

// sweep does what a crash, a lost notice or a deletion has left undone.
func (o *Outbox) sweep(ctx context.Context) error {
	return errors.Join(o.endCancelled(ctx, `NOT `+sendingSQL), o.wakeOrAbandon(ctx), forgetFormerFailures(ctx, o.db), o.sweepPartials(ctx))
}

// wakeOrAbandon wakes every sender that has work, and ends the entries of deleted connections.
func (o *Outbox) wakeOrAbandon(ctx context.Context) error {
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
		UPDATE outbox SET status = CASE WHEN in_doubt OR doubted THEN $2 ELSE $3 END, due_at = NULL, dismissed = cancelled_by IS NOT NULL, failed_at = now(),
			reason = 'the connection was deleted, or given another connector or platform account'
		WHERE connection_key = $1 AND status = 'queued' AND NOT EXISTS (SELECT FROM connections WHERE key = $1)`, key, Unknown, Failed); err != nil {
		return err
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Outbox, ConnectionKey: key})
}

// publishEntry reports a change of an outbox entry.
func publishEntry(ctx context.Context, tx *sqlx.Tx, key, id int64) error {
	return event.Publish(ctx, tx, event.Event{Kind: event.Outbox, Subject: strconv.FormatInt(id, 10), ConnectionKey: key})
}
