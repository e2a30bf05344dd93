package messages

import (
	"cmp"
	"context"
	"slices"
	"strings"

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
	// Formatted is a received text with its Markdown read, and FormattedQuotes has the same for each of its quotes. A text
	// that shows as it was typed has no spans.
	Formatted       []Span   `json:"formatted,omitempty"`
	FormattedQuotes [][]Span `json:"formatted_quotes,omitempty"`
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
// quotes, senders and file names, and what they say was left out.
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
		item, err := mask.received(ctx, m)
		if err != nil {
			return list, err
		}
		list.Items = append(list.Items, item)
	}
	for _, e := range sent {
		list.Items = append(list.Items, HistoryItem{ID: e.ID, Out: &e})
	}
	slices.SortFunc(list.Items, func(a, b HistoryItem) int { return cmp.Compare(b.ID, a.ID) })
	return list, in.markMissingFiles(ctx, ref.Key, list.Items)
}

// maxReceivedSpans bounds what a sender can make a page draw for one message. A text that goes over it shows as it was typed.
const maxReceivedSpans = 2000

// received masks a message, and then formats its texts.
func (k masker) received(ctx context.Context, m Message) (HistoryItem, error) {
	k.message(&m)
	texts, room := []string{m.Text}, maxReceivedSpans
	for _, quote := range m.Quotes {
		texts = append(texts, quote.Text)
	}
	formatted := make([][]Span, len(texts))
	for i, text := range texts {
		spans, err := k.formatReceived(ctx, m.ConnectionKey, text)
		if err != nil {
			return HistoryItem{}, err
		}
		if formatted[i] = []Span{}; len(spans) <= room {
			formatted[i], room = append(formatted[i], spans...), room-len(spans)
		}
	}
	return HistoryItem{ID: m.ID, In: &m, Formatted: formatted[0], FormattedQuotes: formatted[1:]}, nil
}

// detailTextsSQL is jsonTextsSQL for a path under one key of a received message's details. It does not parse details that lack the key.
func detailTextsSQL(key, path string) string {
	return `CASE WHEN strpos(details::text, '"` + key + `"') > 0 THEN ` + jsonTextsSQL("details", "$."+key+path) + ` END`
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
		strings.Join([]string{
			detailTextsSQL("attachments", "[*].name"), detailTextsSQL("quotes", "[*].text"), detailTextsSQL("quotes", "[*].sender_name"),
			detailTextsSQL("forwarded_from", ""), detailTextsSQL("omitted", "[*]"),
		}, ", ") + `)`
	receivedMarkdown := `concat_ws(E'\n\n', text, ` + detailTextsSQL("quotes", "[*].text") + `)`
	sent := `concat_ws(E'\n', text, author, ` + jsonTextsSQL("files", "$[*].name") + `)`
	const inConversation = `connection = $4 AND conversation_id = named.id AND connection_key = $6 AND m.id < $1`
	return mask.search(ctx, in.db, r, `
		SELECT found.* FROM unnest($5::text[]) named (id), LATERAL (
			(SELECT id, octet_length(text) AS size, CASE WHEN $3 = '' THEN '' ELSE `+received+` END AS searched,
				CASE WHEN $7 THEN `+receivedMarkdown+` ELSE '' END AS markdown
			FROM inbox m WHERE `+inConversation+` AND ($3 = '' OR `+received+` ~ $3 OR $7 AND `+mayShowSQL(receivedMarkdown, 8)+`)
			ORDER BY id DESC LIMIT $2)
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
