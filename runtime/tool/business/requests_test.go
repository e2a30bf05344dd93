package business_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

const (
	tries      = "/admin/api/tool-invocations"
	stockRoute = "/admin/api/routes/stock"
)

func openStock(t *testing.T) (*hosttest.Host, *hosttest.Stock) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	return h, h.OpenStock()
}

func retire(id string, item int) object {
	return object{"invocation_id": id, "route": "stock", "tool": "retireItem", "arguments": object{"id": item, "reason": "It rusts."}}
}

func wantStockCalls(t *testing.T, stock *hosttest.Stock, want ...string) {
	t.Helper()
	if got := stock.Calls(); !slices.Equal(got, want) {
		t.Errorf("the system got %q, want %q", got, want)
	}
}

func TestSeveralRequestsAreApprovedOnceAndJournalledEach(t *testing.T) {
	h, stock := openStock(t)
	ada, vic := h.Operator("ada", "admin"), h.Operator("vic", "viewer")

	// The operation does not say that it writes. Its methods do.
	h.Amend(stockRoute, object{"permission": "read"}).Want(200)
	ada.Post(tries, retire("early", 7)).Fault(403, "route_read_only")
	h.Amend(stockRoute, object{"permission": "readwrite"}).Want(200)
	h.Get(stockRoute+"/tool-catalog").Is("providers.0.operations.1.readonly", "false", "providers.0.operations.1.requests.#.method", `["POST","PATCH"]`)

	ada.Post(tries, retire("whole", 7)).Is("state", "awaiting_approval", "requests", "[]")
	if notes := h.Decide(true).Get("notes").Raw; !strings.Contains(notes, `"2 requests on Stock, as operator:ada","POST /items/{id}/notes","PATCH /items/{id}"`) {
		t.Errorf("the card says %s", notes)
	}
	ada.Post(tries+"/whole/resume", nil).Is("state", "executed", "requests.#.path", `["/items/7/notes","/items/7"]`, "requests.#.status", "[200,200]")
	wantStockCalls(t, stock, "POST /items/7/notes as operator:ada", "PATCH /items/7 as operator:ada")

	h.OpenBot("bot", object{"routes": []string{"stock"}}).Say("a", "ann", "retire it")
	turn := h.Claim()
	turn.Call("call_tool", retire("half", 8)).Is("result.state", "awaiting_approval")
	h.Decide(true)
	const cause = "The business system rejected a request with status 403. Sent: POST /items/{id}/notes (200); PATCH /items/{id} (403)."
	turn.Call("resume", object{"invocation_id": "half"}).Is("result.state", "reconciliation_required").Has(cause).Lacks("locked")
	ada.Get(uncertainWrites).Is("calls.0.evidence.cause", cause, "calls.0.requests.#.path", `["/items/8/notes","/items/8"]`).Has("the item is locked")
	vic.Get("/admin/api/invocations").Is("calls.0.requests.#.declared", `["/items/{id}/notes","/items/{id}"]`).Lacks("/items/8", "/items/7", "locked")
	trace := "/api/v1/messages/" + h.Get("/api/v1/runs/"+turn.ID).Text("message") + "/trace"
	ada.Get(trace).Is("calls.#", "1", "calls.0.requests.#.status", "[200,403]")
	h.As(h.Post("/admin/api/tokens", object{"name": "x", "permissions": []string{"sessions:read", "messages:read"}}).Text("token")).Get(trace).Is("calls", "[]")
	if dump := h.Dump(); strings.Contains(dump, "/items/8") {
		t.Error("a path is stored in the clear")
	}
	turn.Finish("done")
	h.Delete("/api/v1/connections/bot/history?conversation_id=a").Want(204)
	ada.Get(uncertainWrites).Is("calls.0.requests.#", "2")
	h.SQL(`DO $$ BEGIN ASSERT (SELECT erased AND paths IS NULL FROM invocations WHERE id = 'half'), 'an erased call keeps its paths'; END $$`)
}

func TestAHostThatDiesInACallLeavesWhatMayHaveBeenSent(t *testing.T) {
	h, stock := openStock(t)
	arrived, release := make(chan struct{}), make(chan struct{})
	stock.BeforeAnswer(func(*http.Request) {
		close(arrived)
		<-release
	})
	h.Post(tries, retire("cut", 7))
	h.Decide(true)
	var resumed sync.WaitGroup
	resumed.Go(func() { _, _ = h.Try("POST", tries+"/cut/resume", nil) })
	<-arrived
	// To everyone else, a replica that is frozen here looks like one that was killed.
	h.SQL(`UPDATE invocations SET replica = 'gone'`)
	listed := h.Get(uncertainWrites).Is("calls.0.requests", `[{"method":"POST","declared":"/items/{id}/notes","writes":true,"status":0,"path":"/items/7/notes"}]`)
	h.Post("/admin/api/invocations/"+listed.Text("calls.0.entry")+"/reconcile", object{"took_effect": false}).Want(204)
	close(release)
	resumed.Wait()
	wantStockCalls(t, stock, "POST /items/7/notes as operator:automation")
}

func TestAnOperatorTriesAnOperationUnderTheUsualRules(t *testing.T) {
	h, stock := openStock(t)
	eda, eve, vic := h.Operator("eda", "editor"), h.Operator("eve", "editor"), h.Operator("vic", "viewer")
	search := object{"invocation_id": "find", "route": "stock", "tool": "searchItems", "arguments": object{"name": "bolt"}}

	vic.Post(tries, search).Fault(403, "forbidden", "clients:write")
	vic.Get(stockRoute+"/operations").Fault(403, "forbidden", "clients:write")
	eda.Get(stockRoute+"/operations?q=notes").Is("subject", "operator:eda", "tools.#.name", `["retireItem"]`, "tools.0.input_schema.required", `["id","reason"]`)
	eda.Post(tries, with(search, object{"invocation_id": ""})).Fault(400, "invalid_request", "invocation_id")
	eda.Post(tries, with(search, object{"arguments": object{"nam": "bolt"}})).Fault(422, "invalid_arguments")
	h.Amend(stockRoute, object{"audience": []string{"admin"}}).Want(200)
	eda.Post(tries, search).Fault(403, "audience_mismatch")
	h.Amend(stockRoute, object{"audience": []string{}}).Want(200)
	h.Get("/admin/api/audit?q=tool.refuse").Has("audience_mismatch", "operator:eda")
	wantStockCalls(t, stock)

	if statuses := hosttest.Race(4, func(int) hosttest.Reply { return eda.Post(tries, search).Is("state", "executed").Has("bolt") }); statuses[200] != 4 {
		t.Errorf("got %v", statuses)
	}
	wantStockCalls(t, stock, "GET /items as operator:eda")
	eda.Post(tries, with(search, object{"arguments": object{"name": "nut"}})).Fault(409, "invocation_conflict")
	h.Get("/admin/api/audit?q=tool.call").Is("events.#", "1", "events.0.actor", "eda")
	eve.Get("/admin/api/invocations?q=tried+by+eda").Is("calls.#.tried_by", `["eda"]`, "calls.0.requests.0.path", "")

	eda.Post(tries, retire("half", 8)).Is("state", "awaiting_approval")
	eda.Post(tries+"/half/resume", nil).Is("state", "awaiting_approval")
	h.Decide(true)
	eve.Post(tries+"/half/resume", nil).Fault(404, "not_found")
	eda.Post(tries+"/half/resume", nil).Is("outcome", "uncertain", "report", "HTTP 403\nthe item is locked")
	eda.Get(uncertainWrites).Has("the item is locked")
	eve.Get(uncertainWrites).Lacks("the item is locked")

	// An account that takes over a name has none of its calls.
	eda.Post(tries, retire("late", 7)).Is("state", "awaiting_approval")
	h.Delete("/admin/api/operators/eda").Want(204)
	namesake := h.Operator("eda", "editor")
	h.WaitFor("/admin/api/invocations?q=late", "calls.0.reason", "role_not_allowed")
	namesake.Post(tries+"/late/resume", nil).Fault(404, "not_found")
	namesake.Get(uncertainWrites).Lacks("the item is locked")
	wantStockCalls(t, stock, "GET /items as operator:eda", "POST /items/8/notes as operator:eda", "PATCH /items/8 as operator:eda")
}
