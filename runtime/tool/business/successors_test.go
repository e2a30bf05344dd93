package business_test

import (
	"net/url"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func remove(h *hosttest.Host, path string) {
	h.Delete(path + "?revision=" + h.Get(path).Text("revision")).Want(204)
}

func useProvider(h *hosttest.Host) {
	h.Amend(routeSetup, object{
		"agent_client": object{"enabled": true}, "tool_sources": []object{{"provider": "orders-api", "allow": []string{"*"}}},
		"agent_direct": object{"enabled": true, "write_tools": []string{"addNote", "refundOrder"}},
	}).Want(200)
}

func TestARouteMadeAgainInheritsNothing(t *testing.T) {
	h, shop := open(t)
	h.Amend(clientSetup, object{"allowed_routes": []string{"*"}}).Want(200)
	named, everywhere := h.LocalAgent(shop, "clerk", "*"), h.As(accessToken(h, shop, object{"id": "clerk"}, "*"))
	conversation := everywhere.Post("/agent-api/v1/conversations", object{"targets": []object{{"route": "orders"}}}).Want(201).Text("conversation_id")
	everywhere.Post(invocations, read("old")).Has("Kettle")
	everywhere.Post(invocations, refund("approved"))
	h.Decide(true)
	stale := h.Get(routePath).Text("revision")

	remove(h, routePath)
	h.Post("/admin/api/routes", object{"route_key": "orders", "name": "Another", "permission": "readwrite"}).Want(201)
	useProvider(h)
	named.Post(invocations, read("new")).Fault(403, "route_not_allowed_by_session")
	named.Get(workspaces).Is("workspaces.#", "0")
	everywhere.Post(invocations, with(read("in-conversation"), object{"conversation_id": conversation})).Fault(403, "target_not_in_conversation")
	everywhere.Post(invocations, read("old")).Is("state", "executed", "withheld", "route_deleted").Lacks("Kettle")
	everywhere.Post(invocations, refund("approved")).Is("state", "denied", "reason", "route_deleted")
	h.Get("/admin/api/invocations").Is("calls.#.route_deleted", "[true,true]")
	h.Delete(routePath+"?revision="+stale).Fault(409, "agent_setup_conflict")
	wantSent(t, shop, 1)
	h.LocalAgent(shop, "clerk", "*").Post(invocations, read("fresh")).Has("Kettle")
}

func TestAClientMadeAgainInheritsNothing(t *testing.T) {
	h, shop := open(t)
	old := h.LocalAgent(shop, "clerk", "*")
	old.Post(invocations, read("old")).Has("Kettle")
	old.Post(invocations, refund("approved"))
	h.Decide(true)
	stale := h.Get(client).Text("revision")

	remove(h, client)
	shop.ClientToken = h.Post("/admin/api/clients", object{"app_id": "shop", "name": "Another"}).Want(201).Text("client_token")
	h.Amend(clientSetup, object{"agent_authorize_url": shop.URL + "/authorize", "allowed_routes": []string{"orders"}}).Want(200)
	old.Get(workspaces).Fault(401, "unauthorized")
	successor := h.LocalAgent(shop, "clerk", "*")
	successor.Post(invocations+"/old/resume", nil).Fault(404, "not_found")
	successor.Post(invocations+"/approved/resume", nil).Fault(404, "not_found")
	h.Get("/admin/api/invocations?client=shop").Is("calls.#", "0")
	h.Get("/admin/api/invocations").Is("calls.#.client_deleted", "[true,true]")
	h.Post(client+"/rotate-token?revision="+stale, nil).Fault(409, "agent_setup_conflict")
	h.Delete(client+"?revision="+stale).Fault(409, "agent_setup_conflict")
	wantSent(t, shop, 1)
}

func TestAProviderMadeAgainInheritsNothing(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "clerk", "*")
	agent.Post(invocations, read("old")).Has("Kettle")
	agent.Post(invocations, refund("approved"))
	h.Decide(true)

	h.Amend(routeSetup, object{"tool_sources": []object{}}).Want(200)
	h.Delete("/admin/api/connections/orders-api?revision=" + h.Revision()).Want(200)
	h.Connect("orders-api", shop.Provider())
	useProvider(h)
	agent.Post(invocations, read("old")).Is("state", "executed", "withheld", "provider_changed").Lacks("Kettle")
	agent.Post(invocations, refund("approved")).Is("state", "denied", "reason", "provider_changed")
	wantSent(t, shop, 1)
}

// operatorsAgent has an operator authorize an agent on the host's own page, and returns its tokens.
func operatorsAgent(t *testing.T, h *hosttest.Host, operator *hosttest.Client) (*hosttest.Client, hosttest.Reply) {
	h.Amend(clientSetup, object{"agent_authorize_url": h.URL + "/agent-auth/authorize"}).Want(200)
	id := h.As("").Post(authorizations, hosttest.AuthorizationRequest("orders")).Text("authorization_id")
	granted := operator.Post("/admin/api/authorizations/"+id+"/approve", object{"allowed_routes": []string{"orders"}, "scopes": []string{"*"}}).Want(200)
	tokens := h.As("").Post(token, object{
		"grant_type": "authorization_code", "client_app_id": "shop", "redirect_uri": hosttest.RedirectURI, "code_verifier": hosttest.Verifier,
		"code": testenv.Must(url.Parse(granted.Text("redirect_uri")))(t).Query().Get("code"),
	}).Want(200)
	return h.As(tokens.Text("access_token")), tokens
}

func changeOperator(h *hosttest.Host, name string, change object) {
	change["revision"] = h.Get("/admin/api/operators?q=" + name).Text(`operators.#(name=="` + name + `").revision`)
	h.Put("/admin/api/operators/"+name, change).Want(200)
}

func TestAnOperatorMadeAgainInheritsNothing(t *testing.T) {
	h, shop := open(t)
	old, _ := operatorsAgent(t, h, h.Operator("eda", "editor"))
	old.Post(invocations, read("old")).Has("Kettle")
	old.Post(invocations, refund("approved"))
	h.Decide(true)

	h.Delete("/admin/api/operators/eda").Want(204)
	successor, _ := operatorsAgent(t, h, h.Operator("eda", "editor"))
	old.Get(workspaces).Fault(401, "unauthorized")
	successor.Post(invocations+"/old/resume", nil).Fault(404, "not_found")
	successor.Post(invocations+"/approved/resume", nil).Fault(404, "not_found")
	wantSent(t, shop, 1)
}

func TestAnOperatorsAgentHasTheirPresentRole(t *testing.T) {
	h, shop := open(t)
	h.Operator("root", "admin")
	agent, _ := operatorsAgent(t, h, h.Operator("ada", "admin"))
	h.Amend(routePath, object{"audience": []string{"admin"}}).Want(200)
	agent.Post(invocations, note("1")).Is("state", "executed")
	changeOperator(h, "ada", object{"role": "editor"})
	agent.Post(invocations, note("2")).Fault(403, "audience_mismatch")
	h.Get("/admin/api/agent-sessions").Is("agent_sessions.0.principal.roles", `["editor"]`)

	h.Amend(routePath, object{"audience": []string{}}).Want(200)
	waiting := agent.Post(invocations, refund("3")).Text("approval_id")
	changeOperator(h, "ada", object{"role": "viewer"})
	agent.Post(invocations, note("4")).Fault(403, "role_not_allowed")
	agent.Post(invocations, note("1")).Is("state", "executed").Lacks("Call first")
	h.Post(approvals+waiting, object{"allow": true}).Fault(409, "approval_withdrawn", "role")
	wantSent(t, shop, 1)
}

func TestANewPasswordEndsAnOperatorsAgentLogins(t *testing.T) {
	h, _ := open(t)
	const password = "another long password"
	for name, set := range map[string]func(operator *hosttest.Client){
		"panel":   func(*hosttest.Client) { changeOperator(h, "panel", object{"role": "editor", "password": password}) },
		"command": func(*hosttest.Client) { testenv.Must(h.Runtime.Operators.ResetPassword(t.Context(), "command"))(t) },
		"own": func(operator *hosttest.Client) {
			operator.Post("/admin/api/me/password", object{"current": hosttest.Password, "password": password}).Want(204)
		},
	} {
		operator := h.Operator(name, "editor")
		agent, tokens := operatorsAgent(t, h, operator)
		agent.Get(workspaces).Want(200)
		set(operator)
		agent.Get(workspaces).Fault(401, "unauthorized")
		h.As("").Post(token, refresh(tokens)).Fault(400, "invalid_grant")
		h.Get("/admin/api/agent-sessions").Is("agent_sessions.0.active", "false")
	}
}

func TestALoginThatTheAdminTokenAuthorizedEndsWithThatToken(t *testing.T) {
	h, shop := open(t)
	customers := h.LocalAgent(shop, "clerk", "*")
	_, tokens := operatorsAgent(t, h, h.Client)
	h = h.Restart()
	h.As(tokens.Text("access_token")).Get(workspaces).Want(200)

	h.Config.AdminToken = "another-admin-token"
	h = h.Restart()
	h.As(tokens.Text("access_token")).Get(workspaces).Fault(401, "unauthorized")
	customers.URL = h.URL
	customers.Get(workspaces).Want(200)
}
