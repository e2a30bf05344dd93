package messages

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

const (
	// maxTries of one part take about an hour with their backoff.
	maxTries        = 24
	maxCrashedTries = 3
	// typingLasts is when a typing notice is no longer worth sending.
	typingLasts = 10 * time.Second
)

// delivery is an entry on its way.
type delivery struct {
	entryRow
	Queue       string  `db:"queue"`
	DeliveryKey string  `db:"delivery_key"`
	Prompt      string  `db:"prompt"`
	StoredParts []byte  `db:"parts"`
	Tries       int     `db:"tries"`
	InDoubt     bool    `db:"in_doubt"`
	Age         float64 `db:"age"`
	// MovedTo is set for an entry that was queued just as its conversation moved.
	MovedTo string `db:"moved_to"`

	parts []abi.Part
	// newParts, moves and retryIn are for the next record.
	newParts []byte
	moves    []abi.Move
	retryIn  time.Duration
}

// deliver takes an entry as far as it goes now. No new part starts once ctx has ended; one that has started goes on under finishing.
func (s *sender) deliver(ctx, finishing context.Context, h head, pace *rate.Limiter) {
	d := &delivery{}
	err := s.db.GetContext(ctx, d, `
		SELECT `+entryColumns+`, queue, delivery_key, prompt, parts, tries, in_doubt, extract(epoch FROM now() - created_at) AS age,
			coalesce((SELECT to_id FROM conversation_moves m WHERE m.connection_key = outbox.connection_key AND from_id = conversation_id), '') AS moved_to
		FROM outbox WHERE id = $1 AND status = 'queued'`, h.ID)
	if err == nil {
		d.ConversationID = cmp.Or(d.MovedTo, d.ConversationID)
		err = s.prepare(ctx, d)
	}
	for err == nil && d.Status == Queued && d.retryIn == 0 {
		if err = errors.Join(pace.Wait(ctx), s.total.Wait(ctx)); err == nil {
			err = s.attempt(finishing, d)
		}
		if err == nil {
			err = s.record(finishing, d)
		}
	}
	if err == nil || errors.Is(err, sql.ErrNoRows) {
		return
	}
	if ctx.Err() == nil && !errors.Is(err, driver.ErrFenced) && !postgres.Unavailable(err) {
		s.log.Error("delivering an outbox entry", "id", h.ID, "error", err)
	}
	// The entry is still due, and would be taken up again at once.
	select {
	case <-ctx.Done():
	case <-time.After(time.Second):
	}
}

// prepare settles what must not be sent, and renders the rest if that is still to do.
func (s *sender) prepare(ctx context.Context, d *delivery) error {
	switch {
	case d.InDoubt && !s.driver.Channel().RepeatSafe:
		d.Status, d.Reason = Unknown, "outcome unknown: the host stopped while this was on its way"
	case d.Action == abi.ActionTyping && d.Age > typingLasts.Seconds():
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
		if d.follow(result.Moves); result.Outcome == driver.Sent {
			var err error
			d.newParts, err = abi.Marshal(d.parts)
			return err
		}
		d.fail(result)
	}
	return s.record(ctx, d)
}

// attempt records that the next part is about to leave, and then sends it.
func (s *sender) attempt(ctx context.Context, d *delivery) error {
	index, doubted := len(d.MessageIDs), d.InDoubt
	part, key := d.parts[index], fmt.Sprintf("%s-%d", d.DeliveryKey, index)
	var body *driver.File
	if part.File != nil {
		file, err := readFile(ctx, s.db, part.File.Handle)
		if errors.Is(err, sql.ErrNoRows) {
			d.fail(driver.Result{Outcome: driver.Failed, Reason: "a file of this message is no longer kept"})
			return nil
		} else if err != nil {
			return err
		}
		body = &driver.File{File: file.handle(), Data: file.Data}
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
	if d.follow(result.Moves); result.Outcome != driver.Sent {
		d.InDoubt = doubted || result.Doubt
		d.fail(result)
		return nil
	}
	d.MessageIDs, d.InDoubt, d.Tries, d.Reason = append(d.MessageIDs, postgres.Text(result.MessageID)), false, 0, ""
	if len(d.MessageIDs) == len(d.parts) {
		d.Status = Sent
	}
	return nil
}

func (d *delivery) follow(moves []abi.Move) {
	d.moves = append(d.moves, moves...)
	for _, move := range moves {
		if move.From == d.ConversationID {
			d.ConversationID = move.To
		}
	}
}

// fail takes a try that did not work: the entry waits for another, or ends.
func (d *delivery) fail(result driver.Result) {
	d.Tries++
	d.Reason = result.Reason
	if sent := len(d.MessageIDs); sent > 0 {
		d.Reason += fmt.Sprintf(" (%d of %d parts were sent)", sent, len(d.parts))
	}
	spent := d.Tries >= maxTries || result.Crashed && d.Tries >= maxCrashedTries || d.Action == abi.ActionTyping
	switch {
	case result.Outcome == driver.Retry && !spent:
		d.retryIn = max(driver.Backoff(d.Tries), result.RetryAfter)
	case d.InDoubt:
		d.Status = Unknown
	default:
		d.Status = Failed
	}
}
