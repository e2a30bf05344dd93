package agent

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// What a chat is told when its turn fails. None of these names a cause, which is for operators.
const (
	failureNotice     = "Something went wrong on my side, so I could not finish. Please try again."
	modelNotice       = "I cannot answer at the moment. Please try again later."
	interruptedNotice = "I was interrupted before I had finished. Part of what you asked for may have been done, so please check before you ask again."
	tooLongNotice     = "My answer was too long to send. Please ask for less at a time."
)

// outcome is how a turn ended, with its final message and the tokens that it used.
type outcome struct {
	session.RunResult
	last  model.Message
	usage model.Usage
	// fromHost is set if last is the host's notice, and not the engine's words.
	fromHost bool
}

func failure(notice, cause string) outcome {
	return outcome{RunResult: session.RunResult{Status: session.Failed, Error: cause}, last: model.Message{Text: notice}, fromHost: true}
}

func interruption(cause string) outcome {
	o := failure(interruptedNotice, cause)
	o.Status = session.Interrupted
	return o
}

// finishRun ends a running run.
func (a *Agent) finishRun(ctx context.Context, id string, o outcome) error {
	return a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := session.LockRun(ctx, tx, id); err != nil {
			return err
		}
		run, err := a.config.Sessions.Run(ctx, tx, id)
		if err != nil {
			return err
		}
		return a.end(ctx, tx, run, o)
	})
}

// end ends a locked run. It adds the final message to the transcript, and queues it in the outbox or keeps it as a
// draft. An interrupted run that has changed nothing is repeated instead.
func (a *Agent) end(ctx context.Context, tx *sqlx.Tx, run *session.Run, o outcome) error {
	if o.Status == session.Interrupted {
		if repeated, err := a.config.Sessions.Repeat(ctx, tx, run, o.Error); repeated || err != nil {
			return err
		}
	}
	usage := o.usage
	if run.OnPlatform() && len(strings.TrimSpace(o.last.Text)) > messages.MaxText {
		kept := run.Entry(session.KindStep, model.Message{Role: model.RoleAssistant, Text: o.last.Text})
		kept.SetOutcome(session.Unsent)
		if err := a.config.Sessions.Append(ctx, tx, kept); err != nil {
			return err
		}
		o = failure(tooLongNotice, fmt.Sprintf("the answer has more than the %d KiB that a message may have, so it is only in the transcript", messages.MaxText>>10))
	}
	var sentAs int64
	if o.Output = strings.TrimSpace(o.last.Text); o.Output != "" {
		o.last.Role = model.RoleAssistant
		entry := run.Entry(session.KindAnswer, o.last)
		if o.fromHost {
			entry.Author = session.ByHost
		}
		if run.OnPlatform() {
			if err := a.deliver(ctx, tx, run, &entry, &o.RunResult); err != nil {
				return err
			}
		}
		if err := a.config.Sessions.Append(ctx, tx, entry); err != nil {
			return err
		} else if !o.fromHost {
			sentAs = entry.Source
		}
	}
	// What the chat saw of the answer while it was written becomes the answer, or else is removed.
	if run.OnPlatform() {
		if err := messages.EndPartial(ctx, tx, run.ID, sentAs); err != nil {
			return err
		}
	}
	if err := a.config.Sessions.End(ctx, tx, run, o.RunResult); err != nil || usage == (model.Usage{}) {
		return err
	}
	// This comes last, since it locks a row that all of the connection's turns write.
	return recordUsage(ctx, tx, run, usage)
}

// deliver queues the answer if the connection has auto_reply, and sets its outcome. Otherwise it stays a draft, as does
// the answer to an aside, and one that the outbox refuses. An answer that the run has already sent with a tool is dropped.
func (a *Agent) deliver(ctx context.Context, tx *sqlx.Tx, run *session.Run, answer *session.Entry, result *session.RunResult) error {
	if repeat, err := session.HasSent(ctx, tx, run, result.Output); repeat || err != nil {
		answer.SetOutcome(session.Unsent)
		return err
	}
	connection, err := run.Channel(ctx, tx)
	if err == nil && connection.AutoReply && !run.Aside() {
		var receipt messages.Receipt
		if receipt, err = a.sendAnswer(ctx, tx, run, cmp.Or(answer.Author, session.ByAgent), result.Output); err == nil {
			answer.SetSent(receipt)
			return nil
		}
	}
	if fault.Code(err) != "" {
		result.Error, err = cmp.Or(result.Error, "the answer could not be sent: "+err.Error()), nil
	}
	answer.SetOutcome(session.Draft)
	result.Draft = true
	return err
}

// answerRequest returns the request that sends an answer. In a group it is a reply to the message that started the run.
func answerRequest(ctx context.Context, tx *sqlx.Tx, run *session.Run, author, text string) (messages.SendRequest, error) {
	request := messages.SendRequest{Author: author, Send: messages.Send{Text: text}}
	if run.Message != 0 && !run.Author.Private {
		received, err := messages.Get(ctx, tx, run.Caller(), run.Message)
		if err != nil && fault.Code(err) == "" {
			return request, err
		}
		request.ReplyTo = received.MessageID
	}
	return request, nil
}

// sendAnswer queues an answer in the outbox.
func (a *Agent) sendAnswer(ctx context.Context, tx *sqlx.Tx, run *session.Run, author, text string) (messages.Receipt, error) {
	request, err := answerRequest(ctx, tx, run, author, text)
	if err != nil {
		return messages.Receipt{}, err
	}
	receipt, err := a.config.Sessions.Send(ctx, tx, run, request)
	if err != nil {
		return receipt, err
	}
	return receipt, session.RecordSent(ctx, tx, run.ID, receipt.ID)
}

// giveUp ends a locked run that cannot go on. If even its notice cannot be stored, it ends without one, since it must
// not hold up the runs behind it.
func (a *Agent) giveUp(ctx context.Context, tx *sqlx.Tx, run *session.Run, o outcome) error {
	failed, err := attempt(ctx, tx, func() error {
		if run.Status == session.Queued {
			if err := a.config.Sessions.AppendInput(ctx, tx, run); err != nil {
				return err
			}
		}
		return a.end(ctx, tx, run, o)
	})
	if failed == nil {
		return err
	}
	a.config.Log.Error("a run's chat cannot be told of its end", "run", run.ID, "error", failed)
	return cmp.Or(err, a.config.Sessions.End(ctx, tx, run, o.RunResult))
}

// attempt runs fn within tx. If fn fails for a cause of its own, its writes are undone and that cause is returned as
// failed, so that tx can go on. err means that tx is lost.
func attempt(ctx context.Context, tx *sqlx.Tx, fn func() error) (failed, err error) {
	if _, err := tx.ExecContext(ctx, `SAVEPOINT attempt`); err != nil {
		return nil, err
	}
	if failed = fn(); failed == nil || ctx.Err() != nil || postgres.Unavailable(failed) {
		return nil, failed
	}
	_, err = tx.ExecContext(ctx, `ROLLBACK TO SAVEPOINT attempt`)
	return failed, err
}
