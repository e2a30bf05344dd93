package messages

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

const (
	// maxSending is how many of one connection's conversations are sent to at once.
	maxSending = 16
	// sendGrace is how long a part in flight may still take once its connection is stopping.
	sendGrace = 10 * time.Second
	// maxTries limits the attempts at one part, which with backoff take about an hour.
	// maxCrashedTries is the limit when the guest crashed on the last attempt.
	maxTries        = 24
	maxCrashedTries = 3
	// typingLifetime is the age at which a typing notice is not worth sending.
	typingLifetime = 10 * time.Second
)

// dueTopic is notified when a connection has something to send. Each connection
// has its own topic, so that a notice wakes only one sender.
func dueTopic(key int64) string { return "due " + strconv.FormatInt(key, 10) }

// sender delivers one connection's queues, while this replica has its lease.
type sender struct {
	*Outbox
	driver       *driver.Driver
	key, epoch   int64
	rate         abi.Rate
	totalLimiter *rate.Limiter

	// Only Deliver's goroutine uses these. busy holds entry ids, and limiters is by queue.
	busy     map[int64]bool
	limiters map[string]*rate.Limiter
}

// queueHead is the first queued entry of a conversation.
type queueHead struct {
	ID    int64   `db:"id"`
	Queue string  `db:"queue"`
	DueIn float64 `db:"due_in"`
}

// Deliver sends a connection's entries until ctx ends, and then waits for the parts in flight.
// Each conversation's first entry gets a goroutine, so conversations do not wait for each other.
func (o *Outbox) Deliver(ctx context.Context, d *driver.Driver, key, epoch int64) {
	s := &sender{Outbox: o, driver: d, key: key, epoch: epoch, busy: map[int64]bool{}, limiters: map[string]*rate.Limiter{}}
	s.rate = *cmp.Or(d.Channel().Rate, &abi.Rate{})
	s.totalLimiter = s.newLimiter(s.rate.Total)

	due := postgres.NewSignal()
	defer o.db.Subscribe(dueTopic(key), func(payload string) {
		// Ignore the periodic empty notice, or every idle connection would query. Outbox.Run does that once for all.
		if payload != "" {
			due.Raise()
		}
	})()
	inFlight, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	var sending sync.WaitGroup
	done := make(chan int64, maxSending)

	for d.WaitRunning(ctx) == nil && ctx.Err() == nil {
		heads, nextDue := s.dueHeads(ctx)
		for _, h := range heads {
			s.busy[h.ID] = true
			limiter := s.conversationLimiter(h.Queue)
			sending.Go(func() {
				s.deliverEntry(ctx, inFlight, h, limiter)
				done <- h.ID
			})
		}
		select {
		case <-ctx.Done():
		case <-due:
		case <-nextDue:
		case id := <-done:
			delete(s.busy, id)
		}
	}
	defer time.AfterFunc(sendGrace, abort).Stop()
	sending.Wait()
}

// dueHeads returns the entries that can start now, and a timer for the next one that will be due.
func (s *sender) dueHeads(ctx context.Context) (heads []queueHead, nextDue <-chan time.Time) {
	if err := s.db.SelectContext(ctx, &heads, `
		SELECT id, queue, extract(epoch FROM due_at - clock_timestamp()) AS due_in FROM outbox
		WHERE connection_key = $1 AND due_at IS NOT NULL AND id <> ALL($2) ORDER BY due_at LIMIT $3`,
		s.key, pq.Array(slices.AppendSeq([]int64{}, maps.Keys(s.busy))), maxSending-len(s.busy)); err != nil {
		postgres.LogUnexpected(ctx, s.log.Error, "reading the outbox", err)
		return nil, time.After(time.Second)
	}
	if first := slices.IndexFunc(heads, func(h queueHead) bool { return h.DueIn > 0 }); first >= 0 {
		return heads[:first], time.After(time.Duration(heads[first].DueIn * float64(time.Second)))
	}
	return heads, nil
}

// delivery is an entry that is being sent.
type delivery struct {
	entryRow
	Queue       string  `db:"queue"`
	DeliveryKey string  `db:"delivery_key"`
	Prompt      string  `db:"prompt"`
	Tries       int     `db:"tries"`
	InDoubt     bool    `db:"in_doubt"`
	Age         float64 `db:"age"`
	// Doubted is set if the next part may have arrived before an operator retried the entry.
	Doubted bool `db:"doubted"`
	// MovedTo is set for an entry that was queued just as its conversation moved.
	MovedTo string `db:"moved_to"`

	parts []abi.Part
	// The next call of record stores these.
	newParts []byte
	moves    []abi.Move
	retryIn  time.Duration
}

// deliverEntry sends an entry's remaining parts, until it has a final status or must wait for a retry.
// No new part starts once ctx has ended. A part that has started continues under inFlight.
func (s *sender) deliverEntry(ctx, inFlight context.Context, h queueHead, limiter *rate.Limiter) {
	d := &delivery{}
	err := s.db.GetContext(ctx, d, `
		SELECT `+entryColumns+`, queue, delivery_key, prompt, parts, tries, in_doubt, doubted, extract(epoch FROM now() - created_at) AS age,
			coalesce((SELECT to_id FROM conversation_moves m WHERE m.connection_key = outbox.connection_key AND from_id = conversation_id), '') AS moved_to
		FROM outbox WHERE id = $1 AND status = 'queued' AND due_at IS NOT NULL`, h.ID)
	if err == nil {
		// A message's id holds only where the message was written.
		if d.MovedTo != "" && d.MessageID == "" {
			d.ConversationID, d.ReplyTo = d.MovedTo, ""
		}
		err = s.prepare(ctx, d)
	}
	for err == nil && d.Status == Queued && d.retryIn == 0 {
		if err = errors.Join(limiter.Wait(ctx), s.totalLimiter.Wait(ctx)); err == nil {
			err = s.sendPart(inFlight, d)
		}
		if err == nil {
			err = s.record(inFlight, d)
		}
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
	case d.InDoubt && !s.driver.Channel().RepeatSafe:
		d.Status, d.Reason = Unknown, "outcome unknown: the host stopped while this was being sent"
	case d.Action == abi.ActionTyping && d.Age > typingLifetime.Seconds():
		d.Status, d.Reason = Failed, "too late to show typing"
	case d.Action != "":
		d.parts = make([]abi.Part, 1)
		return nil
	case d.StoredParts != nil:
		return abi.Unmarshal(d.StoredParts, &d.parts)
	default:
		var result driver.Result
		d.parts, result = s.driver.Render(ctx, abi.Outgoing{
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
	index, wasInDoubt := len(d.MessageIDs), d.InDoubt
	part, key := d.parts[index], fmt.Sprintf("%s-%d", d.DeliveryKey, index)
	var body *driver.File
	if part.File != nil {
		file, release, err := loadForSending(ctx, s.db, part.File.Handle)
		if errors.Is(err, sql.ErrNoRows) {
			d.fail(driver.Result{Outcome: driver.Failed, Reason: "a file of this message is no longer kept"})
			return nil
		} else if err != nil {
			return err
		}
		defer release()
		body = file
	}
	d.InDoubt = true
	if err := s.record(ctx, d); err != nil {
		return err
	}
	var result driver.Result
	if d.Action != "" {
		result = s.driver.Act(ctx, abi.Action{Key: key, Name: d.Action, ConversationID: d.ConversationID, ThreadID: d.ThreadID, MessageID: d.MessageID, Text: d.Text})
	} else {
		result = s.driver.Send(ctx, abi.Delivery{
			Key: key, ConversationID: d.ConversationID, ThreadID: d.ThreadID, ReplyTo: d.ReplyTo, Index: index, Count: len(d.parts), Part: part,
		}, body)
	}
	d.followMoves(result.Moves)
	if result.Outcome != driver.Sent {
		d.InDoubt = wasInDoubt || result.MayHaveArrived
		d.fail(result)
		return nil
	}
	d.MessageIDs = append(d.MessageIDs, postgres.Text(result.MessageID))
	d.InDoubt, d.Doubted, d.Tries, d.Reason = false, false, 0, ""
	if len(d.MessageIDs) == len(d.parts) {
		d.Status = Sent
	}
	return nil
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
	case result.Outcome == driver.Retry && !giveUp:
		d.retryIn = max(driver.Backoff(d.Tries), result.RetryAfter)
	case d.InDoubt || d.Doubted:
		d.Status = Unknown
	default:
		d.Status = Failed
	}
}

// record stores the delivery's progress. It retries while the database is
// unavailable, since the outcome of a sent part is known nowhere else.
func (s *sender) record(ctx context.Context, d *delivery) error {
	for {
		err := s.db.Tx(ctx, func(tx *sqlx.Tx) error { return s.update(ctx, tx, d) })
		if err == nil {
			d.newParts, d.moves = nil, nil
		}
		if !postgres.Unavailable(err) || !postgres.Sleep(ctx, 250*time.Millisecond) {
			return err
		}
	}
}

// update writes the entry if the lease is still ours. A final status makes the oldest entry left in its queue due.
// The parts stay for as long as an operator could retry the entry.
func (s *sender) update(ctx context.Context, tx *sqlx.Tx, d *delivery) error {
	if epochs, err := lease.Epochs(ctx, tx, []int64{s.key}); err != nil {
		return err
	} else if epochs[s.key] != s.epoch {
		return driver.ErrFenced
	}
	if d.Status != Queued {
		if err := lockQueue(ctx, tx, s.key, d.Queue); err != nil {
			return err
		}
	}
	if err := recordMoves(ctx, tx, s.key, d.moves); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		WITH updated AS (
			UPDATE outbox SET status = $2, reason = $3, message_ids = $4, tries = $5, in_doubt = $6, doubted = $11,
				parts = CASE WHEN $2 = 'queued' OR $2 <> 'sent' AND prompt = '' THEN coalesce($7, parts) END,
				due_at = CASE WHEN $2 = 'queued' THEN clock_timestamp() + $8 * interval '1 second' END
			WHERE id = $1 AND status = 'queued' RETURNING status
		)
		UPDATE outbox SET due_at = now() WHERE EXISTS (SELECT FROM updated WHERE status <> 'queued') AND id = (
			SELECT id FROM outbox WHERE connection_key = $9 AND queue = $10 AND status = 'queued' AND id <> $1 ORDER BY id LIMIT 1)`,
		d.ID, d.Status, postgres.Text(d.Reason), d.MessageIDs, d.Tries, d.InDoubt, d.newParts, d.retryIn.Seconds(), s.key, d.Queue, d.Doubted); err != nil {
		return err
	}
	if d.Status == Queued && d.retryIn == 0 {
		return nil
	}
	return publishEntry(ctx, tx, s.key, d.ID)
}

func (s *sender) newLimiter(perSecond float64) *rate.Limiter {
	return rate.NewLimiter(cmp.Or(rate.Limit(perSecond), rate.Inf), max(s.rate.Burst, 1))
}

// conversationLimiter returns a queue's limiter. To bound the map, it drops limiters that are full, which equal new ones.
func (s *sender) conversationLimiter(queue string) *rate.Limiter {
	if s.rate.Conversation == 0 {
		return s.newLimiter(0)
	}
	if len(s.limiters) > 16*maxSending {
		maps.DeleteFunc(s.limiters, func(_ string, l *rate.Limiter) bool { return l.Tokens() >= float64(l.Burst()) })
	}
	if s.limiters[queue] == nil {
		s.limiters[queue] = s.newLimiter(s.rate.Conversation)
	}
	return s.limiters[queue]
}
