package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// turn is a started run, with its connection and routes as they were when it started.
type turn struct {
	*session.Run
	token string
	// connection is nil in a web root.
	connection *catalog.Connection
	systems    business.Systems
	notes      workspace.Notes
	// notesProblem is why the notes could not be read.
	notesProblem error
}

// ErrNoRun means that no run is due.
var ErrNoRun = errors.New("no run is due")

// startNextRun starts the next run that is due, or returns ErrNoRun. It cancels runs that may not start, holds
// those that cannot start yet, and tries the next. replica is empty for an external engine.
func (a *Agent) startNextRun(ctx context.Context, replica string) (t *turn, err error) {
	for started := false; !started && err == nil; {
		err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
			t = &turn{}
			if t.Run, err = a.config.Sessions.NextRun(ctx, tx); err != nil {
				return err
			}
			if cancelReason, err := a.setPolicy(ctx, tx, t); err != nil {
				return err
			} else if cancelReason != "" {
				return session.Cancel(ctx, tx, t.ID, cancelReason)
			}
			// A conversation is never answered without its instructions. An operator can still ask the agent about the problem.
			if t.notes, t.notesProblem = a.config.Folders.Notes(ctx, tx, t.Owner, t.Policy.Workdir); t.notesProblem != nil && t.OnPlatform() && !t.Aside() {
				return a.hold(ctx, tx, t.Run, t.notesProblem)
			}
			started = true
			return a.begin(ctx, tx, t, replica)
		})
	}
	if err != nil {
		return nil, postgres.IfNoRows(err, ErrNoRun)
	}
	return t, nil
}

func (a *Agent) hold(ctx context.Context, tx *sqlx.Tx, run *session.Run, cause error) error {
	reason := "the conversation's instructions cannot be read: " + cause.Error()
	if fault.Code(cause) == "" {
		reason = "the conversation's workspace cannot be read; the host's log has the cause"
	}
	if reason != run.Held {
		a.config.Log.Warn("a turn is held until its conversation's instructions can be read", "connection", run.Connection, "chat", run.ChatID, "error", cause)
	}
	return session.Hold(ctx, tx, run, reason)
}

// setPolicy sets the run's person, rank, modes and routes. If the run must not start, it returns the reason.
func (a *Agent) setPolicy(ctx context.Context, tx *sqlx.Tx, t *turn) (cancelReason string, err error) {
	chat, err := session.GetChat(ctx, tx, t.ChatID)
	if err != nil {
		return "", err
	}
	if t.OnPlatform() {
		if t.connection, err = t.Channel(ctx, tx); fault.Code(err) != "" {
			return err.Error(), nil
		} else if err != nil {
			return "", err
		}
		if t.Origin != session.Web && (chat.Paused || !t.connection.Agent) {
			return "the agent is paused or switched off here", nil
		}
	}
	if t.Policy.Rank, err = a.config.Sessions.RunRank(ctx, tx, t.Run); err != nil || t.Policy.Rank == session.Stranger {
		return "its author no longer has access", err
	}
	t.Person = t.Author.PersonOn(t.connection)
	t.systems, err = a.config.Business.SystemsOfRun(ctx, tx, t.Run)
	t.Policy.Modes, t.Policy.Business = chat.Modes, len(t.systems.Routes) > 0
	return "", err
}

// begin marks the run as running, adds its input to the transcript, and shows the chat that the bot is typing.
func (a *Agent) begin(ctx context.Context, tx *sqlx.Tx, t *turn, replica string) (err error) {
	if t.token, err = session.Begin(ctx, tx, t.Run, replica); err != nil {
		return err
	}
	kind, author := session.KindMessage, cmp.Or(t.Author.Name, t.Author.SenderID)
	if t.Origin == session.Background {
		kind, author = session.KindWakeUp, wakeUpAuthor
	}
	input := t.Entry(kind, model.Message{Role: model.RoleUser, Text: t.Input})
	input.Author = author
	if err := a.config.Sessions.Append(ctx, tx, input); err != nil {
		return err
	}
	if t.Origin != session.Channel || !t.connection.AutoReply {
		return nil
	}
	version, err := a.config.Registry.Active(ctx, tx, t.connection.Plugin)
	if err == nil && version.Manifest.Channel != nil && slices.Contains(version.Manifest.Channel.Actions, abi.ActionTyping) {
		_, err = a.config.Sessions.Send(ctx, tx, t.Run, messages.SendRequest{Author: session.ByAgent, Action: abi.ActionTyping})
	}
	if fault.Code(err) != "" {
		return nil
	}
	return err
}

// finishRun ends a run in one transaction: it adds the final message to the transcript, and queues it in the
// outbox or keeps it as a draft.
func (a *Agent) finishRun(ctx context.Context, id string, result session.RunResult, last model.Message, usage model.Usage) error {
	result.Output = strings.TrimSpace(last.Text)
	return a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := session.LockRun(ctx, tx, id); err != nil {
			return err
		}
		run, err := a.config.Sessions.Run(ctx, tx, id)
		if err == nil && usage != (model.Usage{}) {
			err = recordUsage(ctx, tx, run, usage)
		}
		if last.Role = model.RoleAssistant; err == nil && result.Output != "" {
			err = a.answer(ctx, tx, run, last, &result)
		}
		if err != nil {
			return err
		}
		return a.config.Sessions.End(ctx, tx, run, result)
	})
}

// answer delivers a run's final message, and adds it to the transcript with its outcome.
func (a *Agent) answer(ctx context.Context, tx *sqlx.Tx, run *session.Run, last model.Message, result *session.RunResult) error {
	entry := run.Entry(session.KindAnswer, last)
	if run.OnPlatform() {
		outcome, err := a.deliver(ctx, tx, run, *result)
		if err != nil {
			return err
		}
		entry.SetOutcome(outcome)
		result.Draft = outcome == session.Draft
	}
	return a.config.Sessions.Append(ctx, tx, entry)
}

// deliver queues the answer if the connection has auto_reply. Otherwise it stays a draft, as does the answer to an
// aside, and one that the outbox refuses.
func (a *Agent) deliver(ctx context.Context, tx *sqlx.Tx, run *session.Run, result session.RunResult) (session.Outcome, error) {
	// A run that sent messages with a tool has already answered, so its final text is sent only if it failed.
	if len(run.Sent) > 0 && result.Status == session.Succeeded {
		return session.Unsent, nil
	}
	connection, err := run.Channel(ctx, tx)
	if err == nil && connection.AutoReply && !run.Aside() {
		if _, err = a.sendAnswer(ctx, tx, run, session.ByAgent, result.Output); err == nil {
			return session.Sent, nil
		}
	}
	if fault.Code(err) != "" {
		err = nil
	}
	return session.Draft, err
}

// sendAnswer queues an answer in the outbox. In a group it is sent as a reply to the message that started the run.
func (a *Agent) sendAnswer(ctx context.Context, tx *sqlx.Tx, run *session.Run, author, text string) (messages.Receipt, error) {
	request := messages.SendRequest{Author: author, Send: messages.Send{Text: text}}
	if run.Message != 0 && !run.Author.Private {
		received, err := messages.Get(ctx, tx, run.Caller(), run.Message)
		if err != nil && fault.Code(err) == "" {
			return messages.Receipt{}, err
		}
		request.ReplyTo = received.MessageID
	}
	receipt, err := a.config.Sessions.Send(ctx, tx, run, request)
	if err != nil {
		return receipt, err
	}
	return receipt, session.RecordSent(ctx, tx, run.ID, receipt.ID)
}
