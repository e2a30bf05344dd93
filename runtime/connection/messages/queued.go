package messages

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// An operator can cancel queued entries, or have them tried now. Cancelling has two steps. One transaction marks the entries
// and writes the audit record, and from then on no attempt at them starts. endCancelled then gives them their final status.

const (
	// maxSelected is how many entries one request acts on, which keeps its statement well within the database's timeout.
	maxSelected = 100_000
	// endBatch is how many cancelled entries end in one transaction. Each may need a lock, and the server's table of locks is small.
	endBatch = 200
)

// Selection chooses queued entries as a list does. Its Status is "queued", which is the default, or "stuck".
type Selection struct {
	Filter
	Search string `json:"q,omitempty"`
	// QueuedBefore, a time in RFC 3339 form, leaves out the entries that were queued or retried later.
	QueuedBefore string `json:"queued_before,omitempty"`
}

// Affected is the result of acting on a Selection or a FailedSelection.
type Affected struct {
	// Count is the number of entries that were cancelled, retried or discarded, or of conversations whose wait was ended.
	Count int `json:"count"`
	// More is set if the selection was too large for one request, which can be repeated.
	More bool `json:"more"`
}

// queuedAction changes those of the listed entries that it applies to, and returns the connection key of each.
type queuedAction func(ctx context.Context, tx *sqlx.Tx, by access.Caller, ids []int64) (keys []int64, err error)

// Cancel withdraws a queued entry, and returns it. If an attempt is in flight, the entry stays queued until that has ended.
func (o *Outbox) Cancel(ctx context.Context, by access.Caller, id int64) (Entry, error) {
	changed, err := o.actOnOne(ctx, by, "outbox.cancel", id, markCancelled)
	if err != nil {
		return Entry{}, err
	}
	postgres.LogUnexpected(ctx, o.log.Error, "ending a cancelled outbox entry", o.endCancelled(ctx, `id = $1 AND NOT `+sendingSQL, id))
	e, err := o.Get(ctx, by, id)
	if err == nil && !changed {
		err = notQueued(e)
	}
	return e, err
}

// CancelAll cancels the selected entries.
func (o *Outbox) CancelAll(ctx context.Context, by access.Caller, s Selection) (Affected, error) {
	affected, err := o.actOnAll(ctx, by, "outbox.cancel_all", s, `cancelled_by IS NULL`, markCancelled)
	if err == nil {
		// The decision has committed. If this fails, the sweep ends the rest.
		postgres.LogUnexpected(ctx, o.log.Error, "ending cancelled outbox entries", o.endCancelled(ctx, `NOT `+sendingSQL))
	}
	return affected, err
}

// TryNow ends the wait of a queued entry, or of the one that it waits behind, and returns the entry. One that is due already stays as it is.
func (o *Outbox) TryNow(ctx context.Context, by access.Caller, id int64) (Entry, error) {
	changed, err := o.actOnOne(ctx, by, "outbox.try", id, endWaits)
	if err != nil {
		return Entry{}, err
	}
	e, err := o.Get(ctx, by, id)
	switch {
	case err != nil || changed:
		return e, err
	case e.Status != Queued || e.Cancelling:
		return e, notQueued(e)
	case e.NextTryAt == nil:
		return e, fault.New(fault.Conflict, "connection_stopped", "the connection %q is disabled or not running; the message is tried as soon as it runs", e.Connection)
	}
	return e, nil
}

// TryAllNow ends the waits of the selected entries.
func (o *Outbox) TryAllNow(ctx context.Context, by access.Caller, s Selection) (Affected, error) {
	return o.actOnAll(ctx, by, "outbox.try_all", s, postponedSQL, endWaits)
}

func notQueued(e Entry) error {
	what := map[Status]string{Sent: "has been sent", Failed: "has failed", Unknown: "may have arrived"}[e.Status]
	return fault.New(fault.Conflict, "not_queued", "this message is not waiting any more: it %s", cmp.Or(what, "has been cancelled"))
}

// actOnOne applies an action to an entry in the caller's scope, and audits it if that changed anything.
func (o *Outbox) actOnOne(ctx context.Context, by access.Caller, name string, id int64, act queuedAction) (changed bool, err error) {
	if _, err := o.Get(ctx, by, id); err != nil {
		return false, err
	}
	err = o.db.Tx(ctx, func(tx *sqlx.Tx) error {
		keys, err := act(ctx, tx, by, []int64{id})
		if changed = len(keys) > 0; err != nil || !changed {
			return err
		}
		return recordDecision(ctx, tx, by, name, keys[0], id)
	})
	return changed, err
}

// actOnAll applies an action to the selected entries that meet a condition, with one audit record for all.
func (o *Outbox) actOnAll(ctx context.Context, by access.Caller, name string, s Selection, applies string, act queuedAction) (affected Affected, err error) {
	if s.Status = cmp.Or(s.Status, string(Queued)); s.Status != string(Queued) && s.Status != stuckFilter {
		return affected, fault.Request("status", `"status" must be queued or stuck`)
	}
	condition, err := o.condition(ctx, by, s.Filter, 4)
	if err != nil {
		return affected, err
	}
	seen, err := notAfterSQL(queuedAtSQL, "queued_before", s.QueuedBefore)
	if err != nil {
		return affected, err
	}
	var ids []int64
	if ids, affected.More, err = o.selected(ctx, by, condition+` AND `+seen+` AND `+applies, s.Search); err != nil {
		return affected, err
	}
	err = o.db.Tx(ctx, func(tx *sqlx.Tx) error {
		keys, err := act(ctx, tx, by, ids)
		if affected.Count = len(keys); err != nil || affected.Count == 0 {
			return err
		}
		// The search is left out, since it may quote a message.
		detail := audit.Detail{"count": affected.Count, "status": s.Status, "searched": s.Search != ""}
		return errors.Join(audit.Record(ctx, tx, by, name, s.Connection, detail), event.Publish(ctx, tx, event.ForConnections(event.Outbox, keys...)...))
	})
	return affected, err
}

// notAfterSQL returns the condition that a time is not after the one in a request's field, which may be empty.
func notAfterSQL(timeSQL, field, value string) (string, error) {
	if value == "" {
		return `true`, nil
	}
	limit, err := time.Parse(time.RFC3339Nano, value)
	if err != nil || limit.Unix() < 0 {
		return "", fault.Request(field, `%q must be a time in RFC 3339 form, such as a list's "as_of"`, field)
	}
	return timeSQL + ` <= ` + pq.QuoteLiteral(limit.UTC().Format(time.RFC3339Nano)), nil
}

// selected returns the ids of as many entries as one request acts on. The condition takes the caller's scope as $4.
func (o *Outbox) selected(ctx context.Context, by access.Caller, condition, search string) (ids []int64, more bool, err error) {
	mask, err := newMasker(ctx, o.catalog)
	if err != nil {
		return nil, false, err
	}
	ids, next, err := o.find(ctx, by, mask, condition, `0`, page.Request{Limit: maxSelected, Search: postgres.Text(search)})
	return ids, next != "", err
}

// markCancelled locks the entries oldest first, as a sender does when it ends one and makes the next one due.
func markCancelled(ctx context.Context, tx *sqlx.Tx, by access.Caller, ids []int64) (keys []int64, err error) {
	err = tx.SelectContext(ctx, &keys, `
		UPDATE outbox SET cancelled_by = $2
		WHERE id = ANY(ARRAY(SELECT id FROM outbox WHERE id = ANY($1) AND status = 'queued' AND cancelled_by IS NULL ORDER BY id FOR NO KEY UPDATE))
		RETURNING connection_key`, pq.Array(ids), postgres.Text(by.Name))
	return keys, err
}

// endWaits makes the first entry of each listed entry's queue due. It gives back a try, so that pressing often does not use them up.
// The coalesce keeps the planner to the primary key.
func endWaits(ctx context.Context, tx *sqlx.Tx, _ access.Caller, ids []int64) (keys []int64, err error) {
	if err := tx.SelectContext(ctx, &keys, `
		UPDATE outbox head SET due_at = now(), tries = greatest(head.tries - 1, 1)
		WHERE coalesce(head.due_at > clock_timestamp(), false) AND head.tries > 0 AND head.id = ANY(ARRAY(
			SELECT (SELECT head.id FROM outbox head WHERE `+isHeadSQL+` LIMIT 1) FROM outbox
			WHERE id = ANY($1) AND status = 'queued' AND cancelled_by IS NULL AND connection_key NOT IN (SELECT key FROM `+stoppedConnectionsSQL+` stopped)))
		RETURNING head.connection_key`, pq.Array(ids)); err != nil {
		return nil, err
	}
	return keys, wakeSenders(ctx, tx, keys)
}

func wakeSenders(ctx context.Context, tx *sqlx.Tx, keys []int64) error {
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		if err := postgres.Notify(ctx, tx, dueTopic(key), "due"); err != nil {
			return err
		}
	}
	return nil
}

// markedEntry is a cancelled entry that is still queued.
type markedEntry struct {
	ID    int64  `db:"id"`
	Key   int64  `db:"connection_key"`
	Queue string `db:"queue"`
}

// endCancelled gives a final status to the marked entries that meet a condition.
func (o *Outbox) endCancelled(ctx context.Context, condition string, args ...any) error {
	var marked []markedEntry
	// The newest of a queue go first, so that an entry is not made due only to end in the next batch.
	if err := o.db.SelectContext(ctx, &marked, `
		SELECT id, connection_key, queue FROM outbox WHERE status = 'queued' AND cancelled_by IS NOT NULL AND `+condition+`
		ORDER BY connection_key, queue, id DESC`, args...); err != nil {
		return err
	}
	for batch := range slices.Chunk(marked, endBatch) {
		if err := o.db.Tx(ctx, func(tx *sqlx.Tx) error { return endMarked(ctx, tx, batch) }); err != nil {
			return err
		}
	}
	return nil
}

func endMarked(ctx context.Context, tx *sqlx.Tx, batch []markedEntry) error {
	var ids, keys []int64
	var queues, locks []string
	for i, e := range batch {
		if ids = append(ids, e.ID); i == 0 || e.Key != batch[i-1].Key || e.Queue != batch[i-1].Queue {
			keys, queues, locks = append(keys, e.Key), append(queues, e.Queue), append(locks, queueLockSQL(e.Key, e.Queue))
		}
	}
	if _, err := tx.ExecContext(ctx, `SELECT `+strings.Join(locks, ", ")); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, endCancelledSQL, pq.Array(ids)); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, restartQueuesSQL, pq.Array(keys), pq.Array(queues)); err != nil {
		return err
	}
	return errors.Join(wakeSenders(ctx, tx, keys), event.Publish(ctx, tx, event.ForConnections(event.Outbox, keys...)...))
}

const (
	// endCancelledSQL does not call an entry cancelled if its next part may have arrived. That one is unknown, and needs no attention.
	// With status = 'queued', a planner whose statistics are older than the backlog would read every queued entry for each batch.
	endCancelledSQL = `
		UPDATE outbox SET status = CASE WHEN in_doubt OR doubted THEN 'unknown' ELSE 'cancelled' END, dismissed = true, due_at = NULL, parts = NULL,
			reason = concat('cancelled by ', cancelled_by,
				CASE WHEN message_ids <> '{}' THEN format('; %s of its parts had been sent', cardinality(message_ids)) END,
				CASE WHEN in_doubt OR doubted THEN '; the last attempt may have arrived' END)
		WHERE id = ANY($1) AND status IS NOT DISTINCT FROM 'queued'`

	// restartQueuesSQL makes the oldest entry due in each listed queue that has lost its first.
	restartQueuesSQL = `
		UPDATE outbox SET due_at = now() WHERE id = ANY(ARRAY(
			SELECT (SELECT min(id) FROM outbox WHERE connection_key = listed.key AND queue = listed.queue AND status = 'queued')
			FROM unnest($1::bigint[], $2::text[]) AS listed (key, queue)
			WHERE (SELECT id FROM outbox WHERE connection_key = listed.key AND queue = listed.queue AND due_at IS NOT NULL LIMIT 1) IS NULL))`
)
