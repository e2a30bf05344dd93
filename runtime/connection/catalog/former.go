package catalog

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// FormerContext is what the fingerprint of a former secret is sealed with.
const FormerContext = "former secret"

// KeepMasking keeps the fingerprint of a secret that is being replaced or deleted. The secret may still be valid, and
// would otherwise show again wherever someone has typed it.
func (c *Catalog) KeepMasking(ctx context.Context, tx *sqlx.Tx, secret string) error {
	fingerprint, ok := guard.FingerprintOf(secret)
	if !ok {
		return nil
	}
	encoded, _ := json.Marshal(fingerprint) // Numbers always encode.
	_, err := tx.ExecContext(ctx, `INSERT INTO former_secrets (sealed) VALUES ($1)`, c.vault.Seal(encoded, FormerContext))
	return err
}

// retireSecrets calls KeepMasking for each entered secret of a connection that is not among the kept ones.
func (c *Catalog) retireSecrets(ctx context.Context, tx *sqlx.Tx, id string, kept secrets) error {
	var rows []sealedSecret
	if err := tx.SelectContext(ctx, &rows, selectSecrets+` WHERE id = $1 AND NOT generated`, id); err != nil {
		return err
	}
	keptValues := slices.Collect(maps.Values(kept.values()))
	for _, row := range rows {
		// A secret that cannot be decrypted was not being masked.
		if value, err := c.unseal(row); err == nil && row.guardedEverywhere(value) && !slices.Contains(keptValues, value) {
			if err := c.KeepMasking(ctx, tx, value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Catalog) formerSecrets(ctx context.Context, q sqlx.QueryerContext) (fingerprints []guard.Fingerprint, err error) {
	var rows [][]byte
	err = sqlx.SelectContext(ctx, q, &rows, `SELECT sealed FROM former_secrets`)
	for _, sealed := range rows {
		var f guard.Fingerprint
		// One damaged row must not close every page.
		if encoded, err := c.vault.Unseal(sealed, FormerContext); err == nil && json.Unmarshal(encoded, &f) == nil {
			fingerprints = append(fingerprints, f)
		}
	}
	return fingerprints, err
}
