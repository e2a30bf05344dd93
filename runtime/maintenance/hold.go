package maintenance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// HoldTopic is notified when a held host is released.
const HoldTopic = "hold"

// firstBinaryWithHold is the migration that added the hold. An older binary would run a held host.
const firstBinaryWithHold = 14

// ErrHeld is what a held host answers. Anyone may see it.
var ErrHeld = fault.New(fault.Unavailable, "held", "this host was restored from a backup, and is held so that it cannot act beside the original; "+
	"on its machine, run `bulkhead hold show` to see what came back, and then release it")

var errNotHeld = errors.New("this host is not held, so there is nothing to show, drop or release")

// unansweredSQL lists the chats whose turns or unread messages closeOpenWorkSQL passes over.
var unansweredSQL = `ARRAY(
	SELECT ` + chatLabelSQL + ` FROM runs JOIN sessions s ON s.id = session JOIN chats c ON c.id = chat WHERE ` + pastRunSQL + `
	UNION SELECT connection || ' ' || conversation_id FROM inbox
	WHERE ` + session.UnhandledSQL("inbox.id") + ` AND strpos(details::text, '"addressed":false') = 0 ORDER BY 1)`

// beginHold must run before the open work is closed.
func beginHold(ctx context.Context, tx *sqlx.Tx, backupTakenAt time.Time) error {
	_, err := tx.ExecContext(ctx, `
		WITH held AS (INSERT INTO restore_hold (backup_taken_at, oldest_binary, unanswered) SELECT $1, oldest_binary, `+unansweredSQL+` FROM schema_compatibility)
		UPDATE schema_compatibility SET oldest_binary = greatest(oldest_binary, $2)`, backupTakenAt, firstBinaryWithHold)
	return err
}

// Held reports whether the host was restored, and has not been released.
func Held(ctx context.Context, q sqlx.QueryerContext) (held bool, err error) {
	if exists, err := hasTable(ctx, q, "restore_hold"); err != nil || !exists {
		return false, err
	}
	err = sqlx.GetContext(ctx, q, &held, `SELECT EXISTS (SELECT FROM restore_hold)`)
	return held, err
}

// whileHeld calls change with what came back, in a transaction that no other change of the hold overlaps.
func whileHeld(ctx context.Context, db *postgres.DB, change func(*sqlx.Tx, Review) error) error {
	return db.TxWithoutTimeouts(ctx, nil, func(tx *sqlx.Tx) error {
		if held, err := Held(ctx, tx); err != nil {
			return err
		} else if !held {
			return errNotHeld
		}
		review, err := readReview(ctx, tx)
		if err != nil {
			return err
		}
		return change(tx, review)
	})
}

// ShowHold returns what came back with a restore.
func ShowHold(ctx context.Context, db *postgres.DB) (review Review, err error) {
	err = whileHeld(ctx, db, func(_ *sqlx.Tx, r Review) error {
		review = r
		return nil
	})
	return review, err
}

// Release ends the hold on every replica, if code is that of the present Review.
func Release(ctx context.Context, db *postgres.DB, code string) error {
	return whileHeld(ctx, db, func(tx *sqlx.Tx, review Review) error {
		if code != review.Code {
			return fmt.Errorf("%q is not the code of what this host holds now; run `bulkhead hold show`, read the list, and use the code at its end", code)
		}
		if _, err := tx.ExecContext(ctx, skipThePastSQL); err != nil {
			return err
		}
		return endHold(ctx, tx, review)
	})
}

func endHold(ctx context.Context, tx *sqlx.Tx, review Review) error {
	if _, err := tx.ExecContext(ctx, `
		WITH released AS (DELETE FROM restore_hold RETURNING oldest_binary)
		UPDATE schema_compatibility s SET oldest_binary = released.oldest_binary FROM released WHERE s.oldest_binary = $1`, firstBinaryWithHold); err != nil {
		return err
	}
	return errors.Join(audit.Record(ctx, tx, access.Host, "host.release", "", audit.Detail{"backup_taken_at": review.BackupTakenAt}), postgres.Notify(ctx, tx, HoldTopic, ""))
}
