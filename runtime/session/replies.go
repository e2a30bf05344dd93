package session

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// The authors of outbox entries that no operator wrote. They cannot clash with an operator's name, which has no spaces.
const (
	ByAgent = "the agent"
	ByHost  = "the host"
)

// Send queues a message or an action for a run.
func (s *Store) Send(ctx context.Context, tx *sqlx.Tx, run *Run, request messages.SendRequest) (messages.Receipt, error) {
	request.By = run.Caller()
	if err := run.address(ctx, tx, &request); err != nil {
		return messages.Receipt{}, err
	}
	return s.outbox.EnqueueIn(ctx, tx, request)
}

// StartPartial starts to show the answer that a run is writing, and reports whether its connection can.
func (s *Store) StartPartial(ctx context.Context, tx *sqlx.Tx, run *Run, request messages.SendRequest) (bool, error) {
	if err := run.address(ctx, tx, &request); err != nil {
		return false, err
	}
	return s.outbox.StartPartial(ctx, tx, run.ID, request)
}

// address replaces a request's destination if the run is on a platform, where it can reach only its own conversation and thread.
func (r *Run) address(ctx context.Context, tx *sqlx.Tx, request *messages.SendRequest) error {
	if !r.OnPlatform() {
		return nil
	}
	if _, err := r.Channel(ctx, tx); err != nil {
		return err
	}
	request.Connection, request.ConversationID, request.ThreadID = r.PinnedConnection(), r.ConversationID, r.ThreadID
	if request.ReplyTo == "" && request.MessageID == "" {
		return nil
	}
	// A message's id holds only under the id that its conversation had then. The run means those of its own message.
	return tx.GetContext(ctx, &request.ConversationID, `SELECT coalesce((SELECT conversation_id FROM inbox WHERE id = $1), (conversation_ids($2, $3))[1])`,
		r.Message, r.ConnectionKey, r.ConversationID)
}

// RecordSent adds an outbox entry to what the run has sent, and clears the run's draft.
func RecordSent(ctx context.Context, tx *sqlx.Tx, run string, entry int64) error {
	_, err := tx.ExecContext(ctx, `UPDATE runs SET outbox_ids = outbox_ids || $2::bigint, draft = false WHERE id = $1`, run, entry)
	return err
}

// HasSent reports whether the run has queued a message with this text, apart from white space around it.
func HasSent(ctx context.Context, q sqlx.QueryerContext, run *Run, text string) (bool, error) {
	if len(run.Sent) == 0 {
		return false, nil
	}
	var sent []string
	err := sqlx.SelectContext(ctx, q, &sent, `SELECT text FROM outbox WHERE id = ANY($1)`, run.Sent)
	text = postgres.Text(strings.TrimSpace(text))
	return slices.ContainsFunc(sent, func(earlier string) bool { return strings.TrimSpace(earlier) == text }), err
}

// TakeDraft clears a run's draft. Only the first caller succeeds. It then calls SettleDraft in the same tx.
func TakeDraft(ctx context.Context, tx *sqlx.Tx, run string) error {
	err := tx.GetContext(ctx, &run, `UPDATE runs SET draft = false WHERE id = $1 AND draft RETURNING id`, run)
	return postgres.IfNoRows(err, fault.NoSuch("draft; it may have been sent or discarded"))
}

// SettleDraft records what became of a draft. sentAs is the outbox entry that has its text unchanged, or 0.
func (s *Store) SettleDraft(ctx context.Context, tx *sqlx.Tx, run *Run, sentAs int64) error {
	if err := s.CatchUp(ctx, tx, run.SessionID, sentAs-1); err != nil {
		return err
	}
	var id int64
	var overtaken bool
	// An answer that schema 8 stored has no kind, and is its run's last entry.
	if err := tx.QueryRowContext(ctx, `
		SELECT id, EXISTS (SELECT FROM entries WHERE session = $1 AND id > answer.id AND NOT private)
		FROM entries answer WHERE session = $1 AND run = $2 AND kind IN ('answer', '') ORDER BY id DESC LIMIT 1`, run.SessionID, run.ID).Scan(&id, &overtaken); err != nil {
		return postgres.IfNoRows(err, publishRun(ctx, tx, run.SessionID, run.ID))
	}
	var answer Entry
	switch {
	case sentAs == 0:
		answer.SetOutcome(Unsent)
	case overtaken:
		answer.SetOutcome(SentLater)
	default:
		answer.SetSent(messages.Receipt{ID: sentAs})
	}
	if _, err := tx.ExecContext(ctx, `UPDATE entries SET kind = 'answer', person = $2, outcome = $3, private = $4, message = $5 WHERE id = $1`,
		id, run.Person, answer.Outcome, answer.Private, answer.Source); err != nil {
		return err
	}
	return errors.Join(publishEntry(ctx, tx, run.SessionID, id), publishRun(ctx, tx, run.SessionID, run.ID))
}

// Report posts the result of work that finished after its run ended, such as a restart, to whoever asked for it.
func (s *Store) Report(ctx context.Context, runID, text string) error {
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		run, err := s.Run(ctx, tx, runID)
		if err != nil {
			return err
		}
		report := run.Entry(KindReply, model.Message{Role: model.RoleAssistant, Text: text})
		report.RunID, report.Author = "", ByHost
		if run.OnPlatform() && !run.Aside() {
			switch receipt, err := s.Send(ctx, tx, run, messages.SendRequest{Author: ByHost, Send: messages.Send{Text: text}}); {
			case err == nil:
				report.SetSent(receipt)
			case fault.Code(err) != "":
				report.Outcome = Undelivered
			default:
				return err
			}
		}
		return s.Append(ctx, tx, report)
	})
}
