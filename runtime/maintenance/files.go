package maintenance

import (
	"context"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
)

// eraseFiles removes a conversation's files, except those that a message of another conversation still carries.
// It follows the deletion of the messages, which waits for a download that is being stored.
func eraseFiles(ctx context.Context, tx *sqlx.Tx, connection int64, conversationIDs pq.StringArray) error {
	// The locks wait for a send that is taking one of the files, so that the next statement sees its reference.
	var files pq.StringArray
	if err := tx.GetContext(ctx, &files, `
		WITH dropped AS (DELETE FROM file_references WHERE connection_key = $1 AND conversation_id = ANY($2) RETURNING file)
		SELECT ARRAY(SELECT id FROM files WHERE id IN (SELECT file FROM dropped) ORDER BY id FOR UPDATE)`, connection, conversationIDs); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `DELETE FROM files old WHERE id = ANY($1) AND NOT `+carriedBySQL("inbox", "true")+` AND NOT `+carriedBySQL("outbox", "true"), files)
	return err
}

// SealPlainFiles seals the files that older versions stored. It does nothing while the replicas' versions differ,
// since an older one cannot send a sealed file.
func (s *Service) SealPlainFiles(ctx context.Context) error {
	var upgrading bool
	if err := s.config.DB.GetContext(ctx, &upgrading, `SELECT count(DISTINCT version) > 1 FROM replicas WHERE id IN `+lease.LiveReplicasSQL); err != nil || upgrading {
		return err
	}
	return messages.SealPlainFiles(ctx, s.config.DB, s.config.Vault)
}
