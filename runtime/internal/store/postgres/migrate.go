package postgres

import (
	"context"
	"fmt"

	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"

	"github.com/bulkhead-host/bulkhead/migrations"
)

// Migrate applies the migrations that the database lacks, under a lock in case replicas
// start together. It refuses a database that needs a newer binary, or is another application's.
func (db *DB) Migrate(ctx context.Context) error { return db.MigrateTo(ctx, NewestMigration()) }

// MigrateTo is Migrate that stops at a version.
func (db *DB) MigrateTo(ctx context.Context, version int64) error {
	if err := db.migrate(ctx, version); err != nil {
		return fmt.Errorf("migrating the database: %w", err)
	}
	return nil
}

// NewestMigration is the schema version of this binary.
func NewestMigration() int64 {
	// Neither call can fail: the files are embedded, listed in order, and goose requires numbered names.
	files, _ := migrations.Files.ReadDir(".")
	version, _ := goose.NumericComponent(files[len(files)-1].Name())
	return version
}

func (db *DB) migrate(ctx context.Context, version int64) error {
	// A migration may take long, and so may the wait for another replica's migration.
	session := db.sessionWithoutTimeouts()
	defer session.Close()

	// The lock lasts as long as the session. goose's own lock would cover neither the
	// creation of its version table nor the compatibility check.
	if _, err := session.ExecContext(ctx, `SELECT pg_advisory_lock(`+migrationLockSQL+`)`); err != nil {
		return err
	}
	if err := RequireOwn(ctx, session); err != nil {
		return err
	}
	// Another application that shares the schema may have recorded higher versions than ours.
	provider, err := goose.NewProvider(goose.DialectPostgres, session.DB, migrations.Files, goose.WithDisableGlobalRegistry(true), goose.WithAllowOutofOrder(true))
	if err != nil {
		return err
	}
	if err := checkCompatible(ctx, session, NewestMigration()); err != nil {
		return err
	}
	if _, err := provider.UpTo(ctx, version); err != nil {
		return err
	}
	return markOwn(ctx, session, version)
}

const migrationLockSQL = `hashtext('bulkhead migrations')`

// LockMigrations keeps hosts from starting, and the schema from changing, until tx ends.
func LockMigrations(ctx context.Context, tx *sqlx.Tx) error {
	_, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(`+migrationLockSQL+`)`)
	return err
}

func checkCompatible(ctx context.Context, session *sqlx.DB, newestKnown int64) error {
	var migrated bool
	err := session.GetContext(ctx, &migrated, `SELECT to_regclass('schema_compatibility') IS NOT NULL`)
	if err != nil || !migrated {
		return err
	}
	var oldest int64
	if err := session.GetContext(ctx, &oldest, `SELECT oldest_binary FROM schema_compatibility`); err != nil {
		return err
	}
	if newestKnown < oldest {
		return fmt.Errorf("a newer Bulkhead has upgraded it: it needs schema version %d and this binary knows %d; "+
			"run the newer version, or restore a backup from before the upgrade", oldest, newestKnown)
	}
	return nil
}
