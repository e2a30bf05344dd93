package catalog

import (
	"context"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// cachedGuard is the guard for the secrets of one revision.
type cachedGuard struct {
	revision string
	guard    *guard.Guard
}

// Guard returns a guard that detects every saved secret.
func (c *Catalog) Guard(ctx context.Context) (*guard.Guard, error) {
	revision, err := c.Revision(ctx)
	if err != nil {
		return nil, err
	}
	if cached := c.guard.Load(); cached != nil && cached.revision == revision {
		return cached.guard, nil
	}
	var rows []sealedSecret
	if err := c.db.SelectContext(ctx, &rows, selectSecrets); err != nil {
		return nil, err
	}
	var values []string
	for _, row := range rows {
		// Skip a secret that cannot be decrypted: the host cannot leak it either.
		if value, err := c.unseal(row); err == nil {
			values = append(values, value)
		}
	}
	fresh := &cachedGuard{revision, guard.New(values...)}
	c.guard.Store(fresh)
	return fresh.guard, nil
}
