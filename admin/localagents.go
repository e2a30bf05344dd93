package admin

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

type revocation struct {
	ClientAppID  string `json:"client_app_id,omitempty"`
	Token        string `json:"token,omitempty"`
	RefreshToken string `json:"refresh_token,omitempty"`
}

type revoked struct {
	Revoked bool `json:"revoked"`
}

func (s *Server) authorizationRoutes() []httpRoute {
	store, onOwnPage := s.host.Routes, can(access.ClientsWrite)
	show := func(r *request) (route.Authorization, error) {
		return store.Authorization(r.ctx, r.caller, r.param("id"))
	}
	deny := func(r *request) (route.Redirect, error) { return store.Deny(r.ctx, r.caller, r.param("id")) }
	return []httpRoute{
		exchange("POST /agent-auth/v1/authorizations", aStranger, "Ask for a user's authorization, with PKCE",
			func(r *request, asked route.AuthorizationRequest) (route.AuthorizationStart, error) {
				return store.BeginAuthorization(r.ctx, asked)
			}).answering(http.StatusCreated),
		reply("GET /agent-auth/v1/authorizations/:id", aClient, "Read a request, for the business system's page", show),
		exchange("POST /agent-auth/v1/authorizations/:id/approve", aClient, "Grant a request for a user", func(r *request, consent route.Consent) (route.Redirect, error) {
			return store.Approve(r.ctx, r.caller, r.param("id"), consent)
		}),
		reply("POST /agent-auth/v1/authorizations/:id/deny", aClient, "Refuse a request", deny),
		exchange("POST /agent-auth/v1/token", aStranger, "Exchange a code or a refresh token",
			func(r *request, asked route.TokenRequest) (route.Tokens, error) { return store.Exchange(r.ctx, asked) }),
		exchange("POST /agent-auth/v1/revoke", aStranger, "End an agent session, by either of its tokens", func(r *request, asked revocation) (revoked, error) {
			token := cmp.Or(asked.Token, asked.RefreshToken, r.bearer())
			if token == "" {
				return revoked{}, fault.Request("token", `give the session's access or refresh token as "token"`)
			}
			return revoked{true}, store.RevokeByToken(r.ctx, token)
		}),

		reply("GET /admin/api/authorizations/:id", onOwnPage, "Read a request, for the host's own page", show),
		exchange("POST /admin/api/authorizations/:id/approve", onOwnPage, "Grant a request as oneself", func(r *request, a route.Allowance) (route.Redirect, error) {
			return store.Approve(r.ctx, r.caller, r.param("id"), route.Consent{Principal: business.OperatorPrincipal(r.caller), Allowance: a})
		}),
		reply("POST /admin/api/authorizations/:id/deny", onOwnPage, "Refuse a request, on the host's own page", deny),
	}
}

func (s *Server) localAgentRoutes() []httpRoute {
	hub := s.host.Business
	return []httpRoute{
		reply("GET /agent-api/v1/workspaces", anAgentSession, "List the systems that this agent session can use",
			func(r *request) (business.Systems, error) { return hub.Systems(r.ctx, r.agent) }),
		reply("GET /agent-api/v1/workspaces/:route/system-info", anAgentSession, "Describe a system",
			func(r *request) (business.System, error) { return hub.System(r.ctx, r.agent, r.param("route")) }),
		reply("GET /agent-api/v1/tools?route&q", anAgentSession, "Search a system's operations", func(r *request) (business.Found, error) {
			return hub.Search(r.ctx, r.agent, business.Query{Route: r.query("route"), Query: r.query("q")})
		}),
		exchange("POST /agent-api/v1/conversations", anAgentSession, "Open a conversation with its targets",
			func(r *request, t business.Targets) (business.Conversation, error) {
				return hub.SetTargets(r.ctx, r.agent, "", t)
			}).answering(http.StatusCreated),
		exchange("PUT /agent-api/v1/conversations/:id", anAgentSession, "Change the targets of a conversation that has not been used",
			func(r *request, t business.Targets) (business.Conversation, error) {
				return hub.SetTargets(r.ctx, r.agent, r.param("id"), t)
			}),
		exchange("POST /agent-api/v1/tool-invocations", anAgentSession, "Call an operation; an id runs at most once",
			func(r *request, in business.Invocation) (business.Result, error) {
				if in.ID == "" {
					return business.Result{}, fault.Request("invocation_id", `"invocation_id" is required, so that a retry cannot run the call twice`)
				}
				return r.invoke(business.CallTool, in)
			}),
		reply("POST /agent-api/v1/tool-invocations/:id/resume", anAgentSession, "Continue a call that awaited approval",
			func(r *request) (business.Result, error) {
				return r.invoke(business.Resume, business.Continuation{ID: r.param("id")})
			}),
		raw("POST /mcp", aToolUser, "The Model Context Protocol over streamable HTTP, stateless", s.mcp).taking(json.RawMessage{}),
		raw("GET,DELETE /mcp", aToolUser, "", s.mcp),
	}
}

func (r *request) invoke(tool string, arguments any) (result business.Result, err error) {
	encoded, err := json.Marshal(arguments)
	if err == nil {
		encoded, err = r.server.host.Gate.Call(r.ctx, r.agent, tool, encoded)
	}
	if err == nil {
		err = json.Unmarshal(encoded, &result)
	}
	return result, err
}
