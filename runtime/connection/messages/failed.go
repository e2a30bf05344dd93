package messages

import (
	"context"
	"errors"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// FailedSelection chooses among the entries that need attention, as their list does.
type FailedSelection struct {
	Connection string `json:"connection,omitempty"`
	Search     string `json:"q,omitempty"`
	// FailedBefore, a time in RFC 3339 form, leaves out the entries that failed later.
	FailedBefore string `json:"failed_before,omitempty"`
}

const (
	// failedAtSQL falls back on when the entry was queued, since schema 8 and a restore record no time of failure.
	failedAtSQL = `greatest(failed_at, retried_at, created_at)`
	// pinnedSQL is the pinned name of an entry's connection.
	pinnedSQL = `connection || '~' || connection_key`
)

// selectFailed returns the ids of the selected entries. An action checks the condition again, since an entry may be
// retried, and fail once more, before the action locks it.
func (o *Outbox) selectFailed(ctx context.Context, by access.Caller, s FailedSelection, applies string) (ids []int64, condition string, more bool, err error) {
	listed, err := o.condition(ctx, by, Filter{Connection: s.Connection}, 4)
	if err != nil {
		return nil, "", false, err
	}
	seen, err := notAfterSQL(failedAtSQL, "failed_before", s.FailedBefore)
	if err != nil {
		return nil, "", false, err
	}
	condition = NeedsAttentionSQL + ` AND ` + seen + ` AND ` + applies
	ids, more, err = o.selected(ctx, by, listed+` AND `+condition, s.Search)
	return ids, condition, more, err
}

// DiscardAll discards the selected entries, with one audit record for all.
func (o *Outbox) DiscardAll(ctx context.Context, by access.Caller, s FailedSelection) (Affected, error) {
	ids, condition, more, err := o.selectFailed(ctx, by, s, `true`)
	if err != nil {
		return Affected{}, err
	}
	var keys []int64
	err = o.db.Tx(ctx, func(tx *sqlx.Tx) error {
		keys = nil
		if err := tx.SelectContext(ctx, &keys, `UPDATE outbox SET dismissed = true, parts = NULL WHERE `+lockedSQL(condition)+` RETURNING connection_key`, pq.Array(ids)); err != nil || len(keys) == 0 {
			return err
		}
		return errors.Join(
			audit.Record(ctx, tx, by, "outbox.discard_all", s.Connection, audit.Detail{"count": len(keys), "searched": s.Search != ""}),
			event.Publish(ctx, tx, event.ForConnections(event.Outbox, keys...)...))
	})
	return Affected{Count: len(keys), More: more}, err
}

// lockedSQL matches those of the entries in $1 that meet a condition. It locks them oldest first, so that two requests cannot deadlock.
func lockedSQL(condition string) string {
	return `id = ANY(ARRAY(SELECT id FROM outbox WHERE id = ANY($1) AND ` + condition + ` ORDER BY id FOR NO KEY UPDATE))`
}

// failedQueue holds one conversation's selected entries.
type failedQueue struct {
	Connection string        `db:"pinned"`
	Key        int64         `db:"connection_key"`
	Queue      string        `db:"queue"`
	IDs        pq.Int64Array `db:"ids"`
}

// RetryAll queues the selected entries again, each conversation's in their order. It leaves out those that may have
// arrived, and those whose connection cannot send.
func (o *Outbox) RetryAll(ctx context.Context, by access.Caller, s FailedSelection) (affected Affected, err error) {
	ids, condition, more, err := o.selectFailed(ctx, by, s, `status = 'failed'`)
	if err != nil {
		return affected, err
	}
	affected.More = more
	var queues []failedQueue
	if err := o.db.SelectContext(ctx, &queues, `
		SELECT `+pinnedSQL+` AS pinned, connection_key, queue, array_agg(id) AS ids FROM outbox WHERE id = ANY($1)
		GROUP BY connection, connection_key, queue ORDER BY connection_key, queue`, pq.Array(ids)); err != nil {
		return affected, err
	}
	for len(queues) > 0 {
		size := 1
		for size < min(len(queues), endBatch) && queues[size].Key == queues[0].Key {
			size++
		}
		var count int
		if err := o.db.Tx(ctx, func(tx *sqlx.Tx) (err error) {
			count, err = o.retryQueues(ctx, tx, by, queues[:size], condition, s.Search != "")
			return err
		}); err != nil {
			return affected, err
		}
		affected.Count, queues = affected.Count+count, queues[size:]
	}
	return affected, nil
}

// retryQueues retries the entries of some queues of one connection, if it can send, and audits that.
func (o *Outbox) retryQueues(ctx context.Context, tx *sqlx.Tx, by access.Caller, batch []failedQueue, condition string, searched bool) (count int, err error) {
	if err := o.CheckSending(ctx, tx, batch[0].Connection); fault.Code(err) != "" {
		return 0, nil //nolint:nilerr // The list gives the refusal beside each entry.
	} else if err != nil {
		return 0, err
	}
	var ids, keys []int64
	var queues, locks []string
	for _, q := range batch {
		ids, keys, queues, locks = append(ids, q.IDs...), append(keys, q.Key), append(queues, q.Queue), append(locks, queueLockSQL(q.Key, q.Queue))
	}
	if _, err := tx.ExecContext(ctx, `SELECT `+strings.Join(locks, ", ")); err != nil {
		return 0, err
	}
	if err := tx.GetContext(ctx, &count, `
		WITH retried AS (UPDATE outbox SET `+requeueSQL+` WHERE `+lockedSQL(condition)+` RETURNING id) SELECT count(*) FROM retried`, pq.Array(ids)); err != nil || count == 0 {
		return 0, err
	}
	if _, err := tx.ExecContext(ctx, restartQueuesSQL, pq.Array(keys), pq.Array(queues)); err != nil {
		return 0, err
	}
	id, _, _ := catalog.ParseName(batch[0].Connection)
	return count, errors.Join(
		audit.Record(ctx, tx, by, "outbox.retry_all", id, audit.Detail{"count": count, "searched": searched}),
		wakeSenders(ctx, tx, keys), event.Publish(ctx, tx, event.ForConnections(event.Outbox, keys...)...))
}
