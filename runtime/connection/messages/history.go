package messages

import (
	"cmp"
	"context"
	"slices"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// HistoryItem is one entry of a conversation: it has one of In and Out.
type HistoryItem struct {
	ID  int64    `json:"id,string"`
	In  *Message `json:"in,omitempty"`
	Out *Entry   `json:"out,omitempty"`
	// MissingFiles has the indexes of the files that cannot be downloaded: a sent one that has expired, or a received
	// one that the host does not hold while its connection is disabled or gone.
	MissingFiles []int `json:"missing_files,omitempty"`
}

// History is a page of a conversation in both directions, newest first.
type History struct {
	// ConnectionRef is the pinned name of the connection whose history this is. It is empty if no connection has had the id.
	ConnectionRef    string        `json:"connection_ref"`
	FormerConnection bool          `json:"former_connection"`
	FormerCause      catalog.Cause `json:"former_cause,omitempty"`
	// ConversationID is the current id. A message from before a move has an earlier one.
	ConversationID   string        `json:"conversation_id"`
	ConversationName string        `json:"conversation_name"`
	Items            []HistoryItem `json:"history"`
	Next             string        `json:"next"`
}

// History returns a page of one conversation, given any id that it has had. A search matches the messages' texts,
// senders and file names.
func (in *Inbox) History(ctx context.Context, by access.Caller, connection, conversation string, r page.Request) (History, error) {
	ref, err := catalog.Find(ctx, in.db, by, connection)
	if err != nil {
		return History{}, err
	}
	list := History{FormerConnection: ref.Former, Items: []HistoryItem{}}
	if ref.Key != 0 || ref.Former {
		list.ConnectionRef = catalog.Pinned(ref.ID, ref.Key)
	}
	if conversation, err = StoredID(ctx, in.db, ref, conversation); err != nil {
		return list, err
	}
	var allIDs pq.StringArray
	if err := in.db.QueryRowContext(ctx, `SELECT conversation_ids($2, $3), conversation_name($1, $2, $3), `+catalog.CauseSQL("$2"),
		ref.ID, ref.Key, conversation).Scan(&allIDs, &list.ConversationName, &list.FormerCause); err != nil {
		return list, err
	}
	list.ConversationID = allIDs[0]
	mask, err := newMasker(ctx, in.catalog)
	if err != nil {
		return list, err
	}
	mask.text(&list.ConversationName)
	var ids []int64
	if ids, list.Next, err = in.searchHistory(ctx, mask, ref, allIDs, r); err != nil {
		return list, err
	}
	received, err := selectMessages(ctx, in.db, `WHERE id = ANY($1)`, pq.Array(ids))
	if err != nil {
		return list, err
	}
	sent, err := selectEntries(ctx, in.db, mask, `WHERE id = ANY($1)`, pq.Array(ids))
	if err != nil {
		return list, err
	}
	for _, m := range received {
		mask.message(&m)
		list.Items = append(list.Items, HistoryItem{ID: m.ID, In: &m})
	}
	for _, e := range sent {
		list.Items = append(list.Items, HistoryItem{ID: e.ID, Out: &e})
	}
	slices.SortFunc(list.Items, func(a, b HistoryItem) int { return cmp.Compare(b.ID, a.ID) })
	return list, in.markMissingFiles(ctx, ref.Key, list.Items)
}

// jsonTextsSQL joins the strings that a path finds in a json column. The JSON operators refuse an escaped NUL, so it is removed first.
func jsonTextsSQL(column, path string) string {
	return `(SELECT string_agg(found #>> '{}', E'\n')
		FROM jsonb_path_query(regexp_replace(` + column + `::text, '(\\\\)|\\u0000', '\1', 'g')::jsonb, '` + path + `') found)`
}

// searchHistory returns the ids of a page. It reads each of the conversation's ids on its own, so that an index gives the order.
func (in *Inbox) searchHistory(ctx context.Context, mask masker, ref catalog.Ref, allIDs pq.StringArray, r page.Request) ([]int64, string, error) {
	formatted := false
	if r.Search != "" {
		channel, err := in.catalog.ChannelOf(ctx, ref.Key)
		if err != nil {
			return nil, "", err
		}
		formatted = !channel.Verbatim
	}
	received := `concat_ws(E'\n', text, coalesce(` + jsonTextsSQL("details", "$.sender_name") + `, ` + jsonTextsSQL("details", "$.sender_username") + `, sender_id), ` +
		jsonTextsSQL("details", "$.attachments[*].name") + `)`
	sent := `concat_ws(E'\n', text, author, ` + jsonTextsSQL("files", "$[*].name") + `)`
	const inConversation = `connection = $4 AND conversation_id = named.id AND connection_key = $6 AND m.id < $1`
	return mask.search(ctx, in.db, r, `
		SELECT found.* FROM unnest($5::text[]) named (id), LATERAL (
			(SELECT id, octet_length(text) AS size, CASE WHEN $3 = '' THEN '' ELSE `+received+` END AS searched, '' AS markdown
			FROM inbox m WHERE `+inConversation+` AND ($3 = '' OR `+received+` ~ $3) ORDER BY id DESC LIMIT $2)
			UNION ALL
			(SELECT id, octet_length(text), CASE WHEN $3 = '' THEN '' ELSE `+sent+` END, CASE WHEN $7 THEN text ELSE '' END
			FROM outbox m WHERE `+inConversation+` AND action <> 'typing' AND ($3 = '' OR `+sent+` ~ $3 OR $7 AND `+mayShowSQL("text", 8)+`)
			ORDER BY id DESC LIMIT $2)
		) found ORDER BY found.id DESC LIMIT $2`, ref.ID, allIDs, ref.Key, formatted, loosePattern(r))
}

func (item HistoryItem) fileIDs() (ids []string) {
	if item.Out != nil {
		for _, file := range item.Out.Files {
			ids = append(ids, file.Handle)
		}
		return ids
	}
	for index := range item.In.Attachments {
		ids = append(ids, AttachmentID(item.ID, index))
	}
	return ids
}

func (in *Inbox) markMissingFiles(ctx context.Context, key int64, items []HistoryItem) error {
	var wanted, stored pq.StringArray
	for _, item := range items {
		wanted = append(wanted, item.fileIDs()...)
	}
	if len(wanted) == 0 {
		return nil
	}
	var canFetch bool
	if err := in.db.QueryRowContext(ctx, `SELECT ARRAY(SELECT id FROM files WHERE id = ANY($1)), EXISTS (SELECT FROM connections WHERE key = $2 AND enabled)`,
		wanted, key).Scan(&stored, &canFetch); err != nil {
		return err
	}
	slices.Sort(stored)
	for i, item := range items {
		for index, id := range item.fileIDs() {
			if _, found := slices.BinarySearch(stored, id); !found && (item.Out != nil || !canFetch) {
				items[i].MissingFiles = append(items[i].MissingFiles, index)
			}
		}
	}
	return nil
}
