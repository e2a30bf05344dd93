package maintenance

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
)

// transientTables are left out of backups. They hold running processes and one-time codes, describe
// this installation, or are filled by migrations.
var transientTables = []string{
	"replicas", "leases", "send_failures", "claims", "subscribers", "events", "password_attempts", "setup_links", "link_codes", "authorizations",
	"restore_hold", "workspace_root", "schema_compatibility", "last_sweep", "restarts", "configuration_requests",
	"connection_traces", "trace_lines", "crashed_inputs", "partial_answers",
}

func keptTables(schema postgres.Schema) []string {
	return slices.DeleteFunc(slices.Clone(schema.Tables), func(table string) bool { return slices.Contains(transientTables, table) })
}

// Backup writes a consistent snapshot of the database and then the folders, sealed under the key, while hosts keep serving.
// With enclose, the archive carries the key. It returns sentences on the files that it could not copy whole.
func Backup(ctx context.Context, db *postgres.DB, to io.Writer, key *vault.Vault, enclose bool, folders Folders) (notes []string, err error) {
	sealed, err := key.SealStream(to, enclose)
	if err != nil {
		return nil, err
	}
	compressed, _ := gzip.NewWriterLevel(sealed, gzip.BestSpeed) // The level is valid.
	var workdirs []workdir
	if err := db.TxWithoutTimeouts(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}, func(tx *sqlx.Tx) error {
		header := Header{Format: archiveFormat, CreatedAt: time.Now().UTC(), WorkspaceRoot: folders.Workspaces}
		if err := writeRows(ctx, tx, json.NewEncoder(compressed), header, key); err != nil {
			return err
		}
		return tx.SelectContext(ctx, &workdirs, `SELECT id, workdir FROM chats WHERE workdir <> '' ORDER BY id`)
	}); err != nil {
		return nil, err
	}
	p := &packer{ctx: ctx, to: tar.NewWriter(compressed)}
	if err := p.packFolders(folders, workdirs); err != nil {
		return nil, err
	}
	return p.notes(), errors.Join(p.to.Close(), compressed.Close(), sealed.Close())
}

func writeRows(ctx context.Context, tx *sqlx.Tx, lines *json.Encoder, header Header, key *vault.Vault) error {
	schema, err := postgres.ReadSchema(ctx, tx)
	if err != nil {
		return err
	}
	var sequences postgres.JSON[map[string]int64]
	if err := tx.QueryRowContext(ctx, `
		SELECT fingerprint, EXISTS `+lease.LiveReplicasSQL+`, (
			SELECT json_object_agg(sequencename, last_value) FROM pg_sequences
			WHERE schemaname = current_schema() AND sequencename = ANY($1) AND last_value IS NOT NULL)
		FROM master_key`, schema.Sequences).Scan(&header.KeyFingerprint, &header.Serving, &sequences); err != nil {
		return err
	} else if vault.IDOf(header.KeyFingerprint) != key.ID() {
		return errors.New("the master key was changed meanwhile; take the backup again")
	}
	// A held host is a copy, whose original may be running.
	held, err := Held(ctx, tx)
	if err != nil {
		return err
	}
	header.Schema, header.Sequences, header.Stopped = schema.Version, sequences.V, !header.Serving && !held
	if err := lines.Encode(header); err != nil {
		return err
	}
	var rows int64
	for _, table := range keptTables(schema) {
		if err := writeTable(ctx, tx, lines, table, &rows); err != nil {
			return err
		}
	}
	return lines.Encode(line{End: &rows})
}

func writeTable(ctx context.Context, tx *sqlx.Tx, lines *json.Encoder, table string, count *int64) error {
	if err := lines.Encode(line{Table: table}); err != nil {
		return err
	}
	rows, err := tx.QueryContext(ctx, `SELECT whole_row::text FROM `+pq.QuoteIdentifier(table)+` whole_row`)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var l line
		if err := rows.Scan(&l.Row); err != nil {
			return err
		}
		if err := lines.Encode(l); err != nil {
			return err
		}
		*count++
	}
	return rows.Err()
}
