package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/jmoiron/sqlx"
)

// patient returns a session of its own for work that may rightly take long. The caller closes it.
func (db *DB) patient() *sqlx.DB {
	config := db.config.Clone()
	for _, limit := range []string{"statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"} {
		config.Runtime[limit] = "0"
	}
	config.Runtime["idle_session_timeout"] = "60s"
	return newPool(connector{config: config}, 1)
}

// TxWithoutTimeouts is Tx with no timeouts, for a command that an operator watches.
func (db *DB) TxWithoutTimeouts(ctx context.Context, options *sql.TxOptions, fn func(*sqlx.Tx) error) error {
	session := db.patient()
	defer session.Close()
	return transact(ctx, session, options, fn)
}

// WithExclusiveLock runs fn unless another process is doing the same.
func (db *DB) WithExclusiveLock(ctx context.Context, what string, fn func() error) error {
	return db.TxWithoutTimeouts(ctx, nil, func(tx *sqlx.Tx) error {
		var alone bool
		if err := tx.GetContext(ctx, &alone, `SELECT pg_try_advisory_xact_lock(hashtextextended($1, 1))`, what); err != nil {
			return err
		} else if !alone {
			return fmt.Errorf("another %s is running on this database", what)
		}
		return fn()
	})
}

// RequireCurrent refuses a database whose tables are not exactly those that this binary knows.
func (db *DB) RequireCurrent(ctx context.Context) error {
	var version int64
	err := db.GetContext(ctx, &version, `SELECT max(version_id) FROM goose_db_version`)
	if err == nil && version != NewestMigration() {
		return fmt.Errorf("the database has schema version %d, and this binary %d; use the binary that last served it", version, NewestMigration())
	}
	return err
}

// RequireDurable refuses a server that takes no writes, or may lose those that it has confirmed.
func (db *DB) RequireDurable(ctx context.Context) error {
	var wrong string
	err := db.GetContext(ctx, &wrong, `
		SELECT coalesce(string_agg(name || ' is ' || setting, ' and '), '') FROM pg_settings
		WHERE (name, setting) IN (('fsync', 'off'), ('synchronous_commit', 'off'), ('transaction_read_only', 'on'))`)
	if err == nil && wrong != "" {
		return fmt.Errorf("%s, so acknowledged messages would not be safely stored; use a primary server, with those settings at their defaults", wrong)
	}
	return err
}

// RequireCluster refuses a data directory that has no private cluster.
func RequireCluster(dir string) error {
	_, err := os.Stat(filepath.Join(dir, "postgres", "data", "PG_VERSION"))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s holds no database", dir)
	}
	return err
}

// ClusterURL is the address of a data directory's private cluster, while that runs.
func ClusterURL(dir string) string {
	return (&Cluster{socketDir: socketDirFor(filepath.Join(dir, "postgres"))}).URL()
}
