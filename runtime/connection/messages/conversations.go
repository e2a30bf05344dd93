package messages

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Conversation is a chat, with the start of its latest message.
type Conversation struct {
	Connection     string    `db:"connection" json:"connection"`
	ConversationID string    `db:"conversation_id" json:"conversation_id"`
	Name           string    `db:"name" json:"name"`
	Private        bool      `db:"private" json:"private"`
	LastID         int64     `db:"last_id" json:"last_id,string"`
	LastText       string    `db:"last_text" json:"last_text"`
	LastAt         time.Time `db:"last_at" json:"last_at"`
}

// Conversations is a page of chats, the most recently active first.
type Conversations struct {
	Conversations []Conversation `json:"conversations"`
	Next          string         `json:"next"`
}

// Conversations lists the chats of one connection, or of all.
func (in *Inbox) Conversations(ctx context.Context, by access.Caller, connection string, r page.Request) (list Conversations, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	err = in.db.SelectContext(ctx, &list.Conversations, `
		SELECT connection, conversation_id, name, private, last_id, last_text, last_at FROM conversations
		WHERE last_id < $1 AND $2 IN ('', connection) AND concat_ws(' ', connection, conversation_id, name) ILIKE $4 AND `+access.InScopeSQL("connection", 5)+`
		ORDER BY last_id DESC LIMIT $3`, before, postgres.Text(connection), r.Limit+1, r.Pattern(), by.Scope.Connections)
	list.Conversations, list.Next = page.Cut(r, list.Conversations, func(c Conversation) int64 { return c.LastID })
	return list, err
}

// HistoryItem is one entry of a conversation: it has one of In and Out.
type HistoryItem struct {
	ID  int64    `json:"id,string"`
	In  *Message `json:"in,omitempty"`
	Out *Entry   `json:"out,omitempty"`
}

// History is a page of a conversation in both directions, newest first.
type History struct {
	History []HistoryItem `json:"history"`
	Next    string        `json:"next"`
}

// History returns a page of one conversation. A search is of the messages' text.
func (in *Inbox) History(ctx context.Context, by access.Caller, connection, conversation string, r page.Request) (History, error) {
	if err := by.Scope.Connections.Require(connection); err != nil {
		return History{}, err
	}
	list := History{History: []HistoryItem{}}
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	var sized []struct{ ID, Size int64 }
	if err := in.db.SelectContext(ctx, &sized, `
		(SELECT id, octet_length(text) AS size FROM inbox WHERE connection = $1 AND conversation_id = $2 AND id < $3
			AND ($5 = '%%' OR text ILIKE $5) ORDER BY id DESC LIMIT $4)
		UNION ALL
		(SELECT id, octet_length(text) FROM outbox WHERE connection = $1 AND conversation_id = $2 AND id < $3 AND action <> 'typing'
			AND ($5 = '%%' OR text ILIKE $5) ORDER BY id DESC LIMIT $4)
		ORDER BY id DESC LIMIT $4`, postgres.Text(connection), postgres.Text(conversation), before, r.Limit+1, r.Pattern()); err != nil {
		return list, err
	}
	var ids []int64
	var total int64
	for _, entry := range sized {
		if total += entry.Size; len(ids) == r.Limit || len(ids) > 0 && total >= maxPageBytes {
			list.Next = strconv.FormatInt(ids[len(ids)-1], 10)
			break
		}
		ids = append(ids, entry.ID)
	}
	received, err := selectMessages(ctx, in.db, `WHERE id = ANY($1)`, pq.Array(ids))
	if err != nil {
		return list, err
	}
	sent, err := selectEntries(ctx, in.db, `WHERE id = ANY($1)`, pq.Array(ids))
	for _, m := range received {
		list.History = append(list.History, HistoryItem{ID: m.ID, In: &m})
	}
	for _, e := range sent {
		list.History = append(list.History, HistoryItem{ID: e.ID, Out: &e})
	}
	slices.SortFunc(list.History, func(a, b HistoryItem) int { return cmp.Compare(b.ID, a.ID) })
	return list, err
}
