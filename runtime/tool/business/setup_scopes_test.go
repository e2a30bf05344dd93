package business_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestTheHostSaysWhatUnsavedRulesMean(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.OpenShop()
	draft := func(allow ...string) object {
		return object{
			"agent_client": object{"enabled": true}, "agent_direct": object{"enabled": true, "force_approval_tools": []string{"addNote"}},
			"tool_sources": []object{{"provider": "orders-api", "allow": allow, "readonly_tools": []string{"addNote"}}},
		}
	}
	const check, operations, scopes = "/admin/api/routes/orders/tool-check", "providers.0.operations.", "providers.0.scopes."
	h.Post(check, draft("orders.*")).Is(
		operations+`#(name=="addNote").[meaning,marked_readonly]`, `["After approval",true]`,
		operations+`#(name=="refundOrder").meaning`, "Write not allowed",
		scopes+`#(name=="orders.read").[allowed,by_pattern]`, "[true,true]")
	h.Post(check, draft("orders.read")).Is(
		operations+`#(name=="refundOrder").meaning`, "Scope not allowed",
		scopes+`#(allowed==true)#.[name,by_pattern]`, `[["orders.read",false]]`)
	h.Post("/admin/api/routes/orders/tool-catalog", draft("orders.read", "nothing")).Is("providers.0.allowed_scopes", `["orders.read"]`)
}

func TestANewScopeMustDifferByMoreThanCase(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.OpenShop()
	save := func(allow ...string) hosttest.Reply {
		return h.Amend("/admin/api/routes/orders/agent-setup", object{"tool_sources": []object{{"provider": "orders-api", "allow": allow}}})
	}
	save("Orders.read", "orders.read").Fault(409, "already_exists", "only in upper and lower case").Is("field", "tool_sources.0.allow")
	save("Orders.read").Want(200)
	save("orders.read").Want(200)
	save("ORDERS.READ", "orders.read").Fault(409, "already_exists")
	h.SQL(`UPDATE routes SET tool_sources = '[{"provider":"orders-api","allow":["Orders.read","orders.read"]}]'`)
	save("Orders.read", "orders.read", "orders.write").Want(200)
}
