package session

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Topic is notified with an entry's id when one is appended, and with "" when sessions are created or erased.
const Topic = "sessions"

// The most of its transcript that a run is given. These limits are meant to exceed a model's context.
const (
	maxHistory      = 2000
	maxHistoryBytes = 8 << 20
)

// AuthoredMessage is one message of a transcript.
type AuthoredMessage struct {
	model.Message
	// Author names who wrote the message. It is empty for the agent's own messages and for tool results.
	Author string `json:"author,omitempty"`
}

// Entry is a stored message.
type Entry struct {
	ID              int64     `db:"id" json:"id,string"`
	SessionID       string    `db:"session" json:"session_id"`
	RunID           string    `db:"run" json:"run_id"`
	At              time.Time `db:"at" json:"at"`
	AuthoredMessage `db:"-"`
}

// Append adds a message to a transcript. run is empty for a message outside any run. The start of the first user
// message becomes the session's title.
func (s *Store) Append(ctx context.Context, q sqlx.ExtContext, session, run string, message AuthoredMessage) error {
	encoded, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var title []byte
	if start := strings.Join(strings.Fields(fmt.Sprintf("%.80s", message.Text)), " "); message.Role == model.RoleUser && start != "" {
		title = s.seal(session, []byte(start))
	}
	var id int64
	if err := sqlx.GetContext(ctx, q, &id, `
		WITH touched AS (
			UPDATE sessions SET title = coalesce(title, nullif($4::bytea, '')), activity = nextval('session_activity'), active_at = now() WHERE id = $1 RETURNING id
		)
		INSERT INTO entries (session, run, sealed) SELECT id, $2, $3 FROM touched RETURNING id`, session, run, s.seal(session, encoded), title); err != nil {
		return postgres.IfNoRows(err, fault.NoSuch("session"))
	}
	return postgres.Notify(ctx, q, Topic, strconv.FormatInt(id, 10))
}

func (s *Store) selectEntries(ctx context.Context, rest string, args ...any) ([]Entry, error) {
	var rows []struct {
		Entry
		Sealed []byte `db:"sealed"`
	}
	if err := s.db.SelectContext(ctx, &rows, `SELECT id, session, run, at, sealed FROM `+rest, args...); err != nil {
		return nil, err
	}
	entries := make([]Entry, len(rows))
	for i, row := range rows {
		plain, err := s.unseal(row.SessionID, row.Sealed)
		if err == nil {
			err = json.Unmarshal(plain, &row.AuthoredMessage)
		}
		if err != nil {
			return nil, err
		}
		entries[i] = row.Entry
	}
	return entries, nil
}

// entriesBefore returns the entries before an id, newest first, and whether the limits left out earlier ones.
func (s *Store) entriesBefore(ctx context.Context, session string, before int64, limit int) (entries []Entry, more bool, err error) {
	entries, err = s.selectEntries(ctx, `(
		SELECT *, sum(octet_length(sealed)) OVER (ORDER BY id DESC) - octet_length(sealed) AS later
		FROM (SELECT * FROM entries WHERE session = $1 AND id < $2 ORDER BY id DESC LIMIT $3) picked
	) sized WHERE later < $4 ORDER BY id DESC`, session, before, limit, maxHistoryBytes)
	if err == nil && len(entries) > 0 {
		err = s.db.GetContext(ctx, &more, `SELECT EXISTS (SELECT FROM entries WHERE session = $1 AND id < $2)`, session, entries[len(entries)-1].ID)
	}
	return entries, more, err
}

// Entry returns an entry, with no access check.
func (s *Store) Entry(ctx context.Context, id int64) (Entry, error) {
	entries, err := s.selectEntries(ctx, `entries WHERE id = $1`, id)
	return postgres.First(entries, err, fault.NoSuch("entry"))
}

// EntriesOf returns a run's entries, oldest first.
func (s *Store) EntriesOf(ctx context.Context, run *Run) ([]Entry, error) {
	return s.selectEntries(ctx, `entries WHERE session = $1 AND run = $2 ORDER BY id`, run.SessionID, run.ID)
}

// History returns the latest entries of a transcript, oldest first.
func (s *Store) History(ctx context.Context, session string) ([]Entry, error) {
	entries, _, err := s.entriesBefore(ctx, session, math.MaxInt64, maxHistory)
	slices.Reverse(entries)
	return entries, err
}

// Transcript is a page of entries, newest first.
type Transcript struct {
	Entries []Entry `json:"entries"`
	Next    string  `json:"next"`
}

// Transcript returns a page of a session's entries.
func (s *Store) Transcript(ctx context.Context, session string, r page.Request) (t Transcript, err error) {
	before, err := r.Descending()
	if err != nil {
		return t, err
	}
	var more bool
	if t.Entries, more, err = s.entriesBefore(ctx, session, before, r.Limit); more {
		t.Next = strconv.FormatInt(t.Entries[len(t.Entries)-1].ID, 10)
	}
	return t, err
}
