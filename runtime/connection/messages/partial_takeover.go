package messages

import (
	"context"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// maxTakeoverTries limits the attempts at an edit, after which the part is sent as a new message.
const maxTakeoverTries = 3

// loadPartial gives an entry the partial answer that showed its text while it was written. The entry edits those messages in place
// of sending new ones, if the chat then shows what a plain send would. Otherwise it leaves them to be removed.
func (s *sender) loadPartial(ctx context.Context, d *delivery) error {
	var found struct {
		partial
		Overtaken bool `db:"overtaken"`
	}
	read := func() error {
		return s.db.GetContext(ctx, &found, `
			SELECT `+partialColumns+`, EXISTS (
				SELECT FROM outbox WHERE connection = e.connection AND conversation_id = e.conversation_id AND id > p.id AND id < e.id
					AND thread_id = e.thread_id AND action = '') AS overtaken
			FROM partial_answers p JOIN outbox e ON e.id = p.entry WHERE p.entry = $1`, d.ID)
	}
	err := read()
	if err == nil && found.spoilt() {
		// Its last request may still be in flight. No other starts, now that its writer has stopped.
		if err = s.partialRequest.Acquire(ctx, 1); err == nil {
			s.partialRequest.Release(1)
			err = read()
		}
	}
	if err != nil {
		return postgres.IfNoRows(err, nil)
	}
	d.partial, d.takesOver = &found.partial, !found.Overtaken && !found.spoilt() && !d.InDoubt && s.canEdit(d.parts)
	if found.DueIn > 0 {
		// The platform has asked for a pause.
		d.retryIn = found.dueIn()
		return s.record(ctx, d)
	}
	if d.takeOverUnchanged() {
		return s.record(ctx, d)
	}
	return nil
}

// nextShown returns the message that the entry's next part takes over, if there is one.
func (d *delivery) nextShown() (m shownMessage, found bool) {
	if !d.takesOver || len(d.partial.Messages.V) == 0 {
		return m, false
	}
	m = d.partial.Messages.V[0]
	return m, m.Index == len(d.MessageIDs) && m.ConversationID == d.ConversationID
}

// takeOverUnchanged takes over the next messages that already show their parts. That needs no request.
func (d *delivery) takeOverUnchanged() (taken bool) {
	for m, found := d.nextShown(); found && d.Status == Queued && m.Digest == digestOf(d.parts[m.Index]); m, found = d.nextShown() {
		d.partial.Messages.V, taken = d.partial.Messages.V[1:], true
		d.partSent(m.ID)
	}
	return taken
}

// takeOver makes one attempt to edit a message into the entry's next part. An edit is safe to repeat, so it puts nothing in doubt.
func (s *sender) takeOver(ctx context.Context, d *delivery, m shownMessage) error {
	d.Sending = true
	if err := s.record(ctx, d); err != nil {
		return err
	}
	result := s.edit(ctx, d.partial, m, fmt.Sprintf("%s-%d-edit", d.DeliveryKey, m.Index), d.Text, d.parts[m.Index])
	d.Sending = false
	if result.Outcome == driver.Sent {
		d.partial.Messages.V, d.attempted = d.partial.Messages.V[1:], &result
		d.partSent(m.ID)
		d.takeOverUnchanged()
		return nil
	}
	if d.Tries, d.Reason = d.Tries+1, result.Reason; result.Outcome != driver.Failed {
		d.retryIn = max(driver.Backoff(d.Tries), result.RetryAfter)
	}
	if result.Outcome == driver.Failed || d.Tries >= maxTakeoverTries {
		d.takesOver, d.Tries, d.Reason = false, 0, ""
	}
	return nil
}

// recordTakeover stores which messages an entry has not taken over. Once it will take no more, they are released to be removed.
func recordTakeover(ctx context.Context, tx *sqlx.Tx, d *delivery) error {
	if d.partial == nil {
		return nil
	}
	_, takesMore := d.nextShown()
	return changePartials(ctx, tx, `messages = $3, entry = CASE WHEN $4 THEN entry ELSE 0 END WHERE id = $1 AND entry = $2`,
		d.partial.ID, d.ID, d.partial.Messages, takesMore && d.Status == Queued)
}
