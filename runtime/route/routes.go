package route

import (
	"context"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Permission says whether a route allows writes.
type Permission string

// The permissions of a route.
const (
	Read      Permission = "read"
	ReadWrite Permission = "readwrite"
)

// Setup is the part of a route that agent setup shows.
type Setup struct {
	Key           string     `db:"route_key" json:"route_key"`
	Name          string     `db:"name" json:"name"`
	Enabled       bool       `db:"enabled" json:"enabled"`
	Permission    Permission `db:"permission" json:"permission"`
	Revision      string     `db:"revision" json:"revision"`
	AgentSettings `db:"-"`
}

// Route is a business system's description, tools and rules.
type Route struct {
	Setup
	// ID identifies the route for good. Its Key is a name, which a later route may have too.
	ID int64 `db:"id" json:"identity"`
	// Audience lists the roles that may use the route. If it is empty, every role may.
	Audience pq.StringArray `db:"audience" json:"audience"`
}

// ErrNoRoute means that no route has the key.
var ErrNoRoute = fault.New(fault.NotFound, "route_not_found", "there is no such route")

func selectRoutes(ctx context.Context, q sqlx.QueryerContext, clauses string, args ...any) ([]Route, error) {
	var rows []struct {
		Route
		Client  postgres.JSON[*AgentClient] `db:"agent_client"`
		Sources postgres.JSON[[]ToolSource] `db:"tool_sources"`
		Direct  postgres.JSON[*AgentDirect] `db:"agent_direct"`
	}
	err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT id, route_key, name, enabled, permission, revision, audience, agent_client, tool_sources, agent_direct FROM routes `+clauses, args...)
	routes := make([]Route, len(rows))
	for i, row := range rows {
		routes[i] = row.Route
		routes[i].AgentSettings = AgentSettings{row.Client.V, row.Sources.V, row.Direct.V}
	}
	return routes, err
}

func getRoute(ctx context.Context, q sqlx.QueryerContext, key string) (Route, error) {
	routes, err := selectRoutes(ctx, q, `WHERE route_key = $1`, postgres.Text(key))
	return postgres.First(routes, err, ErrNoRoute)
}

// Route returns a route in the caller's scope.
func (s *Store) Route(ctx context.Context, by access.Caller, key string) (Route, error) {
	if err := by.Scope.Routes.Require(key); err != nil {
		return Route{}, err
	}
	return getRoute(ctx, s.db, key)
}

// RoutesByKey returns the routes with the given keys, sorted by key. The keys may include All.
func RoutesByKey(ctx context.Context, q sqlx.QueryerContext, keys []string) ([]Route, error) {
	return selectRoutes(ctx, q, `WHERE route_key = ANY($1) OR '*' = ANY($1) ORDER BY route_key`, pq.Array(keys))
}

// Routes is a page of routes, sorted by key.
type Routes struct {
	Routes []Route `json:"routes"`
	Next   string  `json:"next"`
}

// Routes lists the routes in the caller's scope.
func (s *Store) Routes(ctx context.Context, by access.Caller, r page.Request) (list Routes, err error) {
	list.Routes, err = selectRoutes(ctx, s.db, `WHERE route_key > $1 AND concat_ws(' ', route_key, name) ~ $3
		AND `+access.InScopeSQL("route_key", 4)+` ORDER BY route_key LIMIT $2`, r.After, r.Limit+1, r.Pattern(), by.Scope.Routes)
	list.Routes, list.Next = page.Cut(r, list.Routes, func(r Route) string { return r.Key })
	return list, err
}

// NewRoute is the request to create a route.
type NewRoute struct {
	Key        string     `json:"route_key"`
	Name       string     `json:"name"`
	Permission Permission `json:"permission"`
}

// CreateRoute creates an enabled route with no tools.
func (s *Store) CreateRoute(ctx context.Context, by access.Caller, n NewRoute) (Route, error) {
	v := validator{catalog.CheckID("route_key", n.Key)}
	v.line("name", &n.Name, maxName)
	if v.permission(n.Permission); v.err != nil {
		return Route{}, v.err
	}
	return s.changeRoute(ctx, by, n.Key, func(tx *sqlx.Tx) error {
		if err := (distinct.Name{What: "route", Field: "route_key", Text: n.Key}).FromStored(ctx, tx, `SELECT route_key FROM routes`); err != nil {
			return err
		} else if err := checkRouteName(ctx, tx, n.Key, n.Name); err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &n.Key, `
			INSERT INTO routes (route_key, name, permission, revision) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING route_key`,
			n.Key, n.Name, n.Permission, postgres.NewRevision()); err != nil {
			return postgres.IfNoRows(err, fault.New(fault.Conflict, "already_exists", "a route with this key exists; choose another key").At("route_key"))
		}
		return audit.Record(ctx, tx, by, "route.create", n.Key, audit.Detail{"name": n.Name, "permission": n.Permission})
	})
}

// checkRouteName lets a route change the letter case of its own name.
func checkRouteName(ctx context.Context, tx *sqlx.Tx, key, name string) error {
	return distinct.Name{What: "route", Field: "name", Text: name}.FromStored(ctx, tx, `SELECT name FROM routes WHERE route_key <> $1 OR name = $2`, key, name)
}

// changeRoute runs a write on a route in the caller's scope, and returns the saved route.
func (s *Store) changeRoute(ctx context.Context, by access.Caller, key string, write func(*sqlx.Tx) error) (saved Route, err error) {
	if err := by.Scope.Routes.Require(key); err != nil {
		return saved, err
	}
	err = s.changeIn(ctx, key, func(tx *sqlx.Tx) error {
		if err := write(tx); err != nil {
			return err
		}
		saved, err = getRoute(ctx, tx, key)
		return err
	})
	return saved, err
}

// updateRoute runs the assignments in columns if the route still has the revision. Their parameters start at $4.
func updateRoute(ctx context.Context, tx *sqlx.Tx, key, revision, columns string, values ...any) error {
	return postgres.IfNoRows(tx.GetContext(ctx, &key, `
		UPDATE routes SET revision = $3, updated_at = now(), `+columns+` WHERE route_key = $1 AND revision = $2 RETURNING route_key`,
		append([]any{key, revision, postgres.NewRevision()}, values...)...), errConflict)
}

// RouteEdit holds a route's advanced settings.
type RouteEdit struct {
	ExpectedRevision string     `json:"expected_revision"`
	Name             string     `json:"name"`
	Enabled          bool       `json:"enabled"`
	Permission       Permission `json:"permission"`
	Audience         []string   `json:"audience"`
}

// SaveRoute stores a route's advanced settings.
func (s *Store) SaveRoute(ctx context.Context, by access.Caller, key string, e RouteEdit) (Route, error) {
	var v validator
	v.revision(e.ExpectedRevision)
	v.line("name", &e.Name, maxName)
	v.permission(e.Permission)
	if v.list("audience", &e.Audience, maxListed, maxName); v.err != nil {
		return Route{}, v.err
	}
	return s.changeRoute(ctx, by, key, func(tx *sqlx.Tx) error {
		before, err := getRoute(ctx, tx, key)
		if err != nil {
			return err
		} else if err := checkRouteName(ctx, tx, key, e.Name); err != nil {
			return err
		}
		if err := updateRoute(ctx, tx, key, e.ExpectedRevision, `name = $4, enabled = $5, permission = $6, audience = $7`,
			e.Name, e.Enabled, e.Permission, pq.Array(e.Audience)); err != nil {
			return err
		}
		return recordRouteChange(ctx, tx, by, "route.save", before)
	})
}

// DeleteRoute deletes a route, unless a client or a connection refers to it.
func (s *Store) DeleteRoute(ctx context.Context, by access.Caller, key, revision string) error {
	if err := by.Scope.Routes.Require(key); err != nil {
		return err
	}
	return s.changeIn(ctx, key, func(tx *sqlx.Tx) error {
		if err := lockReferences(ctx, tx); err != nil {
			return err
		}
		if _, err := getRoute(ctx, tx, key); err != nil {
			return err
		}
		var usedBy []string
		if err := tx.SelectContext(ctx, &usedBy, `
			SELECT 'the client ' || app_id FROM clients WHERE $1 = ANY(allowed_routes)
			UNION ALL SELECT 'the connection ' || id FROM connections WHERE $1 = ANY(routes) LIMIT 5`, key); err != nil {
			return err
		} else if len(usedBy) > 0 {
			return fault.New(fault.Conflict, "in_use", "the route is used by %s; remove it there first", strings.Join(usedBy, ", "))
		}
		if err := tx.GetContext(ctx, &key, `DELETE FROM routes WHERE route_key = $1 AND revision = $2 RETURNING route_key`, key, revision); err != nil {
			return postgres.IfNoRows(err, errConflict)
		}
		return audit.Record(ctx, tx, by, "route.delete", key, nil)
	})
}
