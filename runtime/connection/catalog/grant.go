package catalog

import (
	"context"
	"database/sql"
	"errors"
	"maps"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// ErrSavedAgain is what Grant returns for a fingerprint that is out of date.
var ErrSavedAgain = errors.New("the connection was saved again")

// Grant returns a saved connection, and the grant that says what it may do under a manifest.
func (c *Catalog) Grant(ctx context.Context, wanted Fingerprint, m *abi.Manifest, hookURL string) (connection *Connection, granted *grant.Grant, err error) {
	tx, err := c.db.BeginTxx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return nil, nil, err
	}
	defer tx.Rollback() //nolint:errcheck // After a commit there is nothing to roll back.
	if connection, err = Get(ctx, tx, wanted.ID); err != nil {
		return nil, nil, err
	}
	// After a release the manifest may be another version's, and must not rewrite these settings.
	if connection.Fingerprint != wanted {
		return nil, nil, ErrSavedAgain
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
	saved, err := c.valuesOf(ctx, tx, connection)
	if err != nil {
		return grant.Settings{}, nil, err
	}
	return saved.under(m)
}

func (c *Catalog) valuesOf(ctx context.Context, q sqlx.QueryerContext, connection *Connection) (v values, err error) {
	if v.config, err = grant.DecodeObject(connection.Config); err == nil {
		v.secrets, err = c.readSecrets(ctx, q, connection.Key)
	}
	return v, err
}

func (v values) under(m *abi.Manifest) (_ grant.Settings, generated secrets, _ error) {
	// Only a save replaces a generated secret that is unreadable, so that the damage does not go unnoticed.
	for _, name := range m.Generated {
		if err := v.secrets[name].unreadable; err != nil {
			return grant.Settings{}, nil, err
		}
	}
	config, err := unsealSettings(m, v.config, v.config, v.secrets)
	if err != nil {
		return grant.Settings{}, nil, err
	}
	merged, err := mergeSecrets(m, config, v.secrets, nil)
	generated = maps.Clone(merged)
	maps.DeleteFunc(generated, func(name string, s secret) bool { return s.value == v.secrets[name].value })
	return grant.Settings{Config: config, Secrets: merged.values()}, generated, err
}

// rejectedBy returns the fault, if any, that saving a connection with these values would get under a manifest.
func (v values) rejectedBy(m *abi.Manifest, connection *Connection) (registry.Use, error) {
	settings, _, err := v.under(m)
	if err == nil {
		err = grant.Check(m, settings, connection.Enabled)
	}
	switch code := fault.Code(err); code {
	case "":
		return registry.Use{Connection: connection.ID}, err
	case codeUnreadable:
		// A damaged secret fails under any version, and must not keep the other connections from this one.
		return registry.Use{Connection: connection.ID}, nil
	default:
		return registry.Use{Connection: connection.ID, Code: code, Cause: err.Error()}, nil
	}
}

// Reviewer returns the check that the registry runs before it changes a connector.
// It takes a vault and not a Catalog, because the registry is constructed first.
func Reviewer(v *vault.Vault) registry.Reviewer { return (&Catalog{vault: v}).review }

// review checks each of a connector's connections against a manifest.
func (c *Catalog) review(ctx context.Context, tx *sqlx.Tx, m *abi.Manifest) ([]registry.Use, error) {
	// Block saves until tx ends. Every save locks this row before it reads its connector.
	if _, err := tx.ExecContext(ctx, `SELECT FROM catalog FOR SHARE`); err != nil {
		return nil, err
	}
	saved, err := Of(ctx, tx, m.ID)
	if err != nil {
		return nil, err
	}
	uses := make([]registry.Use, len(saved))
	for i, connection := range saved {
		stored, err := c.valuesOf(ctx, tx, connection)
		if err == nil {
			uses[i], err = stored.rejectedBy(m, connection)
		}
		if err != nil {
			return nil, err
		}
	}
	return uses, nil
}
