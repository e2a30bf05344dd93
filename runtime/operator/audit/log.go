package audit

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"
	"unicode"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Events is a page of the log, newest first.
type Events struct {
	Events []Event `json:"events"`
	Next   string  `json:"next"`
}

// Log reads the events.
type Log struct {
	db *postgres.DB
	// secrets finds the saved secrets, which a conversation's name may hold.
	secrets func(context.Context) (*guard.Guard, error)
	log     *slog.Logger
}

// NewLog returns the log in db.
func NewLog(db *postgres.DB, secrets func(context.Context) (*guard.Guard, error), log *slog.Logger) *Log {
	return &Log{db, secrets, log}
}

// RecordAttempt is the function of that name, on the log's database.
func (l *Log) RecordAttempt(ctx context.Context, a Attempt) error { return RecordAttempt(ctx, l.db, a) }

func selectEvents(ctx context.Context, q sqlx.QueryerContext, clauses string, args ...any) ([]Event, error) {
	var rows []struct {
		Event
		StoredVia postgres.JSON[access.Via] `db:"via"`
	}
	err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT id, at, actor, actor_kind, actor_label, via, action, target, detail, times, last_at FROM audit_log `+clauses, args...)
	events := make([]Event, len(rows))
	for i, row := range rows {
		events[i] = row.Event
		events[i].Via = row.StoredVia.V
		events[i].describe()
	}
	return events, err
}

// maxSearchWords bounds the work of a search, which reads a record once for each word.
const maxSearchWords = 100

// searchPatterns returns a regular expression for each word of a search. Quotation marks part words as
// spaces do, since the page shows curly ones and keyboards type straight ones.
func searchPatterns(search string) (pq.StringArray, error) {
	words := strings.FieldsFunc(search, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Quotation_Mark, r) })
	if len(words) > maxSearchWords {
		return nil, fault.Request("q", "a search may have up to %d words; leave some out", maxSearchWords)
	} else if len(words) == 0 {
		words = []string{search}
	}
	var patterns pq.StringArray
	for _, word := range words {
		patterns = append(patterns, page.Request{Search: word}.Pattern())
	}
	return patterns, nil
}

// List returns a page of events. A search keeps those that have each of its words somewhere in their own.
func (l *Log) List(ctx context.Context, by access.Caller, r page.Request) (list Events, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	patterns, err := searchPatterns(r.Search)
	if err != nil {
		return list, err
	}
	// The names are compared again as they are shown, or a search could spell out a secret in one.
	names := map[string]string{}
	if strings.TrimSpace(r.Search) != "" {
		if names, err = l.conversationNames(ctx, by, `name ~ $2`, strings.Join(patterns, "|")); err != nil {
			return list, err
		}
	}
	list.Events, err = selectEvents(ctx, l.db, `
		WHERE id < $1 AND concat_ws(' ', coalesce(search_text, concat_ws(' ', actor, action, target, detail)), $4::jsonb ->> target) ~ ALL($3)
		ORDER BY id DESC LIMIT $2`, before, r.Limit+1, patterns, postgres.AsJSON(names))
	if err != nil {
		return list, err
	}
	list.Events, list.Next = page.Cut(r, list.Events, func(e Event) int64 { return e.ID })
	return list, l.nameConversations(ctx, by, list.Events)
}

// nameConversations shows a conversation's name where the target is its chat. Records do not keep the name, since they outlast an erasure.
func (l *Log) nameConversations(ctx context.Context, by access.Caller, events []Event) error {
	targets := make([]string, len(events))
	for i, e := range events {
		targets[i] = e.Target
	}
	names, err := l.conversationNames(ctx, by, `id = ANY($2)`, pq.Array(targets))
	for i, e := range events {
		events[i].Words.Subject = cmp.Or(names[e.Target], e.Target)
	}
	return err
}

// conversationNames returns, by chat, the names of the conversations that meet the condition and that the caller may read.
func (l *Log) conversationNames(ctx context.Context, by access.Caller, condition string, arg any) (map[string]string, error) {
	names := map[string]string{}
	if !by.Can(access.MessagesRead) {
		return names, nil
	}
	var chats []struct{ ID, Name string }
	if err := l.db.SelectContext(ctx, &chats, `
		SELECT id, name FROM (
			SELECT id, conversation_name(connection, connection_key, conversation_id) AS name FROM chats
			WHERE operator = '' AND `+access.InScopeSQL("connection", 1)+`
		) named WHERE `+condition, by.Scope.Connections, arg); err != nil || len(chats) == 0 {
		return names, err
	}
	secrets, err := l.secrets(ctx)
	if err != nil {
		return nil, err
	}
	for _, chat := range chats {
		names[chat.ID] = secrets.RedactString(chat.Name)
	}
	return names, nil
}

// Run makes the records of schema 8 searchable by their words, until ctx ends. A replica of that version may still be adding some.
func (l *Log) Run(ctx context.Context) {
	for {
		more, err := l.fillSearchText(ctx)
		postgres.LogUnexpected(ctx, l.log.Warn, "making older audit records searchable", err)
		pause := time.Minute
		if more && err == nil {
			pause = 10 * time.Millisecond
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (l *Log) fillSearchText(ctx context.Context) (more bool, err error) {
	const batch = 1000
	events, err := selectEvents(ctx, l.db, `WHERE search_text IS NULL ORDER BY id DESC LIMIT $1`, batch)
	if err != nil || len(events) == 0 {
		return false, err
	}
	var ids pq.Int64Array
	var texts pq.StringArray
	for _, e := range events {
		ids, texts = append(ids, e.ID), append(texts, e.searchText())
	}
	// Another replica, or the sweep, may have some of the rows.
	_, err = l.db.ExecContext(ctx, `
		UPDATE audit_log SET search_text = filled.text FROM unnest($1::bigint[], $2::text[]) filled (id, text)
		WHERE audit_log.id = filled.id AND filled.id IN (SELECT id FROM audit_log WHERE id = ANY($1) FOR UPDATE SKIP LOCKED)`, ids, texts)
	return len(events) == batch, err
}
