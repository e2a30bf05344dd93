package postgres

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"github.com/pressly/goose/v3"

	"github.com/bulkhead-host/bulkhead/migrations"
)

// MaxSchemaVersion is the highest number that a migration's file name can hold. A higher one
// in goose's table is a timestamp, from another application that shares the schema.
const MaxSchemaVersion = 9999

// ownComment marks our tables and sequences, so that a binary also knows those that a newer one has added.
const ownComment = "Bulkhead"

// inSchemaSQL selects the tables and sequences of the schema that the host uses.
const inSchemaSQL = `pg_class WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema()) AND relkind IN ('r', 'S')`

var createStatement = regexp.MustCompile(`(?im)^\s*CREATE (?:UNLOGGED )?(?:TABLE|SEQUENCE) (\w+)`)

// declared returns the tables and sequences that the migrations up to a version create.
func declared(version int64) pq.StringArray {
	names := pq.StringArray{}
	files, _ := migrations.Files.ReadDir(".") // The files are embedded, and goose requires numbered names.
	for _, file := range files {
		if number, _ := goose.NumericComponent(file.Name()); number <= version {
			text, _ := migrations.Files.ReadFile(file.Name())
			for _, match := range createStatement.FindAllSubmatch(text, -1) {
				names = append(names, string(match[1]))
			}
		}
	}
	return names
}

// ownTables holds the tables and sequences that this binary's migrations create.
var ownTables = sync.OnceValue(func() pq.StringArray { return declared(MaxSchemaVersion) })

// Schema is Bulkhead's part of a database.
type Schema struct {
	// Version is the last migration that was applied, or 0.
	Version int64
	// Tables and Sequences are sorted, and leave out goose's own.
	Tables, Sequences pq.StringArray
	// Used says that a host has started on it, or a backup was restored into it.
	Used bool
}

// ReadSchema finds Bulkhead's tables and sequences, whatever else the database holds.
func ReadSchema(ctx context.Context, q sqlx.QueryerContext) (s Schema, err error) {
	var migrated bool
	if err := sqlx.GetContext(ctx, q, &migrated, `
		SELECT count(*) = 3 FROM `+inSchemaSQL+` AND relname IN ('schema_compatibility', 'master_key', 'goose_db_version')`); err != nil || !migrated {
		return s, err
	}
	if err := q.QueryRowxContext(ctx, `
		SELECT max(version_id), EXISTS (SELECT FROM master_key) FROM goose_db_version WHERE version_id <= $1`, MaxSchemaVersion).Scan(&s.Version, &s.Used); err != nil {
		return s, err
	}
	err = q.QueryRowxContext(ctx, `
		WITH own AS (SELECT oid, relname, relkind FROM `+inSchemaSQL+` AND (relname = ANY($1) OR obj_description(oid, 'pg_class') = $2))
		SELECT ARRAY(SELECT relname FROM own WHERE relkind = 'r' ORDER BY 1), ARRAY(
			SELECT relname FROM pg_class WHERE relkind = 'S' AND oid IN (
				SELECT oid FROM own UNION SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refobjid IN (SELECT oid FROM own)
			) ORDER BY 1)`, declared(s.Version), ownComment).Scan(&s.Tables, &s.Sequences)
	return s, err
}

// markOwn comments each of our tables and sequences that has no comment.
func markOwn(ctx context.Context, session *sqlx.DB, version int64) error {
	var statements string
	err := session.GetContext(ctx, &statements, `
		SELECT coalesce(string_agg(format('COMMENT ON %s %I IS %L;', CASE relkind WHEN 'r' THEN 'TABLE' ELSE 'SEQUENCE' END, relname, $2::text), ''), '')
		FROM `+inSchemaSQL+` AND relname = ANY($1) AND obj_description(oid, 'pg_class') IS NULL AND pg_has_role(relowner, 'USAGE')`, declared(version), ownComment)
	if err == nil && statements != "" {
		_, err = session.ExecContext(ctx, statements)
	}
	return err
}

// RequireOwn refuses a database that no host has used yet, if it belongs to another application.
//
// Tables in other schemas count too, unless the search path leaves them out on purpose. An extension's tables do not.
func RequireOwn(ctx context.Context, q sqlx.QueryerContext) error {
	own, err := ReadSchema(ctx, q)
	if err != nil || own.Used {
		return err
	}
	var foreign pq.StringArray
	var hasSchema, hasGoose bool
	if err := q.QueryRowxContext(ctx, `
		SELECT current_schema() IS NOT NULL, to_regclass('goose_db_version') IS NOT NULL, ARRAY(
			SELECT nspname || '.' || relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
			WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND nspname !~ '^(pg_|information_schema$)'
				AND (current_schema() = 'public' OR nspname = ANY(current_schemas(false)))
				AND NOT (nspname = current_schema() AND relname = ANY($1))
				AND NOT EXISTS (
					SELECT FROM pg_depend WHERE deptype = 'e' AND (classid, objid) IN (('pg_class'::regclass, c.oid), ('pg_namespace'::regclass, n.oid)))
			ORDER BY 1)`, append(own.Tables, "goose_db_version")).Scan(&hasSchema, &hasGoose, &foreign); err != nil {
		return err
	} else if !hasSchema {
		return errors.New("no schema in the database's search_path exists, or this role may not use it; create it, as with `CREATE SCHEMA bulkhead`")
	}
	if hasGoose && own.Version == 0 && len(foreign) == 0 {
		// A first start that was interrupted leaves goose's table with only the version 0.
		if err := sqlx.GetContext(ctx, q, &foreign, `SELECT ARRAY(SELECT 'goose_db_version' FROM goose_db_version WHERE version_id > 0 LIMIT 1)`); err != nil {
			return err
		}
	}
	if len(foreign) == 0 {
		return nil
	}
	return fmt.Errorf("this database holds another application's tables, such as %s, and nothing was written to it; give Bulkhead a database of its own "+
		"(`CREATE DATABASE bulkhead`, and name it in DATABASE_URL), or a schema of its own (`CREATE SCHEMA bulkhead`, and add search_path=bulkhead to the URL's query)",
		strings.Join(foreign[:min(len(foreign), 3)], ", "))
}
