// Package session stores the agent's chats, transcripts and runs, and decides what rank a person has in a chat.
//
// A chat is a conversation on a platform, or a web root: one operator's private chat in the panel. A session is a
// transcript, and always belongs to the same chat. A run is one turn of the agent in a session. A session's runs
// execute one at a time and in order, and each ends once. Whatever people or the model wrote is sealed under the
// master key, since someone may type a credential into a chat.
//
// A method that takes an access.Caller returns only what that caller may see (see visibleSQL). One that takes only
// an id trusts its caller to have checked. The life of a run is in queue.go, execute.go and stop.go.
// catchup.go keeps a transcript in step with its conversation. ranks.go says who may do what, and audience.go who is
// shown which entry.
package session

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Store is safe for concurrent use.
type Store struct {
	db        *postgres.DB
	vault     *vault.Vault
	operators *operator.Store
	catalog   *catalog.Catalog
	outbox    *messages.Outbox
	log       *slog.Logger
	// pauses counts the calls of PauseRuns that have not been released.
	pauses atomic.Int32
	// journal is set by FollowJournal.
	journal func(context.Context, []int64) (map[int64]CallOutcome, error)
}

// NewStore returns a store that seals text with the vault, masks the catalog's secrets, and queues replies in the outbox.
func NewStore(db *postgres.DB, v *vault.Vault, operators *operator.Store, catalog *catalog.Catalog, outbox *messages.Outbox, log *slog.Logger) *Store {
	return &Store{db: db, vault: v, operators: operators, catalog: catalog, outbox: outbox, log: log}
}

// newID returns a random id that is short enough to type after /session.
func newID() string { return strings.ToLower(rand.Text()[:16]) }

func (s *Store) seal(session string, plain []byte) []byte {
	return s.vault.Seal(plain, "session", session)
}

func (s *Store) unseal(session string, sealed []byte) ([]byte, error) {
	if sealed == nil {
		return nil, nil
	}
	return s.vault.Unseal(sealed, "session", session)
}

// damaged logs that a record cannot be unsealed, and returns a sentence that says so. Such a record fails alone.
func (s *Store) damaged(record string) string {
	s.log.Error("a stored record is damaged, and cannot be decrypted", "record", record)
	return record + " is damaged, and cannot be decrypted"
}

// Session describes a transcript, without its entries.
type Session struct {
	ID string `db:"id" json:"id"`
	Owner
	ConversationName string `db:"conversation_name" json:"conversation_name"`
	ThreadID         string `db:"thread_id" json:"thread_id"`
	Title            string `db:"-" json:"title"`
	// MainSessionID is the web root under which the panel groups the sessions of this one's connection.
	MainSessionID string `db:"main_session_id" json:"main_session_id"`
	Running       bool   `db:"running" json:"running"`
	Paused        bool   `db:"paused" json:"paused"`
	Flag          string `db:"flag" json:"flag"`
	// Held says why the session's next run cannot start.
	Held     string    `db:"held" json:"held"`
	ActiveAt time.Time `db:"active_at" json:"active_at"`
	Activity int64     `db:"activity" json:"-"`
}

func (s *Store) selectSessions(ctx context.Context, q sqlx.QueryerContext, by access.Caller, rest string, args ...any) ([]Session, error) {
	var rows []struct {
		Session
		storedTitle
	}
	secrets, err := s.catalog.GuardIn(ctx, q)
	if err != nil {
		return nil, err
	}
	if err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT s.id, `+ownerColumns+`, `+messages.ConversationNameSQL("c")+` AS conversation_name, thread_id, `+titleColumns+`, paused, flag, active_at, activity,
			coalesce((SELECT main_session_id FROM connections WHERE key = connection_key), '') AS main_session_id,
			EXISTS (SELECT FROM runs WHERE session = s.id AND status = 'running') AS running,
			coalesce((SELECT held FROM runs WHERE session = s.id AND status = 'queued' AND held <> '' LIMIT 1), '') AS held
		FROM sessions s JOIN chats c ON c.id = s.chat `+rest, args...); err != nil {
		return nil, err
	}
	list := make([]Session, len(rows))
	for i, row := range rows {
		row.Title = s.title(row.ID, row.storedTitle, secrets)
		row.Flag, row.ConversationName = secrets.RedactString(ShownFlag(by, row.Flag)), secrets.RedactString(row.ConversationName)
		list[i] = row.Session
	}
	return list, nil
}

// visibleSQL is an SQL condition on the chat c: it is the caller's own web root, or a conversation in their scope.
// The query must pass by.OperatorName() as the numbered parameter, and by.Scope.Connections as the next one.
func visibleSQL(parameter int) string {
	return fmt.Sprintf(`(c.operator IN ('', $%d) AND (c.operator <> '' OR %s))`, parameter, access.InScopeSQL(catalog.NameSQL("c"), parameter+1))
}

// ChatVisibleSQL is visibleSQL for another package's query, whose column holds a chat's id.
func ChatVisibleSQL(column string, parameter int) string {
	return `EXISTS (SELECT FROM chats c WHERE c.id = ` + column + ` AND ` + visibleSQL(parameter) + `)`
}

// Get returns a session that the caller may see. Any other session is reported as not found.
func (s *Store) Get(ctx context.Context, by access.Caller, id string) (Session, error) {
	list, err := s.selectSessions(ctx, s.db, by, `WHERE s.id = $1 AND `+visibleSQL(2), id, by.OperatorName(), by.Scope.Connections)
	return postgres.First(list, err, fault.NoSuch("session"))
}

// RequireVisible is Get's access check alone, without the cost of unsealing and masking a title.
func (s *Store) RequireVisible(ctx context.Context, by access.Caller, id string) error {
	err := s.db.GetContext(ctx, &id, `SELECT s.id FROM sessions s JOIN chats c ON c.id = s.chat WHERE s.id = $1 AND `+visibleSQL(2),
		id, by.OperatorName(), by.Scope.Connections)
	return postgres.IfNoRows(err, fault.NoSuch("session"))
}

// OpenRoot creates a web root with its first session. The root is trusted if an admin opens it.
func (s *Store) OpenRoot(ctx context.Context, by access.Caller) (Session, error) {
	if by.OperatorName() == "" {
		return Session{}, fault.New(fault.Forbidden, "forbidden", "only an operator can open a web root")
	}
	var id string
	err := s.db.Tx(ctx, func(tx *sqlx.Tx) (err error) {
		chat := newID()
		if _, err := tx.ExecContext(ctx, `
			INSERT INTO chats (id, operator, account, trusted, revision) VALUES ($1, $2, nullif($2, $5), $3, $4)`,
			chat, by.Name, by.IsAdmin(), postgres.NewRevision(), access.Automation); err != nil {
			return err
		}
		id, err = Start(ctx, tx, chat, "")
		return err
	})
	if err != nil {
		return Session{}, err
	}
	return s.Get(ctx, by, id)
}

// Start creates a session in a chat's thread, and makes it the thread's current one.
func Start(ctx context.Context, tx *sqlx.Tx, chat, thread string) (string, error) {
	id := newID()
	if _, err := tx.ExecContext(ctx, `INSERT INTO sessions (id, chat, thread_id) VALUES ($1, $2, $3)`, id, chat, thread); err != nil {
		return "", err
	}
	return id, event.Publish(ctx, tx, event.Event{Kind: event.Transcript, Session: id})
}

// Current returns the session that a thread's new messages go to, or "" if the thread has none.
func Current(ctx context.Context, q sqlx.QueryerContext, chat, thread string) (id string, err error) {
	err = sqlx.GetContext(ctx, q, &id, `
		SELECT coalesce((SELECT id FROM sessions WHERE chat = $1 AND thread_id = $2 ORDER BY selected_at DESC LIMIT 1), '')`, chat, thread)
	return id, err
}

// CurrentInConversation is Current for a conversation on a platform, which may have no chat yet.
func CurrentInConversation(ctx context.Context, q sqlx.QueryerContext, key int64, conversation, thread string) (string, error) {
	chat, err := findChat(ctx, q, key, conversation)
	if err != nil {
		return "", postgres.IfNoRows(err, nil)
	}
	return Current(ctx, q, chat.ChatID, thread)
}

// Select makes a session the thread's current one. It reports false if the session does not belong to the chat.
func Select(ctx context.Context, tx *sqlx.Tx, chat, thread, id string) (owned bool, err error) {
	return postgres.Changed(tx.ExecContext(ctx, `
		UPDATE sessions SET thread_id = $2, selected_at = clock_timestamp() WHERE chat = $1 AND id = $3`, chat, thread, postgres.Text(id)))
}

// CheckConnection is a catalog.Reference. It refuses a save that changes main_session_id to anything but a web root.
func CheckConnection(ctx context.Context, tx *sqlx.Tx, before, after *catalog.Connection) error {
	if after == nil || after.MainSessionID == "" || before != nil && before.MainSessionID == after.MainSessionID {
		return nil
	}
	err := tx.GetContext(ctx, new(string), `SELECT s.id FROM sessions s JOIN chats c ON c.id = chat WHERE s.id = $1 AND operator <> ''`, after.MainSessionID)
	return postgres.IfNoRows(err,
		fault.New(fault.Invalid, "invalid_config", `"main_session_id" must be the id of a web root; leave it out to keep the present one`).At("main_session_id"))
}

// List is a page of sessions, the most recently active first.
type List struct {
	Sessions []Session `json:"sessions"`
	Next     string    `json:"next"`
}

// List returns the sessions that the caller may see. If chat is not empty, it returns only that chat's.
func (s *Store) List(ctx context.Context, by access.Caller, chat string, r page.Request) (list List, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	titleMatches, err := s.searchTitles(ctx, by, chat, r.Search)
	if err != nil {
		return list, err
	}
	list.Sessions, err = s.selectSessions(ctx, s.db, by, `
		WHERE activity < $1 AND $2 IN ('', chat) AND `+visibleSQL(6)+`
			AND (concat_ws(' ', s.id, `+catalog.NameSQL("c")+`, conversation_id) ~ $4 OR s.id = ANY($5))
		ORDER BY activity DESC LIMIT $3`, before, chat, r.Limit+1, r.Pattern(), pq.Array(titleMatches), by.OperatorName(), by.Scope.Connections)
	list.Sessions, list.Next = page.Cut(r, list.Sessions, func(s Session) int64 { return s.Activity })
	return list, err
}

// Recent returns a chat's latest sessions, as anyone in the chat may see them.
func (s *Store) Recent(ctx context.Context, q sqlx.QueryerContext, chat string, limit int) ([]Session, error) {
	return s.selectSessions(ctx, q, access.Caller{}, `WHERE chat = $1 ORDER BY activity DESC LIMIT $2`, chat, limit)
}
