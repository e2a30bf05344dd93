package route

import (
	"context"
	"net/url"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// OwnPage is the path of the host's authorization page, for a business system that has none.
const OwnPage = "/agent-auth/authorize"

const (
	requestLasts = 10 * time.Minute
	codeLasts    = 2 * time.Minute
)

// ErrClientDisabled refuses everything that a disabled client's agents ask.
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

// AuthorizationStart says where the user is to go.
type AuthorizationStart struct {
	ID        string `json:"authorization_id"`
	URL       string `json:"authorization_url"`
	ExpiresIn int    `json:"expires_in"`
}

func (r *AuthorizationRequest) check() error {
	var c checker
	c.line("redirect_uri", &r.RedirectURI, 2048)
	u, ok := plainURL(r.RedirectURI)
	c.require(ok && onLoopback(u), "redirect_uri", "must be a loopback address with a port, such as http://127.0.0.1:53123/callback")
	// The state is not tidied, since the agent must get back exactly what it sent.
	c.require(r.State != "" && len(r.State) <= 512 && !strings.ContainsFunc(r.State, unicode.IsControl), "state", "must be one line of 1 to 512 bytes")
	c.list("requested_routes", &r.RequestedRoutes, maxListed, 64)
	c.require(len(r.RequestedRoutes) > 0, "requested_routes", "must name a route")
	c.text("device_label", &r.DeviceLabel, maxName)
	c.require(r.CodeChallengeMethod == "S256", "code_challenge_method", `must be "S256"`)
	c.require(challengePattern.MatchString(r.CodeChallenge), "code_challenge", "must be the verifier's SHA-256 in base64url, without padding")
	return c.err
}

// BeginAuthorization records a request. It grants nothing.
func (s *Store) BeginAuthorization(ctx context.Context, r AuthorizationRequest) (AuthorizationStart, error) {
	if err := r.check(); err != nil {
		return AuthorizationStart{}, err
	}
	client, err := s.Client(ctx, r.ClientAppID)
	switch {
	case err != nil:
		return AuthorizationStart{}, err
	case !client.Enabled:
		return AuthorizationStart{}, ErrClientDisabled
	case client.AuthorizeURL == nil:
		return AuthorizationStart{}, fault.New(fault.Conflict, "authorization_not_configured", "the client has no authorization page; an operator sets it in step 1 of Configure Connection")
	}
	for _, key := range r.RequestedRoutes {
		if key != All && !RouteListed(client.AllowedRoutes, key) {
			return AuthorizationStart{}, RouteNotForClient(key).At("requested_routes")
		}
	}
	id, _ := access.NewToken("bha")
	_, err = s.db.ExecContext(ctx, `
		WITH expired AS (DELETE FROM authorizations WHERE expires_at < now() - interval '1 hour')
		INSERT INTO authorizations (id, client, redirect_uri, state, requested_routes, device_label, code_challenge, expires_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, now() + $8 * interval '1 second')`,
		id, client.AppID, r.RedirectURI, r.State, pq.Array(r.RequestedRoutes), r.DeviceLabel, r.CodeChallenge, requestLasts.Seconds())
	return AuthorizationStart{id, withQuery(*client.AuthorizeURL, url.Values{"authorization_id": {id}}), int(requestLasts.Seconds())}, err
}

// RouteNotForClient refuses a route that is not among a client's.
func RouteNotForClient(key string) *fault.Error {
	return fault.New(fault.Forbidden, "route_not_allowed_by_client", "the client may not use the route %.80q; an operator can allow it in step 1 of Configure Connection", key)
}

func withQuery(address string, query url.Values) string {
	if strings.Contains(address, "?") {
		return address + "&" + query.Encode()
	}
	return address + "?" + query.Encode()
}
