package session

import (
	"context"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// searchedTitles is how many of the latest sessions a search finds by title. Titles are sealed, so the database cannot look into them.
const searchedTitles = 10_000

// List is a page of sessions, the most recently active first.
type List struct {
	Sessions []Session `json:"sessions"`
	Next     string    `json:"next"`
}

// List returns the sessions that the operator may see, of one chat or of all.
func (s *Store) List(ctx context.Context, by access.Caller, chat string, r page.Request) (list List, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	titled, err := s.titled(ctx, by, chat, r.Search)
	if err != nil {
		return list, err
	}
	list.Sessions, err = s.selectSessions(ctx, s.db, `
		WHERE activity < $1 AND $2 IN ('', chat) AND `+VisibleSQL(6)+`
			AND (concat_ws(' ', s.id, connection, conversation_id, flag) ILIKE $4 OR s.id = ANY($5))
		ORDER BY activity DESC LIMIT $3`, before, chat, r.Limit+1, r.Pattern(), pq.Array(titled), by.OperatorName(), by.Scope.Connections)
	list.Sessions, list.Next = page.Cut(r, list.Sessions, func(s Session) int64 { return s.Activity })
	return list, err
}

// titled returns the ids of the sessions whose title holds a text, in any letter case.
func (s *Store) titled(ctx context.Context, by access.Caller, chat, text string) (ids []string, err error) {
	if text = strings.ToLower(strings.Join(strings.Fields(text), " ")); text == "" {
		return nil, nil
	}
	var rows []struct {
		ID     string `db:"id"`
		Sealed []byte `db:"title"`
	}
	if err := s.db.SelectContext(ctx, &rows, `
		SELECT s.id, title FROM sessions s JOIN chats c ON c.id = chat WHERE title IS NOT NULL AND $1 IN ('', chat) AND `+VisibleSQL(3)+`
		ORDER BY activity DESC LIMIT $2`, chat, searchedTitles, by.OperatorName(), by.Scope.Connections); err != nil {
		return nil, err
	}
	for _, row := range rows {
		title, err := s.unseal(row.ID, row.Sealed)
		if err != nil {
			return nil, err
		}
		if strings.Contains(strings.ToLower(string(title)), text) {
			ids = append(ids, row.ID)
		}
	}
	return ids, nil
}

// Recent returns a chat's latest sessions.
func (s *Store) Recent(ctx context.Context, q sqlx.QueryerContext, chat string, limit int) ([]Session, error) {
	return s.selectSessions(ctx, q, `WHERE chat = $1 ORDER BY activity DESC LIMIT $2`, chat, limit)
}
