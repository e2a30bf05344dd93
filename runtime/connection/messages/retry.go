package messages

import (
	"context"
	"errors"
	"regexp"
	"strconv"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

var errNotTroubled = fault.New(fault.Conflict, "not_troubled", "this is not a failed or unknown entry, or someone has retried or discarded it")

// Discard removes an entry from the list of those that need attention. The entry keeps its status.
func (o *Outbox) Discard(ctx context.Context, by access.Caller, id int64) error {
	return o.db.Tx(ctx, func(tx *sqlx.Tx) error {
		var key int64
		if err := tx.GetContext(ctx, &key, `UPDATE outbox SET dismissed = true, parts = NULL WHERE id = $1 AND `+NeedsAttentionSQL+`
			AND `+access.InScopeSQL(entryConnectionSQL, 2)+` RETURNING connection_key`, id, by.Scope.Connections); err != nil {
			return postgres.IfNoRows(err, errNotTroubled)
		}
		return recordDecision(ctx, tx, by, "outbox.discard", key, id)
	})
}

func recordDecision(ctx context.Context, tx *sqlx.Tx, by access.Caller, action string, key, id int64) error {
	var connection string
	if err := tx.GetContext(ctx, &connection, `SELECT `+catalog.NameSQL("outbox")+` FROM outbox WHERE id = $1`, id); err != nil {
		return err
	}
	return errors.Join(audit.Record(ctx, tx, by, action, strconv.FormatInt(id, 10), audit.Detail{"connection": connection}), publishEntry(ctx, tx, key, id))
}

// requeueSQL is what a retry sets, apart from the due time.
const requeueSQL = `status = 'queued', tries = 0, retries = retries + 1, doubted = status = 'unknown', in_doubt = false,
	retried_at = now(), cancelled_by = NULL, sending_since = NULL`

// Retry queues a failed or unknown entry again. It goes on at its first unsent part, with the delivery key that the part had.
// seen, if not nil, is the entry's Retries as the caller saw it, so that a second press is refused even if the first has failed by then.
func (o *Outbox) Retry(ctx context.Context, by access.Caller, id int64, seen *int) (Receipt, error) {
	e, err := o.Get(ctx, by, id)
	if err != nil {
		return Receipt{}, err
	}
	if e.Status != Failed && e.Status != Unknown || seen != nil && *seen != e.Retries {
		return Receipt{}, errNotTroubled
	}
	return Receipt{ID: id, Status: Queued, ConnectionKey: e.ConnectionKey}, o.db.Tx(ctx, func(tx *sqlx.Tx) error {
		connection, err := catalog.Hold(ctx, tx, e.ConnectionRef)
		if err != nil {
			return err
		}
		if err := o.checkRetry(ctx, tx, connection, e); err != nil {
			return err
		}
		var queue string
		if err := tx.GetContext(ctx, &queue, `SELECT queue FROM outbox WHERE id = $1`, id); err != nil {
			return postgres.IfNoRows(err, errNotTroubled)
		}
		if err := lockQueue(ctx, tx, e.ConnectionKey, queue); err != nil {
			return err
		}
		// If another entry is being sent, this one follows it, since a queue goes by id.
		if err := tx.GetContext(ctx, &id, `
			UPDATE outbox SET `+requeueSQL+`,
				due_at = (SELECT now() WHERE NOT EXISTS (SELECT FROM outbox WHERE connection_key = $3 AND queue = $4 AND status = 'queued'))
			WHERE id = $1 AND retries = $2 AND `+NeedsAttentionSQL+` RETURNING id`, id, e.Retries, e.ConnectionKey, queue); err != nil {
			return postgres.IfNoRows(err, errNotTroubled)
		}
		return errors.Join(recordDecision(ctx, tx, by, "outbox.retry", e.ConnectionKey, id), postgres.Notify(ctx, tx, dueTopic(e.ConnectionKey), "due"))
	})
}

// checkRetry refuses an entry that its connection cannot send.
func (o *Outbox) checkRetry(ctx context.Context, q sqlx.QueryerContext, connection *catalog.Connection, e Entry) error {
	request := SendRequest{Action: e.Action, By: access.Host}
	// The files of parts that were sent are not needed. A missing one of the others fails its part.
	for i := 0; i < len(e.Files) && len(e.MessageIDs) == 0; i++ {
		request.Files = append(request.Files, e.Files[i].Handle)
	}
	if _, err := o.checkChannel(ctx, q, connection, request); err != nil {
		return err
	}
	return o.checkSendNeeds(ctx, q, connection)
}

// progressFormat ends the reason of an entry that was sent in part. For one whose parts were not kept, nothing else has their number.
const progressFormat = " (%d of %d parts were sent)"

var progressPattern = regexp.MustCompile(` \(\d+ of (\d+) parts were sent\)$`)

// partsInReason returns the number of parts that a reason gives, or 0.
func partsInReason(reason string) (count int) {
	if match := progressPattern.FindStringSubmatch(reason); match != nil {
		count, _ = strconv.Atoi(match[1]) // A number that is too large matches no rendering either.
	}
	return count
}
