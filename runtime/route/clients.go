package route

import (
	"cmp"
	"context"
	"errors"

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

// Client is an application whose users may authorize local agents.
type Client struct {
	AppID         string         `db:"app_id" json:"app_id"`
	Name          string         `db:"name" json:"name"`
	Enabled       bool           `db:"enabled" json:"enabled"`
	AuthorizeURL  *string        `db:"agent_authorize_url" json:"agent_authorize_url"`
	AllowedRoutes pq.StringArray `db:"allowed_routes" json:"allowed_routes"`
	// Revision covers the whole record. From ClientSetup and SaveClientSetup, it covers only agent setup's three settings.
	Revision string `db:"revision" json:"revision"`
	// Identity differs from that of any other client that has had the AppID. Agent setup leaves it out.
	Identity int64 `db:"key" json:"identity,omitempty"`
}

const (
	clientColumns      = `app_id, name, enabled, agent_authorize_url, allowed_routes, revision, key`
	clientSetupColumns = `app_id, name, enabled, agent_authorize_url, allowed_routes, setup_revision AS revision`
)

var errNoClient = fault.New(fault.NotFound, "client_not_found", "there is no such client; register it first")

func getClient(ctx context.Context, q sqlx.QueryerContext, columns, appID string) (c Client, err error) {
	err = sqlx.GetContext(ctx, q, &c, `SELECT `+columns+` FROM clients WHERE app_id = $1`, postgres.Text(appID))
	return c, postgres.IfNoRows(err, errNoClient)
}

// clientInScope returns a client if all of its routes are in the caller's scope. Its settings
// name those routes and its token grants access to them, so reads and writes have the same rule.
func clientInScope(ctx context.Context, q sqlx.QueryerContext, by access.Caller, columns, appID string) (Client, error) {
	client, err := getClient(ctx, q, columns, appID)
	if err := cmp.Or(err, by.Scope.Routes.Require(client.AllowedRoutes...)); err != nil {
		return Client{}, err
	}
	return client, nil
}

// Client returns a client in the caller's scope.
func (s *Store) Client(ctx context.Context, by access.Caller, appID string) (Client, error) {
	return clientInScope(ctx, s.db, by, clientColumns, appID)
}

// ClientSetup is like Client, but has the revision of the client's agent setup.
func (s *Store) ClientSetup(ctx context.Context, by access.Caller, appID string) (Client, error) {
	return clientInScope(ctx, s.db, by, clientSetupColumns, appID)
}

// ClientByToken returns the client that a business backend's token belongs to.
func (s *Store) ClientByToken(ctx context.Context, token string) (c Client, err error) {
	err = s.db.GetContext(ctx, &c, `SELECT `+clientColumns+` FROM clients WHERE token_hash = $1`, access.Hash(token))
	return c, postgres.IfNoRows(err, fault.New(fault.Unauthorized, "unauthorized", `send the client token as "Authorization: Bearer <token>"`))
}

// Clients is a page of clients, sorted by id.
type Clients struct {
	Clients []Client `json:"clients"`
	Next    string   `json:"next"`
}

// Clients lists the clients whose routes are all in the caller's scope.
func (s *Store) Clients(ctx context.Context, by access.Caller, r page.Request) (list Clients, err error) {
	err = s.db.SelectContext(ctx, &list.Clients, `
		SELECT `+clientColumns+` FROM clients WHERE app_id > $1 AND concat_ws(' ', app_id, name) ~ $3
			AND `+access.AllInScopeSQL("allowed_routes", 4)+` ORDER BY app_id LIMIT $2`, r.After, r.Limit+1, r.Pattern(), by.Scope.Routes)
	list.Clients, list.Next = page.Cut(r, list.Clients, func(c Client) string { return c.AppID })
	return list, err
}

// NewClient is the request to register an application.
type NewClient struct {
	AppID string `json:"app_id"`
	Name  string `json:"name"`
}

// IssuedClient is a client with its new token. Only a hash is stored, so the token cannot be shown again.
type IssuedClient struct {
	Client
	Token string `json:"client_token"`
}

// CreateClient registers an application as an enabled client.
func (s *Store) CreateClient(ctx context.Context, by access.Caller, n NewClient) (issued IssuedClient, err error) {
	v := validator{catalog.CheckID("app_id", n.AppID)}
	if v.line("name", &n.Name, maxName); v.err != nil {
		return issued, v.err
	}
	var hash []byte
	issued.Token, hash = access.NewToken("bhc")
	err = s.change(ctx, func(tx *sqlx.Tx) error {
		if err := (distinct.Name{What: "client", Field: "app_id", Text: n.AppID}).FromStored(ctx, tx, `SELECT app_id FROM clients`); err != nil {
			return err
		} else if err := checkClientName(ctx, tx, n.AppID, n.Name); err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &issued.Client, `
			INSERT INTO clients (app_id, name, token_hash, revision, setup_revision, journal_by_name) VALUES ($1, $2, $3, $4, $4, false)
			ON CONFLICT (app_id) DO NOTHING RETURNING `+clientColumns, n.AppID, n.Name, hash, postgres.NewRevision()); err != nil {
			return postgres.IfNoRows(err, fault.New(fault.Conflict, "already_exists", "a client with this id exists; configure that one, or choose another id").At("app_id"))
		}
		return audit.Record(ctx, tx, by, "client.create", n.AppID, audit.Detail{"name": n.Name})
	})
	return issued, err
}

// checkClientName lets a client change the letter case of its own name.
func checkClientName(ctx context.Context, tx *sqlx.Tx, appID, name string) error {
	return distinct.Name{What: "client", Field: "name", Text: name}.FromStored(ctx, tx, `SELECT name FROM clients WHERE app_id <> $1 OR name = $2`, appID, name)
}

// changeClient runs a write on an existing client in the caller's scope, and gives it the client as it is.
func (s *Store) changeClient(ctx context.Context, by access.Caller, appID string, write func(*sqlx.Tx, Client) error) error {
	return s.change(ctx, func(tx *sqlx.Tx) error {
		// The client's two revisions let two saves pass at once, and each must audit only its own change.
		if err := postgres.Lock(ctx, tx, "client", appID); err != nil {
			return err
		}
		before, err := clientInScope(ctx, tx, by, clientColumns, appID)
		if err != nil {
			return err
		}
		return write(tx, before)
	})
}

// RotateToken replaces a client's token. If a revision is given, the client must still have it. No revision changes.
func (s *Store) RotateToken(ctx context.Context, by access.Caller, appID, revision string) (issued IssuedClient, err error) {
	var hash []byte
	issued.Token, hash = access.NewToken("bhc")
	err = s.changeClient(ctx, by, appID, func(tx *sqlx.Tx, _ Client) error {
		if err := tx.GetContext(ctx, &issued.Client, `
			UPDATE clients SET token_hash = $2 WHERE app_id = $1 AND $3 IN ('', revision) RETURNING `+clientColumns, appID, hash, revision); err != nil {
			return postgres.IfNoRows(err, errConflict)
		}
		return audit.Record(ctx, tx, by, "client.rotate_token", appID, nil)
	})
	return issued, err
}

// ClientEdit holds a client's advanced settings.
type ClientEdit struct {
	ExpectedRevision string `json:"expected_revision"`
	Name             string `json:"name"`
	Enabled          bool   `json:"enabled"`
}

// SaveClient stores a client's advanced settings.
func (s *Store) SaveClient(ctx context.Context, by access.Caller, appID string, e ClientEdit) (saved Client, err error) {
	var v validator
	v.revision(e.ExpectedRevision)
	if v.line("name", &e.Name, maxName); v.err != nil {
		return saved, v.err
	}
	err = s.changeClient(ctx, by, appID, func(tx *sqlx.Tx, before Client) error {
		if err := checkClientName(ctx, tx, appID, e.Name); err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &saved, `
			UPDATE clients SET name = $3, enabled = $4, revision = $5, setup_revision = CASE WHEN enabled = $4 THEN setup_revision ELSE $5 END
			WHERE app_id = $1 AND revision = $2 RETURNING `+clientColumns, appID, e.ExpectedRevision, e.Name, e.Enabled, postgres.NewRevision()); err != nil {
			return postgres.IfNoRows(err, errConflict)
		}
		return recordClientChange(ctx, tx, by, "client.save", before, saved)
	})
	return saved, err
}

// DeleteClient removes a client and ends its agent sessions.
func (s *Store) DeleteClient(ctx context.Context, by access.Caller, appID, revision string) error {
	return s.changeClient(ctx, by, appID, func(tx *sqlx.Tx, _ Client) error {
		if err := tx.GetContext(ctx, &appID, `DELETE FROM clients WHERE app_id = $1 AND revision = $2 RETURNING app_id`, appID, revision); err != nil {
			return postgres.IfNoRows(err, errConflict)
		}
		return audit.Record(ctx, tx, by, "client.delete", appID, nil)
	})
}

// ClientSetupEdit holds the settings that agent setup saves for a client. Every key is required.
type ClientSetupEdit struct {
	ExpectedRevision string   `json:"expected_revision"`
	Enabled          bool     `json:"enabled"`
	AuthorizeURL     *string  `json:"agent_authorize_url"`
	AllowedRoutes    []string `json:"allowed_routes"`
}

// InvalidSetup gives a fault about a malformed ClientSetupEdit the code invalid_agent_setup. Other errors are returned unchanged.
func InvalidSetup(err error) error {
	if f, ok := errors.AsType[*fault.Error](err); ok && f.Kind == fault.Malformed {
		return fault.New(fault.Malformed, "invalid_agent_setup", "%s", f.Message).At(f.Field)
	}
	return err
}

// SaveClientSetup stores the edit. The client's name and token stay unchanged.
func (s *Store) SaveClientSetup(ctx context.Context, by access.Caller, appID string, e ClientSetupEdit) (saved Client, err error) {
	var v validator
	v.revision(e.ExpectedRevision)
	v.list("allowed_routes", &e.AllowedRoutes, maxListed, 64)
	if e.AuthorizeURL != nil {
		v.line("agent_authorize_url", e.AuthorizeURL, 2048)
		u, ok := parseStrictURL(*e.AuthorizeURL)
		v.require(ok && (u.Scheme == "https" || isLoopback(u)), "agent_authorize_url",
			"must start with https://, or with http:// for a loopback address with a port, and have no user or #fragment")
	}
	if v.err != nil {
		return saved, InvalidSetup(v.err)
	} else if err := by.Scope.Routes.Require(e.AllowedRoutes...); err != nil {
		return saved, err
	}
	err = s.changeClient(ctx, by, appID, func(tx *sqlx.Tx, before Client) error {
		if err := requireRoutes(ctx, tx, "allowed_routes", e.AllowedRoutes); err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &saved, `
			UPDATE clients SET enabled = $3, agent_authorize_url = $4, allowed_routes = $5, revision = $6, setup_revision = $6
			WHERE app_id = $1 AND setup_revision = $2 RETURNING `+clientSetupColumns,
			appID, e.ExpectedRevision, e.Enabled, e.AuthorizeURL, pq.Array(e.AllowedRoutes), postgres.NewRevision()); err != nil {
			return postgres.IfNoRows(err, errConflict)
		}
		return recordClientChange(ctx, tx, by, "client.agent_setup", before, saved)
	})
	return saved, InvalidSetup(err)
}

// ConnectionSettings tell a local agent where to log in. They hold no token, and authorize nobody.
type ConnectionSettings struct {
	HubURL         string `json:"hubUrl"`
	ClientAppID    string `json:"clientAppId"`
	Route          string `json:"workspace"`
	ConnectionName string `json:"connectionName"`
}

// ConnectionSettings returns the settings for one of a client's routes. The name is only a label, and may be empty.
func (s *Store) ConnectionSettings(ctx context.Context, by access.Caller, hubURL, appID, key, name string) (ConnectionSettings, error) {
	client, err := s.Client(ctx, by, appID)
	if err != nil {
		return ConnectionSettings{}, err
	}
	if _, err := s.Route(ctx, by, key); err != nil {
		return ConnectionSettings{}, err
	} else if !access.Names(client.AllowedRoutes).Contains(key) {
		return ConnectionSettings{}, NotAllowedForClient(key).At("workspace")
	}
	var v validator
	v.text("name", &name, maxName)
	return ConnectionSettings{hubURL, appID, key, cmp.Or(name, key)}, v.err
}
