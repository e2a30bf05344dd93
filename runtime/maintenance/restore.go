package maintenance

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

const batchBytes = 4 << 20

// closeOpenWorkSQL ends the work that was open in the backup. It may have been done since, and must not be done twice.
const closeOpenWorkSQL = `
	UPDATE outbox SET status = 'unknown', reason = 'outcome unknown: this was still queued when the backup was taken', due_at = NULL, parts = NULL
	WHERE status = 'queued';
	UPDATE invocations SET state = CASE WHEN writes THEN 'reconciliation_required' ELSE 'failed' END, reason = 'restored', sealed = NULL
	WHERE state IN ('running', 'awaiting_approval');
	UPDATE approvals SET status = 'expired' WHERE status IN ('pending', 'approved') AND NOT used;
	UPDATE agent_sessions SET revoked = true;
	UPDATE runs SET status = 'interrupted', error = 'it was open when the backup was taken', ended_at = now() WHERE status IN ('queued', 'running') AND due_at <= now();
	UPDATE agent_cursor SET after = greatest(after, (SELECT max(id) FROM inbox)), restored_at = now();
	-- A reader's cursor may be past the backup's last message, and must not skip the next ones.
	SELECT setval('message_ids', last_value + 1000000000) FROM message_ids`

// Verify reads a whole archive, and returns its header if it is intact and this binary can restore it.
func Verify(archive io.Reader) (Header, error) {
	header, err := readArchive(archive, func(string, string) error { return nil })
	if newest := postgres.NewestMigration(); err == nil && header.Schema > newest {
		err = fmt.Errorf("the archive has schema version %d, and this binary knows %d; restore it with a newer Bulkhead", header.Schema, newest)
	}
	return header, err
}

// RequireEmpty refuses a database that is in use. It accepts one that a failed restore left with empty tables.
func RequireEmpty(ctx context.Context, db *postgres.DB) error {
	var hasTables, hasSchema, used bool
	err := db.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema()), to_regclass('master_key') IS NOT NULL`).Scan(&hasTables, &hasSchema)
	if err == nil && hasSchema {
		err = db.GetContext(ctx, &used, `SELECT EXISTS (SELECT FROM master_key)`)
	}
	if err == nil && (used || hasTables && !hasSchema) {
		return errors.New("the database is not empty; restore into a new data directory, or a new database")
	}
	return err
}

// Restore loads a verified archive into an empty database, all of it or none, and migrates it.
func Restore(ctx context.Context, db *postgres.DB, header Header, archive io.Reader) error {
	if err := db.MigrateTo(ctx, header.Schema); err != nil {
		return err
	}
	if err := db.TxWithoutTimeouts(ctx, nil, func(tx *sqlx.Tx) error {
		// Tables are loaded in order of name, so drop the foreign keys and add them again afterwards.
		var dropKeys, addKeys, deleteRows string
		if err := tx.QueryRowContext(ctx, `
			SELECT string_agg(format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname), ''),
				string_agg(format('ALTER TABLE %s ADD CONSTRAINT %I %s;', conrelid::regclass, conname, pg_get_constraintdef(oid)), ''),
				(SELECT string_agg(format('DELETE FROM %I;', tablename), '') FROM pg_tables WHERE schemaname = current_schema() AND tablename <> ALL($1))
			FROM pg_constraint WHERE contype = 'f' AND connamespace = current_schema()::regnamespace`, transientTables).Scan(&dropKeys, &addKeys, &deleteRows); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, dropKeys+deleteRows); err != nil {
			return err
		}
		l := &loader{ctx: ctx, tx: tx}
		if _, err := readArchive(archive, l.add); err != nil {
			return err
		}
		if err := l.flush(); err != nil {
			return err
		}
		for name, value := range header.Sequences {
			if _, err := tx.ExecContext(ctx, `SELECT setval($1::regclass, $2)`, pq.QuoteIdentifier(name), value); err != nil {
				return err
			}
		}
		if _, err := tx.ExecContext(ctx, addKeys+closeOpenWorkSQL+"; ANALYZE"); err != nil {
			return err
		}
		return audit.Record(ctx, tx, access.Host, "host.restore", "", audit.Detail{"backup_taken_at": header.CreatedAt})
	}); err != nil {
		return fmt.Errorf("nothing was restored: %w", err)
	}
	return db.Migrate(ctx)
}

// loader inserts rows in batches.
type loader struct {
	ctx   context.Context
	tx    *sqlx.Tx
	table string
	rows  pq.StringArray
	size  int
}

func (l *loader) add(table, row string) error {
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
