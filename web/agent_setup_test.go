package web_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/cmd/bulkhead/localagent"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func operationRow(name string) string { return "[data-operation=" + name + "]" }

func TestFromTheFourStepsToAnApprovedWrite(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	b.Click("Agent Clients")
	b.See("#clients", "No clients yet")
	b.Check("clients-empty")
	b.Click("Devices and Activity")
	b.See("main", "No devices yet", "No calls yet")
	b.Check("activity-empty")
	b.Click("New Client")
	b.Fill("Name", "Shop")
	b.Fill("Client ID", "shop")
	b.Check("clients-new")
	b.Click("Register")
	system := hosttest.StartShop(t, h.URL, b.See("#issued .copy code", "bhc_"))
	b.See("#clients", "No authorization page")
	b.Check("clients-token")

	b.Open("/new-connection?connector=openapi")
	b.Fill("Name", "orders-api")
	b.Fill("Base URL", system.URL)
	b.Fill("Document path", "/openapi.json")
	b.Fill("Signing secret", hosttest.SigningSecret)
	b.Click("Network")
	b.Fill("Private addresses", hosttest.Address(system.URL))
	b.Click("Create connection")
	b.See("#status", "Running")

	b.Click("Agent Clients")
	b.See("#clients", "Shop")
	b.SeeNo("main", "bhc_")
	b.Click("Configure Connection")
	b.Click("System description")
	b.See("#chooser", "No workspace yet")
	b.Check("steps-no-workspace")
	b.Click("Go to step 1")
	b.Fill("Authorization page", system.URL+"/authorize")
	b.Click("New workspace")
	b.Fill("Name", "Orders")
	b.Fill("Key", "orders")
	b.Choose("Permission", "Read and write")
	b.Click("Create workspace")
	b.See("#allowed", "Orders")
	b.Click("Save client")
	b.SeeNo("#client-form", "Unsaved changes")
	b.Check("step-1")

	b.Click("Next")
	b.Click("Local agent enabled")
	b.Fill("System name", "Orders")
	b.Fill("Short purpose", "Customers' orders, notes and refunds")
	b.Fill("Typical domains", "order status\nrefunds, whole or not")
	b.Fill("Boundaries", "stock levels")
	b.Check("step-2")
	b.Click("Next")
	b.Click("Tool calls enabled")
	b.ClickIn("#providers", "orders-api")
	b.Click("Read Tool Catalog")
	b.See(operationRow("getOrder"), "Read one order", "Scope not allowed")
	b.SeeNo("#catalog-notes", "unsigned")
	for _, scope := range []string{"orders.read", "orders.note", "orders.refund"} {
		b.ClickIn("#providers", scope)
	}
	b.See(operationRow("addNote"), "Write", "Write not allowed")
	b.ClickIn(operationRow("addNote"), "Allow this write")
	b.ClickIn(operationRow("refundOrder"), "Allow this write")
	b.See(operationRow("addNote"), "Can be called")
	b.See(operationRow("refundOrder"), "After approval", "Approval, as declared")
	b.Click("Save workspace")
	b.SeeNo("#route-form", "Unsaved changes")
	b.Check("step-3")

	b.Click("Next")
	b.See("#verdict", "Connection settings ready")
	b.Click("Generate connection settings")
	settings := b.See("#settings code", h.URL)
	equal(t, "the settings", gjson.Get(settings, "@ugly").Raw, `{"hubUrl":"`+h.URL+`","clientAppId":"shop","workspace":"orders","connectionName":"orders"}`)
	b.See("#login", "bulkhead agent login orders.json")
	equal(t, "the snippet", gjson.Get(b.See("#snippet code", "mcpServers"), "mcpServers.bulkhead.args|@ugly").Raw, `["agent","mcp","orders"]`)
	b.Check("step-4")
	equal(t, "calls during setup", len(system.Calls()), 0)

	logins := localagent.File(filepath.Join(t.TempDir(), "logins.json"))
	address, outcome := beginLogin(t, logins, b.Download("Download", "orders.json"))
	b.Visit(address)
	b.Choose("Account", "supervisor")
	b.Click("Allow")
	b.See("main", "The agent is authorized")
	testenv.Check(t, outcome())

	agent := connectMCP(t, logins, "orders")
	contains(t, "the instructions", agent.InitializeResult().Instructions, "Handles: order status; refunds, whole or not")
	contains(t, "a search", agent.text("search_tools", object{"query": "refund"}), `"name":"refundOrder"`)
	order := object{"path": object{"id": "1002"}}
	contains(t, "the read", agent.call("getOrder", order).Get("text").Str, "Desk lamp")
	noted := agent.call("addNote", object{"path": order["path"], "body": object{"text": "It flickers"}})
	equal(t, "the permitted write", noted.Get("state").Str, "executed")
	contains(t, "the permitted write", noted.Get("text").Str, "supervisor: It flickers")
	waiting := agent.call("refundOrder", order)
	equal(t, "the refund", waiting.Get("state").Str, "awaiting_approval")
	resume := object{"invocation_id": waiting.Get("invocation_id").Str}
	contains(t, "before the decision", agent.text("resume", resume), "awaiting_approval")
	equal(t, "calls before the decision", len(system.Calls()), 2)

	b.Open("/agent-clients#activity")
	b.See("#calls", "Waiting", "Go to approvals")
	b.Open("/approvals")
	b.See("main", "refundOrder", "as supervisor")
	b.ClickIn("main", "Approve")
	h.WaitFor("/api/v1/approvals?status=approved", "approvals.#", "1")
	contains(t, "the approved write", gjson.Get(agent.text("resume", resume), "text").Str, `"status":"refunded"`)
	equal(t, "what the system saw", strings.Join(system.Calls(), "\n"), `GET /orders/1002 as "supervisor", with a valid signature
POST /orders/1002/notes as "supervisor", with a valid signature
POST /orders/1002/refund as "supervisor", with a valid signature`)

	b.Open("/agent-clients#activity")
	b.See("#devices", fmt.Sprintf("%.60s", testenv.Must(os.Hostname())(t)), "supervisor", "3 calls, 2 writes", "Active")
	b.Click("Revoke")
	b.ClickIn("dialog", "Revoke")
	b.See("#devices", "Ended")
	contains(t, "a call after Revoke", agent.text("call_tool", object{"tool": "listOrders"}), "revoked")
	equal(t, "calls after Revoke", len(system.Calls()), 3)
}

func TestTheHostsOwnAuthorizationPage(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	system := h.OpenShop()
	b.Open("/configure-connection?client=shop")
	b.Click("Use Bulkhead's own page")
	b.See("#client-form", "Unsaved changes")
	b.Click("Save client")
	b.SeeNo("#client-form", "Unsaved changes")
	b.Click("Check the connection")
	b.See("#verdict", "Connection settings ready")
	b.Fill("Connection name", "Ann's desk")
	b.Click("Generate connection settings")
	settings := b.See("#settings code", "Ann's desk")
	b.Choose("MCP client", "Claude Code")
	b.See("#snippet", `bulkhead agent mcp 'Ann'\''s desk'`)
	b.ExpectRefusals(401)
	b.Click("Sign out")
	b.See("h1", "Sign in")

	logins := localagent.File(filepath.Join(t.TempDir(), "logins.json"))
	address, outcome := beginLogin(t, logins, settings)
	b.Visit(address)
	b.Fill("Name", "ann")
	b.Fill("Password", hosttest.Password)
	b.Click("Sign in")
	b.See("#consent", "Shop", fmt.Sprintf("Device\n%.60s", testenv.Must(os.Hostname())(t)), "Orders", "operator:ann")
	b.Click("Deny")
	b.See("main", "The agent was not authorized")
	contains(t, "the denied login", outcome().Error(), "denied")
	b.Visit(address)
	b.See("main", "decided already")

	address, outcome = beginLogin(t, logins, settings)
	b.Visit(address)
	b.See("#scopes", "orders.note", "orders.read", "orders.refund")
	b.Check("authorize")
	b.Click("Allow")
	b.See("#consent", "Tick a scope")
	b.Click("orders.read")
	b.Click("Allow")
	b.See("main", "The agent is authorized")
	testenv.Check(t, outcome())

	agent := connectMCP(t, logins, "Ann's desk")
	equal(t, "a read", agent.call("listOrders", object{}).Get("state").Str, "executed")
	note := object{"path": object{"id": "1001"}, "body": object{"text": "hello"}}
	equal(t, "a scope that was not ticked", agent.call("addNote", note).Get("error").Str, "scope_not_allowed_by_session")
	equal(t, "what the system saw", strings.Join(system.Calls(), "\n"), `GET /orders as "operator:ann", with a valid signature`)

	b.ExpectRefusal(404)
	b.Open("/agent-auth/authorize?authorization_id=bha_unknown")
	b.See("main", "start the login again")
}

// beginLogin starts a local agent's login. It returns the address that the user is to open, and a function that waits for the outcome.
func beginLogin(t *testing.T, logins localagent.File, settingsText string) (address string, outcome func() error) {
	t.Helper()
	settings, err := localagent.ParseSettings([]byte(settingsText))
	testenv.Check(t, err)
	addresses, ended := make(chan string, 1), make(chan error, 1)
	go func() {
		ended <- logins.Login(t.Context(), settings.ConnectionName, settings, func(shown string) { addresses <- shown })
	}()
	outcome = sync.OnceValue(func() error { return <-ended })
	select {
	case address = <-addresses:
		t.Cleanup(func() { _ = outcome() })
	case err := <-ended:
		t.Fatal(err)
	}
	return address, outcome
}

// mcpClient is the SDK's client, served as `bulkhead agent mcp` serves it.
type mcpClient struct {
	*mcp.ClientSession
	t *testing.T
}

func connectMCP(t *testing.T, logins localagent.File, name string) mcpClient {
	t.Helper()
	ours, theirs := mcp.NewInMemoryTransports()
	ctx, stop := context.WithCancelCause(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { stop(logins.Serve(ctx, []string{name}, "test", theirs)) })
	t.Cleanup(serving.Wait)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(ctx, ours, nil)
	if err != nil {
		t.Fatal(err, context.Cause(ctx))
	}
	t.Cleanup(func() { session.Close() })
	return mcpClient{session, t}
}

func (c mcpClient) text(tool string, arguments object) string {
	c.t.Helper()
	result, err := c.CallTool(c.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	testenv.Check(c.t, err)
	return result.Content[0].(*mcp.TextContent).Text
}

func (c mcpClient) call(operation string, arguments object) gjson.Result {
	c.t.Helper()
	return gjson.Parse(c.text("call_tool", object{"tool": operation, "arguments": arguments}))
}
