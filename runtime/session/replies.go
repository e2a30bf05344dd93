package session

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// The authors of outbox entries that no operator wrote. An operator's name cannot hold a space.
const (
	ByAgent = "the agent"
	ByHost  = "the host"
)

// Send queues an order of a run's. For an owned session it goes to the owning chat, whatever the order names.
func (s *Store) Send(ctx context.Context, tx *sqlx.Tx, run *Run, order messages.SendRequest) (messages.Receipt, error) {
	if run.OnPlatform() {
		if _, err := run.Channel(ctx, tx); err != nil {
			return messages.Receipt{}, err
		}
		order.Connection, order.ConversationID, order.ThreadID = run.Connection, run.ConversationID, run.ThreadID
	}
	return s.outbox.EnqueueIn(ctx, tx, order)
}

// RecordSent notes an outbox entry as the run's own, which settles any draft.
func RecordSent(ctx context.Context, tx *sqlx.Tx, run string, entry int64) error {
	_, err := tx.ExecContext(ctx, `UPDATE runs SET outbox_ids = outbox_ids || $2::bigint, draft = false WHERE id = $1`, run, entry)
	return err
}

// TakeDraft ends a run's draft, for the one caller who comes first.
func TakeDraft(ctx context.Context, tx *sqlx.Tx, run string) error {
	if err := tx.GetContext(ctx, &run, `UPDATE runs SET draft = false WHERE id = $1 AND draft RETURNING id`, run); err != nil {
		return found(err, "draft; it may have been sent or discarded")
	}
	return postgres.Notify(ctx, tx, RunTopic, run)
}

// Report tells a run's conversation how something went that outlasted the run.
func (s *Store) Report(ctx context.Context, runID, text string) error {
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		run, err := s.Run(ctx, tx, runID)
		if err != nil {
			return err
		}
		if run.OnPlatform() {
			// A chat that cannot be reached any more still has it in its transcript.
			if _, err := s.Send(ctx, tx, run, messages.SendRequest{Author: ByHost, Send: messages.Send{Text: text}}); err != nil && fault.Code(err) == "" {
				return err
			}
		}
		return s.Append(ctx, tx, run.SessionID, "", AuthoredMessage{Message: model.Message{Role: model.RoleAssistant, Text: text}, Author: ByHost})
	})
}
