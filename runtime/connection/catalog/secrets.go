package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// secret is a decrypted value, with the origins that it may be sent to.
type secret struct {
	value     string
	origins   []string
	generated bool
}

type secrets map[string]secret

func (s secrets) values() map[string]string {
	values := make(map[string]string, len(s))
	for name, secret := range s {
		values[name] = secret.value
	}
	return values
}

func (s secrets) equal(other secrets) bool { return maps.Equal(s.values(), other.values()) }

// binding is the context that a secret is encrypted with, so that it cannot be decrypted in another row or for other origins.
func binding(id, field string, origins []string) []string {
	return append([]string{"connection", id, field}, origins...)
}

type sealedSecret struct {
	Connection string         `db:"id"`
	Field      string         `db:"field"`
	Sealed     []byte         `db:"sealed"`
	Origins    pq.StringArray `db:"origins"`
	Generated  bool           `db:"generated"`
}

const selectSecrets = `SELECT id, field, sealed, origins, generated FROM connection_secrets JOIN connections ON key = connection_key`

func (c *Catalog) unseal(row sealedSecret) (string, error) {
	value, err := c.vault.Unseal(row.Sealed, binding(row.Connection, row.Field, row.Origins)...)
	if err != nil {
		return "", invalid("secrets."+row.Field, "%q: %v", row.Field, err)
	}
	return string(value), nil
}

// readSecrets decrypts a connection's secrets. One that cannot be decrypted is an error, unless it is being replaced.
// A sealed setting that cannot is left empty, and unsealSettings asks for it again.
func (c *Catalog) readSecrets(ctx context.Context, q sqlx.QueryerContext, key int64, replaced map[string]*string) (secrets, error) {
	var rows []sealedSecret
	if err := sqlx.SelectContext(ctx, q, &rows, selectSecrets+` WHERE key = $1`, key); err != nil {
		return nil, err
	}
	stored := secrets{}
	for _, row := range rows {
		value, err := c.unseal(row)
		if err != nil && replaced[row.Field] == nil && !strings.HasPrefix(row.Field, sealedSetting) {
			return nil, err
		}
		stored[row.Field] = secret{value: value, origins: row.Origins, generated: row.Generated}
	}
	return stored, nil
}

// mergeSecrets returns the secrets that a connection has after an edit, or under a new manifest.
// A stored secret is kept only if it is bound to every origin that it would then be sent to.
func mergeSecrets(m *abi.Manifest, config map[string]any, stored secrets, given map[string]*string) (secrets, error) {
	fields := manifest.SecretFields(m)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(fields, name) {
			return nil, grant.UnknownSecret(m, name)
		}
	}
	origins, err := grant.SecretOrigins(m, config)
	if err != nil {
		return nil, err
	}
	merged := secrets{}
	for _, name := range fields {
		kept, has := stored[name]
		switch value := given[name]; {
		case value != nil && *value == "": // cleared
		case value != nil && trim(*value) == "":
			return nil, invalid("secrets."+name, `%q holds only white space; enter it, or send "" to clear it`, name)
		case value != nil:
			merged[name] = secret{value: trim(*value), origins: origins[name]}
		case has && kept.unboundOrigin(origins[name]) != "":
			return nil, fault.New(fault.Invalid, "secret_rebind_required", "the secret %q was not saved for %s; enter it again to send it there",
				name, kept.unboundOrigin(origins[name])).At("secrets." + name)
		case has:
			merged[name] = kept
		}
	}
	for _, name := range m.Generated {
		kept, has := stored[name]
		if !has || !kept.generated || kept.unboundOrigin(origins[name]) != "" {
			kept = secret{value: grant.Generate(), origins: origins[name], generated: true}
		}
		merged[name] = kept
	}
	return merged, nil
}

// unboundOrigin returns one of the origins that the secret is not bound to, or "".
func (s secret) unboundOrigin(origins []string) string {
	for _, origin := range origins {
		if !slices.Contains(s.origins, origin) {
			return origin
		}
	}
	return ""
}

func (c *Catalog) writeSecret(ctx context.Context, tx *sqlx.Tx, connection *Connection, name string, s secret) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO connection_secrets (connection_key, field, sealed, origins, generated) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (connection_key, field) DO UPDATE SET sealed = $3, origins = $4, generated = $5`,
		connection.Key, name, c.vault.Seal([]byte(s.value), binding(connection.ID, name, s.origins)...), pq.Array(append([]string{}, s.origins...)), s.generated)
	return err
}
