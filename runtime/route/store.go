// Package route keeps the records that say what a local agent may call: clients,
// routes, and the agent sessions that users have authorized.
//
// A client and a route each have a narrow update, which touches only the
// settings of the four-step panel, beside an advanced one for the rest. Both
// compare a revision in the statement that writes, so neither overwrites the other.
package route

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Topic is notified when a client, a route or an agent session changes.
const Topic = "setup"

// All, in a list of routes or scopes, stands for every one.
const All = "*"

const (
	maxListed = 256
	maxName   = 120
)

// Store is safe for concurrent use.
type Store struct {
	db       *postgres.DB
	registry *registry.Registry
}

// NewStore returns the records in db.
func NewStore(db *postgres.DB, registry *registry.Registry) *Store {
	return &Store{db: db, registry: registry}
}

var (
	errConflict = fault.New(fault.Conflict, "agent_setup_conflict",
		"someone else has changed this since it was read; reopen it, review the current values, and save again").At("expected_revision")
	errUnsupported = fault.New(fault.Unavailable, "agent_setup_unsupported",
		"the database is read-only, so nothing was saved; point the host at a server that takes writes")
)

// change runs a write, and tells those who follow the records.
func (s *Store) change(ctx context.Context, write func(*sqlx.Tx) error) error {
	err := s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := write(tx); err != nil {
			return err
		}
		return postgres.Notify(ctx, tx, Topic, "")
	})
	if postgres.ReadOnly(err) {
		return errUnsupported
	}
	return err
}

// orElse turns the absence of a row into a fault.
func orElse(err, absent error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return absent
	}
	return err
}

// RouteListed reports whether a list of routes covers the key.
func RouteListed(list []string, key string) bool {
	return slices.Contains(list, All) || slices.Contains(list, key)
}

// ScopeCovered reports whether a list of scopes, in which "orders.*" stands for all that start with "orders.", covers the scope.
func ScopeCovered(list []string, scope string) bool {
	return slices.ContainsFunc(list, func(entry string) bool {
		prefix, open := strings.CutSuffix(entry, All)
		return entry == scope || open && strings.HasPrefix(scope, prefix)
	})
}

// requireScope returns a fault unless every one of the routes is in the caller's scope.
func requireScope(by access.Caller, keys []string) error {
	for _, key := range keys {
		if err := by.Scope.Routes.Require(key); err != nil {
			return err
		}
	}
	return nil
}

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
