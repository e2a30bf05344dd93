package business_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

const (
	authorizations = "/agent-auth/v1/authorizations"
	token          = "/agent-auth/v1/token"
	workspaces     = "/agent-api/v1/workspaces"
)

func refresh(tokens hosttest.Reply) object {
	return object{"grant_type": "refresh_token", "client_app_id": "shop", "refresh_token": tokens.Text("refresh_token")}
}

func TestARequestIsForOneClientAndOneDecision(t *testing.T) {
	h, shop := open(t)
	anonymous, backend, request := h.As(""), h.As(shop.ClientToken), hosttest.AuthorizationRequest("orders")
	for _, uri := range []string{"https://evil.example/cb", "http://127.0.0.1.evil.example:80/", "http://127.0.0.1:80@evil.example/", "http://127.0.0.1/", `http://127.0.0.1:80\.evil.example`} {
		anonymous.Post(authorizations, with(request, object{"redirect_uri": uri})).Fault(400, "invalid_request", "loopback")
	}
	anonymous.Post(authorizations, with(request, object{"code_challenge_method": "plain"})).Fault(400, "invalid_request", "S256")
	anonymous.Post(authorizations, hosttest.AuthorizationRequest("other")).Fault(403, "route_not_allowed_by_client")

	started := anonymous.Post(authorizations, with(request, object{"state": " as & it=was "})).Want(201).Is("expires_in", "600")
	path := authorizations + "/" + started.Text("authorization_id")
	started.Is("authorization_url", shop.URL+"/authorize?authorization_id="+started.Text("authorization_id"))
	consent := object{"principal": object{"id": "clerk"}, "allowed_routes": []string{"orders"}, "scopes": []string{"*"}}
	other := h.As(h.Post("/admin/api/clients", object{"app_id": "other", "name": "Other"}).Text("client_token"))
	other.Get(path).Fault(404, "not_found")
	other.Post(path+"/approve", consent).Fault(404, "not_found")
	h.Post(path+"/approve", consent).Fault(401, "unauthorized")
	h.Get("/admin/api/authorizations/"+started.Text("authorization_id")).Fault(403, "forbidden", "its own page")

	backend.Get(path).Want(200).Is("device_label", "laptop", "status", "pending").Lacks(hosttest.RedirectURI)
	backend.Post(path+"/approve", with(consent, object{"allowed_routes": []string{"more"}})).Fault(400, "invalid_request", "did not ask")
	backend.Post(path+"/approve", with(consent, object{"principal": object{"id": "a\r\nX-Evil: 1"}})).Fault(400, "invalid_request", "principal.id")
	backend.Post(path+"/deny", nil).Is("redirect_uri", hosttest.RedirectURI+"?error=access_denied&state="+url.QueryEscape(" as & it=was "))
	backend.Post(path+"/approve", consent).Fault(409, "already_decided")

	late := anonymous.Post(authorizations, request).Text("authorization_id")
	h.SQL(`UPDATE authorizations SET expires_at = now()`)
	backend.Post(authorizations+"/"+late+"/approve", consent).Fault(404, "not_found", "expired")
}

func TestACodeWorksOnceForItsVerifier(t *testing.T) {
	h, shop := open(t)
	h.Post("/admin/api/clients", object{"app_id": "other", "name": "Other"}).Want(201)
	anonymous, exchange := h.As(""), h.Authorize(shop, object{"id": "clerk"}, []string{"orders"}, "*")
	for key, wrong := range map[string]string{"code_verifier": hosttest.Verifier + "x", "client_app_id": "other", "redirect_uri": "http://127.0.0.1:1/", "code": "bhx_x"} {
		anonymous.Post(token, with(exchange, object{key: wrong})).Fault(400, "invalid_grant")
	}
	anonymous.Post(token, with(exchange, object{"code_verifier": "short"})).Fault(400, "invalid_grant", "43 to 128")
	anonymous.Post(token, with(exchange, object{"grant_type": "password"})).Fault(400, "unsupported_grant_type")
	tokens := anonymous.Post(token, exchange).Want(200).Is("expires_in", "900")
	agent := h.As(tokens.Text("access_token"))
	agent.Get(workspaces).Is("workspaces.0.system_info.summary", "Customers' orders and refunds")
	anonymous.Post(token, exchange).Fault(400, "invalid_grant", "used before")
	agent.Get(workspaces).Fault(401, "unauthorized")

	exchange = h.Authorize(shop, object{"id": "clerk"}, []string{"orders"}, "*")
	h.SQL(`UPDATE authorizations SET expires_at = now()`)
	anonymous.Post(token, exchange).Fault(400, "invalid_grant")
	for _, secret := range []string{tokens.Text("access_token"), tokens.Text("refresh_token"), exchange["code"].(string), shop.ClientToken} {
		if strings.Contains(h.Dump()+h.Log(), secret) {
			t.Errorf("%s is stored or logged", secret)
		}
	}
}

func TestRefreshTokensRotate(t *testing.T) {
	h, shop := open(t)
	anonymous := h.As("")
	login := func() hosttest.Reply {
		return anonymous.Post(token, h.Authorize(shop, object{"id": "clerk"}, []string{"orders"}, "*")).Want(200)
	}
	works := func(tokens hosttest.Reply, status int) {
		t.Helper()
		h.As(tokens.Text("access_token")).Get(workspaces).Want(status)
	}
	first := login()
	h.SQL(`UPDATE agent_sessions SET access_expires_at = now()`)
	works(first, 401)
	anonymous.Post(token, with(refresh(first), object{"client_app_id": "other"})).Fault(400, "invalid_grant")
	second := anonymous.Post(token, refresh(first)).Want(200)
	works(second, 200)
	anonymous.Post(token, refresh(first)).Fault(400, "invalid_grant", "revoked")
	works(second, 401)
	anonymous.Post(token, refresh(second)).Fault(400, "invalid_grant")

	raced := login()
	if statuses := hosttest.Race(8, func(int) hosttest.Reply { return anonymous.Post(token, refresh(raced)) }); statuses[200] != 1 {
		t.Errorf("one refresh token was exchanged: %v", statuses)
	}

	victim := login()
	thief := anonymous.Post(token, refresh(victim)).Want(200)
	anonymous.Post("/agent-auth/v1/revoke", object{"token": victim.Text("refresh_token")}).Want(200)
	works(thief, 401)

	own, operators := login(), login()
	anonymous.Post("/agent-auth/v1/revoke", object{"token": own.Text("refresh_token")}).Want(200)
	works(own, 401)
	works(operators, 200)
	devices := h.Get("/admin/api/agent-sessions?client=shop").Is("agent_sessions.#.active", "[true,false,false,false,false]")
	h.Delete("/admin/api/agent-sessions/" + devices.Text("agent_sessions.0.id")).Want(204)
	works(operators, 401)
}

func TestAnOperatorAuthorizesOnTheHostsOwnPage(t *testing.T) {
	h, shop := open(t)
	h.Amend(clientSetup, object{"agent_authorize_url": " " + h.URL + "/agent-auth/authorize/\n"}).Want(200)
	path := "/admin/api/authorizations/" + h.As("").Post(authorizations, hosttest.AuthorizationRequest("orders")).Text("authorization_id") + "/approve"
	allowance := object{"allowed_routes": []string{"orders"}, "scopes": []string{"orders.read"}}
	h.Operator("vic", "viewer").Post(path, allowance).Fault(403, "forbidden")
	redirect, _ := url.Parse(h.Operator("eda", "editor").Post(path, allowance).Want(200).Text("redirect_uri"))
	agent := h.As(h.As("").Post(token, object{
		"grant_type": "authorization_code", "client_app_id": "shop", "code": redirect.Query().Get("code"),
		"redirect_uri": hosttest.RedirectURI, "code_verifier": hosttest.Verifier,
	}).Want(200).Text("access_token"))
	agent.Post(invocations, read("1")).Is("state", "executed")
	wantCalls(t, shop, `GET /orders as "operator:eda"`)
	h.Delete("/admin/api/operators/eda").Want(204)
	agent.Get(workspaces).Fault(401, "unauthorized")
}
