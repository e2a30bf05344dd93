package business_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/toolset"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const (
	ledgerToolset = "/admin/api/connections/ledger/toolset"
	ledgerText    = `
openapi: 3.1.0
paths:
  /entries:
    get:
      operationId: listEntries
      x-agent-capability: {version: 1, enabled: true, scope: ledger.read}
      parameters: [{name: clerk_id, in: query, schema: {type: string}}]
  /notes:
    post:
      operationId: addNote
      x-agent-capability: {version: 1, enabled: true, scope: ledger.note}
  /refunds:
    post:
      operationId: refund
      x-agent-capability: {version: 1, enabled: true, scope: ledger.refund, risk: {level: low}}
      requestBody: {content: {application/json: {schema: {properties: {amount: {maximum: 1200.5}, reason: {maxLength: 10}}}}}}
`
)

// ledger is a business system whose document can change. It is the only provider of the route "orders".
type ledger struct {
	h     *hosttest.Host
	agent *hosttest.Client
	token string
	edit  object
	calls int

	mu sync.Mutex
	// document is empty while the system fails to serve it.
	document         string
	withETag         bool
	fetches, unsent  int
	operationsCalled int
}

func openLedger(t *testing.T) *ledger {
	h, shop := open(t)
	l := &ledger{h: h, document: ledgerText}
	server := httptest.NewServer(l)
	t.Cleanup(server.Close)
	l.edit = object{"plugin": "openapi", "config": object{"base_url": server.URL, "spec_path": "/openapi.yaml"}, "allow_private": []string{hosttest.Address(server.URL)}}
	h.Connect("ledger", l.edit)
	l.setRules(nil, nil)
	l.token = accessToken(h, shop, object{"id": "clerk"}, "orders")
	l.agent = h.As(l.token)
	return l
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.URL.Path != "/openapi.yaml" {
		l.operationsCalled++
		return
	}
	tag := fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(l.document)))
	if l.fetches++; l.withETag {
		w.Header().Set("ETag", tag)
	}
	if l.document == "" {
		w.WriteHeader(http.StatusInternalServerError)
	} else if r.Header.Get("If-None-Match") == tag {
		l.unsent++
		w.WriteHeader(http.StatusNotModified)
	} else {
		fmt.Fprint(w, l.document)
	}
}

func (l *ledger) setRules(source, direct object) {
	l.h.Amend(routeSetup, object{
		"tool_sources": []object{with(object{"provider": "ledger", "allow": []string{"*"}}, source)},
		"agent_direct": with(object{"enabled": true, "write_tools": []string{"addNote", "refund"}}, direct),
	}).Want(200)
}

// publish serves the first document with replacements, and lets the stored catalog grow old.
func (l *ledger) publish(oldAndNew ...string) {
	l.mu.Lock()
	l.document = strings.NewReplacer(oldAndNew...).Replace(ledgerText)
	l.mu.Unlock()
	l.age("61 seconds")
}

func (l *ledger) age(interval string) {
	l.h.SQL(`UPDATE toolsets SET checked_at = now() - $1::interval`, interval)
}

func (l *ledger) counts() [3]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return [3]int{l.fetches, l.unsent, l.operationsCalled}
}

func (l *ledger) call(tool, arguments string) hosttest.Reply {
	l.calls++
	return l.agent.Post(invocations, fmt.Sprintf(`{"invocation_id": "%d", "tool": %q, "arguments": %s}`, l.calls, tool, arguments))
}

func (l *ledger) accept(operations ...string) hosttest.Reply {
	body := object{"revision": l.h.Get(ledgerToolset).Text("revision")}
	if operations != nil {
		body["operations"] = operations
	}
	return l.h.Post(ledgerToolset+"/accept", body)
}

func TestTighteningAppliesByItselfOnEveryReplica(t *testing.T) {
	l := openLedger(t)
	l.call("refund", `{"body": {"amount": 900}}`).Is("state", "executed")
	l.h.Get(ledgerToolset).Is("version", "1", "max_age_seconds", "5", "stale", "false", "held", "[]")
	replica := l.h.Replica()
	replica.Get(ledgerToolset).Is("version", "1")

	l.publish("level: low", "level: high", "1200.5", "500", "scope: ledger.read}", "scope: ledger.read, execution: {readonly: false}}")
	l.call("refund", `{"body": {"amount": 900}}`).Fault(422, "invalid_arguments", "maximum")
	l.call("listEntries", `{}`).Fault(403, "write_not_allowed")
	l.age("-1 minute") // However slow the test is, the catalog stays fresh.
	fetched := l.counts()
	l.agent.URL = replica.URL
	l.call("refund", `{"body": {"amount": 100}}`).Is("state", "awaiting_approval")
	replica.Get(ledgerToolset).Is("version", "2", "held", "[]")
	if l.counts() != fetched {
		t.Errorf("the second replica made requests of its own: %v after %v", l.counts(), fetched)
	}
	l.h.Get("/admin/api/audit?q=toolset.change").Has("It needs approval.")
}

func TestLooseningWaitsForAnOperator(t *testing.T) {
	l := openLedger(t)
	l.call("addNote", `{}`).Is("state", "executed")
	// The approval comes and goes without anyone having looked.
	l.publish("level: low", "level: high")
	l.call("refund", `{}`).Is("state", "awaiting_approval")
	l.publish("operationId: refund", "operationId: gone")
	l.call("refund", `{}`).Fault(404, "tool_not_found")
	l.setRules(nil, object{"write_tools": []string{"refund"}})
	loosened := []string{
		"1200.5", "5000", "maxLength: 10", "maxLength: 3", "scope: ledger.note}", "scope: ledger.note, execution: {readonly: true}}",
		"/entries:", "/salaries: {get: {operationId: salaries, x-agent-capability: {version: 1, enabled: true, scope: ledger.read}}}\n  /all-entries:",
	}
	l.publish(loosened...)
	stillHeld := func() {
		l.call("refund", `{}`).Is("state", "awaiting_approval")
		l.call("refund", `{"body": {"amount": 2000}}`).Fault(422, "invalid_arguments", "until an operator accepts")
		l.call("refund", `{"body": {"reason": "too long"}}`).Fault(422, "invalid_arguments", "maxLength")
		l.call("addNote", `{}`).Fault(403, "write_not_allowed")
		l.call("listEntries", `{}`).Fault(404, "tool_not_found", "an operator can see why")
		l.call("salaries", `{}`).Fault(404, "tool_not_found")
	}
	stillHeld()
	// Neither reading the catalog nor restarting the connection accepts anything.
	l.h.Get(routePath+"/tool-catalog").Is("providers.0.toolset.held.#.kind", `["added","request","writes","approval","arguments"]`).
		Has("maximum was 1200.5, and is 5000", "It was GET /entries, and is GET /all-entries.")
	l.h.Save("ledger", with(l.edit, object{"secrets": object{"signing_secret": "a new signing secret"}})).Want(200)
	stillHeld()

	seen := l.h.Get(ledgerToolset).Text("revision")
	l.h.Operator("vic", "viewer").Post(ledgerToolset+"/accept", object{"revision": seen}).Fault(403, "forbidden")
	l.publish(append(loosened, "ledger.refund", "ledger.other")...)
	l.h.Post(ledgerToolset+"/accept", object{"revision": seen}).Fault(409, "toolset_conflict")
	l.call("refund", `{}`).Fault(404, "tool_not_found")
	l.accept("salary").Fault(400, "invalid_request", "salary")
	l.accept("salaries").Is("held.#.operation", `["listEntries","addNote","refund","refund","refund"]`)
	l.call("salaries", `{}`).Is("state", "executed")
	l.accept().Is("held", "[]")
	l.call("refund", `{"body": {"amount": 2000}}`).Is("state", "executed")
	l.call("addNote", `{}`).Is("state", "executed")
	l.call("listEntries", `{}`).Is("state", "executed")
	l.h.Get("/admin/api/audit?q=toolset.accept").Is("events.#", "2").Has("the system has dropped that")
}

func TestNoWriteRunsOnAnOldCatalog(t *testing.T) {
	l := openLedger(t)
	l.call("addNote", `{}`).Is("state", "executed")
	l.publish(ledgerText, "")
	l.call("addNote", `{}`).Fault(503, "catalog_stale")
	l.call("listEntries", `{}`).Is("state", "executed")
	if state := l.h.Get(ledgerToolset).Is("stale", "true"); state.Get("age_seconds").Int() < 61 {
		t.Errorf("got %s", state.Body)
	}
	l.age("61 minutes")
	l.call("listEntries", `{}`).Fault(502, "provider_unavailable")
	if called := l.counts()[2]; called != 2 {
		t.Errorf("%d operations were called", called)
	}
	l.publish()
	l.h.Get(routePath+"/tool-check").Is("ready", "true")
	l.call("addNote", `{}`).Is("state", "executed")
}

func TestAnUnchangedDocumentIsNotParsedAgain(t *testing.T) {
	l := openLedger(t)
	tools := func() *abi.Operation {
		return testenv.Must(l.h.Runtime.Connections.Tools(t.Context(), "ledger", false))(t).ByName["refund"]
	}
	first := tools()
	// A changed document is fetched twice, the second time by the connector.
	l.age("61 seconds")
	if tools() != first || l.counts() != [3]int{2, 0, 0} {
		t.Errorf("without an ETag: %v", l.counts())
	}
	l.mu.Lock()
	l.withETag = true
	l.mu.Unlock()
	l.publish("openapi: 3.1.0", "openapi: 3.1.0 # the same operations")
	if tools() != first || l.counts() != [3]int{4, 0, 0} {
		t.Errorf("after a comment: %v", l.counts())
	}
	// Before the catalog is too old, a use renews it in the background.
	l.age("31 seconds")
	if l.h.WaitFor(ledgerToolset, "age_seconds", "0").Is("version", "1"); tools() != first || l.counts()[1] == 0 || l.counts()[0] != 4+l.counts()[1] {
		t.Errorf("with an ETag: %v", l.counts())
	}
}

func TestToolsetsStayWithinTheCallersScope(t *testing.T) {
	l := openLedger(t)
	hub, outsider := l.h.Runtime.Business, access.Sender("orders-api", "ann")
	revision := l.h.Get(ledgerToolset).Text("revision")
	_, errRead := hub.Toolset(t.Context(), outsider, "ledger")
	_, errAccept := hub.AcceptChanges(t.Context(), outsider, "ledger", toolset.Acceptance{Revision: revision})
	_, errCheck := hub.CheckRoute(t.Context(), outsider, "orders", nil)
	if errRead == nil || errAccept == nil || errCheck == nil {
		t.Errorf("got %v, %v and %v", errRead, errAccept, errCheck)
	}
}
