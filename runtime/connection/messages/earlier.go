package messages

import (
	"context"
	"slices"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// These functions look back from a received message. They check no scope, and mask nothing.

// ReceivedBefore returns the latest messages of m's conversation that came after an id and before m, oldest first.
func ReceivedBefore(ctx context.Context, q sqlx.QueryerContext, m Message, after int64) ([]Message, error) {
	return selectMessages(ctx, q, betweenSQL("inbox", "true"), m.Connection, m.ConnectionKey, m.ConversationID, after, m.ID-1)
}

// maxAlbum is how many of a sender's latest messages are searched for the rest of an album.
const maxAlbum = 30

// AlbumBefore returns the earlier messages of m's album, oldest first.
func AlbumBefore(ctx context.Context, q sqlx.QueryerContext, m Message) ([]Message, error) {
	list, err := selectMessages(ctx, q, `WHERE id = ANY(ARRAY(SELECT id FROM (`+latestSQL("inbox", `id < $4`, maxExchange)+`) latest)) AND sender_id = $5 ORDER BY id DESC LIMIT $6`,
		m.Connection, m.ConnectionKey, m.ConversationID, m.ID, m.SenderID, maxAlbum)
	return slices.DeleteFunc(list, func(other Message) bool {
		return other.Album != m.Album || other.ThreadID != m.ThreadID || other.SenderVerified != m.SenderVerified
	}), err
}

// ReceivedAs returns the stored message of m's conversation that has a platform's id.
func ReceivedAs(ctx context.Context, q sqlx.QueryerContext, m Message, messageID string) (Message, error) {
	list, err := selectMessages(ctx, q, `WHERE connection_key = $1 AND dedupe = $2`, m.ConnectionKey, dedupeKey(m.ConversationID, messageID))
	return postgres.First(list, err, fault.NoSuch("message"))
}

// Unstored returns a connector's message as it would be read from the inbox, but with no ID.
func Unstored(m abi.Message) Message {
	return Message{MessageID: m.MessageID, ConversationID: m.ConversationID, SenderID: m.SenderID, Text: postgres.Text(m.Text), Details: detailsOf(m)}
}

// OwnParents maps the id of each unaddressed message that replies to its own sender to the id of the message that it replies to.
func OwnParents(ctx context.Context, q sqlx.QueryerContext, list []Message) (map[int64]int64, error) {
	var ids []int64
	var keys [][]byte
	for _, m := range list {
		if !m.Addressed && m.ReplyTo != "" {
			ids, keys = append(ids, m.ID), append(keys, dedupeKey(m.ConversationID, m.ReplyTo))
		}
	}
	parents := map[int64]int64{}
	if len(ids) == 0 {
		return parents, nil
	}
	var rows []struct{ Child, Parent int64 }
	err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT child.id AS child, parent.id AS parent FROM unnest($1::bigint[], $2::bytea[]) AS given (id, dedupe) JOIN inbox child USING (id)
		JOIN inbox parent ON (parent.connection_key, parent.dedupe, parent.sender_id) = (child.connection_key, given.dedupe, child.sender_id)`, pq.Array(ids), pq.Array(keys))
	for _, row := range rows {
		parents[row.Child] = row.Parent
	}
	return parents, err
}
