package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// operatorAPI signs operators in, and manages their accounts and tokens.
type operatorAPI struct {
	operators *operator.Store
	audit     *audit.Log
}

func (api operatorAPI) routes() []httpRoute {
	return []httpRoute{
		bodyRoute("POST /admin/api/setup", anonymous, "Create the first operator with the token of the one-time link, and sign in",
			func(r *request, first operator.First) (access.Caller, error) {
				if err := api.operators.CreateFirst(r.ctx, first); err != nil {
					return access.Caller{}, err
				}
				return api.signIn(r, first.Login)
			}).withStatus(http.StatusCreated),
		bodyRoute("POST /admin/api/login", anonymous, "Sign in, and get a cookie", api.signIn),
		jsonRoute("POST /admin/api/logout", anyOperator, "Sign out", func(r *request) (noContent, error) {
			r.setCookie("")
			return noContent{}, api.operators.SignOut(r.ctx, r.caller)
		}),
		jsonRoute("GET /admin/api/me", anyOperator, "The caller and their permissions", func(r *request) (access.Caller, error) {
			return r.caller, nil
		}),
		bodyRoute("POST /admin/api/me/password", anyOperator, "Change one's own password", func(r *request, change operator.NewPassword) (noContent, error) {
			return noContent{}, api.operators.ChangePassword(r.ctx, r.caller, change, r.clientAddress())
		}),

		jsonRoute("GET /admin/api/operators?q&after&limit", needs(access.OperatorsRead), "List operators",
			paged(func(r *request, p page.Request) (operator.List, error) { return api.operators.List(r.ctx, p) })),
		bodyRoute("POST /admin/api/operators", needs(access.OperatorsWrite), "Add an operator", withInput(api.operators.Create)).withStatus(http.StatusCreated),
		bodyRoute("PUT /admin/api/operators/:name", needs(access.OperatorsWrite),
			"Change an operator's role, or reset their password, which ends their sign-ins, tokens, linked senders and agents' logins",
			withNameAndInput(api.operators.Update)),
		jsonRoute("DELETE /admin/api/operators/:name?revision", needs(access.OperatorsWrite), "Remove an operator; with a revision, only the one that was read",
			deletionAtRevision(api.operators.Delete)),

		jsonRoute("GET /admin/api/tokens?q&after&limit", anyOperator, "List one's own tokens, or all with operators:read", paged(withInput(api.operators.Tokens))),
		bodyRoute("POST /admin/api/tokens", anyOperator, "Make a token; one token makes another only with operators:write",
			withInput(api.operators.IssueToken)).withStatus(http.StatusCreated),
		jsonRoute("DELETE /admin/api/tokens/:id", anyOperator, "Revoke one's own token, or any with operators:write", deletion(api.operators.RevokeToken)),

		jsonRoute("GET /admin/api/audit?q&after&limit", needs(access.AuditRead), "Read the audit log, newest first", paged(withInput(api.audit.List))),
	}
}

func (api operatorAPI) signIn(r *request, login operator.Login) (access.Caller, error) {
	cookie, err := api.operators.SignIn(r.ctx, login, r.clientAddress())
	if err != nil {
		return access.Caller{}, err
	}
	r.setCookie(cookie)
	return api.operators.ByCookie(r.ctx, cookie)
}
