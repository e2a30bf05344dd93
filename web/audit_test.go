package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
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
	b.See("#events", "Changed a route's agent setup", "with the token “nightly job”", "Provider scope allowlist of orders-api: added orders.read; removed *",
		"Failed to sign in", "Was refused a request", "3 times")
	b.SeeNo("#events", "{")
	b.Check("audit-in-words")
	searchIn(b, "#events", "Operations marked read-only of orders-api: added refund")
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

func TestScopesAreTickedAsTheHostSays(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.OpenShop()
	h.Operator("eda", "editor")
	b := browsertest.Start(t, h.URL)
	b.SignInAt("/configure-connection?workspace=orders", "eda", hosttest.Password)
	b.Click("Next")
	b.Click("Read Tool Catalog")
	ticked := func(selector, want string) {
		t.Helper()
		testenv.Eventually(t, "the boxes "+selector+" are "+want, func() bool {
			return b.Eval(`[...document.querySelectorAll("#providers .ticks input`+selector+`")].map((box) => box.value).join()`) == want
		})
	}
	ticked(":checked:disabled", "orders.note,orders.read,orders.refund")
	b.Fill("Provider scope allowlist", "orders.read")
	ticked(":checked:enabled", "orders.read")
	b.ClickIn("#providers", "orders.note")
	b.See(operationRow("addNote"), "Can be called")
	b.See(operationRow("refundOrder"), "Scope not allowed")
	ticked(":checked", "orders.note,orders.read")
}

func TestADamagedSecretIsNamedOnItsPage(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.StartModel("openai")
	h.Operator("ann", "admin")
	h.SQL(`INSERT INTO settings SELECT name, '{}', '', repeat('1', 64) FROM unnest('{vpn/office,update/,drive/}'::text[]) name`)
	h.SQL(`UPDATE settings SET value = '{"syncs":true}' WHERE name = 'drive/'`)
	h.SQL(`UPDATE settings SET sealed = ''`)
	b := browsertest.Start(t, h.URL)
	b.SignInAt("/model", "ann", hosttest.Password)
	b.See("#engine", "The model's key is damaged")
	b.Open("/host")
	b.See("main", `The VPN profile "office" is damaged`, "The update source's address is damaged", "Drive credential is damaged")
	b.Check("host-damaged-secrets")
}
