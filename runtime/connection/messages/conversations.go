package messages

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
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
	ConnectionKey    int64         `db:"connection_key" json:"-"`
	// ConversationID is the current id.
	ConversationID string `db:"conversation_id" json:"conversation_id"`
	// Name is empty for a conversation that has none. ConversationName is its id then.
	Name             string    `db:"name" json:"name"`
	ConversationName string    `db:"conversation_name" json:"conversation_name"`
	Private          bool      `db:"private" json:"private"`
	LastID           int64     `db:"last_id" json:"last_id,string"`
	LastText         string    `db:"last_text" json:"last_text"`
	LastAt           time.Time `db:"last_at" json:"last_at"`
	// LastStatus is set if the latest message is an outgoing one.
	LastStatus Status `db:"last_status" json:"last_status,omitempty"`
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

// Place is a conversation of a connection, under any of its ids.
type Place struct {
	ConnectionKey  int64  `db:"connection_key"`
	ConversationID string `db:"conversation_id"`
}

// Place returns the conversation under its current id.
func (c Conversation) Place() Place { return Place{c.ConnectionKey, c.ConversationID} }

// PlaceArrays returns places as two parameters for unnest.
func PlaceArrays(places []Place) (keys pq.Int64Array, ids pq.StringArray) {
	for _, place := range places {
		keys, ids = append(keys, place.ConnectionKey), append(ids, place.ConversationID)
	}
	return keys, ids
}

// Conversations lists the conversations of one connection, or of all in the caller's scope. A search matches what the
// list shows, and every id that a conversation has had.
func (in *Inbox) Conversations(ctx context.Context, by access.Caller, connection string, r page.Request) (Conversations, error) {
	return in.listConversations(ctx, by, connection, r, `conversations`)
}

// ConversationsAmong is Conversations limited to the given ones. One whose messages have all expired comes last, with the LastID 0.
func (in *Inbox) ConversationsAmong(ctx context.Context, by access.Caller, connection string, r page.Request, places []Place) (Conversations, error) {
	keys, ids := PlaceArrays(places)
	return in.listConversations(ctx, by, connection, r, `(
		SELECT owner.connection, coalesce(listed.conversation_id, wanted.id) AS conversation_id, coalesce(name, '') AS name, coalesce(private, false) AS private,
			coalesce(last_id, 0) AS last_id, coalesce(last_text, '') AS last_text, coalesce(last_at, 'epoch') AS last_at
		FROM unnest($7::bigint[], $8::text[]) wanted (key, id)
		JOIN (SELECT key, id AS connection FROM connections UNION ALL SELECT key, id || '~' || key FROM former_connections) owner USING (key)
		LEFT JOIN LATERAL `+UnderEachIDSQL(`conversation_ids(wanted.key, wanted.id)`, `conversations WHERE connection = owner.connection`)+` listed ON true)`, keys, ids)
}

type conversationRow struct {
	Conversation
	// IDs has every id of the conversation, one on a line.
	IDs string `db:"ids"`
	// Source is more of the latest message than LastText has, or what stands for one with no text. It is NULL if the message is gone.
	Source sql.NullString `db:"source"`
}

// conversationsSQL selects the rows that may match a search. A moved conversation has a row for each
// id, of which the latest stands for it. The table holds the connection's present name, which a trigger pins when
// the connection is deleted. OFFSET 0 has each value worked out once.
func conversationsSQL(table string) string {
	return fmt.Sprintf(`
		SELECT connection, connection || coalesce('~' || key, '') AS connection_ref, key IS NULL AS former, connection_key, %[1]s AS former_cause,
			ids[1] AS conversation_id, array_to_string(ids, E'\n') AS ids, private, last_id, last_text, last_at, source,
			shown.name AS conversation_name, CASE WHEN c.name <> '' OR shown.name <> ids[1] THEN shown.name ELSE '' END AS name,
			coalesce((SELECT status FROM outbox WHERE id = last_id), '') AS last_status
		FROM (
			SELECT *, (SELECT key FROM connections WHERE id = connection) AS key FROM %[3]s listed
			WHERE last_id < $1 AND $4 IN ('', connection) AND %[2]s ORDER BY last_id DESC OFFSET 0
		) c, LATERAL (
			SELECT coalesce(key, nullif(split_part(connection, '~', 2), '')::bigint, 0) AS connection_key
		) keyed, LATERAL (
			SELECT CASE WHEN EXISTS (SELECT FROM conversation_moves m WHERE m.connection_key = keyed.connection_key AND from_id = conversation_id)
					OR EXISTS (SELECT FROM conversation_moves m WHERE m.connection_key = keyed.connection_key AND to_id = conversation_id)
				THEN conversation_ids(connection_key, conversation_id) ELSE ARRAY[conversation_id] END AS ids,
				CASE WHEN name <> '' THEN name ELSE conversation_name(split_part(connection, '~', 1), connection_key, conversation_id) END AS name,
				CASE WHEN last_text = '' THEN left(%[8]s, %[5]d) WHEN length(last_text) < %[4]d THEN last_text ELSE coalesce(
					(SELECT left(text, %[5]d) FROM inbox WHERE id = last_id), (SELECT left(text, %[5]d) FROM outbox WHERE id = last_id)) END AS source
			OFFSET 0
		) shown
		WHERE (cardinality(ids) = 1 OR NOT EXISTS (SELECT FROM %[7]s later WHERE later.last_id > c.last_id))
			AND ($3 = '' OR concat_ws(' ', connection, array_to_string(ids, ' '), shown.name, coalesce(source, last_text)) ~ $3 OR %[6]s)
		ORDER BY last_id DESC LIMIT $2`,
		catalog.CauseSQL("connection_key"), access.InScopeSQL("connection", 5), table, previewLength, previewSource, mayShowSQL("coalesce(source, last_text)", 6),
		UnderEachIDSQL(`ids`, `conversations WHERE connection = c.connection`), textlessSQL)
}

// textlessSQL stands for the latest message of a row of conversations, if that has no text. It says what the message has instead.
var textlessSQL = `coalesce((
		SELECT coalesce(
			CASE WHEN strpos(details::text, '"forwarded":true') > 0 THEN 'Forwarded: ' ELSE 'Quote: ' END || ` + detailTextsSQL("quotes", "[*].text") + `,
			'File: ' || ` + detailTextsSQL("attachments", "[*].name") + `, CASE WHEN strpos(details::text, '"attachments"') > 0 THEN 'A file' END,
			'Left out: ' || ` + detailTextsSQL("omitted", "[*]") + `,
			'Forwarded from ' || ` + detailTextsSQL("forwarded_from", "") + `, 'A quote of ' || ` + detailTextsSQL("quotes", "[*].sender_name") + `)
		FROM inbox WHERE id = last_id
	), (SELECT 'File: ' || ` + jsonTextsSQL("files", "$[*].name") + ` FROM outbox WHERE id = last_id), '')`

// listConversations takes the table conversations, or a query with its columns whose parameters start at $7.
func (in *Inbox) listConversations(ctx context.Context, by access.Caller, connection string, r page.Request, table string, args ...any) (Conversations, error) {
	list := Conversations{Conversations: []Conversation{}}
	before, err := r.Descending()
	if err := cmp.Or(err, r.CheckSearch()); err != nil {
		return list, err
	}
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
	// A row that matches only in what is masked or cut off is passed over, and leaves no mark on the page or its cursor.
	var found []Conversation
	for more := true; more && len(found) <= r.Limit; {
		var rows []conversationRow
		if err := in.db.SelectContext(ctx, &rows, conversationsSQL(table),
			append([]any{before, r.Limit + 1, r.Pattern(), connection, by.Scope.Connections, loosePattern(r)}, args...)...); err != nil {
			return list, err
		}
		for _, row := range rows {
			if err := row.show(ctx, mask); err != nil {
				return list, err
			}
			if before = row.LastID; shows(r, row.Connection+" "+row.IDs+" "+row.ConversationName+" "+row.LastText) {
				found = append(found, row.Conversation)
			}
		}
		more = len(rows) > r.Limit
	}
	list.Conversations, list.Next = page.Cut(r, found, func(c Conversation) int64 { return c.LastID })
	return list, nil
}

// show masks the row, and reads its message's Markdown.
func (row *conversationRow) show(ctx context.Context, mask masker) error {
	mask.text(&row.Name, &row.ConversationName)
	text := cmp.Or(row.Source.String, row.LastText)
	if cut := !row.Source.Valid || utf8.RuneCountInString(text) == previewSource; cut {
		text = mask.preview(text, cut)
	} else {
		mask.text(&text)
	}
	format := mask.formatOn
	if row.LastStatus == "" {
		format = mask.formatReceived
	}
	spans, err := format(ctx, row.ConnectionKey, text)
	row.LastText = fmt.Sprintf("%.*s", previewLength, cmp.Or(joinSpans(spans), text))
	return err
}
