package agent

import (
	"context"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// The most that a turn is shown of what was said in its thread before the bot was asked.
const (
	maxEarlier      = 20
	maxEarlierBytes = 32 << 10
	// threadTime is how long the platform may take to list them.
	threadTime = 15 * time.Second
)

// threadBefore returns what admitted senders said to each other in m's thread since the bot's last turn there. The
// platform's own list counts where there is one: it lacks what was deleted, and has what came before the bot joined.
func (a *Agent) threadBefore(ctx, fetching context.Context, t *turn, m messages.Message, entries []session.Entry) ([]session.Enclosure, error) {
	after, fresh, err := a.config.Sessions.LastAnswered(ctx, t.Run)
	if err != nil || after == 0 && !fresh {
		return nil, err
	}
	thread, err := messages.ReceivedBefore(ctx, a.config.DB, m, after)
	if err != nil {
		return nil, err
	}
	thread = slices.DeleteFunc(thread, func(other messages.Message) bool {
		return other.ThreadID != m.ThreadID && other.MessageID != m.ThreadID
	})
	thread, refused, err := a.overheard(ctx, t, thread, entries)
	if err != nil || !fresh && len(thread) == 0 {
		return nil, err
	}
	asking, cancel := context.WithTimeout(fetching, threadTime)
	defer cancel()
	listed, err := twice(asking, func() ([]abi.Message, error) { return a.config.Connections.ThreadBefore(asking, m, abi.MaxHistory) })
	var notes []session.Enclosure
	if err != nil {
		t.tell("The thread's earlier messages could not be fetched: " + fault.Plain(err) + ".")
		notes = append(notes, session.Enclosure{Kind: session.Earlier, Note: "the thread may have earlier messages that could not be fetched"})
	} else if len(listed) > 0 {
		if thread, err = a.asListed(ctx, m, listed); err != nil {
			return nil, err
		}
		thread = slices.DeleteFunc(thread, func(other messages.Message) bool { return !fresh && other.ID <= after })
		if thread, refused, err = a.overheard(ctx, t, thread, entries); err != nil {
			return nil, err
		}
	}
	if refused {
		notes = append(notes, session.Enclosure{Kind: session.Earlier, Note: "messages of senders who may not use you are left out"})
	}
	return append(notes, latestOf(thread, m.ThreadID)...), nil
}

// asListed returns the messages that the platform listed, as they read now. One that is not stored has no ID.
func (a *Agent) asListed(ctx context.Context, m messages.Message, listed []abi.Message) (thread []messages.Message, err error) {
	for _, said := range listed {
		now := messages.Unstored(said)
		// The sender's admission depends on the conversation, which the connector does not get to choose.
		now.ConversationID, now.Private = m.ConversationID, m.Private
		if stored, err := messages.ReceivedAs(ctx, a.config.DB, m, said.MessageID); err == nil {
			stored.Text, stored.Quotes, stored.Omitted = now.Text, now.Quotes, now.Omitted
			now = stored
		} else if fault.Code(err) == "" {
			return nil, err
		}
		thread = append(thread, now)
	}
	return thread, nil
}

// overheard keeps the messages that were not for the bot, and whose senders the connection admits now. The others are
// in a transcript, or were kept out of it on purpose.
func (a *Agent) overheard(ctx context.Context, t *turn, thread []messages.Message, entries []session.Entry) (kept []messages.Message, refused bool, err error) {
	if len(thread) == 0 {
		return nil, false, nil
	}
	var ids []int64
	for _, m := range thread {
		ids = append(ids, m.ID)
	}
	inputs, err := session.InputsOf(ctx, a.config.DB, ids...)
	if err != nil {
		return nil, false, err
	}
	for _, m := range thread {
		_, handled := inputs[m.ID]
		if handled || m.Addressed || m.Command != nil || m.Approval != nil || m.ID != 0 && slices.ContainsFunc(entries, func(e session.Entry) bool { return e.Source == m.ID }) {
			continue
		}
		sender := abi.Message{SenderID: m.SenderID, SenderUsername: m.SenderUsername, ConversationID: m.ConversationID, Private: m.Private}
		if admitted, err := messages.Admits(ctx, a.config.DB, t.connection.Key, t.connection.Admission.V, sender); err != nil {
			return nil, false, err
		} else if refused = refused || !admitted; admitted {
			kept = append(kept, m)
		}
	}
	return kept, refused, nil
}

// latestOf returns the thread's first message, which says what it is about, and the latest others that fit the limits.
func latestOf(thread []messages.Message, rootID string) []session.Enclosure {
	var root, latest []session.Enclosure
	count := 0
	if len(thread) > 0 && thread[0].MessageID == rootID {
		root, thread, count = asEnclosures(session.Earlier, thread[0]), thread[1:], 1
	}
	for _, m := range slices.Backward(thread) {
		more := append(asEnclosures(session.Earlier, m), latest...)
		if count++; count > maxEarlier || textBytes(root)+textBytes(more) > maxEarlierBytes {
			return slices.Concat(root, []session.Enclosure{{Kind: session.Earlier, Note: "older messages are left out"}}, latest)
		}
		latest = more
	}
	return append(root, latest...)
}

func textBytes(enclosures []session.Enclosure) (size int) {
	for _, e := range enclosures {
		size += len(e.Text)
	}
	return size
}
