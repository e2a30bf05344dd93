package session

import (
	"context"
	"fmt"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// maxShownRuns is how many unfinished runs an Activity has, and how many drafts.
const maxShownRuns = 20

// WaitingDraftSQL is the condition that the run r has a draft that waits for the caller. The answer to an aside waits
// only for those who may read it. WaitingDraftArgs are the numbered parameter and the next one.
func WaitingDraftSQL(parameter int) string {
	// The author is searched as text, since the JSON operators refuse an escaped NUL.
	const aside = `r.author::text ~ '"operator": ?"' AND r.author::text !~ '"to_chat": ?true'`
	return fmt.Sprintf(`(r.draft AND ($%d OR r.person = $%d OR NOT (%s)))`, parameter, parameter+1, aside)
}

// WaitingDraftArgs returns the parameters of WaitingDraftSQL.
func WaitingDraftArgs(by access.Caller) []any {
	return []any{by.Can(access.ResultsRead), OperatorPerson(by)}
}

// ChatState says whether a chat is paused, and why.
type ChatState struct {
	ChatID string `db:"id" json:"chat_id"`
	Paused bool   `db:"paused" json:"paused"`
	Flag   string `db:"flag" json:"flag"`
	// SessionID is its most recently active session, if it has one.
	SessionID string `db:"session_id" json:"session_id"`
}

// Activity is what the agent is doing in a conversation.
type Activity struct {
	// Chats starts with the chat that new messages enter. There is a second if the agent was addressed under the
	// conversation's new id before the move was known.
	Chats []ChatState `json:"chats"`
	// Turns are running or due: the running first, then the held. Drafts are oldest first.
	Turns  []*Run `json:"turns"`
	Drafts []*Run `json:"drafts"`
}

// ActivityIn returns as much of a conversation's activity as the caller may see.
func (s *Store) ActivityIn(ctx context.Context, by access.Caller, place messages.Place) (Activity, error) {
	a := Activity{Chats: []ChatState{}, Turns: []*Run{}, Drafts: []*Run{}}
	if !by.Can(access.SessionsRead) {
		return a, nil
	}
	first, _, err := messages.Resolve(ctx, s.db, place.ConnectionKey, place.ConversationID)
	if err != nil {
		return a, err
	}
	if err := s.db.SelectContext(ctx, &a.Chats, `
		SELECT id, paused, flag, coalesce((SELECT id FROM sessions WHERE chat = c.id ORDER BY activity DESC LIMIT 1), '') AS session_id
		FROM `+messages.UnderEachIDSQL(`conversation_ids($1, $2)`, `chats WHERE connection_key = $1 AND connection_key <> 0`)+` c WHERE `+visibleSQL(3)+`
		ORDER BY conversation_id <> $2, id`, place.ConnectionKey, first, by.OperatorName(), by.Scope.Connections); err != nil {
		return a, err
	}
	reader, err := s.Reader(ctx, by)
	if err != nil {
		return a, err
	}
	var chats pq.StringArray
	for i, chat := range a.Chats {
		chats = append(chats, chat.ChatID)
		a.Chats[i].Flag = reader.secrets.RedactString(ShownFlag(by, chat.Flag))
	}
	turns, err := s.selectRuns(ctx, s.db, `WHERE c.id = ANY($1) AND (r.status = 'running' OR r.status = 'queued' AND (r.due_at <= clock_timestamp() OR r.origin = 'channel'))
		ORDER BY r.status <> 'running', r.held = '', r.seq LIMIT $2`, chats, maxShownRuns)
	if err != nil {
		return a, err
	}
	drafts, err := s.selectRuns(ctx, s.db, `WHERE c.id = ANY($1) AND `+WaitingDraftSQL(3)+` ORDER BY r.seq LIMIT $2`,
		append([]any{chats, maxShownRuns}, WaitingDraftArgs(by)...)...)
	for _, run := range turns {
		a.Turns = append(a.Turns, reader.listedRun(run))
	}
	for _, run := range drafts {
		a.Drafts = append(a.Drafts, reader.listedRun(run))
	}
	return a, err
}
