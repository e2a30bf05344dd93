package session

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// RunningTurn is a run that a restart could disturb.
type RunningTurn struct {
	ID        string    `db:"id"`
	ChatID    string    `db:"chat"`
	StartedAt time.Time `db:"started_at"`
}

// RunningOn returns a replica's own running runs, and those that external engines claimed up to a time, since an
// engine may be working through any replica. They are oldest first.
func (s *Store) RunningOn(ctx context.Context, replica string, claimedBy time.Time) (turns []RunningTurn, err error) {
	err = s.db.SelectContext(ctx, &turns, `
		SELECT r.id, chat, started_at FROM runs r JOIN sessions s ON s.id = r.session
		WHERE status = 'running' AND (replica = $1 OR replica IS NULL AND started_at <= $2) ORDER BY started_at, seq`, replica, claimedBy)
	return turns, err
}

// RetryHeldInFolder makes the held runs of every chat that has this one's workspace due at once.
func RetryHeldInFolder(ctx context.Context, tx *sqlx.Tx, chat Chat) error {
	var ids []string
	err := tx.SelectContext(ctx, &ids, `SELECT id FROM chats WHERE id = $1 OR workdir = $2 AND workdir <> '' ORDER BY id`, chat.ChatID, chat.Workdir)
	for i := 0; err == nil && i < len(ids); i++ {
		err = retryHeld(ctx, tx, ids[i])
	}
	return err
}

// NamedChat is a chat with the name of its conversation, in which saved secrets are not masked yet.
type NamedChat struct {
	Owner
	ConversationName string `db:"conversation_name" json:"conversation_name"`
}

// NamedChats returns those of the chats that the caller may see, by id.
func (s *Store) NamedChats(ctx context.Context, by access.Caller, ids []string) (map[string]*NamedChat, error) {
	var rows []*NamedChat
	err := s.db.SelectContext(ctx, &rows, `
		SELECT `+ownerColumns+`, `+messages.ConversationNameSQL("c")+` AS conversation_name FROM chats c WHERE id = ANY($1) AND `+visibleSQL(2),
		pq.StringArray(ids), by.OperatorName(), by.Scope.Connections)
	chats := make(map[string]*NamedChat, len(rows))
	for _, chat := range rows {
		chats[chat.ChatID] = chat
	}
	return chats, err
}
