package maintenance

import (
	"compress/gzip"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// transientTables are left out of backups. They hold running processes, sign-ins and one-time codes, or are filled by migrations.
var transientTables = pq.StringArray{
	"replicas", "leases", "claims", "subscribers", "operator_sessions", "password_attempts", "setup_links", "link_codes", "authorizations",
	"goose_db_version", "schema_compatibility",
}

var leftOut = []string{"workspace folders", "files in the plugin folder that no discovery has installed", "sign-ins and one-time codes", "flags and environment variables"}

// Backup writes a consistent snapshot of the database, while hosts keep serving. It includes masterKey unless that is empty.
func Backup(ctx context.Context, db *postgres.DB, to io.Writer, masterKey string) (Header, error) {
	header := Header{Format: archiveFormat, CreatedAt: time.Now().UTC(), LeftOut: leftOut, MasterKey: masterKey, Sequences: map[string]int64{},
		Note: "Restoring this needs the master key, which is not in it. Keep a copy of the key somewhere else."}
	if masterKey != "" {
		header.Note = "This holds the master key, so whoever has it can read every secret."
	}
	err := db.TxWithoutTimeouts(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}, func(tx *sqlx.Tx) error {
		tables, err := fillHeader(ctx, tx, &header)
		if err != nil {
			return err
		}
		compressed, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // The level is valid.
		lines := json.NewEncoder(compressed)
		err = lines.Encode(header)
		var rows int64
		for _, table := range tables {
			if err == nil {
				err = writeTable(ctx, tx, lines, table, &rows)
			}
		}
		if err != nil {
			return err
		}
		return errors.Join(lines.Encode(line{End: &rows}), compressed.Close())
	})
	return header, err
}

// fillHeader reads the schema version, key fingerprint and sequences, and returns the tables to back up.
func fillHeader(ctx context.Context, tx *sqlx.Tx, header *Header) (tables []string, err error) {
	if err := tx.QueryRowContext(ctx, `SELECT (SELECT max(version_id) FROM goose_db_version), fingerprint FROM master_key`).Scan(&header.Schema, &header.KeyFingerprint); err != nil {
		return nil, errors.Join(errors.New("this database does not look like one that Bulkhead has run on"), err)
	}
	var sequences []struct {
		Name  string
		Value int64
	}
	if err := tx.SelectContext(ctx, &sequences, `
		SELECT sequencename AS name, last_value AS value FROM pg_sequences
		WHERE schemaname = current_schema() AND last_value IS NOT NULL AND sequencename NOT LIKE 'goose%'`); err != nil {
		return nil, err
	}
	for _, s := range sequences {
		header.Sequences[s.Name] = s.Value
	}
	err = tx.SelectContext(ctx, &tables, `SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename <> ALL($1) ORDER BY 1`, transientTables)
	return tables, err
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

// archiveFormat is the version of the format, which is gzipped lines of JSON: a Header, then for each
// table a line with its name and a line for each row in PostgreSQL's text form, then an end line.
const archiveFormat = 1

// Header is an archive's first line.
type Header struct {
	Format    int       `json:"bulkhead_backup"`
	Note      string    `json:"note"`
	LeftOut   []string  `json:"left_out"`
	CreatedAt time.Time `json:"created_at"`
	// Schema is the last migration that had been applied.
	Schema int64 `json:"schema"`
	// KeyFingerprint identifies the master key. MasterKey is empty unless the operator asked to include it.
	KeyFingerprint []byte           `json:"key_fingerprint"`
	MasterKey      string           `json:"master_key,omitempty"`
	Sequences      map[string]int64 `json:"sequences"`
}

// line is any line after the header. One of its fields is set.
type line struct {
	Table string `json:"table,omitempty"`
	Row   string `json:"row,omitempty"`
	// End is the number of rows in the archive.
	End *int64 `json:"end,omitempty"`
}

var errDamaged = errors.New("the archive is cut short or damaged, or is not a Bulkhead backup")

// readArchive calls row for each row, and succeeds only if the whole archive is intact.
func readArchive(archive io.Reader, row func(table, text string) error) (header Header, err error) {
	plain, err := gzip.NewReader(archive)
	if err != nil {
		return header, errDamaged
	}
	lines := json.NewDecoder(plain)
	if lines.Decode(&header) != nil || header.Format == 0 {
		return header, errDamaged
	} else if header.Format > archiveFormat {
		return header, fmt.Errorf("the archive has format %d; restore it with the newer Bulkhead that made it", header.Format)
	}
	for table, rows := "", int64(0); ; {
		var l line
		switch err := lines.Decode(&l); {
		case err != nil:
			return header, errDamaged
		case l.Table != "":
			table = l.Table
		case l.End == nil:
			if err := row(table, l.Row); err != nil {
				return header, err
			}
			rows++
		// gzip verifies its checksum only when it is read to the end.
		case *l.End != rows || lines.Decode(&l) != io.EOF: //nolint:errorlint // Only a clean io.EOF will do.
			return header, errDamaged
		default:
			return header, nil
		}
	}
}
