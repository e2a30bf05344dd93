package hosttest

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"

	"golang.org/x/oauth2"

	"github.com/bulkhead-host/bulkhead/docs/examples/orders/shop"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// SigningSecret is what the example business system checks calls with.
const SigningSecret = "the shop's signing secret"

// Shop is the example business system on loopback.
type Shop struct {
	URL string
	// ClientToken is that of the client "shop".
	ClientToken string

	mu        sync.Mutex
	calls     []string
	handler   http.Handler
	intercept func(http.ResponseWriter, *http.Request) bool
}

// StartShop serves the example for the host at hub. Its authorization page needs the client's token.
func StartShop(t testing.TB, hub, clientToken string) *Shop {
	s := &Shop{ClientToken: clientToken}
	s.handler = shop.New(shop.Config{Hub: hub, ClientToken: clientToken, SigningSecret: SigningSecret, Log: func(format string, args ...any) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.calls = append(s.calls, fmt.Sprintf(format, args...))
	}})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		intercept := s.intercept
		s.mu.Unlock()
		if intercept == nil || r.URL.Path == "/openapi.json" || !intercept(w, r) {
			s.handler.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Calls returns a line for each request with a valid signature, such as `GET /orders as "clerk", with a valid signature`.
func (s *Shop) Calls() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// Intercept has each later request but the document's go to handle first, which reports whether it has answered.
func (s *Shop) Intercept(handle func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = handle
}

// Provider returns the edit for a connection to the shop.
func (s *Shop) Provider() Object {
	return Object{
		"plugin": "openapi", "config": Object{"base_url": s.URL, "spec_path": "/openapi.json"},
		"secrets": Object{"signing_secret": SigningSecret}, "allow_private": []string{Address(s.URL)},
	}
}

// OpenShop sets the example up whole: the client "shop", the provider "orders-api", and the route "orders", which allows every operation.
func (c *Client) OpenShop() *Shop {
	c.t.Helper()
	s := StartShop(c.t, c.URL, c.Post("/admin/api/clients", Object{"app_id": "shop", "name": "Shop"}).Want(http.StatusCreated).Text("client_token"))
	c.Connect("orders-api", s.Provider())
	c.Post("/admin/api/routes", Object{"route_key": "orders", "name": "Orders", "permission": "readwrite"}).Want(http.StatusCreated)
	c.Amend("/admin/api/routes/orders/agent-setup", Object{
		"agent_client": Object{"enabled": true, "system_info": Object{"name": "Orders", "summary": "Customers' orders and refunds"}},
		"tool_sources": []Object{{"provider": "orders-api", "allow": []string{"*"}}},
		"agent_direct": Object{"enabled": true, "write_tools": []string{"addNote", "refundOrder"}},
	}).Want(http.StatusOK)
	c.Amend("/admin/api/clients/shop/agent-setup", Object{"agent_authorize_url": s.URL + "/authorize", "allowed_routes": []string{"orders"}}).Want(http.StatusOK)
	return s
}

// Amend reads a client, a route or the agent setup of either, and saves it with changes.
func (c *Client) Amend(path string, changes Object) Reply {
	c.t.Helper()
	now, body := c.Get(path).Want(http.StatusOK), Object{}
	keys := []string{"name", "enabled", "permission", "audience"}
	if setup, _ := url.JoinPath(path, "../agent-setup"); setup == path && now.Get("app_id").Exists() {
		keys = []string{"enabled", "agent_authorize_url", "allowed_routes"}
	} else if setup == path {
		keys = []string{"agent_client", "tool_sources", "agent_direct"}
	}
	for _, key := range keys {
		if value := now.Get(key); value.Exists() {
			body[key] = value.Value()
		}
	}
	body["expected_revision"] = now.Text("revision")
	maps.Copy(body, changes)
	return c.Put(path, body)
}

// The PKCE verifier and the redirect of Authorize.
const (
	Verifier    = "a-verifier-that-is-long-enough-for-pkce-0123456789"
	RedirectURI = "http://127.0.0.1:53123/callback"
)

// AuthorizationRequest returns what a local agent of the client "shop" asks.
func AuthorizationRequest(routes ...string) Object {
	return Object{
		"client_app_id": "shop", "redirect_uri": RedirectURI, "state": "some state", "requested_routes": routes, "device_label": "laptop",
		"code_challenge": oauth2.S256ChallengeFromVerifier(Verifier), "code_challenge_method": "S256",
	}
}

// Authorize has the shop's backend grant a request, and returns the body that exchanges its code.
func (c *Client) Authorize(s *Shop, principal Object, routes []string, scopes ...string) Object {
	c.t.Helper()
	id := c.As("").Post("/agent-auth/v1/authorizations", AuthorizationRequest(routes...)).Want(http.StatusCreated).Text("authorization_id")
	redirect, err := url.Parse(c.As(s.ClientToken).Post("/agent-auth/v1/authorizations/"+id+"/approve",
		Object{"principal": principal, "allowed_routes": routes, "scopes": scopes}).Want(http.StatusOK).Text("redirect_uri"))
	testenv.Check(c.t, err)
	return Object{"grant_type": "authorization_code", "client_app_id": "shop", "code": redirect.Query().Get("code"), "redirect_uri": RedirectURI, "code_verifier": Verifier}
}

// LocalAgent returns a client with the access token of a new agent session on the route "orders".
func (c *Client) LocalAgent(s *Shop, subject string, scopes ...string) *Client {
	c.t.Helper()
	exchange := c.Authorize(s, Object{"id": subject}, []string{"orders"}, scopes...)
	return c.As(c.As("").Post("/agent-auth/v1/token", exchange).Want(http.StatusOK).Text("access_token"))
}
