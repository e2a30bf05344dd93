package maintenance

import (
	"context"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// EraseConversation removes a conversation's messages, files, transcripts, settings and
// default workspace, under every id that the conversation has had. Another connection with the same id keeps its own.
func (s *Service) EraseConversation(ctx context.Context, by access.Caller, connection, conversation string) error {
	ref, err := catalog.Find(ctx, s.config.DB, by, connection)
	if err != nil {
		return err
	}
	if conversation == "" {
		return fault.Request("conversation_id", `add "?conversation_id=" with the conversation to erase`)
	}
	return s.erase(ctx, func(tx *sqlx.Tx) (chats []session.Owner, err error) {
		// The list of conversations goes by the connection's name, which must stay as it is until the commit.
		existing, err := catalog.Lock(ctx, tx, []int64{ref.Key})
		if err != nil {
			return nil, err
		}
		ref.Former = existing[ref.Key].ID != ref.ID
		conversation, err := messages.StoredID(ctx, tx, ref, conversation)
		if err != nil {
			return nil, err
		}
		var ids pq.StringArray
		if err := tx.GetContext(ctx, &ids, `
			WITH moves AS (SELECT from_id, to_id FROM conversation_moves WHERE connection_key = $1),
				latest AS (SELECT coalesce((SELECT to_id FROM moves WHERE from_id = $2), $2) AS id)
			SELECT ARRAY(SELECT id FROM latest UNION SELECT from_id FROM moves JOIN latest ON to_id = id)`, ref.Key, conversation); err != nil {
			return nil, err
		}
		// An earlier copy of the state has a cursor from which the platform would deliver the messages again.
		if _, err := tx.ExecContext(ctx, `
			WITH received AS (DELETE FROM inbox WHERE connection = $1 AND connection_key = $3 AND conversation_id = ANY($2)),
				sent AS (DELETE FROM outbox WHERE connection = $1 AND connection_key = $3 AND conversation_id = ANY($2)),
				copies AS (DELETE FROM state_copies WHERE connection_key = $3 AND taken_at IS NOT NULL),
				listed AS (DELETE FROM conversations WHERE connection = $4 AND conversation_id = ANY($2))
			DELETE FROM refused_senders WHERE connection_key = $3 AND conversation_id = ANY($2)`, ref.ID, ids, ref.Key, ref.Name()); err != nil {
			return nil, err
		}
		if err := eraseFiles(ctx, tx, ref.Key, ids); err != nil {
			return nil, err
		}
		// The host cannot tell which conversation a crashed input or a traced path belongs to, so all of the connection's go.
		if _, err := tx.ExecContext(ctx, `
			WITH inputs AS (DELETE FROM crashed_inputs WHERE connection_key = $1)
			UPDATE trace_lines SET path = '' WHERE connection_key = $1 AND path <> ''`, ref.Key); err != nil {
			return nil, err
		}
		if chats, err = session.EraseChats(ctx, tx, `connection = $1 AND connection_key = $3 AND connection_key <> 0 AND conversation_id = ANY($2)`, ref.ID, ids, ref.Key); err != nil {
			return nil, err
		}
		return chats, errors.Join(audit.Record(ctx, tx, by, "conversation.erase", ref.Name(), audit.Detail{"conversation_id": conversation}),
			event.Publish(ctx, tx, event.Event{Kind: event.Inbox, ConnectionKey: ref.Key}))
	})
}

// EraseRoot removes one of the caller's own web chats, given any of its sessions.
func (s *Service) EraseRoot(ctx context.Context, by access.Caller, sessionID string) error {
	return s.erase(ctx, func(tx *sqlx.Tx) ([]session.Owner, error) {
		chats, err := session.EraseChats(ctx, tx, `operator = $1 AND operator <> '' AND id = (SELECT chat FROM sessions WHERE id = $2)`, by.OperatorName(), sessionID)
		if err == nil && len(chats) == 0 {
			return nil, fault.New(fault.NotFound, "not_found", "you have no such web root")
		} else if err != nil {
			return nil, err
		}
		return chats, audit.Record(ctx, tx, by, "session.erase", sessionID, nil)
	})
}

// erase commits the deletion of the rows together with a note of their chats, and only then turns to the disk.
// Whatever happens after the commit, finishErasures finds the note.
func (s *Service) erase(ctx context.Context, deleteRows func(*sqlx.Tx) ([]session.Owner, error)) error {
	var chats []session.Owner
	if err := s.config.DB.Tx(ctx, func(tx *sqlx.Tx) (err error) {
		if chats, err = deleteRows(tx); err != nil || len(chats) == 0 {
			return err
		}
		// The journal keeps that each call was made, but not the chat's data. An uncertain write still waits to be settled,
		// and what is sealed of it is only the host's own account of the cause.
		if _, err := tx.ExecContext(ctx, `
			UPDATE invocations SET erased = true, arguments = NULL, answer = NULL, paths = NULL, sealed = CASE WHEN state = 'reconciliation_required' THEN sealed END
			WHERE NOT erased AND run IS NOT NULL AND NOT EXISTS (SELECT FROM runs WHERE runs.id = run)`); err != nil {
			return err
		}
		// Any tool call that a connector crashed on may have been this chat's.
		if _, err := tx.ExecContext(ctx, `DELETE FROM crashed_inputs WHERE op = 'invoke'`); err != nil {
			return err
		}
		_, err = tx.NamedExecContext(ctx, `
			INSERT INTO erased_chats (chat_id, connection, connection_key) VALUES (:chat_id, :connection, :connection_key)`, chats)
		return err
	}); err != nil {
		return err
	}
	if err := s.removeFolders(ctx, chats); err != nil {
		s.config.Log.Warn("a chat was erased, but its folder remains", "error", err)
		return fault.New(fault.Unavailable, "folder_remains",
			"the records are erased, but the workspace folder could not be removed yet; the host tries again every minute, and shows the cause under Host")
	}
	return nil
}

// finishErasures removes the folders that a crash or a failing disk has left.
func (s *Service) finishErasures(ctx context.Context) error {
	var chats []session.Owner
	if err := s.config.DB.SelectContext(ctx, &chats, `SELECT chat_id, connection, connection_key FROM erased_chats`); err != nil {
		return err
	}
	return s.removeFolders(ctx, chats)
}

// removeFolders keeps each note for a minute at least, since a turn that was running may make its folder again as it stops.
func (s *Service) removeFolders(ctx context.Context, chats []session.Owner) (failures error) {
	for _, chat := range chats {
		cause := ""
		if err := s.config.Folders.Erase(chat); err != nil {
			cause, failures = postgres.Text(fault.Plain(err)), errors.Join(failures, err)
		}
		_, err := s.config.DB.ExecContext(ctx, `
			WITH done AS (DELETE FROM erased_chats WHERE chat_id = $1 AND $2 = '' AND erased_at < now() - interval '1 minute' RETURNING chat_id)
			UPDATE erased_chats SET error = $2 WHERE chat_id = $1 AND error <> $2 AND NOT EXISTS (SELECT FROM done)`, chat.ChatID, cause)
		postgres.LogUnexpected(ctx, s.config.Log.Warn, "recording the removal of an erased chat's folder", err)
	}
	return failures
}

// RemainingFolder is the workspace of an erased chat, which could not be removed yet.
type RemainingFolder struct {
	ChatID   string    `db:"chat_id" json:"chat_id"`
	ErasedAt time.Time `db:"erased_at" json:"erased_at"`
	Error    string    `db:"error" json:"error"`
}
