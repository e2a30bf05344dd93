package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAnOperatorTriesAnOperation(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t, hosttest.ExternalEngine)
	stock := h.OpenStock()
	b.Open("/routes/stock?try=searchItems")
	b.See("#try-about", "Read", "runs as operator:")
	b.Fill("Arguments, as JSON", `{"name": }`)
	b.Click("Send")
	b.SeeError("Arguments, as JSON", "not JSON")
	b.Fill("Arguments, as JSON", `{"name": "bolt"}`)
	b.Click("Send")
	b.See("#try-result", "Executed", "GET /items", "<b>bolt</b>")
	b.Click("Send")
	b.See("#try-result", "It was not made again")
	if calls := stock.Calls(); len(calls) != 1 {
		t.Errorf("two presses sent %q", calls)
	}

	b.Fill("Keywords", "retire")
	b.Click("Find operations")
	b.See("#try-about", "Write", "Needs approval")
	b.Fill("Arguments, as JSON", `{"id": 8, "reason": "It rusts."}`)
	b.Click("Ask for approval")
	b.See("#try-result", "A person must approve")
	b.Check("try-waiting")
	waiting := b.Eval("location.pathname + location.search")
	b.Open("/approvals")
	b.See("#pending", "2 requests on Stock", "POST /items/{id}/notes", "PATCH /items/{id}")
	b.Check("approval-of-two-requests")
	h.Decide(true)
	b.Open(waiting)
	b.Click("Send it, if approved")
	b.See("#try-result", "rejected a request with status 403", "POST /items/8/notes", "the item is locked")
	b.Check("try-uncertain")

	b.Open("/approvals")
	b.See("#uncertain", "Tried by")
	b.Click("Reconcile")
	b.See("#reconcile .requests", "POST /items/8/notes", "200", "PATCH /items/8", "403")
	b.Check("reconcile-requests")

	h.OpenBot("bot", object{"routes": []string{"stock"}}).Say("a", "ann", "find a bolt")
	turn := h.Claim()
	turn.Call("call_tool", object{"tool": "searchItems", "arguments": object{"name": "bolt"}}).Is("result.state", "executed")
	b.Open("/trace/" + h.Get("/api/v1/runs/"+turn.ID).Text("message"))
	b.See("#calls", "searchItems", "GET /items", "200")
	b.Check("trace-requests")
}
