package route

import (
	"context"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// lockReferences keeps a record from being deleted while another that names it is saved.
func lockReferences(ctx context.Context, tx *sqlx.Tx) error {
	return postgres.Lock(ctx, tx, "route references")
}

func requireRoutes(ctx context.Context, tx *sqlx.Tx, field string, keys []string) error {
	if err := lockReferences(ctx, tx); err != nil {
		return err
	}
	var missing []string
	err := tx.SelectContext(ctx, &missing, `SELECT unnest($1::text[]) EXCEPT SELECT route_key FROM routes EXCEPT SELECT '*'`, pq.Array(keys))
	if err == nil && len(missing) > 0 {
		return fault.Request(field, "there is no route %q; create it first, or take it out of %q", missing[0], field)
	}
	return err
}

// CheckConnection is a catalog.Reference: a connection names only routes that exist, and stays while a route takes tools from it.
func CheckConnection(ctx context.Context, tx *sqlx.Tx, before, after *catalog.Connection) error {
	if after != nil && len(after.Routes) > 0 && (before == nil || !slices.Equal(before.Routes, after.Routes)) {
		if err := requireRoutes(ctx, tx, "routes", after.Routes); err != nil {
			return err
		}
	}
	if before == nil || after != nil && after.Plugin == before.Plugin {
		return nil
	}
	if err := lockReferences(ctx, tx); err != nil {
		return err
	}
	var users []string
	err := tx.SelectContext(ctx, &users, `SELECT route_key FROM routes WHERE $1 = ANY(providers) ORDER BY 1 LIMIT 5`, before.ID)
	if err == nil && len(users) > 0 {
		return fault.New(fault.Conflict, "in_use", "the route %s takes tools from this connection; take it out there first", strings.Join(users, ", "))
	}
	return err
}
