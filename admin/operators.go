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
		exchange("POST /admin/api/setup", aStranger, "Create the first operator with the token of the one-time link, and sign in",
			func(r *request, first operator.First) (access.Caller, error) {
				if err := api.operators.CreateFirst(r.ctx, first); err != nil {
					return access.Caller{}, err
				}
				return api.signIn(r, first.Login)
			}).answering(http.StatusCreated),
		exchange("POST /admin/api/login", aStranger, "Sign in, and get a cookie", api.signIn),
		reply("POST /admin/api/logout", anyOperator, "Sign out", func(r *request) (done, error) {
			r.setCookie("")
			return done{}, api.operators.SignOut(r.ctx, r.caller)
		}),
		reply("GET /admin/api/me", anyOperator, "The caller and their permissions", func(r *request) (access.Caller, error) {
			return r.caller, nil
		}),
		exchange("POST /admin/api/me/password", anyOperator, "Change one's own password", func(r *request, change operator.NewPassword) (done, error) {
			return done{}, api.operators.ChangePassword(r.ctx, r.caller, change, r.source())
		}),

		reply("GET /admin/api/operators?q&after&limit", can(access.OperatorsRead), "List operators",
			paged(func(r *request, p page.Request) (operator.OperatorList, error) { return api.operators.List(r.ctx, p) })),
		exchange("POST /admin/api/operators", can(access.OperatorsWrite), "Add an operator", func(r *request, account operator.Account) (operator.Operator, error) {
			return api.operators.Create(r.ctx, r.caller, account)
		}).answering(http.StatusCreated),
		exchange("PUT /admin/api/operators/:name", can(access.OperatorsWrite), "Change an operator's role or password",
			func(r *request, change operator.Change) (operator.Operator, error) {
				return api.operators.Update(r.ctx, r.caller, r.param("name"), change)
			}),
		reply("DELETE /admin/api/operators/:name", can(access.OperatorsWrite), "Remove an operator", func(r *request) (done, error) {
			return done{}, api.operators.Delete(r.ctx, r.caller, r.param("name"))
		}),

		reply("GET /admin/api/tokens?q&after&limit", anyOperator, "List one's own tokens, or all with operators:read",
			paged(func(r *request, p page.Request) (operator.TokenList, error) {
				return api.operators.Tokens(r.ctx, r.caller, p)
			})),
		exchange("POST /admin/api/tokens", anyOperator, "Make a token; one token makes another only with operators:write",
			func(r *request, asked operator.TokenRequest) (operator.IssuedToken, error) {
				return api.operators.IssueToken(r.ctx, r.caller, asked)
			}).answering(http.StatusCreated),
		reply("DELETE /admin/api/tokens/:id", anyOperator, "Revoke one's own token, or any with operators:write", func(r *request) (done, error) {
			return done{}, api.operators.RevokeToken(r.ctx, r.caller, r.param("id"))
		}),

		reply("GET /admin/api/audit?q&after&limit", can(access.AuditRead), "Read the audit log, newest first",
			paged(func(r *request, p page.Request) (audit.Events, error) { return api.audit.List(r.ctx, p) })),
	}
}

func (api operatorAPI) signIn(r *request, login operator.Login) (access.Caller, error) {
	cookie, err := api.operators.SignIn(r.ctx, login, r.source())
	if err != nil {
		return access.Caller{}, err
	}
	r.setCookie(cookie)
	return api.operators.ByCookie(r.ctx, cookie)
}
