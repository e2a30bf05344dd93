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

// threadBefore returns what admitted senders said to each other in m's thread since the bot's last turn there. For
// its first turn it also asks the platform, since the bot may have joined only now.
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
	var missing []session.Enclosure
	if fresh {
		asking, cancel := context.WithTimeout(fetching, threadTime)
		defer cancel()
		listed, err := a.config.Connections.ThreadBefore(asking, m, maxEarlier)
		if err != nil {
			t.tell("The thread's earlier messages could not be fetched: " + fault.Plain(err) + ".")
			missing = []session.Enclosure{{Kind: session.Earlier, Note: "the thread may have earlier messages that could not be fetched"}}
		}
		if thread, err = a.withListed(ctx, m, thread, listed); err != nil {
			return nil, err
		}
	}
	overheard, err := a.overheard(ctx, t, thread, entries)
	return append(missing, latestOf(overheard, m.ThreadID)...), err
}

// withListed merges what the platform listed with the stored messages of m's thread. A message that is stored counts as
// it is stored, and any other has no ID.
func (a *Agent) withListed(ctx context.Context, m messages.Message, stored []messages.Message, listed []abi.Message) (thread []messages.Message, err error) {
	if len(listed) == 0 {
		return stored, nil
	}
	for _, said := range listed {
		known, err := messages.ReceivedAs(ctx, a.config.DB, m, said.MessageID)
		if fault.Code(err) != "" {
			known = messages.Unstored(said)
			// The sender's admission depends on the conversation, which the connector does not get to choose.
			known.ConversationID, known.Private = m.ConversationID, m.Private
		} else if err != nil {
			return nil, err
		}
		thread = append(thread, known)
		stored = slices.DeleteFunc(stored, func(other messages.Message) bool { return other.ID == known.ID })
	}
	thread = append(thread, stored...)
	slices.SortStableFunc(thread, func(x, y messages.Message) int { return x.Time().Compare(y.Time()) })
	return thread, nil
}

// overheard keeps the messages that were not for the bot, and whose senders the connection admits now. The others are
// in a transcript, or were kept out of it on purpose.
func (a *Agent) overheard(ctx context.Context, t *turn, thread []messages.Message, entries []session.Entry) (kept []messages.Message, err error) {
	if len(thread) == 0 {
		return nil, nil
	}
	var ids []int64
	for _, m := range thread {
		ids = append(ids, m.ID)
	}
	inputs, err := session.InputsOf(ctx, a.config.DB, ids...)
	if err != nil {
		return nil, err
	}
	for _, m := range thread {
		_, handled := inputs[m.ID]
		if handled || m.Addressed || m.Command != nil || m.Approval != nil || m.ID != 0 && slices.ContainsFunc(entries, func(e session.Entry) bool { return e.Source == m.ID }) {
			continue
		}
		sender := abi.Message{SenderID: m.SenderID, SenderUsername: m.SenderUsername, ConversationID: m.ConversationID, Private: m.Private}
		if admitted, err := messages.Admits(ctx, a.config.DB, t.connection.Key, t.connection.Admission.V, sender); err != nil {
			return nil, err
		} else if admitted {
			kept = append(kept, m)
		}
	}
	return kept, nil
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
