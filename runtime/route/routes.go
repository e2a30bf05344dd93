package route

import (
	"context"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Permission says whether a route lets anything be written.
type Permission string

// The permissions of a route.
const (
	Read      Permission = "read"
	ReadWrite Permission = "readwrite"
)

// RouteSetup is a route as agent setup sees it.
type RouteSetup struct {
	Key           string     `db:"route_key" json:"route_key"`
	Name          string     `db:"name" json:"name"`
	Enabled       bool       `db:"enabled" json:"enabled"`
	Permission    Permission `db:"permission" json:"permission"`
	Revision      string     `db:"revision" json:"revision"`
	AgentSettings `db:"-"`
}

// Route is a workspace: a business system's description, tools and rules.
type Route struct {
	RouteSetup
	// Audience lists the roles that may use it. Empty is all.
	Audience pq.StringArray `db:"audience" json:"audience"`
}

// ErrNoRoute is the answer to a key that no route has.
var ErrNoRoute = fault.New(fault.NotFound, "route_not_found", "there is no such route")

func selectRoutes(ctx context.Context, q sqlx.QueryerContext, rest string, args ...any) ([]Route, error) {
	var rows []struct {
		Route
		Client  postgres.JSON[*AgentClient] `db:"agent_client"`
		Sources postgres.JSON[[]ToolSource] `db:"tool_sources"`
		Direct  postgres.JSON[*AgentDirect] `db:"agent_direct"`
	}
	err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT route_key, name, enabled, permission, revision, audience, agent_client, tool_sources, agent_direct FROM routes `+rest, args...)
	routes := make([]Route, len(rows))
	for i, row := range rows {
		routes[i] = row.Route
		routes[i].AgentSettings = AgentSettings{row.Client.V, row.Sources.V, row.Direct.V}
	}
	return routes, err
}

func getRoute(ctx context.Context, q sqlx.QueryerContext, key string) (Route, error) {
	routes, err := selectRoutes(ctx, q, `WHERE route_key = $1`, postgres.Text(key))
	if err != nil {
		return Route{}, err
	} else if len(routes) == 0 {
		return Route{}, ErrNoRoute
	}
	return routes[0], nil
}

// Route returns a route.
func (s *Store) Route(ctx context.Context, by access.Caller, key string) (Route, error) {
	if err := by.Scope.Routes.Require(key); err != nil {
		return Route{}, err
	}
	return getRoute(ctx, s.db, key)
}

// RoutesByKey returns the routes that a list covers, by key.
func RoutesByKey(ctx context.Context, q sqlx.QueryerContext, keys []string) ([]Route, error) {
	return selectRoutes(ctx, q, `WHERE route_key = ANY($1) OR '*' = ANY($1) ORDER BY route_key`, pq.Array(keys))
}

// Routes is a page of routes, by key.
type Routes struct {
	Routes []Route `json:"routes"`
	Next   string  `json:"next"`
}

// Routes lists the routes.
func (s *Store) Routes(ctx context.Context, by access.Caller, r page.Request) (list Routes, err error) {
	list.Routes, err = selectRoutes(ctx, s.db, `WHERE route_key > $1 AND concat_ws(' ', route_key, name) ILIKE $3
		AND `+access.InScopeSQL("route_key", 4)+` ORDER BY route_key LIMIT $2`, r.After, r.Limit+1, r.Pattern(), by.Scope.Routes)
	list.Routes, list.Next = page.Cut(r, list.Routes, func(r Route) string { return r.Key })
	return list, err
}

// NewRoute makes a route.
type NewRoute struct {
	Key        string     `json:"route_key"`
	Name       string     `json:"name"`
	Permission Permission `json:"permission"`
}

func (c *checker) permission(p Permission) {
	c.require(p == Read || p == ReadWrite, "permission", `must be "read" or "readwrite"`)
}

// CreateRoute makes a route, enabled and with no tools.
func (s *Store) CreateRoute(ctx context.Context, by access.Caller, n NewRoute) (Route, error) {
	c := checker{catalog.CheckID("route_key", n.Key)}
	c.line("name", &n.Name, maxName)
	if c.permission(n.Permission); c.err != nil {
		return Route{}, c.err
	}
	return s.changeRoute(ctx, by, n.Key, func(tx *sqlx.Tx) error {
		if err := tx.GetContext(ctx, &n.Key, `
			INSERT INTO routes (route_key, name, permission, revision) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING route_key`,
			n.Key, n.Name, n.Permission, postgres.NewRevision()); err != nil {
			return orElse(err, fault.New(fault.Conflict, "already_exists", "a route with this key exists; choose another key").At("route_key"))
		}
		return audit.Record(ctx, tx, by, "route.create", n.Key, audit.Detail{"permission": n.Permission})
	})
}

// changeRoute runs a write, and returns the route as that left it.
func (s *Store) changeRoute(ctx context.Context, by access.Caller, key string, write func(*sqlx.Tx) error) (saved Route, err error) {
	if err := by.Scope.Routes.Require(key); err != nil {
		return saved, err
	}
	err = s.change(ctx, func(tx *sqlx.Tx) error {
		if err := write(tx); err != nil {
			return err
		}
		saved, err = getRoute(ctx, tx, key)
		return err
	})
	return saved, err
}

// updateRoute sets columns, whose values start at $4, if the route still has the revision.
func updateRoute(ctx context.Context, tx *sqlx.Tx, key, revision, columns string, values ...any) error {
	if _, err := getRoute(ctx, tx, key); err != nil {
		return err
	}
	return orElse(tx.GetContext(ctx, &key, `
		UPDATE routes SET revision = $3, updated_at = now(), `+columns+` WHERE route_key = $1 AND revision = $2 RETURNING route_key`,
		append([]any{key, revision, postgres.NewRevision()}, values...)...), errConflict)
}

// RouteEdit is a save of a route's advanced page.
type RouteEdit struct {
	ExpectedRevision string     `json:"expected_revision"`
	Name             string     `json:"name"`
	Enabled          bool       `json:"enabled"`
	Permission       Permission `json:"permission"`
	Audience         []string   `json:"audience"`
}

// SaveRoute stores the advanced settings.
func (s *Store) SaveRoute(ctx context.Context, by access.Caller, key string, e RouteEdit) (Route, error) {
	var c checker
	c.revision(e.ExpectedRevision)
	c.line("name", &e.Name, maxName)
	c.permission(e.Permission)
	if c.list("audience", &e.Audience, maxListed, maxName); c.err != nil {
		return Route{}, c.err
	}
	return s.changeRoute(ctx, by, key, func(tx *sqlx.Tx) error {
		if err := updateRoute(ctx, tx, key, e.ExpectedRevision, `name = $4, enabled = $5, permission = $6, audience = $7`,
			e.Name, e.Enabled, e.Permission, pq.Array(e.Audience)); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "route.save", key, audit.Detail{"enabled": e.Enabled, "permission": e.Permission, "audience": e.Audience})
	})
}

// DeleteRoute removes a route that no client or connection names.
func (s *Store) DeleteRoute(ctx context.Context, by access.Caller, key, revision string) error {
	if err := by.Scope.Routes.Require(key); err != nil {
		return err
	}
	return s.change(ctx, func(tx *sqlx.Tx) error {
		if err := lockReferences(ctx, tx); err != nil {
			return err
		}
		if _, err := getRoute(ctx, tx, key); err != nil {
			return err
		}
		var users []string
		if err := tx.SelectContext(ctx, &users, `
			SELECT 'the client ' || app_id FROM clients WHERE $1 = ANY(allowed_routes)
			UNION ALL SELECT 'the connection ' || id FROM connections WHERE $1 = ANY(routes) LIMIT 5`, key); err != nil {
			return err
		} else if len(users) > 0 {
			return fault.New(fault.Conflict, "in_use", "the route is used by %s; take it out there first", strings.Join(users, ", "))
		}
		if err := tx.GetContext(ctx, &key, `DELETE FROM routes WHERE route_key = $1 AND revision = $2 RETURNING route_key`, key, revision); err != nil {
			return orElse(err, errConflict)
		}
		return audit.Record(ctx, tx, by, "route.delete", key, nil)
	})
}
