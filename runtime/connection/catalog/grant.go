package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"maps"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// Grant returns a saved connection, and the grant that says what it may do under a manifest.
func (c *Catalog) Grant(ctx context.Context, id string, m *abi.Manifest, hookURL string) (connection *Connection, granted *grant.Grant, err error) {
	tx, err := c.db.BeginTxx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return nil, nil, err
	}
	defer tx.Rollback() //nolint:errcheck // After a commit there is nothing to roll back.
	if connection, err = Get(ctx, tx, id); err != nil {
		return nil, nil, err
	}
	if connection.Plugin != m.ID {
		return nil, nil, fmt.Errorf("the connection was changed to a connector other than %s", m.ID)
	}
	settings, generated, err := c.settingsUnder(ctx, tx, connection, m)
	if err != nil {
		return nil, nil, err
	}
	// A new version may need a new generated secret. If two replicas generate one, the second fails here and retries.
	for name, s := range generated {
		if err := c.writeSecret(ctx, tx, connection, name, s); err != nil {
			return nil, nil, err
		}
	}
	if granted, err = grant.New(m, settings, hookURL); err != nil {
		return nil, nil, err
	}
	if err := tx.Commit(); err != nil {
		return nil, nil, err
	}
	// A replica of an earlier version may have saved the connection, or the manifest may be a new one.
	return connection, granted, c.upgrade(ctx, connection, m)
}

// settingsUnder returns a saved connection's settings under a manifest, and the secrets that had to be generated for it.
func (c *Catalog) settingsUnder(ctx context.Context, tx *sqlx.Tx, connection *Connection, m *abi.Manifest) (grant.Settings, secrets, error) {
	config, err := grant.DecodeObject(connection.Config)
	if err != nil {
		return grant.Settings{}, nil, err
	}
	stored, err := c.readSecrets(ctx, tx, connection.Key)
	if err != nil {
		return grant.Settings{}, nil, err
	}
	// Only a save replaces a generated secret that is unreadable, so that the damage does not go unnoticed.
	for _, name := range m.Generated {
		if err := stored[name].unreadable; err != nil {
			return grant.Settings{}, nil, err
		}
	}
	if config, err = unsealSettings(m, config, config, stored); err != nil {
		return grant.Settings{}, nil, err
	}
	merged, err := mergeSecrets(m, config, stored, nil)
	generated := maps.Clone(merged)
	maps.DeleteFunc(generated, func(name string, s secret) bool { return s.value == stored[name].value })
	return grant.Settings{Config: config, Secrets: merged.values()}, generated, err
}

// Reviewer returns the check that the registry runs before it changes a connector.
// It takes a vault and not a Catalog, because the registry is constructed first.
func Reviewer(v *vault.Vault) registry.Reviewer { return (&Catalog{vault: v}).review }

// review finds the fault, if any, that saving each of a connector's connections unchanged would get under a manifest.
func (c *Catalog) review(ctx context.Context, tx *sqlx.Tx, m *abi.Manifest) ([]registry.Use, error) {
	// Block saves until tx ends. Every save locks this row before it reads its connector.
	if _, err := tx.ExecContext(ctx, `SELECT FROM catalog FOR SHARE`); err != nil {
		return nil, err
	}
	var saved []Connection
	if err := tx.SelectContext(ctx, &saved, selectConnections+`WHERE plugin = $1 ORDER BY id`, m.ID); err != nil {
		return nil, err
	}
	uses := make([]registry.Use, len(saved))
	for i, connection := range saved {
		uses[i].Connection = connection.ID
		settings, _, err := c.settingsUnder(ctx, tx, &connection, m)
		if err == nil {
			err = grant.Check(m, settings, connection.Enabled)
		}
		// A damaged secret fails under any version, and must not keep the other connections from this one.
		if fault.Code(err) == codeUnreadable {
			continue
		} else if fault.Code(err) != "" {
			uses[i].Code, uses[i].Cause = fault.Code(err), err.Error()
		} else if err != nil {
			return nil, err
		}
	}
	return uses, nil
}
