package route

import (
	"context"
	"database/sql"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/bulkhead-host/bulkhead/runtime/operator"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// AuthorizePath is the path of the host's authorization page, for a business system that has none.
const AuthorizePath = "/agent-auth/authorize"

const (
	requestLifetime = 10 * time.Minute
	codeLifetime    = 2 * time.Minute
)

// ErrClientDisabled is returned for any request of a disabled client's agents.
var ErrClientDisabled = fault.New(fault.Forbidden, "client_disabled", "the client is disabled; an operator can enable it in Agent Clients")

var (
	errNoAuthorization = fault.New(fault.NotFound, "not_found", "there is no such authorization request, or it has expired; start the login again")
	challengePattern   = regexp.MustCompile(`^[A-Za-z0-9_-]{43}$`)
)

// AuthorizationRequest is a local agent's request to act for a user.
type AuthorizationRequest struct {
	ClientAppID         string   `json:"client_app_id"`
	RedirectURI         string   `json:"redirect_uri"`
	State               string   `json:"state"`
	RequestedRoutes     []string `json:"requested_routes"`
	DeviceLabel         string   `json:"device_label"`
	CodeChallenge       string   `json:"code_challenge"`
	CodeChallengeMethod string   `json:"code_challenge_method"`
}

// AuthorizationStart holds the URL of the page where the user decides the request.
type AuthorizationStart struct {
	ID        string `json:"authorization_id"`
	URL       string `json:"authorization_url"`
	ExpiresIn int    `json:"expires_in"`
}

func (r *AuthorizationRequest) check() error {
	var v validator
	v.line("redirect_uri", &r.RedirectURI, 2048)
	u, ok := parseStrictURL(r.RedirectURI)
	v.require(ok && isLoopback(u), "redirect_uri", "must be a loopback address with a port, such as http://127.0.0.1:53123/callback")
	// The state is not trimmed, since the agent must get back exactly what it sent.
	v.require(r.State != "" && len(r.State) <= 512 && !strings.ContainsFunc(r.State, unicode.IsControl), "state", "must be one line of 1 to 512 bytes")
	v.list("requested_routes", &r.RequestedRoutes, maxListed, 64)
	v.require(len(r.RequestedRoutes) > 0, "requested_routes", "must name a route")
	v.text("device_label", &r.DeviceLabel, maxName)
	v.require(r.CodeChallengeMethod == "S256", "code_challenge_method", `must be "S256"`)
	v.require(challengePattern.MatchString(r.CodeChallenge), "code_challenge", "must be the verifier's SHA-256 in base64url, without padding")
	return v.err
}

// BeginAuthorization records a request. It grants nothing.
func (s *Store) BeginAuthorization(ctx context.Context, r AuthorizationRequest) (AuthorizationStart, error) {
	if err := r.check(); err != nil {
		return AuthorizationStart{}, err
	}
	client, err := getClient(ctx, s.db, clientColumns, r.ClientAppID)
	switch {
	case err != nil:
		return AuthorizationStart{}, err
	case !client.Enabled:
		return AuthorizationStart{}, ErrClientDisabled
	case client.AuthorizeURL == nil:
		return AuthorizationStart{}, fault.New(fault.Conflict, "authorization_not_configured", "the client has no authorization page; an operator sets it in step 1 of Configure Connection")
	}
	for _, key := range r.RequestedRoutes {
		if key != All && !access.Names(client.AllowedRoutes).Contains(key) {
			return AuthorizationStart{}, NotAllowedForClient(key).At("requested_routes")
		}
	}
	id, _ := access.NewToken("bha")
	_, err = s.db.ExecContext(ctx, `
		WITH expired AS (DELETE FROM authorizations WHERE expires_at < now() - interval '1 hour')
		INSERT INTO authorizations (id, client, redirect_uri, state, requested_routes, device_label, code_challenge, expires_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, now() + $8 * interval '1 second')`,
		id, client.AppID, r.RedirectURI, r.State, pq.Array(r.RequestedRoutes), r.DeviceLabel, r.CodeChallenge, requestLifetime.Seconds())
	return AuthorizationStart{id, withQuery(*client.AuthorizeURL, url.Values{"authorization_id": {id}}), int(requestLifetime.Seconds())}, err
}

// NotAllowedForClient returns the fault for a route that is not among a client's allowed routes.
func NotAllowedForClient(key string) *fault.Error {
	return fault.New(fault.Forbidden, "route_not_allowed_by_client", "the client may not use the route %.80q; an operator can allow it in step 1 of Configure Connection", key)
}

func withQuery(address string, query url.Values) string {
	if strings.Contains(address, "?") {
		return address + "&" + query.Encode()
	}
	return address + "?" + query.Encode()
}

// Authorization is a stored request, as the authorization page shows it.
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

// getAuthorization returns a request if the caller may decide it. That is the client's
// backend, or an operator if the client uses the host's own authorization page.
func getAuthorization(ctx context.Context, q sqlx.QueryerContext, by access.Caller, id string) (a Authorization, err error) {
	if err := sqlx.GetContext(ctx, q, &a, `
		SELECT id, client, name AS client_name, requested_routes, device_label, status, expires_at, redirect_uri, state,
			coalesce(agent_authorize_url, '') AS authorize_url, enabled
		FROM authorizations JOIN clients ON app_id = client WHERE id = $1 AND expires_at > now()`, id); err != nil {
		return a, postgres.IfNoRows(err, errNoAuthorization)
	}
	page, _, _ := strings.Cut(a.AuthorizeURL, "?")
	switch {
	case by.Kind != access.KindOperator && !by.Is(access.Client(a.ClientAppID)),
		by.Kind == access.KindOperator && by.Scope.Routes.Require(a.RequestedRoutes...) != nil:
		return Authorization{}, errNoAuthorization
	case by.Kind == access.KindOperator && !strings.HasSuffix(strings.TrimSuffix(page, "/"), AuthorizePath):
		return Authorization{}, fault.New(fault.Forbidden, "forbidden", "this client's users authorize on its own page")
	case !a.Enabled:
		return Authorization{}, ErrClientDisabled
	}
	return a, nil
}

// Authorization returns a request, if the caller may decide it.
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

// Approve grants a request and creates its agent session, which has no tokens until the code is exchanged.
func (s *Store) Approve(ctx context.Context, by access.Caller, id string, consent Consent) (Redirect, error) {
	v := validator{consent.Principal.Check("principal")}
	v.list("allowed_routes", &consent.AllowedRoutes, maxListed, 64)
	v.require(len(consent.AllowedRoutes) > 0, "allowed_routes", "must name a route; to allow none, deny the request")
	if v.scopes("scopes", &consent.Scopes); v.err != nil {
		return Redirect{}, v.err
	}
	code, hash := access.NewToken("bhx")
	return s.decide(ctx, by, id, "approved", url.Values{"code": {code}}, func(tx *sqlx.Tx, a Authorization) error {
		if slices.Contains(consent.AllowedRoutes, All) {
			consent.AllowedRoutes = a.RequestedRoutes
		}
		for _, key := range consent.AllowedRoutes {
			if !access.Names(a.RequestedRoutes).Contains(key) {
				return fault.Request("allowed_routes", "the agent did not ask for the route %q", key)
			}
		}
		// A session that an operator authorized ends with their password or account. The admin token has no
		// account, so its hash stands for the password.
		account := sql.NullString{String: by.Name, Valid: by.Kind == access.KindOperator && by.Name != access.Automation}
		var adminToken []byte
		if by.OperatorName() == access.Automation {
			adminToken = s.adminToken
		}
		_, err := tx.ExecContext(ctx, `
			WITH made AS (
				INSERT INTO agent_sessions (client, operator, principal, routes, scopes, device_label, expires_at, routes_below, password_digest)
				SELECT $2, $3::text, $4, $5, $6, $7, now() + $9 * interval '1 second', routes_below,
					coalesce(`+operator.PasswordDigestSQL("$3::text")+`, nullif($10::bytea, ''))
				FROM authorizations WHERE id = $1 RETURNING id, expires_at
			)
			UPDATE authorizations SET code_hash = $8, agent_session = made.id, expires_at = made.expires_at FROM made WHERE authorizations.id = $1`,
			id, a.ClientAppID, account, postgres.AsJSON(consent.Principal), pq.Array(consent.AllowedRoutes), pq.Array(consent.Scopes),
			a.DeviceLabel, hash, codeLifetime.Seconds(), adminToken)
		if err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "agent.authorize", a.ClientAppID,
			audit.Detail{"principal": consent.Principal, "routes": consent.AllowedRoutes, "scopes": consent.Scopes, "device": a.DeviceLabel})
	})
}

// SetAdminToken ends the agent sessions that were authorized with another admin token than this one, which may be
// empty. It must be called before the store is used.
func (s *Store) SetAdminToken(ctx context.Context, token string) error {
	s.adminToken = access.Hash(strings.TrimSpace(token))
	_, err := s.db.ExecContext(ctx, `UPDATE agent_sessions SET revoked = true WHERE NOT revoked AND operator IS NULL AND password_digest <> $1`, s.adminToken)
	return err
}

// Deny refuses a request.
func (s *Store) Deny(ctx context.Context, by access.Caller, id string) (Redirect, error) {
	return s.decide(ctx, by, id, "denied", url.Values{"error": {"access_denied"}}, func(tx *sqlx.Tx, a Authorization) error {
		return audit.Record(ctx, tx, by, "agent.deny", a.ClientAppID, audit.Detail{"device": a.DeviceLabel})
	})
}

// decide sets a pending request's status, and runs record in the same transaction. The redirect carries query to the agent.
func (s *Store) decide(ctx context.Context, by access.Caller, id, status string, query url.Values, record func(*sqlx.Tx, Authorization) error) (r Redirect, err error) {
	err = s.change(ctx, func(tx *sqlx.Tx) error {
		a, err := getAuthorization(ctx, tx, by, id)
		if err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &id, `UPDATE authorizations SET status = $2 WHERE id = $1 AND status = 'pending' RETURNING id`, id, status); err != nil {
			return postgres.IfNoRows(err, fault.New(fault.Conflict, "already_decided", "this request has been decided already"))
		}
		query.Set("state", a.State)
		r.URI = withQuery(a.RedirectURI, query)
		return record(tx, a)
	})
	return r, err
}
