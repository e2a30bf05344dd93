package agent

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

const batchSize = 50

// followInbox handles each stored message once. The cursor moves in the transaction that queues the message's run,
// so a crash neither loses nor duplicates a run.
func (a *Agent) followInbox(ctx context.Context) {
	wake, cancel := a.config.DB.WatchAll(messages.InboxTopic, settings.Topic)
	defer cancel()
	settingsChanged, cancelSettings := a.config.DB.Watch(settings.Topic)
	defer cancelSettings()
	for ctx.Err() == nil {
		engine, more, err := a.dispatch(ctx)
		postgres.LogUnexpected(ctx, a.config.Log.Error, "reading the inbox for the agent", err)
		if err != nil || engine == None {
			// Back off after an error. Do the same with no engine, so that a busy inbox does not move the cursor at every message.
			settingsChanged.WaitAtMost(ctx, time.Second)
		}
		if err == nil && !more {
			wake.WaitAtMost(ctx, time.Minute)
		}
	}
}

// dispatch handles the next batch of messages and moves the cursor. With no engine, it only moves the cursor.
func (a *Agent) dispatch(ctx context.Context) (engine Engine, more bool, err error) {
	err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		var after, newest int64
		if err := tx.QueryRowContext(ctx, `SELECT after, (SELECT coalesce(max(id), 0) FROM inbox) FROM agent_cursor`).Scan(&after, &newest); err != nil || newest <= after {
			return err
		}
		var restored sql.NullTime
		if err := tx.QueryRowContext(ctx, `SELECT after, restored_at FROM agent_cursor FOR UPDATE`).Scan(&after, &restored); err != nil {
			return err
		}
		_, view, err := a.currentModel(ctx, tx)
		if engine = view.Engine; err == nil && engine != None {
			newest, more, err = a.handleBatch(ctx, tx, after, restored.Time)
		}
		if err == nil {
			_, err = tx.ExecContext(ctx, `UPDATE agent_cursor SET after = greatest(after, $1)`, newest)
		}
		return err
	})
	return engine, more, err
}

// handleBatch skips messages that were sent before the last restore, since they may have been answered after the backup.
func (a *Agent) handleBatch(ctx context.Context, tx *sqlx.Tx, after int64, restored time.Time) (last int64, more bool, err error) {
	batch, err := messages.After(ctx, tx, after, batchSize)
	if err != nil {
		return 0, false, err
	}
	limits, err := a.readLimits(ctx, tx)
	if err != nil {
		return 0, false, err
	}
	last, connections := after, map[string]*catalog.Connection{}
	for _, m := range batch {
		connection, seen := connections[m.Connection]
		if !seen {
			if connection, err = catalog.Get(ctx, tx, m.Connection); err != nil && fault.Code(err) == "" {
				return 0, false, err
			}
			connections[m.Connection] = connection
		}
		replayed := m.SentAt != nil && m.SentAt.Before(restored)
		if last = m.ID; !replayed && connection != nil && connection.Key == m.ConnectionKey && connection.Agent && connection.Enabled {
			if err := a.handleInSavepoint(ctx, &incoming{Agent: a, tx: tx, m: m, connection: connection, limits: limits.Limits}); err != nil {
				return 0, false, err
			}
		}
	}
	return last, len(batch) > 0, nil
}

// handleInSavepoint logs and skips a message that cannot be handled, so that it does not block later ones.
func (a *Agent) handleInSavepoint(ctx context.Context, in *incoming) error {
	if _, err := in.tx.ExecContext(ctx, `SAVEPOINT message`); err != nil {
		return err
	}
	err := in.handle(ctx)
	if err == nil || ctx.Err() != nil || postgres.Unavailable(err) {
		return err
	}
	a.config.Log.Error("the agent skips a message that it cannot handle", "message", in.m.ID, "error", err)
	_, err = in.tx.ExecContext(ctx, `ROLLBACK TO SAVEPOINT message`)
	return err
}

// incoming is a received message, with the state needed to handle it.
type incoming struct {
	*Agent
	tx         *sqlx.Tx
	m          messages.Message
	connection *catalog.Connection
	limits     Limits

	channel abi.Channel
	chat    session.Chat
	// thread is the thread that the message's session belongs to, and that answers go to.
	thread string
}

// handle runs a chat command, queues a run, or tells the sender that they have reached a limit.
func (in *incoming) handle(ctx context.Context) error {
	m := in.m
	version, err := in.config.Registry.Active(ctx, in.tx, in.connection.Plugin)
	if err != nil {
		return err
	}
	in.channel, in.thread = *cmp.Or(version.Manifest.Channel, &abi.Channel{}), m.ThreadID
	command := in.command()
	if command == nil {
		if addressed, err := in.addressed(ctx); err != nil || !addressed {
			return err
		}
	}
	if in.chat, err = session.OpenChat(ctx, in.tx, in.connection, m.ConversationID); err != nil {
		return err
	}
	if command == nil && in.chat.Paused {
		return in.recordWhilePaused(ctx)
	}
	notice, err := countMessage(ctx, in.tx, m, in.limits)
	if err != nil {
		return err
	}
	if command != nil && (notice == "" || m.Approval != nil || m.Command.Name == "stop") {
		// /stop and approval decisions also work for a sender who is over a limit, but get no reply then.
		answer, err := command(ctx)
		if err != nil || notice != "" {
			return err
		}
		return in.reply(ctx, answer)
	}
	if notice == "" {
		if notice, err = in.queueRun(ctx); err != nil {
			return err
		}
	}
	// Send a limit's notice only once, or a bot that answers everything would keep the exchange going.
	if changed, err := markLimited(ctx, in.tx, m, notice != ""); err != nil || !changed {
		return err
	}
	return in.reply(ctx, notice)
}

// addressed reports whether the message is meant for the bot. On threaded platforms, any message in a thread that
// has a session counts as addressed.
func (in *incoming) addressed(ctx context.Context) (bool, error) {
	if in.m.Addressed || !in.channel.Threads || in.m.ThreadID == "" {
		return in.m.Addressed, nil
	}
	current, err := session.CurrentInConversation(ctx, in.tx, in.connection.Key, in.m.ConversationID, in.thread)
	return current != "", err
}

// openSession returns the message's session, and starts one if need be. On threaded platforms, a top-level message
// in a group starts a thread of its own.
func (in *incoming) openSession(ctx context.Context) (string, error) {
	if in.channel.Threads && in.thread == "" && !in.m.Private {
		in.thread = in.m.MessageID
	}
	current, err := session.Current(ctx, in.tx, in.chat.ChatID, in.thread)
	if err == nil && current == "" {
		return session.Start(ctx, in.tx, in.chat.ChatID, in.thread)
	}
	return current, err
}

// recordWhilePaused adds the message to the transcript without a run, so that the agent sees it when it resumes.
func (in *incoming) recordWhilePaused(ctx context.Context) error {
	current, err := in.openSession(ctx)
	if err != nil {
		return err
	}
	return in.config.Sessions.Append(ctx, in.tx, session.Entry{
		SessionID: current, Kind: session.KindMessage, Person: session.SenderAuthor(in.m).PersonOn(in.connection),
		AuthoredMessage: session.AuthoredMessage{Message: model.Message{Role: model.RoleUser, Text: inputText(in.m)}, Author: cmp.Or(in.m.SenderName, in.m.SenderID)},
	})
}

// queueRun queues a run for the message. If a limit prevents that, it returns a notice for the sender.
func (in *incoming) queueRun(ctx context.Context) (notice string, err error) {
	if over, err := overBudget(ctx, in.tx, in.connection.ID, in.limits); err != nil || over {
		return budgetNotice, err
	}
	current, err := in.openSession(ctx)
	if err == nil {
		_, err = in.config.Sessions.Enqueue(ctx, in.tx, session.RunRequest{
			SessionID: current, Origin: session.Channel, Author: session.SenderAuthor(in.m), Message: in.m.ID, Input: inputText(in.m),
		})
	}
	if fault.Code(err) != "" {
		return rateLimitNotice, nil
	}
	return "", err
}

func inputText(m messages.Message) string {
	text := m.Text
	for _, attachment := range m.Attachments {
		text += "\n[attached: " + cmp.Or(attachment.Name, attachment.MediaType, "a file") + "]"
	}
	return text
}

// reply sends a command's result or a limit's notice. These come from the host, so auto_reply does not apply.
func (in *incoming) reply(ctx context.Context, text string) error {
	if text == "" {
		return nil
	}
	_, err := in.config.Outbox.EnqueueIn(ctx, in.tx, messages.SendRequest{
		Connection: in.m.ConnectionRef, Author: session.ByHost, Send: messages.Send{ConversationID: in.m.ConversationID, ThreadID: in.m.ThreadID, Text: text},
	})
	if fault.Code(err) != "" {
		return nil
	}
	return err
}
