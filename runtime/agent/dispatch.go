package agent

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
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

// followInbox looks at each stored message once. The cursor moves in the
// transaction that queues the message's run, so a crash neither loses nor repeats one.
func (a *Agent) followInbox(ctx context.Context) {
	stored, cancel := a.watch(messages.InboxTopic, settings.Topic)
	defer cancel()
	chosen, cancelChosen := a.config.DB.Watch(settings.Topic)
	defer cancelChosen()
	for ctx.Err() == nil {
		engine, more, err := a.dispatch(ctx)
		if a.complain(ctx, "reading the inbox for the agent", err); err != nil || engine == None {
			// Nothing waits for this, so a busy inbox need not pay for it at each message.
			pause(ctx, chosen, time.Second)
		}
		if err == nil && !more {
			pause(ctx, stored, time.Minute)
		}
	}
}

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
		_, view, err := a.current(ctx, tx)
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

// handleBatch leaves out what was sent before a restore, which may have been answered since the backup.
func (a *Agent) handleBatch(ctx context.Context, tx *sqlx.Tx, after int64, restored time.Time) (last int64, more bool, err error) {
	batch, err := messages.After(ctx, tx, after, batchSize)
	if err != nil {
		return 0, false, err
	}
	limits, err := a.limitsIn(ctx, tx)
	if err != nil {
		return 0, false, err
	}
	last, known := after, map[string]*catalog.Connection{}
	for _, m := range batch {
		connection, seen := known[m.Connection]
		if !seen {
			if connection, err = catalog.Get(ctx, tx, m.Connection); err != nil && fault.Code(err) == "" {
				return 0, false, err
			}
			known[m.Connection] = connection
		}
		replayed := m.SentAt != nil && m.SentAt.Before(restored)
		if last = m.ID; !replayed && connection != nil && connection.Key == m.ConnectionKey && connection.Agent && connection.Enabled {
			if err := a.handleAlone(ctx, &arrival{Agent: a, tx: tx, m: m, connection: connection, limits: limits.Limits}); err != nil {
				return 0, false, err
			}
		}
	}
	return last, len(batch) > 0, nil
}

// handleAlone keeps one message that cannot be handled from holding up all later ones.
func (a *Agent) handleAlone(ctx context.Context, in *arrival) error {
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

// arrival is one message, while it is handled.
type arrival struct {
	*Agent
	tx         *sqlx.Tx
	m          messages.Message
	connection *catalog.Connection
	limits     Limits

	channel abi.Channel
	chat    session.Chat
	// thread is where its session is, and its answers go.
	thread string
}

func (in *arrival) handle(ctx context.Context) error {
	m := in.m
	version, err := in.config.Registry.Active(ctx, in.tx, in.connection.Plugin)
	if err != nil {
		return err
	}
	in.channel, in.thread = *cmp.Or(version.Manifest.Channel, &abi.Channel{}), m.ThreadID
	obey := in.command()
	if obey == nil {
		if addressed, err := in.addressed(ctx); err != nil || !addressed {
			return err
		}
	}
	if in.chat, err = session.OpenChat(ctx, in.tx, in.connection, m.ConversationID); err != nil {
		return err
	}
	if obey == nil && in.chat.Paused {
		return in.overhear(ctx)
	}
	notice, err := pace(ctx, in.tx, m, in.limits)
	if err != nil {
		return err
	}
	if obey != nil && (notice == "" || m.Approval != nil || m.Command.Name == "stop") {
		// Stopping and deciding work past any limit, though then without a word.
		answer, err := obey(ctx)
		if err != nil || notice != "" {
			return err
		}
		return in.tell(ctx, answer)
	}
	if notice == "" {
		if notice, err = in.queueRun(ctx); err != nil {
			return err
		}
	}
	// Telling a sender only once ends an exchange with a bot that answers everything.
	if news, err := firstTold(ctx, in.tx, m, notice != ""); err != nil || !news {
		return err
	}
	return in.tell(ctx, notice)
}

// addressed also holds, where threads are the custom, for a message in a thread that has a session.
func (in *arrival) addressed(ctx context.Context) (bool, error) {
	if in.m.Addressed || !in.channel.Threads || in.m.ThreadID == "" {
		return in.m.Addressed, nil
	}
	chat, err := session.FindChat(ctx, in.tx, in.connection.Key, in.m.ConversationID)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	session, err := session.Current(ctx, in.tx, chat.ChatID, in.thread)
	return session != "", err
}

func (in *arrival) session(ctx context.Context) (string, error) {
	if in.channel.Threads && in.thread == "" && !in.m.Private {
		in.thread = in.m.MessageID
	}
	current, err := session.Current(ctx, in.tx, in.chat.ChatID, in.thread)
	if err == nil && current == "" {
		return session.Start(ctx, in.tx, in.chat.ChatID, in.thread)
	}
	return current, err
}

// overhear keeps a message that a person is to answer, so that the agent knows of it when it resumes.
func (in *arrival) overhear(ctx context.Context) error {
	current, err := in.session(ctx)
	if err != nil {
		return err
	}
	return in.config.Sessions.Append(ctx, in.tx, current, "", session.AuthoredMessage{
		Message: model.Message{Role: model.RoleUser, Text: inputOf(in.m)}, Author: cmp.Or(in.m.SenderName, in.m.SenderID),
	})
}

// queueRun returns a notice for the sender if there can be no run.
func (in *arrival) queueRun(ctx context.Context) (notice string, err error) {
	if over, err := overBudget(ctx, in.tx, in.connection.ID, in.limits); err != nil || over {
		return budgetSpent, err
	}
	current, err := in.session(ctx)
	if err == nil {
		_, err = in.config.Sessions.Enqueue(ctx, in.tx, session.RunRequest{
			SessionID: current, Origin: session.Channel, Author: session.SenderAuthor(in.m), Message: in.m.ID, Input: inputOf(in.m),
		})
	}
	if fault.Code(err) != "" {
		return tooFast, nil
	}
	return "", err
}

func inputOf(m messages.Message) string {
	text := m.Text
	for _, attachment := range m.Attachments {
		text += "\n[attached: " + cmp.Or(attachment.Name, attachment.MediaType, "a file") + "]"
	}
	return text
}

// tell sends the host's own words to the sender, who asked for them, whatever auto_reply says.
func (in *arrival) tell(ctx context.Context, text string) error {
	if text == "" {
		return nil
	}
	_, err := in.config.Outbox.EnqueueIn(ctx, in.tx, messages.SendRequest{
		Connection: in.connection.ID, Author: session.ByHost, Send: messages.Send{ConversationID: in.m.ConversationID, ThreadID: in.m.ThreadID, Text: text},
	})
	if fault.Code(err) != "" {
		return nil
	}
	return err
}
