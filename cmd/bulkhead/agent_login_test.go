package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestARunningMCPClientOutlivesItsLogin(t *testing.T) {
	t.Parallel()
	h, home := hosttest.Start(t), t.TempDir()
	shop, settings, logins := h.OpenShop(), filepath.Join(home, "orders.json"), filepath.Join(home, "logins.json")
	env := []string{"BULKHEAD_LOGINS=" + logins}
	testenv.Check(t, os.WriteFile(settings, []byte(h.Get("/admin/api/clients/shop/connection-settings?workspace=orders").Body), 0o600))
	login(t, env, settings, "supervisor")
	// Schema 8's command kept no label in the file.
	stored := testenv.Must(os.ReadFile(logins))(t)
	testenv.Check(t, os.WriteFile(logins, regexp.MustCompile(`"deviceLabel": ".*",`).ReplaceAll(stored, nil), 0o600))
	session := testenv.Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(),
		&mcp.CommandTransport{Command: command(binary, env, "agent", "mcp", "supervisor")}, nil))(t)
	defer session.Close()
	call := func(tool, arguments string) string {
		return testenv.Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)}))(t).Content[0].(*mcp.TextContent).Text
	}
	const note = `{"tool": "addNote", "arguments": {"path": {"id": "1001"}, "body": {"text": "once"}}}`
	wantRefusal := func(cause string) {
		t.Helper()
		text := call("call_tool", note)
		if wantText(t, text, "Nothing was sent", cause); strings.Contains(text, "whether it happened") {
			t.Errorf("a refusal reads as an uncertain write: %s", text)
		}
	}

	wantText(t, call("call_tool", `{"invocation_id": "1", "tool": "refundOrder", "arguments": {"path": {"id": "1002"}}}`), "awaiting_approval")
	h.Decide(true)
	login(t, env, settings, "supervisor")
	wantText(t, call("resume", `{"invocation_id": "1"}`), "executed", "refunded")
	wantText(t, run(t, true, env, "agent", "list"), "active")

	h.Amend("/admin/api/clients/shop/agent-setup", hosttest.Object{"enabled": false}).Want(200)
	wantRefusal("the client is disabled")
	wantText(t, run(t, true, env, "agent", "list"), "refused: the client is disabled")
	h.Amend("/admin/api/clients/shop/agent-setup", hosttest.Object{"enabled": true}).Want(200)
	h.Delete("/admin/api/agent-sessions/2").Want(204)
	wantRefusal("bulkhead agent login")
	wantText(t, run(t, true, env, "agent", "list"), "revoked", "bulkhead agent login")

	login(t, env, settings, "supervisor")
	wantText(t, call("call_tool", note), "executed")
	if calls := shop.Calls(); len(calls) != 2 {
		t.Errorf("the shop saw %q", calls)
	}
	login(t, env, settings, "supervisor")
	run(t, true, env, "agent", "logout", "supervisor")
	hostname := testenv.Must(os.Hostname())(t)
	h.Get("/admin/api/agent-sessions").Is("agent_sessions.#.active", "[false,false]", "agent_sessions.0.device_label", hostname[:min(len(hostname), 60)])

	login(t, env, settings, "supervisor")
	h.SQL(`UPDATE agent_sessions SET expires_at = now()`)
	wantText(t, run(t, true, env, "agent", "list", "--json"), `"status": "expired"`, `"hubUrl"`)
	h.Stop()
	wantText(t, run(t, true, env, "agent", "list"), "unknown: the host cannot be reached")
}
