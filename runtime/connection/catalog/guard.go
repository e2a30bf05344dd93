package catalog

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// cachedGuard is the guard for the secrets of one revision.
type cachedGuard struct {
	revision, other string
	guard           *guard.Guard
}

// SecretReader reads a secret that is saved outside the catalog.
type SecretReader func(context.Context, sqlx.QueryerContext) (string, error)

// AlsoGuard adds a secret to those that Guard detects. It must be called before the catalog is used.
func (c *Catalog) AlsoGuard(read SecretReader) { c.otherSecret = read }

// Guard returns a guard that detects every saved secret, and also redacts the former ones.
func (c *Catalog) Guard(ctx context.Context) (*guard.Guard, error) { return c.GuardIn(ctx, c.db) }

// GuardIn is Guard for a caller that may hold a transaction.
func (c *Catalog) GuardIn(ctx context.Context, q sqlx.QueryerContext) (*guard.Guard, error) {
	var revision, other string
	err := sqlx.GetContext(ctx, q, &revision, `SELECT concat(revision, (SELECT count(*) FROM former_secrets)) FROM catalog`)
	if err == nil && c.otherSecret != nil {
		other, err = c.otherSecret(ctx, q)
	}
	if err != nil {
		return nil, err
	}
	if cached := c.guard.Load(); cached != nil && cached.revision == revision && cached.other == other {
		return cached.guard, nil
	}
	var rows []sealedSecret
	if err := sqlx.SelectContext(ctx, q, &rows, selectSecrets); err != nil {
		return nil, err
	}
	values := []string{other}
	for _, row := range rows {
		// Skip a secret that cannot be decrypted: the host cannot leak it either.
		if value, err := c.unseal(row); err == nil && row.guardedEverywhere(value) {
			values = append(values, value)
		}
	}
	fresh := &cachedGuard{revision, other, guard.NewForAnyText(values...)}
	former, err := c.formerSecrets(ctx, q)
	if err != nil {
		return nil, err
	}
	fresh.guard.AlsoRedact(former)
	c.guard.Store(fresh)
	return fresh.guard, nil
}
