package admin

import (
	"cmp"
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

// authorizeAPI is the flow by which a user authorizes a local agent.
type authorizeAPI struct {
	store *route.Store
}

func (api authorizeAPI) routes() []httpRoute {
	onOwnPage := can(access.ClientsWrite)
	show := func(r *request) (route.Authorization, error) {
		return api.store.Authorization(r.ctx, r.caller, r.param("id"))
	}
	deny := func(r *request) (route.Redirect, error) { return api.store.Deny(r.ctx, r.caller, r.param("id")) }
	return []httpRoute{
		exchange("POST /agent-auth/v1/authorizations", aStranger, "Ask for a user's authorization, with PKCE",
			func(r *request, asked route.AuthorizationRequest) (route.AuthorizationStart, error) {
				return api.store.BeginAuthorization(r.ctx, asked)
			}).answering(http.StatusCreated),
		reply("GET /agent-auth/v1/authorizations/:id", aClient, "Read a request, for the business system's page", show),
		exchange("POST /agent-auth/v1/authorizations/:id/approve", aClient, "Grant a request for a user", func(r *request, consent route.Consent) (route.Redirect, error) {
			return api.store.Approve(r.ctx, r.caller, r.param("id"), consent)
		}),
		reply("POST /agent-auth/v1/authorizations/:id/deny", aClient, "Refuse a request", deny),
		exchange("POST /agent-auth/v1/token", aStranger, "Exchange a code or a refresh token",
			func(r *request, asked route.TokenRequest) (route.Tokens, error) {
				return api.store.Exchange(r.ctx, asked)
			}),
		exchange("POST /agent-auth/v1/revoke", aStranger, "End an agent session, by either of its tokens", func(r *request, asked revocation) (revoked, error) {
			token := cmp.Or(asked.Token, asked.RefreshToken, r.bearer())
			if token == "" {
				return revoked{}, fault.Request("token", `give the session's access or refresh token as "token"`)
			}
			return revoked{true}, api.store.RevokeByToken(r.ctx, token)
		}),

		reply("GET /admin/api/authorizations/:id", onOwnPage, "Read a request, for the host's own page", show),
		exchange("POST /admin/api/authorizations/:id/approve", onOwnPage, "Grant a request as oneself", func(r *request, a route.Allowance) (route.Redirect, error) {
			return api.store.Approve(r.ctx, r.caller, r.param("id"), route.Consent{Principal: business.OperatorPrincipal(r.caller), Allowance: a})
		}),
		reply("POST /admin/api/authorizations/:id/deny", onOwnPage, "Refuse a request, on the host's own page", deny),
	}
}
