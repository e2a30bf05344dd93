package messages

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"
	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

const (
	// maxTries limits the attempts at one part, which with backoff take about an hour.
	// maxCrashedTries is the limit when the guest crashed on the last attempt.
	maxTries        = 24
	maxCrashedTries = 3
	// maxUnauthorizedTries is the most that refusals of the credential use up. The backoff is at its longest by then.
	maxUnauthorizedTries = 10
	// typingLifetime is the age at which a typing notice is not worth sending.
	typingLifetime = 10 * time.Second
)

// errCancelled stops the delivery of an entry that an operator has cancelled.
var errCancelled = errors.New("the entry was cancelled")

// delivery is an entry that is being sent.
type delivery struct {
	entryRow
	Queue       string  `db:"queue"`
	DeliveryKey string  `db:"delivery_key"`
	Prompt      string  `db:"prompt"`
	InDoubt     bool    `db:"in_doubt"`
	Age         float64 `db:"age"`
	// Doubted is set if the next part may have arrived before an operator retried the entry.
	Doubted bool `db:"doubted"`
	// MovedTo is set for an entry that was queued just as its conversation moved.
	MovedTo string `db:"moved_to"`
	// HasPartial is set if the chat saw the text while it was written.
	HasPartial bool `db:"has_partial"`

	parts []abi.Part
	// partial has the messages that showed it, and takesOver is set while they can become its parts.
	partial   *partial
	takesOver bool
	// The next call of record stores these.
	newParts  []byte
	moves     []abi.Move
	retryIn   time.Duration
	attempted *driver.Result
}

// deliverEntry sends an entry's remaining parts, until it has a final status or must wait for a retry.
// No new part starts once ctx has ended. A part that has started continues under inFlight.
func (s *sender) deliverEntry(ctx, inFlight context.Context, h queueHead, limiter *rate.Limiter) {
	d := &delivery{}
	err := s.db.GetContext(ctx, d, `
		SELECT `+entryColumns+`, queue, delivery_key, prompt, reason, parts, in_doubt, doubted, extract(epoch FROM now() - created_at) AS age,
			coalesce((SELECT to_id FROM conversation_moves m WHERE m.connection_key = outbox.connection_key AND from_id = conversation_id), '') AS moved_to,
			retries = 0 AND EXISTS (SELECT FROM partial_answers WHERE entry = outbox.id) AS has_partial
		FROM outbox WHERE id = $1 AND status = 'queued' AND due_at IS NOT NULL`, h.ID)
	if err == nil {
		// A message's id holds only where the message was written.
		if d.MovedTo != "" && d.MessageID == "" {
			d.ConversationID, d.ReplyTo = d.MovedTo, ""
		}
		err = s.prepare(ctx, d)
	}
	if err == nil && d.HasPartial && d.Status == Queued && d.retryIn == 0 {
		err = s.loadPartial(ctx, d)
	}
	for err == nil && d.Status == Queued && d.retryIn == 0 {
		if err = errors.Join(limiter.Wait(ctx), s.totalLimiter.Wait(ctx)); err == nil {
			err = s.sendPart(inFlight, d)
		}
		if err == nil {
			err = s.record(inFlight, d)
		}
	}
	if errors.Is(err, errCancelled) {
		err = s.endCancelled(inFlight, `id = $1`, h.ID)
	}
	if err == nil || errors.Is(err, sql.ErrNoRows) {
		return
	}
	if !errors.Is(err, driver.ErrFenced) {
		postgres.LogUnexpected(ctx, s.log.With("id", h.ID).Error, "delivering an outbox entry", err)
	}
	// The entry is still due, so pause, or Deliver would retry it in a tight loop.
	postgres.Sleep(ctx, time.Second)
}

// prepare loads the entry's parts, rendering them the first time. It ends an entry that must not be sent.
func (s *sender) prepare(ctx context.Context, d *delivery) error {
	switch {
	case d.Cancelling:
		return errCancelled
	case d.InDoubt && !s.Transport.Channel().RepeatSafe:
		d.Status, d.Reason = Unknown, "outcome unknown: the host stopped while this was being sent"
	case d.Action == abi.ActionTyping && d.Age > typingLifetime.Seconds():
		d.Status, d.Reason = Failed, "too late to show typing"
	case d.Action != "":
		d.parts = make([]abi.Part, 1)
		return nil
	case d.StoredParts != nil:
		if abi.Unmarshal(d.StoredParts, &d.parts) == nil && len(d.MessageIDs) < len(d.parts) {
			return nil
		}
		d.parts = nil
		d.fail(driver.Result{Outcome: driver.Failed, Reason: "the stored parts of this message cannot be read; send it again by hand"})
	default:
		var result driver.Result
		d.parts, result = s.Transport.Render(ctx, abi.Outgoing{
			ConversationID: d.ConversationID, ThreadID: d.ThreadID, ReplyTo: d.ReplyTo, Text: d.Text, Files: d.StoredFiles.V, Prompt: d.Prompt,
		})
		if ctx.Err() != nil {
			return ctx.Err()
		}
		d.followMoves(result.Moves)
		if result.Outcome == driver.Sent && !d.resumable() {
			d.parts, result = nil, driver.Result{Outcome: driver.Failed, Reason: "the connector splits this message differently than it did, so its unsent part is not known; send the rest by hand"}
		}
		if result.Outcome == driver.Sent {
			var err error
			d.newParts, err = abi.Marshal(d.parts)
			return err
		}
		d.attempted = &result
		d.fail(result)
	}
	return s.record(ctx, d)
}

// resumable reports whether newly rendered parts fit what was sent of an entry whose own parts were not kept.
func (d *delivery) resumable() bool {
	sent, count := len(d.MessageIDs), partsInReason(d.Reason)
	return sent == 0 || sent < len(d.parts) && (count == 0 || count == len(d.parts))
}

// sendPart makes one attempt at the next part. It first commits in_doubt, so that after
// a crash the next lease holder knows that the part may have arrived.
func (s *sender) sendPart(ctx context.Context, d *delivery) error {
	if shown, found := d.nextShown(); found {
		return s.takeOver(ctx, d, shown)
	}
	index, wasInDoubt := len(d.MessageIDs), d.InDoubt
	part, key := d.parts[index], fmt.Sprintf("%s-%d", d.DeliveryKey, index)
	var body *driver.File
	if part.File != nil {
		file, release, err := s.files().loadForSending(ctx, s.largeFiles, part.File.Handle)
		if reason := whyUnsendable(err); reason != "" {
			d.fail(driver.Result{Outcome: driver.Failed, Reason: reason})
			return nil
		} else if err != nil {
			return err
		}
		defer release()
		body = file
	}
	d.InDoubt, d.Sending = true, true
	if err := s.record(ctx, d); err != nil {
		return err
	}
	var result driver.Result
	if d.Action != "" {
		result = s.Transport.Act(ctx, abi.Action{Key: key, Name: d.Action, ConversationID: d.ConversationID, ThreadID: d.ThreadID, MessageID: d.MessageID, Text: d.Text})
	} else {
		result = s.Transport.Send(ctx, abi.Delivery{
			Key: key, ConversationID: d.ConversationID, ThreadID: d.ThreadID, ReplyTo: d.ReplyTo, Index: index, Count: len(d.parts), Part: part,
		}, body)
	}
	d.Sending, d.attempted = false, &result
	d.followMoves(result.Moves)
	if result.Outcome != driver.Sent {
		d.InDoubt = wasInDoubt || result.MayHaveArrived
		d.fail(result)
		return nil
	}
	d.partSent(postgres.Text(result.MessageID))
	return nil
}

func (d *delivery) partSent(id string) {
	d.MessageIDs = append(d.MessageIDs, id)
	d.InDoubt, d.Doubted, d.Tries, d.Reason = false, false, 0, ""
	if len(d.MessageIDs) == len(d.parts) {
		d.Status = Sent
	}
}

func (d *delivery) followMoves(moves []abi.Move) {
	d.moves = append(d.moves, moves...)
	for _, move := range moves {
		if move.From == d.ConversationID {
			d.ConversationID = move.To
		}
	}
}

// fail handles a failed attempt: it schedules a retry, or gives the entry its final status.
func (d *delivery) fail(result driver.Result) {
	d.Tries++
	count := cmp.Or(len(d.parts), partsInReason(d.Reason))
	d.Reason = result.Reason
	if sent := len(d.MessageIDs); sent > 0 && count > 0 {
		d.Reason += fmt.Sprintf(progressFormat, sent, count)
	}
	giveUp := d.Tries >= maxTries || result.Crashed && d.Tries >= maxCrashedTries || d.Action == abi.ActionTyping
	switch {
	case result.Unauthorized && result.Outcome != driver.Unknown && !result.Crashed && d.Action != abi.ActionTyping:
		// No later message could arrive either, so this one keeps its place until the credential is mended.
		d.Tries = min(d.Tries, maxUnauthorizedTries)
		d.retryIn = max(driver.Backoff(d.Tries), result.RetryAfter)
	case result.Outcome == driver.Retry && !giveUp:
		d.retryIn = max(driver.Backoff(d.Tries), result.RetryAfter)
	case d.InDoubt || d.Doubted:
		d.Status = Unknown
	default:
		d.Status = Failed
	}
}

// record stores the delivery's progress. It returns errCancelled or sql.ErrNoRows if no more of the entry may be sent.
func (s *sender) record(ctx context.Context, d *delivery) error {
	var found bool
	err := s.txUntilAvailable(ctx, d.Connection, func(tx *sqlx.Tx) (err error) {
		if found, err = s.update(ctx, tx, d); !found || err != nil {
			return err
		}
		return recordTakeover(ctx, tx, d)
	})
	switch {
	case err != nil:
		return err
	case !found:
		return sql.ErrNoRows
	case d.Cancelling && d.Status == Queued:
		return errCancelled
	}
	d.newParts, d.moves, d.attempted = nil, nil, nil
	return nil
}

// txUntilAvailable runs a transaction, and repeats it while the database is unavailable, since the outcome of a request is known nowhere else.
func (s *sender) txUntilAvailable(ctx context.Context, connection string, fn func(*sqlx.Tx) error) error {
	for {
		err := s.db.Tx(ctx, fn)
		if !postgres.Unavailable(err) || ctx.Err() != nil {
			return err
		}
		s.log.Warn("recording a send, which waits for the database", "connection", connection, "error", err)
		postgres.Sleep(ctx, 250*time.Millisecond)
	}
}

// update writes the entry if this sender still has the right to, and reports whether it was still queued. A final status makes the
// oldest entry left in its queue due. The parts stay for as long as an operator could retry the entry.
func (s *sender) update(ctx context.Context, tx *sqlx.Tx, d *delivery) (found bool, err error) {
	if err := s.Fence(ctx, tx); err != nil {
		return false, err
	}
	if d.Status != Queued {
		if err := lockQueue(ctx, tx, s.Key, d.Queue); err != nil {
			return false, err
		}
	}
	if err := recordMoves(ctx, tx, s.Key, d.moves); err != nil {
		return false, err
	}
	// A cancelled entry starts no attempt, so that puts nothing in doubt.
	err = tx.GetContext(ctx, &d.Cancelling, `
		WITH updated AS (
			UPDATE outbox SET status = $2, reason = $3, message_ids = $4, tries = $5, doubted = $11,
				in_doubt = CASE WHEN $12 AND cancelled_by IS NOT NULL THEN in_doubt ELSE $6 END,
				sending_since = CASE WHEN $12 THEN now() END, failed_at = CASE WHEN $2 IN ('failed', 'unknown') THEN clock_timestamp() END,
				dismissed = $2 IN ('failed', 'unknown') AND cancelled_by IS NOT NULL,
				parts = CASE WHEN $2 = 'queued' OR $2 <> 'sent' AND prompt = '' AND cancelled_by IS NULL THEN coalesce($7, parts) END,
				due_at = CASE WHEN $2 = 'queued' THEN clock_timestamp() + $8 * interval '1 second' END
			WHERE id = $1 AND status = 'queued' RETURNING status, cancelled_by
		), next AS (
			UPDATE outbox SET due_at = now() WHERE EXISTS (SELECT FROM updated WHERE status <> 'queued') AND id = (
				SELECT id FROM outbox WHERE connection_key = $9 AND queue = $10 AND status = 'queued' AND id <> $1 ORDER BY id LIMIT 1)
		)
		SELECT cancelled_by IS NOT NULL FROM updated`,
		d.ID, d.Status, postgres.Text(d.Reason), d.MessageIDs, d.Tries, d.InDoubt, d.newParts, d.retryIn.Seconds(), s.Key, d.Queue, d.Doubted, d.Sending)
	if found = err == nil; !found && !errors.Is(err, sql.ErrNoRows) {
		return false, err
	}
	// A typing notice says little: a platform may refuse it and take messages, or the reverse.
	if d.attempted != nil && d.Action != abi.ActionTyping {
		if err := s.recordHealth(ctx, tx, *d.attempted); err != nil {
			return false, err
		}
	}
	// Pages hear of outcomes, and of each new attempt at an entry that is stuck.
	if d.Status == Queued && d.Tries == 0 {
		return found, nil
	}
	return found, publishEntry(ctx, tx, s.Key, d.ID)
}
