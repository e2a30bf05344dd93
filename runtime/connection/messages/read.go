package messages

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// maxPageBytes ends a page early, after the message whose text crosses this limit.
const maxPageBytes = 8 << 20

// Message is a received message.
type Message struct {
	ID             int64     `db:"id" json:"id,string"`
	Connection     string    `db:"connection" json:"connection"`
	ConnectionKey  int64     `db:"connection_key" json:"-"`
	MessageID      string    `db:"message_id" json:"message_id"`
	ConversationID string    `db:"conversation_id" json:"conversation_id"`
	SenderID       string    `db:"sender_id" json:"sender_id"`
	Text           string    `db:"text" json:"text"`
	ReceivedAt     time.Time `db:"received_at" json:"received_at"`
	Details        `db:"-"`
}

// Details holds the message's fields that have no column of their own.
type Details struct {
	ConversationName string           `json:"conversation_name,omitempty"`
	SenderName       string           `json:"sender_name,omitempty"`
	SenderUsername   string           `json:"sender_username,omitempty"`
	SenderVerified   bool             `json:"sender_verified"`
	Addressed        bool             `json:"addressed"`
	Private          bool             `json:"private"`
	ThreadID         string           `json:"thread_id,omitempty"`
	ReplyTo          string           `json:"reply_to,omitempty"`
	SentAt           *time.Time       `json:"sent_at,omitempty"`
	Attachments      []abi.Attachment `json:"attachments,omitempty"`
	Command          *abi.Command     `json:"command,omitempty"`
	Approval         *abi.Approval    `json:"approval,omitempty"`
}

func detailsOf(m abi.Message) Details {
	d := Details{
		ConversationName: m.ConversationName, SenderName: m.SenderName, SenderUsername: m.SenderUsername,
		SenderVerified: m.SenderVerified == nil || *m.SenderVerified, Addressed: m.Addressed == nil || *m.Addressed,
		Private: m.Private, ThreadID: m.ThreadID, ReplyTo: m.ReplyTo, Attachments: m.Attachments, Command: m.Command, Approval: m.Approval,
	}
	// A time.Time after the year 9999 cannot be encoded as JSON.
	if sent := time.UnixMilli(m.SentAt).UTC(); m.SentAt > 0 && sent.Year() <= 9999 {
		d.SentAt = &sent
	}
	return d
}

// selectMessages reads the inbox rows that the SQL clauses select, up to maxPageBytes.
func selectMessages(ctx context.Context, q sqlx.QueryerContext, clauses string, args ...any) ([]Message, error) {
	var rows []struct {
		Message
		Stored postgres.JSON[Details] `db:"details"`
	}
	err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT id, connection, connection_key, message_id, conversation_id, sender_id, text, details, received_at
		FROM (SELECT *, sum(octet_length(text)) OVER (ORDER BY id) - octet_length(text) AS bytes_before FROM (SELECT * FROM inbox `+clauses+`) picked) sized
		WHERE bytes_before < `+strconv.Itoa(maxPageBytes)+` ORDER BY id`, args...)
	list := make([]Message, len(rows))
	for i, row := range rows {
		list[i] = row.Message
		list[i].Details = row.Stored.V
	}
	return list, err
}

// Page is a page of received messages, oldest first. Next is set even on the last page, for polling.
type Page struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next"`
}

// List returns the messages after a cursor, of one connection or of all in the caller's
// scope. If there are none, it waits for some until wait is closed.
func (in *Inbox) List(ctx context.Context, by access.Caller, connection string, r page.Request, wait <-chan struct{}) (Page, error) {
	after, err := r.Ascending()
	if err != nil {
		return Page{}, err
	}
	clauses, args := `WHERE id > $1 AND `+access.InScopeSQL("connection", 3), []any{after, r.Limit, by.Scope.Connections}
	if connection != "" {
		clauses, args = clauses+` AND connection = $4`, append(args, postgres.Text(connection))
	}
	stored, cancel := in.db.Watch(InboxTopic)
	defer cancel()
	for {
		list, err := selectMessages(ctx, in.db, clauses+` ORDER BY id LIMIT $2`, args...)
		if err != nil {
			return Page{}, err
		}
		if len(list) > 0 {
			return Page{Messages: list, Next: strconv.FormatInt(list[len(list)-1].ID, 10)}, nil
		}
		select {
		case <-stored:
		case <-wait:
			return Page{Messages: list, Next: strconv.FormatInt(after, 10)}, nil
		}
	}
}

// After returns the messages that follow an id, of every connection.
func After(ctx context.Context, q sqlx.QueryerContext, id int64, limit int) ([]Message, error) {
	return selectMessages(ctx, q, `WHERE id > $1 ORDER BY id LIMIT $2`, id, limit)
}

// Get returns one received message in the caller's scope.
func Get(ctx context.Context, q sqlx.QueryerContext, by access.Caller, id int64) (Message, error) {
	list, err := selectMessages(ctx, q, `WHERE id = $1 AND `+access.InScopeSQL("connection", 2), id, by.Scope.Connections)
	return postgres.First(list, err, fault.NoSuch("message"))
}

// Conversation is a conversation in a list, with the start of its latest message.
type Conversation struct {
	Connection     string    `db:"connection" json:"connection"`
	ConversationID string    `db:"conversation_id" json:"conversation_id"`
	Name           string    `db:"name" json:"name"`
	Private        bool      `db:"private" json:"private"`
	LastID         int64     `db:"last_id" json:"last_id,string"`
	LastText       string    `db:"last_text" json:"last_text"`
	LastAt         time.Time `db:"last_at" json:"last_at"`
}

// Conversations is a page of conversations, the most recently active first.
type Conversations struct {
	Conversations []Conversation `json:"conversations"`
	Next          string         `json:"next"`
}

// Conversations lists the conversations of one connection, or of all in the caller's scope.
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

// History returns a page of one conversation. A search matches the messages' text.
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
