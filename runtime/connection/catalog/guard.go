package catalog

import (
	"context"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// cachedGuard is the guard for the secrets of one revision.
type cachedGuard struct {
	revision string
	others   []string
	guard    *guard.Guard
}

// SecretReader reads the secrets that are saved outside the catalog.
type SecretReader func(context.Context, sqlx.QueryerContext) ([]string, error)

// AlsoGuard adds secrets to those that Guard detects. It must be called before the catalog is used.
func (c *Catalog) AlsoGuard(read SecretReader) { c.otherSecrets = read }

// Guard returns a guard that detects every saved secret, and also redacts the former ones.
func (c *Catalog) Guard(ctx context.Context) (*guard.Guard, error) { return c.GuardIn(ctx, c.db) }

// GuardIn is Guard for a caller that may hold a transaction.
func (c *Catalog) GuardIn(ctx context.Context, q sqlx.QueryerContext) (*guard.Guard, error) {
	var revision string
	var others []string
	err := sqlx.GetContext(ctx, q, &revision, `SELECT concat(revision, (SELECT count(*) FROM former_secrets)) FROM catalog`)
	if err == nil && c.otherSecrets != nil {
		others, err = c.otherSecrets(ctx, q)
	}
	if err != nil {
		return nil, err
	}
	if cached := c.guard.Load(); cached != nil && cached.revision == revision && slices.Equal(cached.others, others) {
		return cached.guard, nil
	}
	var rows []sealedSecret
	if err := sqlx.SelectContext(ctx, q, &rows, selectSecrets); err != nil {
		return nil, err
	}
	values := slices.Clone(others)
	for _, row := range rows {
		// Skip a secret that cannot be decrypted: the host cannot leak it either.
		if value, err := c.unseal(row); err == nil && row.guardedEverywhere(value) {
			values = append(values, value)
		}
	}
	fresh := &cachedGuard{revision, others, guard.NewForAnyText(values...)}
	former, err := c.formerSecrets(ctx, q)
	if err != nil {
		return nil, err
	}
	fresh.guard.AlsoRedact(former)
	c.guard.Store(fresh)
	return fresh.guard, nil
}
