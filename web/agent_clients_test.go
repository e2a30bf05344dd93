package web_test

import (
	"fmt"
	"net/http"
	"testing"
)

func TestActivityAndTheAdvancedPages(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	system := h.OpenShop()
	clerk := h.LocalAgent(system, "clerk", "orders.read", "orders.note")
	h.LocalAgent(system, "supervisor", "orders.*")
	invoke := func(id, tool string, arguments object) string {
		return clerk.Post("/agent-api/v1/tool-invocations", object{"invocation_id": id, "route": "orders", "tool": tool, "arguments": arguments}).Want(200).Text("state")
	}
	for i := range 25 {
		invoke(fmt.Sprint("read-", i), "getOrder", object{"path": object{"id": fmt.Sprint(1025 - i)}})
	}
	system.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	equal(t, "a write that was cut off", invoke("cut", "addNote", object{"path": object{"id": "1001"}, "body": object{"text": "x"}}), "reconciliation_required")

	b.Open("/agent-clients#activity")
	b.See("#devices", "26 calls, 1 write", "supervisor")
	b.See("#calls .uncertain", "addNote", "Uncertain", "no whole answer")
	b.Check("activity")
	b.ClickIn("#calls", "Older")
	b.See("#calls", "read-0", "Rejected")
	b.Click("Find uncertain writes")
	b.See("#calls", "addNote")
	b.SeeNo("#calls", "getOrder")
	b.Click("Reconcile")
	b.Choose("What the business system shows", "The write did not take effect")
	b.Check("activity-reconcile")
	// The operator is typing elsewhere by the time that the calls have been read again.
	b.Eval(`((real, held) => fetch = async (path, ...rest) => (String(path).includes("/invocations?") && await held, real(path, ...rest)))(
		fetch, new Promise((resolve) => globalThis.release = resolve))`)
	b.Click("Record")
	searchIn(b, "#devices", "su")
	b.Eval("release()")
	b.See("#calls", "Nothing matches")
	b.See("body", "Recorded.")
	h.Get("/admin/api/invocations?q=addNote").Is("calls.0.state", "failed").Is("calls.0.reason", "reconciled")
	b.Press("per")
	equal(t, "the search", b.Eval(`document.querySelector("#devices [type=search]").value`), "super")
	b.SeeNo("#devices", "clerk")
	b.Click("Connection Setup")
	searchIn(b, "#clients", "no such")
	b.See("#clients", "Nothing matches")

	b.Click("Routes")
	b.See("#routes", "Tool calls on", "orders-api")
	b.Check("routes")
	b.Click("Orders")
	b.Click("Delete route")
	b.ExpectRefusal(409)
	b.Click("Delete")
	b.See("dialog", "used by the client shop")

	b.Open("/agent-clients")
	b.Click("Advanced")
	b.Fill("Name", "Web shop")
	b.Click("Rotate token")
	b.Click("Rotate")
	token := b.See("#issued .copy code", "bhc_")
	h.As(system.ClientToken).Get("/agent-auth/v1/authorizations/unknown").Want(401)
	h.As(token).Get("/agent-auth/v1/authorizations/unknown").Want(404)
	b.Click("Enabled")
	b.Click("Save")
	b.See("h1", "Web shop")
	clerk.Get("/agent-api/v1/workspaces").Fault(403, "client_disabled")
	b.Check("client")
	b.ExpectRefusals(404)
	b.Click("Delete client")
	b.Click("Delete")
	b.See("#clients", "No clients yet")
	clerk.Get("/agent-api/v1/workspaces").Want(401)
}
