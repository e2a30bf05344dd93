package session

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// A title is the first titleLength characters of a session's first message. storedTitleLength of them are stored, since
// a secret that is saved later can be masked only if it is there whole.
const (
	titleLength       = 80
	storedTitleLength = 1000
)

// maxTitlesSearched is how many of the latest sessions a search by title covers. Titles are sealed, so the host has
// to unseal and compare each one itself.
const maxTitlesSearched = 10_000

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func cutTitle(text string) string { return oneLine(fmt.Sprintf("%.*s", titleLength, text)) }

// titleFrom returns the sealed title that an entry would give its session, or nil. Anyone in a chat can list its
// titles, so a private entry gives none.
func (s *Store) titleFrom(e Entry) []byte {
	if e.Kind != KindMessage || e.Private || oneLine(e.Text) == "" {
		return nil
	}
	return s.seal(e.SessionID, fmt.Appendf(nil, "%.*s", storedTitleLength, strings.TrimSpace(e.Text)))
}

// storedTitle is the columns that titleColumns selects.
type storedTitle struct {
	Sealed []byte `db:"title"`
	// Opening is the first entry of a session that began under schema 8, whose title was cut before it was stored.
	Opening []byte `db:"opening"`
}

const titleColumns = `title, (SELECT CASE WHEN kind = '' THEN sealed END FROM entries WHERE session = s.id ORDER BY id LIMIT 1) AS opening`

// title returns a session's title with saved secrets masked.
func (s *Store) title(session string, stored storedTitle, secrets *guard.Guard) string {
	plain, err := s.unseal(session, stored.Sealed)
	text := string(plain)
	if err == nil && stored.Opening != nil {
		text, err = s.uncutTitle(session, text, stored.Opening)
	}
	if err != nil {
		return "(" + s.damaged("the title of the session "+session) + ")"
	}
	return cutTitle(secrets.RedactString(text))
}

// uncutTitle returns the message that a title was cut from. If that is gone, it drops the word that may have been cut.
func (s *Store) uncutTitle(session, title string, opening []byte) (string, error) {
	plain, err := s.unseal(session, opening)
	var first model.Message
	if err := cmp.Or(err, json.Unmarshal(plain, &first)); err != nil {
		return "", err
	}
	if cutTitle(first.Text) == title {
		return fmt.Sprintf("%.*s", storedTitleLength, first.Text), nil
	} else if utf8.RuneCountInString(title) < titleLength/2 {
		return title, nil
	}
	return title[:strings.LastIndexByte(title, ' ')+1] + "…", nil
}

// searchTitles returns the ids of the visible sessions whose title, flag or conversation's name, as it is shown, contains the text in any case.
func (s *Store) searchTitles(ctx context.Context, by access.Caller, chat, text string) (ids []string, err error) {
	if text = strings.ToLower(oneLine(text)); text == "" {
		return nil, nil
	}
	matches := func(title string) bool { return strings.Contains(strings.ToLower(oneLine(title)), text) }
	var rows []struct {
		ID     string `db:"id"`
		Flag   string `db:"flag"`
		Name   string `db:"name"`
		Sealed []byte `db:"title"`
	}
	if err := s.db.SelectContext(ctx, &rows, `
		SELECT s.id, flag, `+messages.ConversationNameSQL("c")+` AS name, title FROM sessions s JOIN chats c ON c.id = chat WHERE $1 IN ('', chat) AND `+visibleSQL(3)+`
		ORDER BY activity DESC LIMIT $2`, chat, maxTitlesSearched, by.OperatorName(), by.Scope.Connections); err != nil {
		return nil, err
	}
	var candidates []string
	for _, row := range rows {
		if title, err := s.unseal(row.ID, row.Sealed); err != nil || matches(string(title)) || matches(row.Flag) || matches(row.Name) {
			candidates = append(candidates, row.ID)
		}
	}
	// A match within a secret must not count, or a search could spell the secret out.
	sessions, err := s.selectSessions(ctx, s.db, by, `WHERE s.id = ANY($1)`, pq.Array(candidates))
	for _, session := range sessions {
		if matches(session.Title) || matches(session.Flag) || matches(session.ConversationName) {
			ids = append(ids, session.ID)
		}
	}
	return ids, err
}
