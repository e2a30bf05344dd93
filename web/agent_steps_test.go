package web_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const (
	clientSetup = "/admin/api/clients/shop/agent-setup"
	ordersRoute = "/admin/api/routes/orders"
	ordersSetup = ordersRoute + "/agent-setup"
	fourSteps   = "/configure-connection?client=shop"
)

// stopsUnload reports whether the page would have the browser ask before its tab is closed.
func stopsUnload(b *browsertest.Browser) bool {
	return b.Eval(`!dispatchEvent(new Event("beforeunload", {cancelable: true}))`) == "true"
}

func TestTheStepsLoseNothing(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.OpenShop()
	h.Post("/admin/api/routes", object{"route_key": "stock", "name": "Stock", "permission": "read"}).Want(201)
	h.Amend(clientSetup, object{"allowed_routes": []string{"orders", "stock"}}).Want(200)
	h.Post("/admin/api/clients", object{"app_id": "till", "name": "<b>Till</b>"}).Want(201)
	h.Amend("/admin/api/clients/till/agent-setup", object{"allowed_routes": []string{"*"}}).Want(200)
	h.Amend(ordersSetup, object{
		"agent_client": object{"enabled": true, "instructions": "Quote order numbers.", "active_tool_limit": 5},
		"tool_sources": []object{{"provider": "orders-api", "allow": []string{"orders.*", "a, b"}, "subject_field": "clerk_id", "shard": json.Number("9007199254740993")}},
	}).Want(200)
	before := h.Get(ordersSetup)

	b.Open(fourSteps + "&step=2")
	b.See("#route-notes", "shared with the client <b>Till</b>")
	equal(t, "a warning with nothing changed", stopsUnload(b), false)
	b.Fill("Short purpose", "Mine")
	equal(t, "a warning on closing the tab", stopsUnload(b), true)
	for _, leave := range []func(){
		func() { b.Choose("Workspace", "Stock (stock)") }, func() { b.Click("Close") }, func() { b.Click("Routes") },
	} {
		leave()
		b.See("dialog", "Discard unsaved changes?", "the workspace")
		b.Click("Cancel")
		b.SeeNo("dialog", "Discard")
		equal(t, "what was typed", b.Value("Short purpose"), "Mine")
	}
	equal(t, "the workspace", b.Value("Workspace"), "orders")
	b.Click("Check the connection")
	b.See("#checks", "unsaved changes", "Description missing")

	// An error leads to its field, whichever step that is in.
	b.Click("Tools and approvals")
	b.Fill("Allowed write operations", "*")
	b.Click("System description")
	b.ExpectRefusal(400)
	b.Click("Save workspace")
	b.SeeError("Allowed write operations", "exact operation ids")
	b.Fill("Allowed write operations", "addNote, refundOrder")
	b.Click("Save workspace")
	b.SeeNo("#route-form", "Unsaved changes")
	after := h.Get(ordersSetup).Has(`"summary":"Mine"`, "Quote order numbers.", `"active_tool_limit":5`, "9007199254740993", `["addNote","refundOrder"]`)
	equal(t, "the sources", after.Get("tool_sources").Raw, before.Get("tool_sources").Raw)

	b.Click("Advanced runtime settings")
	b.Fill("Active tool limit", "many")
	b.ExpectRefusal(400)
	b.Click("Save workspace")
	b.SeeError("Active tool limit", "from 1 to 12")
	b.Fill("Active tool limit", "3")
	h.Amend(ordersSetup, object{"agent_client": object{"enabled": true, "instructions": "Theirs"}}).Want(200)
	b.Click("Save workspace")
	b.See("#route-form .conflict", "Configuration changed concurrently", "Quote order numbers.", "Theirs", "Short purpose")
	b.Check("steps-conflict")
	equal(t, "what was typed", b.Value("Active tool limit"), "3")
	h.Get(ordersSetup).Has("Theirs").Lacks("active_tool_limit")
	b.Click("Use theirs")
	b.SeeNo("#route-form", "concurrently")
	equal(t, "the current value", b.Value("Instructions"), "Theirs")
	b.Fill("Active tool limit", "3")
	b.Click("Save workspace")
	b.SeeNo("#route-form", "Unsaved changes")
	h.Get(ordersSetup).Has("Theirs", `"active_tool_limit":3`)

	b.Fill("Instructions", "Never saved")
	b.Choose("Workspace", "Stock (stock)")
	b.Click("Discard")
	b.See("#route-notes", "Workspace read-only")
	equal(t, "the other workspace's instructions", b.Value("Instructions"), "")
	b.Click("Tool calls enabled")
	b.Click("Save workspace")
	h.WaitFor("/admin/api/routes/stock/agent-setup", "agent_direct.enabled", "true").Has(`"agent_client":null`)

	b.Click("Authorization entry")
	b.Fill("Authorization page", "http://shop.example/authorize")
	b.ExpectRefusal(400)
	b.Click("Save client")
	b.SeeError("Authorization page", "https://")
	b.Fill("Authorization page", "")
	h.Amend(clientSetup, object{"enabled": false}).Want(200)
	b.Click("Save client")
	b.See("#client-form", "Configuration changed concurrently")
	b.Click("Close")
	b.See("dialog", "the client")
	b.Click("Discard")
	b.See("#clients", "Disabled", "Every route")
	b.Check("clients")
}

func TestEachProblemHasItsNextStep(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	system := h.OpenShop()
	h.Amend(ordersSetup, object{"agent_client": object{"enabled": true}, "agent_direct": nil}).Want(200)
	b.Open(fourSteps + "&step=4")
	b.See("#verdict", "Connection ready, tool calls disabled")
	b.See("#findings", "Description missing", "System purpose unknown")
	b.Click("Go to step 2")
	b.Fill("Short purpose", "Orders")
	b.Click("Check the connection")
	b.Click("Go to step 3")
	b.Click("Tool calls enabled")
	b.Click("Save workspace")
	b.SeeNo("#route-form", "Unsaved changes")
	b.Click("Next")
	b.See("#verdict", "Connection settings ready")
	b.SeeNo("#findings", "Description missing")

	h.Amend(ordersRoute, object{"enabled": false, "permission": "read", "audience": []string{"clerk"}}).Want(200)
	h.Amend(clientSetup, object{"enabled": false, "agent_authorize_url": nil}).Want(200)
	provider := system.Provider()
	provider["enabled"] = false
	h.Save("orders-api", provider).Want(200)
	b.Open(fourSteps + "&step=4")
	b.See("#verdict", "Connection not ready")
	b.See("#findings", "Client disabled", "Authorization page missing", "Workspace disabled", "Workspace read-only", "roles clerk", "orders-api is not running")
	b.Check("step-4-problems")
	b.Click("Tools and approvals")
	b.Click("Read Tool Catalog")
	b.See("#catalog-notes", "Check the connection orders-api")
	b.Click("advanced route settings")
	b.Click("Enabled")
	b.Choose("Permission", "Read and write")
	b.Fill("Audience", "clerk, supervisor")
	b.Click("Save")
	h.WaitFor(ordersRoute, "enabled", "true").Has(`"readwrite"`, `["clerk","supervisor"]`, `"summary":"Orders"`)
	b.See("#toasts", "Saved")
	b.Check("route")

	b.Click("Configure Connection")
	b.Click("Client enabled")
	// This is the error of a read-only server, for one table and without cutting the page's stream.
	h.SQL(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE read_only_sql_transaction; END'`)
	h.SQL(`CREATE TRIGGER refuse BEFORE UPDATE ON clients EXECUTE FUNCTION refuse()`)
	b.ExpectRefusal(503)
	b.Click("Save client")
	b.See("#client-form", "Host cannot save these settings", "takes writes", "Unsaved changes")
	h.SQL(`DROP TRIGGER refuse ON clients`)
	b.Click("Save client")
	b.SeeNo("#client-form", "Unsaved changes")

	// The operator loses the permission while the page is open.
	b.Click("Client enabled")
	h.Post("/admin/api/operators", object{"name": "bob", "role": "admin", "password": hosttest.Password}).Want(201)
	h.Put("/admin/api/operators/ann", object{"revision": h.Get("/admin/api/operators").Text("operators.0.revision"), "role": "viewer"}).Want(200)
	b.ExpectRefusal(403)
	b.Click("Save client")
	b.See("#client-form", "Permission denied", "clients:write", "Ask an operator")
	b.Click("Client enabled")
	b.Open(fourSteps + "&step=3")
	b.See("#route-notes", "Permission denied", "routes:write")
	b.SeeNo("main", "Save workspace")
	equal(t, "fields that work", b.Eval(`document.querySelectorAll(":is(#client-form, #route-form) [name]:enabled").length`), "0")
}

func TestACatalogOfAThousandOperations(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	paths := object{"/elsewhere": object{"get": object{"operationId": "elsewhere", "parameters": []object{{"$ref": "other.json#/id"}}}}}
	for i := range 500 {
		operation := func(verb string) object {
			return object{"operationId": fmt.Sprint(verb, "Item", i), "summary": fmt.Sprintf("<i>%s</i> item %d", verb, i), "tags": []string{fmt.Sprint("aisle", i/10)}}
		}
		paths[fmt.Sprint("/items/", i)] = object{"get": operation("get"), "post": operation("set")}
	}
	document, err := json.Marshal(object{"openapi": "3.1.0", "paths": paths})
	testenv.Check(t, err)
	h.Connect("stock-api", object{"plugin": "openapi", "config": object{"base_url": "http://127.0.0.1:1", "spec": string(document)}})

	b.Click("Routes")
	b.See("#routes", "No routes yet")
	b.Check("routes-empty")
	b.Click("New route")
	b.Fill("Name", "Stock")
	b.Fill("Key", "stock")
	b.Check("routes-new")
	b.Choose("Permission", "Read and write")
	b.Click("Create route")
	b.Click("Description and tools")
	b.Click("Local agent enabled")
	b.Click("Next")
	b.Click("Tool calls enabled")
	b.ClickIn("#providers", "stock-api")
	b.Fill("Provider scope allowlist", "aisle49.*")
	b.Click("Read Tool Catalog")
	b.See("#catalog", "1 to 25 of 1,000", "<i>get</i> item 0")
	b.See("#catalog-notes", "Calls to stock-api are unsigned")
	b.Click("stock-api has 1 skipped operation")
	b.See(".skipped", "elsewhere", "$ref")
	b.Click("Next page")
	b.See("#catalog", "26 to 50 of 1,000")

	searchIn(b, "#catalog", "aisle49.\r")
	b.See("#catalog", "1 to 20 of 20")
	b.ClickIn(operationRow("setItem490"), "Allow this write")
	b.ClickIn(operationRow("getItem490"), "Needs approval")
	b.ClickIn(operationRow("setItem491"), "Only reads")
	b.See(operationRow("setItem491"), "Read", "Can be called")
	b.Check("catalog-large")
	const saved = "/admin/api/routes/stock"
	h.Get(saved).Has(`"tool_sources":[]`)
	b.Click("Save workspace")
	b.SeeNo("#route-form", "Unsaved changes")
	h.Get(saved).Has(`"write_tools":["setItem490"]`, `"force_approval_tools":["getItem490"]`, `"readonly_tools":["setItem491"]`)

	// The page and the host agree on which operations can be called.
	catalog := h.Get(saved + "/tool-catalog")
	operations := catalog.Get(`providers.0.operations.#(scope%"aisle49.*")#`).Array()
	equal(t, "the operations in scope", len(operations), 20)
	for _, operation := range operations {
		verdict := map[bool]string{false: "Can be called", true: "After approval"}[operation.Get("approval_required").Bool()]
		if refusal := operation.Get("refusal").Str; refusal != "" {
			equal(t, "the refusal", refusal, "write_not_allowed")
			verdict = "Write not allowed"
		}
		b.See(operationRow(operation.Get("name").Str), verdict)
	}

	b.Click("Read Tool Catalog")
	b.ClickIn(operationRow("setItem491"), "Only reads")
	b.See(operationRow("setItem491"), "Write not allowed")
	b.Click("Close")
	b.Click("Discard")
	b.ExpectRefusals(404)
	b.Click("Delete route")
	b.Click("Delete")
	b.See("#routes", "No routes yet")
}
