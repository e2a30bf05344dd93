package messages

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Conversation is a conversation in a list, with the start of its latest message.
type Conversation struct {
	Connection       string        `db:"connection" json:"connection"`
	ConnectionRef    string        `db:"connection_ref" json:"connection_ref"`
	FormerConnection bool          `db:"former" json:"former_connection"`
	FormerCause      catalog.Cause `db:"former_cause" json:"former_cause,omitempty"`
	ConversationID   string        `db:"conversation_id" json:"conversation_id"`
	Name             string        `db:"name" json:"name"`
	Private          bool          `db:"private" json:"private"`
	LastID           int64         `db:"last_id" json:"last_id,string"`
	LastText         string        `db:"last_text" json:"last_text"`
	LastAt           time.Time     `db:"last_at" json:"last_at"`
}

// Conversations is a page of conversations, the most recently active first.
type Conversations struct {
	Conversations []Conversation `json:"conversations"`
	Next          string         `json:"next"`
}

// ConversationNameSQL is the name that every page gives the conversation of a row of inbox, outbox or chats, under the
// given alias. It is the conversation's current id if there is no name, and empty for a web root. A sender may have
// chosen it, so saved secrets must be masked in it.
func ConversationNameSQL(alias string) string {
	return fmt.Sprintf(`conversation_name(%[1]s.connection, %[1]s.connection_key, %[1]s.conversation_id)`, alias)
}

// HasMessagesSQL is the condition that a row of conversations, under the given alias, still has a message.
func HasMessagesSQL(alias string) string {
	has := func(table string) string {
		return fmt.Sprintf(`EXISTS (SELECT FROM %[1]s WHERE %[1]s.connection = split_part(%[2]s.connection, '~', 1)
			AND %[1]s.conversation_id = %[2]s.conversation_id AND %[3]s = %[2]s.connection)`, table, alias, catalog.NameSQL(table))
	}
	return has("inbox") + ` OR ` + has("outbox")
}

// previewSource is how many characters of a long message are searched for a secret that starts in its preview.
const previewSource = 32 << 10

// Conversations lists the conversations of one connection, or of all in the caller's scope.
func (in *Inbox) Conversations(ctx context.Context, by access.Caller, connection string, r page.Request) (Conversations, error) {
	list := Conversations{Conversations: []Conversation{}}
	if connection != "" {
		ref, err := catalog.Find(ctx, in.db, access.Host, connection)
		if err != nil {
			return list, err
		}
		connection = ref.Name()
	}
	mask, err := newMasker(ctx, in.catalog)
	if err != nil {
		return list, err
	}
	// This table holds the connection's present name, which a trigger pins when the connection is deleted.
	const searched = `concat_ws(' ', connection, conversation_id, name)`
	var ids []int64
	if ids, list.Next, err = mask.search(ctx, in.db, r, `
		SELECT last_id AS id, `+searched+` AS searched FROM conversations
		WHERE last_id < $1 AND $4 IN ('', connection) AND `+searched+` ILIKE $3 AND `+access.InScopeSQL("connection", 5)+`
		ORDER BY last_id DESC LIMIT $2`, connection, by.Scope.Connections); err != nil {
		return list, err
	}
	var rows []struct {
		Conversation
		// Source is more of the latest message than LastText has, or NULL if the message is gone.
		Source sql.NullString `db:"source"`
	}
	err = in.db.SelectContext(ctx, &rows, `
		SELECT connection, connection || coalesce('~' || key, '') AS connection_ref, key IS NULL AS former,
			`+catalog.CauseSQL(`nullif(split_part(connection, '~', 2), '')::bigint`)+` AS former_cause,
			conversation_id, name, private, last_id, last_text, last_at,
			CASE WHEN length(last_text) < $2 THEN last_text
				ELSE coalesce((SELECT left(text, $3) FROM inbox WHERE id = last_id), (SELECT left(text, $3) FROM outbox WHERE id = last_id)) END AS source
		FROM conversations LEFT JOIN connections ON connections.id = connection
		WHERE last_id = ANY($1) ORDER BY last_id DESC`, pq.Array(ids), previewLength, previewSource)
	for _, row := range rows {
		cut := !row.Source.Valid || utf8.RuneCountInString(row.Source.String) == previewSource
		row.LastText = mask.preview(cmp.Or(row.Source.String, row.LastText), cut)
		mask.text(&row.Name)
		list.Conversations = append(list.Conversations, row.Conversation)
	}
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
	// ConnectionRef is the pinned name of the connection whose history this is. It is empty if no connection has had the id.
	ConnectionRef    string        `json:"connection_ref"`
	FormerConnection bool          `json:"former_connection"`
	FormerCause      catalog.Cause `json:"former_cause,omitempty"`
	History          []HistoryItem `json:"history"`
	Next             string        `json:"next"`
}

// History returns a page of one conversation. A search matches the messages' text.
func (in *Inbox) History(ctx context.Context, by access.Caller, connection, conversation string, r page.Request) (History, error) {
	ref, err := catalog.Find(ctx, in.db, by, connection)
	if err != nil {
		return History{}, err
	}
	list := History{FormerConnection: ref.Former, History: []HistoryItem{}}
	if ref.Key != 0 || ref.Former {
		list.ConnectionRef = catalog.Pinned(ref.ID, ref.Key)
	}
	if ref.Former {
		err = in.db.GetContext(ctx, &list.FormerCause, `SELECT `+catalog.CauseSQL("$1"), ref.Key)
	}
	if err == nil {
		conversation, err = StoredID(ctx, in.db, ref, conversation)
	}
	if err != nil {
		return list, err
	}
	mask, err := newMasker(ctx, in.catalog)
	if err != nil {
		return list, err
	}
	const (
		columns = `SELECT id, octet_length(text) AS size, CASE WHEN $3 = '%%' THEN '' ELSE text END AS searched`
		matches = `connection = $4 AND conversation_id = $5 AND connection_key = $6 AND id < $1 AND ($3 = '%%' OR text ILIKE $3) ORDER BY id DESC LIMIT $2`
	)
	var ids []int64
	if ids, list.Next, err = mask.search(ctx, in.db, r, `
		(`+columns+` FROM inbox WHERE `+matches+`) UNION ALL (`+columns+` FROM outbox WHERE action <> 'typing' AND `+matches+`)
		ORDER BY id DESC LIMIT $2`, ref.ID, conversation, ref.Key); err != nil {
		return list, err
	}
	received, err := selectMessages(ctx, in.db, `WHERE id = ANY($1)`, pq.Array(ids))
	if err != nil {
		return list, err
	}
	sent, err := selectEntries(ctx, in.db, mask, `WHERE id = ANY($1)`, pq.Array(ids))
	for _, m := range received {
		mask.message(&m)
		list.History = append(list.History, HistoryItem{ID: m.ID, In: &m})
	}
	for _, e := range sent {
		list.History = append(list.History, HistoryItem{ID: e.ID, Out: &e})
	}
	slices.SortFunc(list.History, func(a, b HistoryItem) int { return cmp.Compare(b.ID, a.ID) })
	return list, err
}
