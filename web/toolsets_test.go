package web_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

const notesDocument = `
openapi: 3.1.0
paths:
  /notes:
    post:
      operationId: addNote
      x-agent-capability: {version: 1, enabled: true, scope: notes.write, risk: {level: high}}
      parameters: [{name: clerk_id, in: query}, {name: size, in: query, schema: {maximum: 10}}]
  /old:
    get: {operationId: listNotes, x-agent-capability: {version: 1, enabled: true, scope: notes.read}}
`

// serveNotes makes a system the only provider of the route "orders". It answers 500 while its document is empty.
func serveNotes(t *testing.T, h *hosttest.Host) *atomic.Value {
	var document atomic.Value
	document.Store(notesDocument)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if document.Load() == "" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, document.Load())
	}))
	t.Cleanup(server.Close)
	h.OpenShop()
	h.Connect("notes", object{"plugin": "openapi", "config": object{"base_url": server.URL, "spec_path": "/openapi.yaml"}, "allow_private": []string{hosttest.Address(server.URL)}})
	h.Amend(ordersSetup, object{
		"tool_sources": []object{{"provider": "notes", "allow": []string{"*"}}}, "agent_direct": object{"enabled": true, "write_tools": []string{"addNote"}},
	}).Want(200)
	return &document
}

func TestStep4NamesWhatMatchesNothing(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	document := serveNotes(t, h)
	b.Open(fourSteps + "&step=3")
	b.Fill("Additional approvals", "addnote")
	b.ClickIn("#providers", "Advanced provider settings")
	b.Fill("Subject field", "clerkId")
	b.Click("Save workspace")
	b.SeeNo("#route-form", "Unsaved changes")
	b.Click("Next")
	b.See("#verdict", "Tool settings need attention")
	b.See("#findings", `Additional approval "addnote" matches no operation`, "Did you mean “addNote”?", `Subject field "clerkId"`, "Did you mean “clerk_id”?")
	b.Check("step-4-unmatched")

	b.Click("Tools and approvals")
	b.Click("Read Tool Catalog")
	b.See(operationRow("listNotes"), "Subject field not matched")
	b.Fill("Subject field", "clerk_id")
	b.Fill("Additional approvals", "listNotes")
	b.See(operationRow("listNotes"), "After approval")
	b.Click("Save workspace")
	b.SeeNo("#route-form", "Unsaved changes")
	b.Click("Next")
	b.See("#verdict", "Connection settings ready")
	b.See("#findings", "Catalog version 1", "older than 5 s")

	document.Store("")
	b.Open(fourSteps + "&step=4")
	b.See("#verdict", "Tool settings need attention")
	b.See("#findings", "The catalog of notes cannot be read", "500")
}

func TestAnOperatorAcceptsOnlyWhatWasShown(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	document := serveNotes(t, h)
	h.Get(ordersRoute + "/tool-catalog").Want(200)
	loosened := strings.NewReplacer("level: high", "level: low", "/old", "/<b>new").Replace(notesDocument)
	document.Store(loosened)
	b.Open(fourSteps + "&step=4")
	b.See("#findings", "2 changes of notes wait for an operator")
	b.Click("Go to step 3")
	b.Click("Read Tool Catalog")
	b.See(".held", "the system has dropped that", "It was GET /old")
	b.See(operationRow("addNote"), "After approval")
	b.Check("catalog-held")

	document.Store(strings.Replace(loosened, "maximum: 10", "maximum: 99", 1))
	h.Get(ordersRoute + "/tool-catalog").Want(200)
	b.ExpectRefusal(409)
	b.Click("Accept all these changes")
	b.See("#toasts", "changed since you read them")
	b.See(".held", "3 changes", "maximum was 10, and is 99")
	b.ClickIn(".held li:last-child", "Accept")
	b.See(operationRow("listNotes"), "Can be called")
	b.See(operationRow("addNote"), "After approval")
	b.Click("Accept all these changes")
	b.See(operationRow("addNote"), "Can be called")
	b.SeeNo("#catalog-notes", "for an operator")
}
