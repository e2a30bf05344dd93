package agent

import (
	"context"
	"strconv"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// The handlings that are not recorded, since they follow from the dispatcher's position.
const (
	handlingPending session.Handling = "pending"
	notAddressed    session.Handling = "not_addressed"
	noEngine        session.Handling = "no_engine"
	notRecorded     session.Handling = "not_recorded"
)

var explanations = map[session.Handling]string{
	session.HandledByRun:    "It started a run, which retention has removed.",
	session.HandledByHost:   "It was a command or a decision on an approval, which the host handles without the agent.",
	session.SkippedPaused:   "The agent was paused in this conversation.",
	session.SkippedLimited:  "Its sender had reached a limit. A sender is told of that only once.",
	session.SkippedBudget:   "Its connection had used up the day's tokens. The limit is on the Model page.",
	session.SkippedAgentOff: "The agent was switched off for this connection.",
	session.SkippedDisabled: "Its connection was disabled or deleted before the agent came to it.",
	session.SkippedReplayed: "It was sent before the host was restored from a backup, so it may have been answered already.",
	session.SkippedOnError:  "The host failed to handle it. The log has the cause.",
	handlingPending:         "The agent has not come to it yet.",
	notAddressed:            "It was not addressed to the bot: it was not private, a mention, or a reply to the bot.",
	noEngine:                "No model was set when it came.",
	notRecorded:             "It came under an earlier version, which kept no record of why.",
}

// Trace is a received message, with what the agent did with it and the replies to it.
type Trace struct {
	Message  messages.Message `json:"message"`
	Handling session.Handling `json:"handling"`
	// Run is absent if the message started none. Reason then says why.
	Run     *session.Run    `json:"run,omitempty"`
	Reason  string          `json:"reason,omitempty"`
	Entries []session.Entry `json:"entries"`
	// Calls are the run's latest business calls, newest first. Listing them needs the permission clients:read.
	Calls []business.Call `json:"calls"`
	// Replies are the run's, the host's own, and those that people or programs sent before its sender wrote again.
	Replies []messages.Entry `json:"replies"`
}

// Trace returns the trace of a message in the caller's scope.
func (a *Agent) Trace(ctx context.Context, by access.Caller, message int64) (t Trace, err error) {
	t.Entries, t.Calls = []session.Entry{}, []business.Call{}
	if t.Message, err = a.config.Inbox.Get(ctx, by, message); err != nil {
		return t, err
	}
	input, err := a.inputOf(ctx, t.Message)
	if err != nil {
		return t, err
	}
	replies, err := a.repliesByHand(ctx, t.Message)
	if err != nil {
		return t, err
	}
	switch run, err := a.config.Sessions.RunOf(ctx, message); {
	case fault.Code(err) != "":
		t.Handling, t.Reason = input.Handling, explanations[input.Handling]
	case err != nil:
		return t, err
	default:
		reader, err := a.config.Sessions.Reader(ctx, by)
		if err != nil {
			return t, err
		}
		entries, err := a.config.Sessions.EntriesOf(ctx, run)
		if err != nil {
			return t, err
		}
		if t.Calls, err = a.config.Business.CallsOfRun(ctx, by, run.ID); err != nil {
			return t, err
		}
		t.Handling, t.Run, t.Entries, replies = session.HandledByRun, reader.Run(run), reader.Entries(entries), append(replies, run.Sent...)
	}
	t.Replies, err = a.config.Outbox.GetMany(ctx, by, append(replies, strconv.FormatInt(input.Reply, 10)))
	return t, err
}

// inputOf returns a message's record, or works out why it has none.
func (a *Agent) inputOf(ctx context.Context, m messages.Message) (session.Input, error) {
	// This is read first, so a message that has been handled has its record.
	var pending, early bool
	if err := a.config.DB.QueryRowContext(ctx, `SELECT `+session.UnhandledSQL("$1")+`, $1 <= inputs_after FROM agent_cursor`, m.ID).Scan(&pending, &early); err != nil {
		return session.Input{}, err
	}
	inputs, err := session.InputsOf(ctx, a.config.DB, m.ID)
	if err != nil {
		return session.Input{}, err
	}
	input, recorded := inputs[m.ID]
	switch {
	case recorded:
	case pending:
		input.Handling = handlingPending
	case early:
		input.Handling = notRecorded
	case !m.Addressed && hostCommand(m) == nil:
		input.Handling = notAddressed
	default:
		input.Handling = noEngine
	}
	return input, nil
}

// repliesByHand returns the ids of what people and programs sent in a message's thread, before its sender wrote again.
func (a *Agent) repliesByHand(ctx context.Context, m messages.Message) (ids []string, err error) {
	sent, err := messages.Following(ctx, a.config.DB, m)
	for _, e := range sent {
		inThread := e.ThreadID == m.ThreadID || m.ThreadID == "" && e.ThreadID == m.MessageID
		if e.Author != session.ByAgent && e.Author != session.ByHost && (e.ReplyTo == "" && inThread || e.ReplyTo != "" && e.ReplyTo == m.MessageID) {
			ids = append(ids, strconv.FormatInt(e.ID, 10))
		}
	}
	return ids, err
}
