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
	onOwnPage := needs(access.ClientsWrite)
	show := withName(api.store.Authorization)
	deny := withName(api.store.Deny)
	return []httpRoute{
		bodyRoute("POST /agent-auth/v1/authorizations", anonymous, "Ask for a user's authorization, with PKCE",
			func(r *request, asked route.AuthorizationRequest) (route.AuthorizationStart, error) {
				return api.store.BeginAuthorization(r.ctx, asked)
			}).withStatus(http.StatusCreated),
		jsonRoute("GET /agent-auth/v1/authorizations/:id", clientToken, "Read a request, for the business system's page", show),
		bodyRoute("POST /agent-auth/v1/authorizations/:id/approve", clientToken, "Grant a request for a user", withNameAndInput(api.store.Approve)),
		jsonRoute("POST /agent-auth/v1/authorizations/:id/deny", clientToken, "Refuse a request", deny),
		bodyRoute("POST /agent-auth/v1/token", tokenInBody, "Exchange a code or a refresh token",
			func(r *request, asked route.TokenRequest) (route.Tokens, error) {
				return api.store.Exchange(r.ctx, asked)
			}),
		bodyRoute("POST /agent-auth/v1/revoke", anonymous, "End an agent session, by either of its tokens", func(r *request, asked revocation) (revoked, error) {
			token := cmp.Or(asked.Token, asked.RefreshToken, r.bearer())
			if token == "" {
				return revoked{}, fault.Request("token", `give the session's access or refresh token as "token"`)
			}
			return revoked{true}, api.store.RevokeByToken(r.ctx, token)
		}),

		jsonRoute("GET /admin/api/authorizations/:id", onOwnPage, "Read a request, for the host's own page", show),
		bodyRoute("POST /admin/api/authorizations/:id/approve", onOwnPage, "Grant a request as oneself", func(r *request, a route.Allowance) (route.Redirect, error) {
			return api.store.Approve(r.ctx, r.caller, r.param("id"), route.Consent{Principal: business.OperatorPrincipal(r.caller), Allowance: a})
		}),
		jsonRoute("POST /admin/api/authorizations/:id/deny", onOwnPage, "Refuse a request, on the host's own page", deny),
	}
}
