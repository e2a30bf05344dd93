package messages

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// A partial answer is a text that its chat sees while it is written. It is not an outbox entry, so it holds up no queue, and no
// history, transcript or event has it. Its writer stores the latest text here, and partial_sender.go keeps the platform's
// messages up with that. The whole answer is then queued as usual, and takes those messages over (partial_takeover.go).
// Any message that it does not take over is removed.

// MaxPartial is the most text that a partial answer may have. It bounds the rendering, and the messages that may need removing.
const MaxPartial = 16 << 10

// partialTopic is notified when one of a connection's partial answers changes.
func partialTopic(key int64) string { return "partial " + strconv.FormatInt(key, 10) }

// StartPartial starts to show a request's text, which a writer is still adding to. It ends that writer's earlier partial
// answer. It reports false if the connection cannot show one.
func (o *Outbox) StartPartial(ctx context.Context, tx *sqlx.Tx, writer string, request SendRequest) (bool, error) {
	if err := request.Check(); err != nil {
		return false, err
	}
	connection, err := catalog.Hold(ctx, tx, request.Connection)
	if err != nil {
		return false, err
	}
	version, err := o.registry.For(ctx, tx, connection.Plugin, connection.Trial)
	if err != nil {
		return false, err
	}
	// A verbatim connector's receiver is a program, which would take the first text for the answer.
	if channel := version.Manifest.Channel; !connection.Enabled || channel == nil || channel.Verbatim || !slices.Contains(channel.Actions, abi.ActionEdit) {
		return false, nil
	}
	request.ConversationID = connection.Fold(request.ConversationID)
	queue, conversation, err := redirect(ctx, tx, connection, &request)
	if err != nil {
		return false, err
	}
	if err := EndPartial(ctx, tx, writer, 0); err != nil {
		return false, err
	}
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO partial_answers (connection_key, conversation_id, queue, thread_id, reply_to, delivery_key, writer, text)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
		connection.Key, conversation, queue, request.ThreadID, request.ReplyTo, strings.ToLower(rand.Text()[:20]), writer, postgres.Text(request.Text)); err != nil {
		return false, err
	}
	return true, postgres.Notify(ctx, tx, partialTopic(connection.Key), "changed")
}

// UpdatePartial replaces the text of a writer's partial answer. A text that has not been shown yet never is.
func UpdatePartial(ctx context.Context, q sqlx.ExtContext, writer, text string) error {
	return changePartials(ctx, q, `text = $2, settled = false WHERE writer = $1 AND text <> $2`, writer, postgres.Text(text))
}

// EndPartial ends a writer's partial answer, if it has one. entry is the outbox entry that has the whole answer, and must be
// queued in the same transaction. With 0, the partial answer is removed from its chat.
func EndPartial(ctx context.Context, q sqlx.ExtContext, writer string, entry int64) error {
	return changePartials(ctx, q, `writer = NULL, text = '', entry = $2 WHERE writer = $1`, writer, entry)
}

// EndOrphanedPartials has the partial answers removed whose writers are not among those that a subquery selects.
func EndOrphanedPartials(ctx context.Context, q sqlx.ExtContext, writersSQL string) error {
	var writers []string
	err := sqlx.SelectContext(ctx, q, &writers, `SELECT writer FROM partial_answers WHERE writer IS NOT NULL AND writer NOT IN `+writersSQL)
	for _, writer := range writers {
		err = errors.Join(err, EndPartial(ctx, q, writer, 0))
	}
	return err
}

// changePartials runs an UPDATE, given what follows its SET, and wakes the senders concerned.
func changePartials(ctx context.Context, q sqlx.ExtContext, change string, args ...any) error {
	var keys []int64
	if err := sqlx.SelectContext(ctx, q, &keys, `UPDATE partial_answers SET `+change+` RETURNING connection_key`, args...); err != nil {
		return err
	}
	return wakePartialSenders(ctx, q, keys)
}

// sweepPartials forgets the ended partial answers that show nothing, and wakes the senders of the rest.
func (o *Outbox) sweepPartials(ctx context.Context) error {
	var keys []int64
	if err := o.db.SelectContext(ctx, &keys, `
		WITH forgotten AS (DELETE FROM partial_answers p WHERE `+leftOverSQL+` AND json_array_length(messages) = 0)
		SELECT DISTINCT connection_key FROM partial_answers`); err != nil {
		return err
	}
	return wakePartialSenders(ctx, o.db, keys)
}

func wakePartialSenders(ctx context.Context, e sqlx.ExecerContext, keys []int64) error {
	for _, key := range keys {
		if err := postgres.Notify(ctx, e, partialTopic(key), "changed"); err != nil {
			return err
		}
	}
	return nil
}
