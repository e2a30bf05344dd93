package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jmoiron/sqlx"
)

// sessionWithoutTimeouts returns a separate connection for work that is expected to take long. The caller closes it.
func (db *DB) sessionWithoutTimeouts() *sqlx.DB {
	config := db.config.Clone()
	for _, limit := range []string{"statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"} {
		config.Runtime[limit] = "0"
	}
	config.Runtime["idle_session_timeout"] = "60s"
	return newPool(connector{config: config}, 1)
}

// TxWithoutTimeouts is Tx for a maintenance command, which an operator can interrupt.
func (db *DB) TxWithoutTimeouts(ctx context.Context, options *sql.TxOptions, fn func(*sqlx.Tx) error) error {
	session := db.sessionWithoutTimeouts()
	defer session.Close()
	return transact(ctx, session, options, fn)
}

// WithExclusiveLock runs fn, or fails at once if another process is running the operation of this name.
func (db *DB) WithExclusiveLock(ctx context.Context, what string, fn func() error) error {
	return db.TxWithoutTimeouts(ctx, nil, func(tx *sqlx.Tx) error {
		var locked bool
		if err := tx.GetContext(ctx, &locked, `SELECT pg_try_advisory_xact_lock(hashtextextended($1, 1))`, what); err != nil {
			return err
		} else if !locked {
			return fmt.Errorf("another %s is running on this database", what)
		}
		return fn()
	})
}

// RequireCurrent fails unless the database has exactly this binary's schema version.
func (db *DB) RequireCurrent(ctx context.Context) error {
	schema, err := ReadSchema(ctx, db)
	if err == nil && schema.Version < NewestMigration() {
		return errors.New("no host of this version has run on this database yet; start one once with `bulkhead serve`, stop it, and then repeat the command")
	} else if err == nil && schema.Version > NewestMigration() {
		return fmt.Errorf("the database has schema version %d, and this binary %d; use the newer Bulkhead that upgraded it", schema.Version, NewestMigration())
	}
	return err
}

// RequireDurable fails if the server is read-only, or is configured so that it may lose committed writes.
func (db *DB) RequireDurable(ctx context.Context) error {
	var unsafe string
	err := db.GetContext(ctx, &unsafe, `
		SELECT coalesce(string_agg(name || ' is ' || setting, ' and '), '') FROM pg_settings
		WHERE (name, setting) IN (('fsync', 'off'), ('synchronous_commit', 'off'), ('transaction_read_only', 'on'))`)
	if err == nil && unsafe != "" {
		return fmt.Errorf("%s, so acknowledged messages would not be safely stored; use a primary server, with those settings at their defaults", unsafe)
	}
	return err
}
