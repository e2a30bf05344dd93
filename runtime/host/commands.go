package host

import (
	"context"
	"errors"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// withDatabase calls work with a host's database, whether or not a host is running on it. Only a restore sets create.
func withDatabase(ctx context.Context, config *Config, create bool, work func(*postgres.DB) error) error {
	if err := config.completeStorage(); err != nil {
		return err
	}
	url := config.DatabaseURL
	if url == "" {
		if err := postgres.RequireCluster(config.DataDir); err != nil && !create {
			return err
		}
		release, err := postgres.LockDir(config.DataDir)
		if url = postgres.ClusterURL(config.DataDir); err == nil {
			defer release()
			cluster, err := postgres.StartCluster(ctx, postgres.ClusterConfig{Dir: config.DataDir})
			if err != nil {
				return err
			}
			defer cluster.Stop()
		} else if !errors.Is(err, postgres.ErrDirInUse) {
			return err
		}
	}
	db, err := postgres.Open(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close()
	if err = postgres.RequireOwn(ctx, db); err == nil && !create {
		err = maintenance.RequireRestored(ctx, db)
	}
	if err != nil {
		return err
	}
	return work(db)
}

// currentKey returns the vault of a database that a host has run on.
func currentKey(ctx context.Context, db *postgres.DB, config Config) (*vault.Vault, error) {
	if schema, err := postgres.ReadSchema(ctx, db); err != nil {
		return nil, err
	} else if !schema.Used {
		return nil, errors.New("no host has run on this database yet; start one with `bulkhead serve`")
	}
	return vault.Open(ctx, db, config.DataDir, config.MasterKey)
}

// WithOperators gives a command the operators of a host's database.
func WithOperators(ctx context.Context, config Config, work func(*operator.Store) error) error {
	return withDatabase(ctx, &config, false, func(db *postgres.DB) error {
		schema, err := postgres.ReadSchema(ctx, db)
		if err != nil {
			return err
		} else if schema.Version < postgres.NewestMigration() {
			return errors.New("no host of this version has run on this database yet; start one with `bulkhead serve`, and then repeat the command")
		}
		return work(operator.NewStore(db, "", session.UnlinkOperator))
	})
}
