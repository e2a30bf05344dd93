package session

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// A conversation's inbox and outbox say what the chat saw, and in which order. A thread's current session copies from
// them whatever it lacks, before anything else is added to it. So it does not matter why a message started no run, or
// who sent a reply, or whether the session existed then.

// follower is a thread's current session, with how far into its conversation it has come.
type follower struct {
	Owner
	ID          string `db:"id"`
	ThreadID    string `db:"thread_id"`
	WholeThread bool   `db:"whole_thread"`
	// The position is NULL if the session has never caught up.
	LastReceived sql.NullInt64 `db:"last_received"`
	LastSent     sql.NullInt64 `db:"last_sent"`
	ActiveAt     time.Time     `db:"active_at"`
	// Behind is set if an earlier version wrote the last entry, and so did not move the position.
	Behind bool `db:"behind"`
}

// FollowFrom makes a session take in only what comes after a message. In a whole thread it takes in every message,
// and elsewhere those that are addressed to the bot.
func FollowFrom(ctx context.Context, tx *sqlx.Tx, session string, after int64, wholeThread bool) error {
	_, err := tx.ExecContext(ctx, `UPDATE sessions SET last_received = $2, last_sent = $2, whole_thread = $3 WHERE id = $1`, session, after, wholeThread)
	return err
}

// StartAt starts a thread's first session for a message, with what the agent missed before it.
func (s *Store) StartAt(ctx context.Context, tx *sqlx.Tx, chat Owner, thread string, message int64, wholeThread bool) (string, error) {
	id, err := Start(ctx, tx, chat.ChatID, thread)
	if err != nil {
		return "", err
	}
	missed, _, err := s.missed(ctx, tx, follower{Owner: chat, ID: id, ThreadID: thread}, messages.Position{}, message-1)
	if err != nil {
		return "", err
	}
	// If the agent has been here before, retention has removed that session, and its turns must not come back.
	for i, e := range slices.Backward(missed) {
		if e.RunID != "" {
			missed = slices.DeleteFunc(missed[i+1:], func(e Entry) bool { return e.Author == ByAgent })
			break
		}
	}
	return id, errors.Join(s.Append(ctx, tx, missed...), FollowFrom(ctx, tx, id, message-1, wholeThread))
}

// CatchUp adds what a session's thread has received and been sent, up to and including an id. It does nothing unless the
// session is its thread's current one.
func (s *Store) CatchUp(ctx context.Context, tx *sqlx.Tx, session string, last int64) error {
	var f follower
	if err := tx.GetContext(ctx, &f, `
		SELECT s.id, `+ownerColumns+`, thread_id, whole_thread, last_received, last_sent,
			greatest(active_at, (SELECT max(at) FROM (SELECT at FROM entries WHERE session = s.id ORDER BY id DESC LIMIT 20) latest)) AS active_at,
			coalesce((SELECT kind = '' FROM entries WHERE session = s.id ORDER BY id DESC LIMIT 1), false) AS behind
		FROM sessions s JOIN chats c ON c.id = s.chat WHERE s.id = $1 AND c.connection_key <> 0
			AND s.id = (SELECT id FROM sessions WHERE chat = s.chat AND thread_id = s.thread_id ORDER BY selected_at DESC LIMIT 1)
		FOR NO KEY UPDATE OF s`, session); err != nil {
		return postgres.IfNoRows(err, nil)
	}
	position := messages.Position{Received: f.LastReceived.Int64, Sent: f.LastSent.Int64}
	if !f.LastReceived.Valid || f.Behind {
		at, err := messages.PositionAt(ctx, tx, f.Address(), f.ActiveAt)
		if err != nil {
			return err
		}
		position = messages.Position{Received: max(position.Received, at.Received), Sent: max(position.Sent, at.Sent)}
	}
	missed, position, err := s.missed(ctx, tx, f, position, last)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `UPDATE sessions SET last_received = $2, last_sent = $3 WHERE id = $1`, session, position.Received, position.Sent); err != nil {
		return err
	}
	return s.Append(ctx, tx, missed...)
}

// CatchUpWith is CatchUp for the session of the thread that something was just queued for, if there is one.
func (s *Store) CatchUpWith(ctx context.Context, tx *sqlx.Tx, queued messages.Receipt, thread string) error {
	session, err := CurrentInConversation(ctx, tx, queued.ConnectionKey, queued.ConversationID, thread)
	if err != nil || session == "" {
		return err
	}
	return s.CatchUp(ctx, tx, session, queued.ID)
}

// missed returns the entries for what came after a position and is in no transcript, in order, and the position after them.
func (s *Store) missed(ctx context.Context, tx *sqlx.Tx, f follower, after messages.Position, last int64) ([]Entry, messages.Position, error) {
	exchange, err := messages.Between(ctx, tx, f.Address(), after, last)
	if err != nil {
		return nil, after, err
	}
	entries, err := f.received(ctx, tx, exchange.Received)
	if err != nil {
		return nil, after, err
	}
	for _, m := range exchange.Received {
		after.Received = m.ID
	}
	for _, sent := range exchange.Sent {
		// A message at the top level is also the start of its own thread.
		if after.Sent = sent.ID; sent.Author == ByHost || sent.ThreadID != f.ThreadID && (f.ThreadID == "" || !slices.Contains(sent.MessageIDs, f.ThreadID)) {
			continue
		}
		text, err := f.describeSent(ctx, tx, sent)
		if err != nil {
			return nil, after, err
		}
		entries = append(entries, Entry{
			SessionID: f.ID, Kind: KindReply, Source: sent.ID, Outcome: Sent,
			AuthoredMessage: AuthoredMessage{Message: model.Message{Role: model.RoleAssistant, Text: text}, Author: sent.Author},
		})
	}
	if len(entries) == 0 {
		return nil, after, nil
	}
	var ids, recorded []int64
	for _, e := range entries {
		ids = append(ids, e.Source)
	}
	err = tx.SelectContext(ctx, &recorded, `SELECT message FROM entries WHERE message = ANY($1) AND message <> 0`, pq.Array(ids))
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return slices.Contains(recorded, e.Source) })
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Source, b.Source) })
	return entries, after, err
}

// received returns an entry for each of the messages that was meant for the agent in the follower's thread.
func (f follower) received(ctx context.Context, tx *sqlx.Tx, received []messages.Message) (entries []Entry, err error) {
	var ids []int64
	for _, m := range received {
		if m.ThreadID == f.ThreadID || m.ThreadID == "" && m.MessageID == f.ThreadID {
			ids = append(ids, m.ID)
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	parents, err := messages.OwnParents(ctx, tx, received)
	if err != nil {
		return nil, err
	}
	inputs, err := InputsOf(ctx, tx, slices.Concat(ids, slices.Collect(maps.Values(parents)))...)
	if err != nil {
		return nil, err
	}
	connection, err := f.Channel(ctx, tx)
	if err != nil && !errors.Is(err, ErrOrphaned) {
		return nil, err
	}
	for _, m := range received {
		in, handled := inputs[m.ID]
		// A sender's reply to their own question corrects it. Connectors pass an edit on in that form.
		corrects := inputs[parents[m.ID]].Handling == HandledByRun
		// A command that nobody handled may hold a code, so it is left out.
		meant := m.Command == nil && m.Approval == nil && (m.Addressed || f.WholeThread || corrects) && slices.Contains(ids, m.ID)
		switch {
		case !handled:
			meant = meant && connection != nil && connection.Agent
		case in.Handling == HandledByRun || in.Handling == SkippedPaused:
			meant = true
		case in.Handling == SkippedLimited || in.Handling == SkippedAgentOff:
			meant = false
		}
		if meant {
			entries = append(entries, Entry{
				SessionID: f.ID, RunID: in.Run, Kind: KindMessage, Source: m.ID, Person: SenderAuthor(m).PersonOn(connection), AuthoredMessage: contentOf(m),
			})
		}
	}
	return entries, nil
}

func contentOf(m messages.Message) AuthoredMessage {
	return AuthoredMessage{Message: model.Message{Role: model.RoleUser, Text: InputText(m)}, Author: cmp.Or(m.SenderName, m.SenderID), Enclosures: EnclosuresOf(m)}
}

// describeSent returns the text of an entry for a message or an action.
func (f follower) describeSent(ctx context.Context, tx *sqlx.Tx, sent messages.Entry) (string, error) {
	if sent.Action == "" {
		var names []string
		for _, file := range sent.Files {
			names = append(names, file.Name)
		}
		return WithFiles(sent.Text, names), nil
	}
	earlier, err := messages.SentText(ctx, tx, f.Address(), sent.MessageID)
	if earlier != "" {
		earlier = fmt.Sprintf(" that began %.80q", earlier)
	}
	return strings.TrimSpace(fmt.Sprintf("[%s, on a message%s] %s", sent.Action, earlier, sent.Text)), err
}

// wakeUpAuthor is the author of a background run's input.
const wakeUpAuthor = "wake-up"

// AppendInput makes sure that a run's input is in its transcript, after whatever the chat saw before it.
func (s *Store) AppendInput(ctx context.Context, tx *sqlx.Tx, run *Run) error {
	if run.OnPlatform() {
		last := slices.Max(append(run.Messages(), 0))
		// Any other run stops short of the messages that will have turns of their own.
		if last == 0 {
			if err := tx.GetContext(ctx, &last, `
				SELECT least($2, (SELECT min(message) FROM runs WHERE session = $1 AND status = 'queued' AND message <> 0),
					(SELECT min(message) FROM backlog WHERE connection_key = $3), (SELECT min(id) FROM inbox WHERE id > (SELECT after FROM agent_cursor))) - 1`,
				run.SessionID, int64(noCursor), run.ConnectionKey); err != nil {
				return err
			}
		}
		if err := s.CatchUp(ctx, tx, run.SessionID, last); err != nil {
			return err
		}
	}
	// A message's entry has no run if a reply brought it in before the dispatcher had come to it.
	var present bool
	if err := tx.GetContext(ctx, &present, `
		WITH linked AS (UPDATE entries SET run = $1 WHERE message = ANY($2) AND message <> 0 AND session = $3 AND run <> $1 RETURNING id)
		SELECT EXISTS (SELECT FROM linked) OR EXISTS (SELECT FROM entries WHERE run = $1 AND kind IN ('message', 'wake_up'))`,
		run.ID, pq.Array(run.Messages()), run.SessionID); err != nil || run.Damaged {
		return err
	}
	if len(run.Joined) > 0 {
		if added, err := s.appendPassedOver(ctx, tx, run); err != nil || added {
			return err
		}
	}
	if present {
		return nil
	}
	return s.Append(ctx, tx, run.InputEntry())
}

// appendPassedOver adds those of a run's messages that its transcript lacks. A session passes over the start of an
// album if only a later part of it is addressed to the bot.
func (s *Store) appendPassedOver(ctx context.Context, tx *sqlx.Tx, run *Run) (added bool, err error) {
	var ids []int64
	if err := tx.SelectContext(ctx, &ids, `
		SELECT wanted FROM unnest($1::bigint[]) AS wanted WHERE NOT EXISTS (SELECT FROM entries WHERE message = wanted AND message <> 0 AND session = $2)`,
		pq.Array(run.Messages()), run.SessionID); err != nil || len(ids) == 0 {
		return false, err
	}
	list, err := messages.GetMany(ctx, tx, ids)
	for _, m := range list {
		entry := run.InputEntry()
		entry.Source, entry.AuthoredMessage = m.ID, contentOf(m)
		if err := s.Append(ctx, tx, entry); err != nil {
			return false, err
		}
	}
	return len(list) > 0, err
}

// LastAnswered returns the id of the latest message before one that has had a run in a session. If there is none, fresh
// says whether the session is its thread's first, and so was not started in order to forget what came before.
func (s *Store) LastAnswered(ctx context.Context, run *Run) (message int64, fresh bool, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT
		coalesce((SELECT message FROM runs WHERE session = $1 AND message <> 0 AND message < $2 ORDER BY seq DESC LIMIT 1), 0),
		NOT EXISTS (SELECT FROM sessions WHERE chat = $3 AND thread_id = $4 AND id <> $1)`, run.SessionID, run.Message, run.ChatID, run.ThreadID).Scan(&message, &fresh)
	return message, fresh && message == 0, err
}

// InputEntry returns the run's input as one entry.
func (r *Run) InputEntry() Entry {
	kind, author := KindMessage, cmp.Or(r.Author.Name, r.Author.SenderID)
	if r.Origin == Background {
		kind, author = KindWakeUp, wakeUpAuthor
	}
	input := r.Entry(kind, model.Message{Role: model.RoleUser, Text: r.Input})
	input.Author, input.Source = author, r.Message
	return input
}
