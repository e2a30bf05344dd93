package catalog

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// Grant returns a connection as it is saved now, and what it may do under a manifest.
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
		return nil, nil, fmt.Errorf("the connection no longer uses %s", m.ID)
	}
	config, err := grant.DecodeObject(connection.Config)
	if err != nil {
		return nil, nil, err
	}
	stored, err := c.readSecrets(ctx, tx, connection.Key, nil)
	if err != nil {
		return nil, nil, err
	}
	merged, err := merge(m, config, stored, nil)
	if err != nil {
		return nil, nil, err
	}
	// A new version may need a new generated secret. Of two replicas that make one, the second fails here and tries again.
	for _, name := range m.Generated {
		if merged[name].value != stored[name].value {
			if err := c.writeSecret(ctx, tx, connection, name, merged[name]); err != nil {
				return nil, nil, err
			}
		}
	}
	if granted, err = grant.New(m, grant.Settings{Config: config, Secrets: merged.values()}, hookURL); err != nil {
		return nil, nil, err
	}
	return connection, granted, tx.Commit()
}

// Reviewer returns what a registry asks before it changes a connector. It needs no Catalog, which is made from that registry.
func Reviewer(v *vault.Vault) registry.Reviewer { return (&Catalog{vault: v}).review }

func (c *Catalog) review(ctx context.Context, tx *sqlx.Tx, m *abi.Manifest) ([]registry.Use, error) {
	// Every save begins by writing this row, and reads its connector after that.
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
		if err := c.fits(ctx, tx, &connection, m); fault.Code(err) != "" {
			uses[i].Code, uses[i].Cause = fault.Code(err), err.Error()
		} else if err != nil {
			return nil, err
		}
	}
	return uses, nil
}

// fits returns the fault that saving the connection unchanged would get under a manifest.
func (c *Catalog) fits(ctx context.Context, tx *sqlx.Tx, connection *Connection, m *abi.Manifest) error {
	config, err := grant.DecodeObject(connection.Config)
	if err != nil {
		return err
	}
	stored, err := c.readSecrets(ctx, tx, connection.Key, nil)
	if err != nil {
		return err
	}
	merged, err := merge(m, config, stored, nil)
	if err != nil {
		return err
	}
	return grant.Check(m, grant.Settings{Config: config, Secrets: merged.values()}, connection.Enabled)
}
