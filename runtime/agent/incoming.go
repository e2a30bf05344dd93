package agent

import (
	"cmp"
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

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
	// record is what has been done with the message. It has no handling if the message was not for the bot.
	record session.Input
}

// skip records why a message that was addressed to the bot gets no run.
func (in *incoming) skip(ctx context.Context, why session.Handling) error {
	if !in.m.Addressed && hostCommand(in.m) == nil {
		return nil
	}
	return session.RecordInput(ctx, in.tx, session.Input{Message: in.m.ID, Handling: why})
}

// handleAlone handles a message and records how. If that fails, it tells the sender, and later messages go on.
func (in *incoming) handleAlone(ctx context.Context) error {
	failed, err := attempt(ctx, in.tx, func() error {
		if err := in.handle(ctx); err != nil || in.record.Handling == "" {
			return err
		}
		return session.RecordInput(ctx, in.tx, in.record)
	})
	if failed == nil || err != nil {
		return err
	}
	in.config.Log.Error("the agent skips a message that it cannot handle", "message", in.m.ID, "error", failed)
	if in.record.Reply = 0; in.m.Addressed && in.connection.AutoReply && !in.chat.Paused {
		// Whatever stopped the message may stop this too, and it has been logged.
		if _, err := attempt(ctx, in.tx, func() error { return in.reply(ctx, failureNotice) }); err != nil {
			return err
		}
	}
	return session.RecordInput(ctx, in.tx, session.Input{Message: in.m.ID, Handling: session.SkippedOnError, Reply: in.record.Reply})
}

// handle runs a chat command, queues a run, or tells the sender that they have reached a limit.
func (in *incoming) handle(ctx context.Context) error {
	m := in.m
	version, err := in.config.Registry.For(ctx, in.tx, in.connection.Plugin, in.connection.Trial)
	if err != nil {
		return err
	}
	in.channel, in.thread = *cmp.Or(version.Manifest.Channel, &abi.Channel{}), m.ThreadID
	command := hostCommand(m)
	if command == nil && m.Album != "" {
		if joined, err := in.joinAlbum(ctx); joined || err != nil {
			return err
		}
	}
	if command == nil {
		if addressed, err := in.addressed(ctx); err != nil {
			return err
		} else if !addressed {
			return in.joinCorrected(ctx)
		}
	}
	if in.chat, err = session.OpenChat(ctx, in.tx, in.connection, m.ConversationID); err != nil {
		return err
	}
	if command == nil && in.chat.Paused {
		return in.recordWhilePaused(ctx)
	}
	// A message that joins a run costs no run, so it does not count towards its sender's limits.
	if command == nil && !in.startsThread() {
		if run, err := in.config.Sessions.JoinLast(ctx, in.tx, in.chat.ChatID, in.thread, in.runRequest("")); run != "" || err != nil {
			in.record.Handling, in.record.Run = session.HandledByRun, run
			return err
		}
	}
	notice, err := countMessage(ctx, in.tx, m, in.limits)
	if err != nil {
		return err
	}
	if command != nil && (notice == "" || m.Approval != nil || m.Command.Name == "stop") {
		// /stop and approval decisions also work for a sender who is over a limit, but get no reply then.
		in.record.Handling = session.HandledByHost
		answer, err := command(in, ctx)
		if err != nil || notice != "" {
			return err
		}
		return in.reply(ctx, answer)
	}
	if in.record.Handling = session.SkippedLimited; notice == "" {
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
	startsThread := in.startsThread()
	if startsThread {
		in.thread = in.m.MessageID
	}
	current, err := session.Current(ctx, in.tx, in.chat.ChatID, in.thread)
	if err != nil || current != "" {
		return current, err
	} else if !startsThread {
		return in.config.Sessions.StartAt(ctx, in.tx, in.chat.Owner, in.thread, in.m.ID, in.wholeThread())
	}
	if current, err = session.Start(ctx, in.tx, in.chat.ChatID, in.thread); err != nil {
		return "", err
	}
	return current, session.FollowFrom(ctx, in.tx, current, in.m.ID-1, true)
}

func (in *incoming) startsThread() bool {
	return in.channel.Threads && in.thread == "" && !in.m.Private
}

// wholeThread reports whether every message in the thread is for the bot, once it has a session.
func (in *incoming) wholeThread() bool { return in.channel.Threads && in.thread != "" }

// recordWhilePaused adds the message to the transcript without a run, so that the agent sees it when it resumes.
func (in *incoming) recordWhilePaused(ctx context.Context) error {
	current, err := in.openSession(ctx)
	if err != nil {
		return err
	}
	if err := session.RecordInput(ctx, in.tx, session.Input{Message: in.m.ID, Handling: session.SkippedPaused}); err != nil {
		return err
	}
	return in.config.Sessions.CatchUp(ctx, in.tx, current, in.m.ID)
}

// queueRun queues a run for the message. If a limit prevents that, it returns a notice for the sender.
func (in *incoming) queueRun(ctx context.Context) (notice string, err error) {
	if over, err := in.overBudget(ctx, in.tx, in.connection.ID, in.limits); err != nil || over {
		in.record.Handling = session.SkippedBudget
		return budgetNotice, err
	}
	current, err := in.openSession(ctx)
	if err == nil {
		in.record.Run, err = in.config.Sessions.Enqueue(ctx, in.tx, in.runRequest(current))
	}
	if fault.Code(err) != "" {
		return rateLimitNotice, nil
	}
	in.record.Handling = session.HandledByRun
	return "", err
}

func (in *incoming) runRequest(sessionID string) session.RunRequest {
	request := session.RunRequest{SessionID: sessionID, Origin: session.Channel, Author: session.SenderAuthor(in.m), Message: in.m.ID, Input: session.InputText(in.m)}
	if in.m.Album != "" || in.m.ForwardedFrom != "" {
		request.After = moreWait
	}
	return request
}

// reply sends a command's result or a limit's notice. These come from the host, so auto_reply does not apply.
func (in *incoming) reply(ctx context.Context, text string) error {
	if text == "" {
		return nil
	}
	receipt, err := in.config.Outbox.EnqueueIn(ctx, in.tx, messages.SendRequest{
		Connection: in.m.ConnectionRef, Author: session.ByHost, Send: messages.Send{ConversationID: in.m.ConversationID, ThreadID: in.m.ThreadID, Text: text},
	})
	if in.record.Reply = receipt.ID; fault.Code(err) != "" {
		in.config.Log.Warn("the host's reply to a message cannot be queued", "connection", in.m.Connection, "error", err)
		return nil
	}
	return err
}
