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
	// revision is empty for a value that is not stored yet.
	revision string
	// unreadable says why a stored secret could not be decrypted. Its value is then empty.
	unreadable error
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
	Revision   string         `db:"revision"`
}

const selectSecrets = `SELECT id, field, sealed, origins, generated, revision FROM connection_secrets JOIN connections ON key = connection_key`

// pathOf returns the field of an edit that gives a stored secret its value.
func pathOf(stored string) string {
	if setting, isSetting := strings.CutPrefix(stored, sealedSetting); isSetting {
		return "config." + setting
	}
	return "secrets." + stored
}

// codeUnreadable is the code of a fault about a stored secret that cannot be decrypted.
const codeUnreadable = "secret_unreadable"

func (c *Catalog) unseal(row sealedSecret) (string, error) {
	value, err := c.vault.Unseal(row.Sealed, binding(row.Connection, row.Field, row.Origins)...)
	if err == nil {
		return string(value), nil
	}
	remedy := "enter it again"
	if row.Generated {
		remedy = "save the connection, which generates another"
	}
	return "", fault.New(fault.Invalid, codeUnreadable, "the saved %q of the connection %s cannot be decrypted, since it is damaged or was sealed with another master key; %s",
		strings.TrimPrefix(row.Field, sealedSetting), row.Connection, remedy).At(pathOf(row.Field))
}

// readSecrets decrypts a connection's secrets. One that cannot be decrypted fails only where its value is needed.
func (c *Catalog) readSecrets(ctx context.Context, q sqlx.QueryerContext, key int64) (secrets, error) {
	var rows []sealedSecret
	if err := sqlx.SelectContext(ctx, q, &rows, selectSecrets+` WHERE key = $1`, key); err != nil {
		return nil, err
	}
	stored := secrets{}
	for _, row := range rows {
		value, err := c.unseal(row)
		stored[row.Field] = secret{value: value, origins: row.Origins, generated: row.Generated, revision: row.Revision, unreadable: err}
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
		case kept.unreadable != nil:
			return nil, kept.unreadable
		case has && kept.unboundOrigin(origins[name]) != "":
			return nil, fault.New(fault.Invalid, "secret_rebind_required", "the secret %q was not saved for %s; enter it again to send it there",
				name, kept.unboundOrigin(origins[name])).At("secrets." + name)
		case has:
			merged[name] = kept
		}
	}
	for _, name := range m.Generated {
		kept, has := stored[name]
		if !has || !kept.generated || kept.unreadable != nil || kept.unboundOrigin(origins[name]) != "" {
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
		INSERT INTO connection_secrets (connection_key, field, sealed, origins, generated, revision)
		VALUES ($1, $2, $3, $4, $5, coalesce(nullif($6, '')::uuid, gen_random_uuid()))
		ON CONFLICT (connection_key, field) DO UPDATE SET sealed = $3, origins = $4, generated = $5, revision = excluded.revision`,
		connection.Key, name, c.vault.Seal([]byte(s.value), binding(connection.ID, name, s.origins)...), pq.Array(append([]string{}, s.origins...)), s.generated, s.revision)
	return err
}
