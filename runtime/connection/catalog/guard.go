package catalog

import (
	"context"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// guardAt is a guard for the secrets of one revision.
type guardAt struct {
	revision string
	guard    *guard.Guard
}

// Guard returns a guard for every saved secret.
func (c *Catalog) Guard(ctx context.Context) (*guard.Guard, error) {
	revision, err := c.Revision(ctx)
	if err != nil {
		return nil, err
	}
	if known := c.guard.Load(); known != nil && known.revision == revision {
		return known.guard, nil
	}
	var rows []sealedSecret
	if err := c.db.SelectContext(ctx, &rows, selectSecrets); err != nil {
		return nil, err
	}
	var values []string
	for _, row := range rows {
		// A secret that cannot be opened cannot have been shown to anyone either.
		if value, err := c.unseal(row); err == nil {
			values = append(values, value)
		}
	}
	fresh := &guardAt{revision, guard.New(values...)}
	c.guard.Store(fresh)
	return fresh.guard, nil
}
