package session

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Topic is notified with an entry's id when one is appended or changed, and with "" when sessions are created or erased.
const Topic = string(event.Transcript)

// The most of its transcript that a run is given. These limits are meant to exceed a model's context.
const (
	maxHistory      = 2000
	maxHistoryBytes = 8 << 20
)

// noCursor is beyond the id of every entry.
const noCursor = math.MaxInt64

// Append adds entries to their session's transcript. The first message that the chat saw becomes the session's title.
func (s *Store) Append(ctx context.Context, q sqlx.ExtContext, entries ...Entry) error {
	for _, e := range entries {
		encoded, err := json.Marshal(e.AuthoredMessage)
		if err != nil {
			return err
		}
		var id int64
		if err := sqlx.GetContext(ctx, q, &id, `
			WITH touched AS (
				UPDATE sessions SET title = coalesce(title, nullif($4::bytea, '')), activity = nextval('session_activity'), active_at = now() WHERE id = $1 RETURNING id
			)
			INSERT INTO entries (session, run, sealed, kind, person, private, outcome, message, call_outcome, tool, invocation, send, at)
			SELECT id, $2, $3, $5, $6, $7, $8, $9, $10, $11, $12, $13,
				coalesce((SELECT received_at FROM inbox WHERE id = $9), (SELECT created_at FROM outbox WHERE id = $9), now())
			FROM touched RETURNING id`,
			e.SessionID, e.RunID, s.seal(e.SessionID, encoded), s.titleFrom(e), e.Kind, e.Person, e.Private, e.Outcome, e.Source,
			e.CallOutcome, e.Tool, e.Invocation, e.Send); err != nil {
			return postgres.IfNoRows(err, fault.NoSuch("session"))
		}
		if err := publishEntry(ctx, q, e.SessionID, id); err != nil {
			return err
		}
	}
	return nil
}

func publishEntry(ctx context.Context, tx sqlx.ExecerContext, session string, id int64) error {
	return event.Publish(ctx, tx, event.Event{Kind: event.Transcript, Subject: strconv.FormatInt(id, 10), Session: session})
}

// selectEntries reads entries from the SQL clauses, whose rows must be named entries.
func (s *Store) selectEntries(ctx context.Context, rest string, args ...any) ([]Entry, error) {
	var rows []struct {
		Entry
		Sealed []byte `db:"sealed"`
	}
	if err := s.db.SelectContext(ctx, &rows, `
		SELECT id, session, run, at, kind, person, private, message, tool, invocation, send, sealed,
			`+CallOutcomeSQL("call_outcome", "entries.send")+` AS call_outcome,
			CASE WHEN outcome = 'sent' THEN coalesce(`+deliverySQL("entries.message")+`, outcome) ELSE outcome END AS outcome
		FROM `+rest, args...); err != nil {
		return nil, err
	}
	entries := make([]Entry, len(rows))
	for i, row := range rows {
		plain, err := s.unseal(row.SessionID, row.Sealed)
		if err == nil {
			err = json.Unmarshal(plain, &row.AuthoredMessage)
		}
		if err != nil {
			// A step or a result cannot be paired any more, so all but a person's message becomes the host's note.
			note := model.Message{Role: model.RoleUser, Text: "(" + s.damaged(fmt.Sprint("the entry ", row.ID)) + ")"}
			if row.AuthoredMessage = (AuthoredMessage{Message: note, Author: "unknown"}); row.Kind != KindMessage {
				row.Kind, row.Role, row.Author, row.Private = KindReply, model.RoleAssistant, ByHost, row.Private || row.Kind == ""
			}
		}
		row.Size = len(row.Sealed)
		entries[i] = row.Entry
	}
	if err := s.classify(ctx, entries); err != nil {
		return nil, err
	}
	return entries, s.updateOutcomes(ctx, entries)
}

// classify completes the entries that were stored without a kind.
func (s *Store) classify(ctx context.Context, entries []Entry) error {
	runs := map[string]*Run{}
	for _, e := range entries {
		if e.Kind == "" {
			runs[e.RunID] = nil
		}
	}
	if len(runs) == 0 {
		return nil
	}
	found, err := s.selectRuns(ctx, s.db, `WHERE r.id = ANY($1)`, pq.Array(slices.Collect(maps.Keys(runs))))
	if err == nil {
		err = s.markReplaced(ctx, found)
	}
	for _, run := range found {
		runs[run.ID] = run
	}
	for i, e := range entries {
		if e.Kind == "" {
			entries[i].classify(runs[e.RunID])
		}
	}
	return err
}

// markReplaced gives the outcome Unsent to each run whose last outbox entry has another text than its answer. Schema 8
// recorded an edited draft, and a message that a tool sent, like an answer that was sent.
func (s *Store) markReplaced(ctx context.Context, runs []*Run) error {
	byEntry := map[string]*Run{}
	for _, run := range runs {
		if len(run.Sent) > 0 && run.Outcome.queued() {
			byEntry[run.Sent[len(run.Sent)-1]] = run
		}
	}
	var sent []struct{ ID, Text string }
	err := s.db.SelectContext(ctx, &sent, `SELECT id, text FROM outbox WHERE id = ANY($1)`, pq.Array(slices.Collect(maps.Keys(byEntry))))
	for _, entry := range sent {
		if run := byEntry[entry.ID]; entry.Text != postgres.Text(run.Output) {
			run.Outcome = Unsent
		}
	}
	return err
}

// entriesBetween returns the latest entries between two ids, newest first. If a person is given, other people's
// private entries do not use up the limits.
func (s *Store) entriesBetween(ctx context.Context, session string, after, before int64, limit int, person Person) ([]Entry, error) {
	return s.selectEntries(ctx, `(
		SELECT *, sum(octet_length(sealed)) OVER (ORDER BY id DESC) - octet_length(sealed) AS later
		FROM (SELECT * FROM entries WHERE session = $1 AND id > $6 AND id < $2 AND (NOT private OR $5 IN ('', person)) ORDER BY id DESC LIMIT $3) picked
	) entries WHERE later < $4 ORDER BY id DESC`, session, before, limit, maxHistoryBytes, person, after)
}

// Entry returns an entry, with no access check.
func (s *Store) Entry(ctx context.Context, id int64) (Entry, error) {
	entries, err := s.selectEntries(ctx, `entries WHERE id = $1`, id)
	return postgres.First(entries, err, fault.NoSuch("entry"))
}

// EntriesOf returns a run's entries, oldest first, with no access check.
func (s *Store) EntriesOf(ctx context.Context, run *Run) ([]Entry, error) {
	return s.selectEntries(ctx, `entries WHERE session = $1 AND run = $2 ORDER BY id`, run.SessionID, run.ID)
}

// Transcript is a page of entries, newest first.
type Transcript struct {
	Entries []Entry `json:"entries"`
	Next    string  `json:"next"`
}

// Transcript returns a page of a session's entries, as the caller may see them.
func (s *Store) Transcript(ctx context.Context, by access.Caller, session string, r page.Request) (t Transcript, err error) {
	before, err := r.Descending()
	if err != nil {
		return t, err
	}
	reader, err := s.readerOf(ctx, by, session)
	if err != nil {
		return t, err
	}
	entries, err := s.entriesBetween(ctx, session, 0, before, r.Limit, "")
	var more bool
	if err == nil && len(entries) > 0 {
		err = s.db.GetContext(ctx, &more, `SELECT EXISTS (SELECT FROM entries WHERE session = $1 AND id < $2)`, session, entries[len(entries)-1].ID)
	}
	if t.Entries = reader.Entries(entries); more {
		t.Next = strconv.FormatInt(entries[len(entries)-1].ID, 10)
	}
	return t, err
}

// readerOf returns the caller as a reader, if they may open the session.
func (s *Store) readerOf(ctx context.Context, by access.Caller, session string) (Reader, error) {
	if err := s.RequireVisible(ctx, by, session); err != nil {
		return Reader{}, err
	}
	return s.Reader(ctx, by)
}
