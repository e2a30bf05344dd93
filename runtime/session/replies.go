package session

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// The authors of outbox entries that no operator wrote. They cannot clash with an operator's name, which has no spaces.
const (
	ByAgent = "the agent"
	ByHost  = "the host"
)

// Send queues a message or an action for a run. A run on a platform can reach only its own conversation and
// thread, so those replace the request's destination.
func (s *Store) Send(ctx context.Context, tx *sqlx.Tx, run *Run, request messages.SendRequest) (messages.Receipt, error) {
	if run.OnPlatform() {
		if _, err := run.Channel(ctx, tx); err != nil {
			return messages.Receipt{}, err
		}
		request.Connection, request.ConversationID, request.ThreadID = run.PinnedConnection(), run.ConversationID, run.ThreadID
		// A message's id holds only under the id that its conversation had then. The run means those of its own message.
		if request.ReplyTo != "" || request.MessageID != "" {
			if err := tx.GetContext(ctx, &request.ConversationID, `SELECT coalesce((SELECT conversation_id FROM inbox WHERE id = $1), (conversation_ids($2, $3))[1])`,
				run.Message, run.ConnectionKey, run.ConversationID); err != nil {
				return messages.Receipt{}, err
			}
		}
	}
	return s.outbox.EnqueueIn(ctx, tx, request)
}

// RecordSent adds an outbox entry to what the run has sent, and clears the run's draft.
func RecordSent(ctx context.Context, tx *sqlx.Tx, run string, entry int64) error {
	_, err := tx.ExecContext(ctx, `UPDATE runs SET outbox_ids = outbox_ids || $2::bigint, draft = false WHERE id = $1`, run, entry)
	return err
}

// TakeDraft clears a run's draft, and records whether the caller sends it as it is. Only the first caller succeeds.
func TakeDraft(ctx context.Context, tx *sqlx.Tx, run string, outcome Outcome) error {
	var session string
	if err := tx.GetContext(ctx, &session, `UPDATE runs SET draft = false WHERE id = $1 AND draft RETURNING session`, run); err != nil {
		return postgres.IfNoRows(err, fault.NoSuch("draft; it may have been sent or discarded"))
	}
	var answer Entry
	answer.SetOutcome(outcome)
	var changed []string
	if err := tx.SelectContext(ctx, &changed, `UPDATE entries SET outcome = $2, private = $3 WHERE run = $1 AND kind = 'answer' RETURNING id`,
		run, answer.Outcome, answer.Private); err != nil {
		return err
	}
	for _, id := range changed {
		if err := event.Publish(ctx, tx, event.Event{Kind: event.Transcript, Subject: id, Session: session}); err != nil {
			return err
		}
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Run, Subject: run, Session: session})
}

// Report posts the result of work that finished after its run ended, such as a restart, to whoever asked for it.
func (s *Store) Report(ctx context.Context, runID, text string) error {
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		run, err := s.Run(ctx, tx, runID)
		if err != nil {
			return err
		}
		if run.OnPlatform() && !run.Aside() {
			// A fault means that the chat is unreachable. The text still goes into the transcript.
			if _, err := s.Send(ctx, tx, run, messages.SendRequest{Author: ByHost, Send: messages.Send{Text: text}}); err != nil && fault.Code(err) == "" {
				return err
			}
		}
		report := run.Entry(KindReply, model.Message{Role: model.RoleAssistant, Text: text})
		report.RunID, report.Author = "", ByHost
		return s.Append(ctx, tx, report)
	})
}
