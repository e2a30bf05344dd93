package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
)

func TestTheAuditPageAndTheRolesReadInPlainWords(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.OpenShop()
	eda := h.Operator("eda", "editor")
	token := h.As(eda.Post("/admin/api/tokens", object{"name": "nightly job"}).Text("token"))
	token.Amend(ordersSetup, object{"tool_sources": []object{{"provider": "orders-api", "allow": []string{"orders.read"}, "readonly_tools": []string{"refundOrder"}}}}).Want(200)
	for range 3 {
		token.Get("/admin/api/operators").Want(403)
	}
	h.As("").Post("/admin/api/login", object{"name": "eda", "password": "wrong"}).Want(401)
	h.Delete("/admin/api/operators/eda").Want(204)
	h.Operator("ann", "admin")

	b := browsertest.Start(t, h.URL)
	b.SignInAt("/audit", "ann", hosttest.Password)
	b.See("#events", "Changed a route's agent setup", "with the token “nightly job”", "Scopes of orders-api: added orders.read; removed *",
		"Failed to sign in", "Was refused a request", "3 times")
	b.SeeNo("#events", "{")
	b.Check("audit-in-words")
	searchIn(b, "#events", "Read-only marks of orders-api: added refund")
	b.SeeNo("#events", "Signed in")
	b.See("#events", "nightly job")

	b.Open("/operators")
	b.Click("Add operator")
	for _, role := range access.Roles {
		b.See("#add [data-role="+string(role)+"] + dd", role.Powers()...)
	}
	b.See("#add [data-role=editor] + dd", "refunds", "install")
	b.Check("operator-roles")
	b.Click("Cancel")
	b.Click("Change")
	b.See("#edit [data-role=editor] + dd", "refunds", "install")

	b.Open("/tokens")
	b.Click("A token can do no more than its operator's role")
	b.See("#roles [data-role=editor] + dd", "refunds", "install")
	b.Check("token-roles")
	b.Click("New token")
	b.See("#create", "approvals:write", "May approve business calls")
	b.Check("token-permissions")
}
