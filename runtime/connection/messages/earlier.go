package messages

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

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

// Time returns when the message was sent, or when it was received if the platform did not say.
func (m Message) Time() time.Time { return *cmp.Or(m.SentAt, &m.ReceivedAt) }
