// Package route stores the records that say which business tools an agent may
// call. A route holds one business system's description, providers and rules
// (routes.go, agent_settings.go). A client is an application whose users may
// authorize local agents for some routes (clients.go). That authorization is an
// OAuth code flow with PKCE (authorize.go), and its result is an agent session
// with rotating tokens (sessions.go). Package business enforces these records.
//
// Clients and routes are each saved in two ways: agent setup changes only the
// settings of the panel's four steps, and the advanced page changes the rest.
// Each UPDATE compares a revision, so that concurrent saves cannot overwrite each other.
package route

import (
	"context"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Topic is notified when a client, a route or an agent session changes.
const Topic = string(event.Setup)

// All, in a list of routes or scopes, stands for every one.
const All = "*"

const (
	maxListed = 256
	maxName   = 120
)

// Store reads and writes the records. It is safe for concurrent use.
type Store struct {
	db       *postgres.DB
	registry *registry.Registry
	// adminToken is the hash of BULKHEAD_ADMIN_TOKEN.
	adminToken []byte
}

// NewStore returns a Store on db.
func NewStore(db *postgres.DB, registry *registry.Registry) *Store {
	return &Store{db: db, registry: registry}
}

var (
	errConflict = fault.New(fault.Conflict, "agent_setup_conflict",
		"someone else has changed this since it was read; reopen it, review the current values, and save again").At("expected_revision")
	errUnsupported = fault.New(fault.Unavailable, "agent_setup_unsupported",
		"the database is read-only, so nothing was saved; point the host at a server that takes writes")
)

// change is changeIn for a write that belongs to no one route.
func (s *Store) change(ctx context.Context, write func(*sqlx.Tx) error) error {
	return s.changeIn(ctx, "", write)
}

// changeIn runs a write in a transaction that also publishes an event about the route.
func (s *Store) changeIn(ctx context.Context, route string, write func(*sqlx.Tx) error) error {
	err := s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := write(tx); err != nil {
			return err
		}
		return event.Publish(ctx, tx, event.Event{Kind: event.Setup, Subject: route, Route: route})
	})
	if postgres.ReadOnly(err) {
		return errUnsupported
	}
	return err
}

// ScopeCovered reports whether a list of operation scopes covers the scope. "orders.*" covers all that start with "orders.".
func ScopeCovered(list []string, scope string) bool {
	return slices.ContainsFunc(list, func(entry string) bool {
		prefix, wildcard := strings.CutSuffix(entry, All)
		return entry == scope || wildcard && strings.HasPrefix(scope, prefix)
	})
}

// sameRoutesSQL is an SQL expression for a row's list of route names, without those that a route made after the
// row has taken. The row's column routes_below tells which those are.
func sameRoutesSQL(column string) string {
	return `ARRAY(SELECT listed FROM unnest(` + column + `) listed WHERE NOT EXISTS (SELECT FROM routes WHERE route_key = listed AND routes.id > routes_below))`
}

// lockReferences prevents a route or provider from being deleted while a record that refers to it is being saved.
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
		return fault.Request(field, "there is no route %q; create it first, or remove it from %q", missing[0], field)
	}
	return err
}

// CheckConnection is a catalog.Reference. A connection may list only routes that exist,
// and cannot be deleted or given another connector while it is a route's provider.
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
	var usedBy []string
	err := tx.SelectContext(ctx, &usedBy, `SELECT route_key FROM routes WHERE $1 = ANY(providers) ORDER BY 1 LIMIT 5`, before.ID)
	if err == nil && len(usedBy) > 0 {
		return fault.New(fault.Conflict, "in_use", "the route %s uses this connection's tools; remove the connection from its tool sources first", strings.Join(usedBy, ", "))
	}
	return err
}
