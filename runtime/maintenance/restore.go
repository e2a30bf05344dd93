package maintenance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

const batchBytes = 4 << 20

// unfinishedTable exists from the commit of an archive's rows to the end of its restore. No migration
// makes it, since the rows are loaded into the archive's own schema version.
const unfinishedTable = "bulkhead_unfinished_restore"

// closeOpenWorkSQL ends the work that was open in the backup. It may have been done since, and must not be done twice.
const closeOpenWorkSQL = `
	UPDATE outbox SET status = 'unknown', reason = 'outcome unknown: this was still queued when the backup was taken', due_at = NULL,
		parts = CASE WHEN prompt = '' THEN parts END
	WHERE status = 'queued';
	UPDATE invocations SET state = CASE WHEN writes THEN 'reconciliation_required' ELSE 'failed' END, reason = 'restored', sealed = NULL,
		arguments = CASE WHEN writes THEN sealed END
	WHERE state IN ('running', 'awaiting_approval');
	UPDATE approvals SET status = 'expired' WHERE status IN ('pending', 'approved') AND NOT used;
	UPDATE agent_sessions SET revoked = true;
	DELETE FROM operator_sessions;
	-- No sync may go on without a preview.
	DELETE FROM drive_pairings;
	-- A reader's cursor may be past the backup's last message, and must not skip the next ones.
	SELECT setval('message_ids', last_value + 1000000000) FROM message_ids;` + skipThePastSQL

// skipThePastSQL keeps the agent from what another host may have done until now. It runs at the restore, and again at the release.
const skipThePastSQL = `
	UPDATE runs SET status = 'interrupted', error = 'it was due before the restored host was released', ended_at = now()
	WHERE ` + pastRunSQL + `;
	DELETE FROM backlog;
	UPDATE agent_cursor SET after = greatest(after, (SELECT max(id) FROM inbox)), restored_at = now()`

const pastRunSQL = `status IN ('queued', 'running') AND due_at <= now()`

var errNotEmpty = errors.New("the database is not empty; restore into a new data directory, or a new database")

// RequireRestored refuses a database whose restore has begun and not ended.
func RequireRestored(ctx context.Context, q sqlx.QueryerContext) error {
	unfinished, err := hasTable(ctx, q, unfinishedTable)
	if err == nil && unfinished {
		return errors.New("a restore into this database has not finished; if it was interrupted, run the same `bulkhead restore` again")
	}
	return err
}

// RequireEmpty refuses a database that is in use, unless an interrupted restore of this archive is what it holds.
func RequireEmpty(ctx context.Context, q sqlx.QueryerContext, a *Archive) (loaded bool, err error) {
	schema, err := postgres.ReadSchema(ctx, q)
	if err != nil {
		return false, err
	}
	unfinished, err := hasTable(ctx, q, unfinishedTable)
	if err == nil && unfinished {
		err = sqlx.GetContext(ctx, q, &loaded, `SELECT backup = $1 FROM `+unfinishedTable, a.CreatedAt.Format(time.RFC3339Nano))
	}
	if err == nil && !loaded && (schema.Used || schema.Version > a.Schema) {
		err = errNotEmpty
	}
	return loaded, err
}

// Target is what a backup is restored into.
type Target struct {
	DB *postgres.DB
	// Key is the key that the restored host will have. It may be another than the archive's.
	Key     *vault.Vault
	Folders Folders
	// Own gives a file in a workspace to the account that the shell runs as.
	Own func(*os.File) error
	// Move says that nothing has run since the backup, so its open work carries on and the host is not held.
	Move bool
}

// Restore loads an archive into an empty database, migrates it, writes its files, and leaves the host held unless it moves.
// No host starts until it has finished, and a second call continues an interrupted one. It returns what came back, and sentences for the operator.
func Restore(ctx context.Context, a *Archive, to Target) (review Review, notes []string, err error) {
	loaded, err := RequireEmpty(ctx, to.DB, a)
	if err != nil {
		return review, nil, err
	}
	if !loaded {
		foreign, err := loadRows(ctx, to.DB, a)
		if err != nil {
			return review, nil, fmt.Errorf("nothing was restored: %w", err)
		}
		notes = Note("Left out, because they are another application's tables", foreign)
	}
	more, err := adaptToTarget(ctx, a, to)
	if err == nil {
		err = to.DB.TxWithoutTimeouts(ctx, nil, func(tx *sqlx.Tx) (err error) {
			review, err = finishRestore(ctx, tx, a, to)
			return err
		})
	}
	if err != nil {
		return review, nil, fmt.Errorf("%w; the restore is unfinished, and the same command continues it", err)
	}
	return review, append(notes, more...), nil
}

// adaptToTarget brings the loaded rows to the present schema and key, and writes the files.
func adaptToTarget(ctx context.Context, a *Archive, to Target) (notes []string, err error) {
	if err := to.DB.Migrate(ctx); err != nil {
		return nil, err
	}
	var fingerprint []byte
	if err := to.DB.GetContext(ctx, &fingerprint, `SELECT fingerprint FROM master_key`); err != nil {
		return nil, err
	}
	if vault.IDOf(fingerprint) != to.Key.ID() {
		if _, err := RotateKey(ctx, to.DB, a.Key, to.Key); err != nil {
			return nil, err
		}
	}
	if err := StoreDefaultRetention(ctx, to.DB, settings.NewStore(to.DB, to.Key)); err != nil || a.Format == 1 {
		return nil, err
	}
	return unpackFolders(ctx, a, to.Folders, to.Own)
}

func finishRestore(ctx context.Context, tx *sqlx.Tx, a *Archive, to Target) (review Review, err error) {
	if _, err := tx.ExecContext(ctx, `DROP TABLE `+unfinishedTable); err != nil {
		return review, err
	}
	// Work folders inside the workspace root have moved with it.
	for _, table := range []string{"chats", "instructed_chats"} {
		if _, err := tx.ExecContext(ctx, `UPDATE `+table+` SET workdir = $2 || substr(workdir, length($1) + 1) WHERE $1 <> '' AND starts_with(workdir, $1 || '/')`,
			a.WorkspaceRoot, to.Folders.Workspaces); err != nil {
			return review, err
		}
	}
	if err := beginHold(ctx, tx, a.CreatedAt); err != nil {
		return review, err
	}
	if !to.Move {
		if _, err := tx.ExecContext(ctx, closeOpenWorkSQL); err != nil {
			return review, err
		}
	}
	if err := audit.Record(ctx, tx, access.Host, "host.restore", "", audit.Detail{"backup_taken_at": a.CreatedAt, "move": to.Move}); err != nil {
		return review, err
	}
	if review, err = readReview(ctx, tx); err != nil || !to.Move {
		return review, err
	}
	review.Unanswered = nil
	return review, endHold(ctx, tx, review)
}

// loadRows loads all of the archive's rows or none, and returns the tables in it that are not ours.
func loadRows(ctx context.Context, db *postgres.DB, a *Archive) (foreign []string, err error) {
	if err := db.MigrateTo(ctx, a.Schema); err != nil {
		return nil, err
	}
	err = db.TxWithoutTimeouts(ctx, nil, func(tx *sqlx.Tx) error {
		// A host may have started on the database since it was found empty.
		if err := postgres.LockMigrations(ctx, tx); err != nil {
			return err
		} else if _, err := tx.ExecContext(ctx, `LOCK TABLE master_key`); err != nil {
			return err
		} else if _, err := RequireEmpty(ctx, tx, a); err != nil {
			return err
		}
		schema, err := postgres.ReadSchema(ctx, tx)
		if err != nil {
			return err
		}
		// Tables are loaded in order of name and as they were, so foreign keys and triggers are off meanwhile.
		var before, after string
		if err := tx.QueryRowContext(ctx, `
			SELECT keys.dropped || tables.emptied, keys.added || tables.analyzed FROM (
				SELECT string_agg(format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname), '') AS dropped,
					string_agg(format('ALTER TABLE %s ADD CONSTRAINT %I %s;', conrelid::regclass, conname, pg_get_constraintdef(oid)), '') AS added
				FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY($1::text[]::regclass[])
			) keys, (
				SELECT string_agg(format('ALTER TABLE %I DISABLE TRIGGER USER; DELETE FROM %1$I;', name), '') AS emptied,
					string_agg(format('ALTER TABLE %I ENABLE TRIGGER USER; ANALYZE %1$I;', name), '') AS analyzed
				FROM unnest($2::text[]) name
			) tables`, schema.Tables, pq.StringArray(keptTables(schema))).Scan(&before, &after); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, before); err != nil {
			return err
		}
		l := &loader{ctx: ctx, tx: tx, own: schema.Tables}
		if _, err := a.readRows(l.add); err != nil {
			return err
		} else if err := l.flush(); err != nil {
			return err
		}
		foreign = l.foreign
		if _, err := tx.ExecContext(ctx, `SELECT setval(quote_ident(key), value::bigint) FROM json_each_text(nullif($1::text, 'null')::json) WHERE key = ANY($2)`,
			postgres.AsJSON(a.Sequences), schema.Sequences); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, after+`CREATE TABLE `+unfinishedTable+` AS SELECT `+pq.QuoteLiteral(a.CreatedAt.Format(time.RFC3339Nano))+`::text AS backup`)
		return err
	})
	return foreign, err
}

// loader inserts the rows of our own tables, in batches.
type loader struct {
	ctx          context.Context
	tx           *sqlx.Tx
	own, foreign []string
	table        string
	rows         pq.StringArray
	size         int
}

func (l *loader) add(table, row string) error {
	if !slices.Contains(l.own, table) {
		l.foreign = slices.Compact(append(l.foreign, table))
		return nil
	}
	if table != l.table || l.size > batchBytes {
		if err := l.flush(); err != nil {
			return err
		}
	}
	l.table, l.rows, l.size = table, append(l.rows, row), l.size+len(row)
	return nil
}

func (l *loader) flush() error {
	if len(l.rows) == 0 {
		return nil
	}
	name := pq.QuoteIdentifier(l.table)
	_, err := l.tx.ExecContext(l.ctx, `
		INSERT INTO `+name+` OVERRIDING SYSTEM VALUE SELECT (whole_row).* FROM (SELECT unnest($1::text[])::`+name+` AS whole_row OFFSET 0) given`, l.rows)
	l.rows, l.size = nil, 0
	return err
}
