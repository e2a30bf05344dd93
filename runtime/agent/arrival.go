package agent

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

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
