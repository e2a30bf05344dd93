package route

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// Authorization is a request, as the page that decides it sees it.
type Authorization struct {
	ID              string         `db:"id" json:"authorization_id"`
	ClientAppID     string         `db:"client" json:"client_app_id"`
	ClientName      string         `db:"client_name" json:"client_name"`
	RequestedRoutes pq.StringArray `db:"requested_routes" json:"requested_routes"`
	DeviceLabel     string         `db:"device_label" json:"device_label"`
	Status          string         `db:"status" json:"status"`
	ExpiresAt       time.Time      `db:"expires_at" json:"expires_at"`

	RedirectURI  string `db:"redirect_uri" json:"-"`
	State        string `db:"state" json:"-"`
	AuthorizeURL string `db:"authorize_url" json:"-"`
	Enabled      bool   `db:"enabled" json:"-"`
}

func getAuthorization(ctx context.Context, q sqlx.QueryerContext, by access.Caller, id string) (a Authorization, err error) {
	if err := sqlx.GetContext(ctx, q, &a, `
		SELECT id, client, name AS client_name, requested_routes, device_label, status, expires_at, redirect_uri, state,
			coalesce(agent_authorize_url, '') AS authorize_url, enabled
		FROM authorizations JOIN clients ON app_id = client WHERE id = $1 AND expires_at > now()`, id); err != nil {
		return a, orElse(err, errNoAuthorization)
	}
	page, _, _ := strings.Cut(a.AuthorizeURL, "?")
	switch {
	case by.Kind != access.KindOperator && !by.Is(access.Client(a.ClientAppID)):
		return Authorization{}, errNoAuthorization
	case by.Kind == access.KindOperator && !strings.HasSuffix(strings.TrimSuffix(page, "/"), OwnPage):
		return Authorization{}, fault.New(fault.Forbidden, "forbidden", "this client's users authorize on its own page")
	case !a.Enabled:
		return Authorization{}, ErrClientDisabled
	}
	return a, nil
}

// Authorization returns a request to the one who may decide it.
func (s *Store) Authorization(ctx context.Context, by access.Caller, id string) (Authorization, error) {
	return getAuthorization(ctx, s.db, by, id)
}

// Allowance is what a user lets a local agent do.
type Allowance struct {
	AllowedRoutes []string `json:"allowed_routes"`
	Scopes        []string `json:"scopes"`
}

// Consent is an allowance, and the user who gives it.
type Consent struct {
	Principal catalog.Principal `json:"principal"`
	Allowance
}

// Redirect is where the user's browser goes next.
type Redirect struct {
	URI string `json:"redirect_uri"`
}

// Approve makes the agent session, which has no tokens until the code is exchanged.
func (s *Store) Approve(ctx context.Context, by access.Caller, id string, consent Consent) (Redirect, error) {
	c := checker{consent.Principal.Check("principal")}
	c.list("allowed_routes", &consent.AllowedRoutes, maxListed, 64)
	c.require(len(consent.AllowedRoutes) > 0, "allowed_routes", "must name a route; to allow none, deny the request")
	if c.scopes("scopes", &consent.Scopes); c.err != nil {
		return Redirect{}, c.err
	}
	code, hash := access.NewToken("bhx")
	return s.decide(ctx, by, id, "approved", url.Values{"code": {code}}, func(tx *sqlx.Tx, a Authorization) error {
		if slices.Contains(consent.AllowedRoutes, All) {
			consent.AllowedRoutes = a.RequestedRoutes
		}
		for _, key := range consent.AllowedRoutes {
			if !RouteListed(a.RequestedRoutes, key) {
				return fault.Request("allowed_routes", "the agent did not ask for the route %q", key)
			}
		}
		_, err := tx.ExecContext(ctx, `
			WITH made AS (
				INSERT INTO agent_sessions (client, operator, principal, routes, scopes, device_label, expires_at)
				VALUES ($2, (SELECT name FROM operators WHERE name = $3), $4, $5, $6, $7, now() + $9 * interval '1 second') RETURNING id, expires_at
			)
			UPDATE authorizations SET code_hash = $8, agent_session = made.id, expires_at = made.expires_at FROM made WHERE authorizations.id = $1`,
			id, a.ClientAppID, by.OperatorName(), postgres.AsJSON(consent.Principal), pq.Array(consent.AllowedRoutes), pq.Array(consent.Scopes),
			a.DeviceLabel, hash, codeLasts.Seconds())
		if err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "agent.authorize", a.ClientAppID,
			audit.Detail{"principal": consent.Principal, "routes": consent.AllowedRoutes, "scopes": consent.Scopes, "device": a.DeviceLabel})
	})
}

// Deny refuses a request.
func (s *Store) Deny(ctx context.Context, by access.Caller, id string) (Redirect, error) {
	return s.decide(ctx, by, id, "denied", url.Values{"error": {"access_denied"}}, func(tx *sqlx.Tx, a Authorization) error {
		return audit.Record(ctx, tx, by, "agent.deny", a.ClientAppID, audit.Detail{"device": a.DeviceLabel})
	})
}

func (s *Store) decide(ctx context.Context, by access.Caller, id, status string, answer url.Values, record func(*sqlx.Tx, Authorization) error) (r Redirect, err error) {
	err = s.change(ctx, func(tx *sqlx.Tx) error {
		a, err := getAuthorization(ctx, tx, by, id)
		if err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &id, `UPDATE authorizations SET status = $2 WHERE id = $1 AND status = 'pending' RETURNING id`, id, status); err != nil {
			return orElse(err, fault.New(fault.Conflict, "already_decided", "this request has been decided already"))
		}
		answer.Set("state", a.State)
		r.URI = withQuery(a.RedirectURI, answer)
		return record(tx, a)
	})
	return r, err
}
