package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/text/encoding/unicode"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// login runs `agent login`, and authorizes on the shop's page as an account.
func login(t *testing.T, env []string, settings, account string) {
	cmd := command(binary, env, "agent", "login", settings, "--name", account)
	printed, err := cmd.StdoutPipe()
	testenv.Check(t, err)
	testenv.Check(t, cmd.Start())
	lines := bufio.NewScanner(printed)
	for lines.Scan() && !strings.Contains(lines.Text(), "authorization_id") {
	}
	response, err := http.PostForm(strings.TrimSpace(lines.Text()), url.Values{"account": {account}, "decision": {"approve"}})
	testenv.Check(t, err)
	response.Body.Close()
	rest, _ := io.ReadAll(printed)
	testenv.Check(t, cmd.Wait())
	wantText(t, string(rest), "mcpServers", account)
}

func TestLocalAgentsThroughRealProcesses(t *testing.T) {
	t.Parallel()
	data, address, home := t.TempDir(), freeAddress(t), t.TempDir()
	p := serve(t, data, "--listen", address)
	shop, logins, settings := p.OpenShop(), filepath.Join(home, "config", "logins.json"), filepath.Join(home, "orders.json")
	env := []string{"BULKHEAD_LOGINS=" + logins}
	// Windows PowerShell's ">" saves a file as UTF-16.
	saved, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(p.Get("/admin/api/clients/shop/connection-settings?workspace=orders").Body + "\r\n")
	testenv.Check(t, os.WriteFile(settings, []byte(saved), 0o600))
	login(t, env, settings, "clerk")
	login(t, env, settings, "supervisor")
	if info, err := os.Stat(logins); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the tokens' file: %v, %v", info, err)
	}

	var sessions [2]*mcp.ClientSession
	for i := range sessions {
		var err error
		sessions[i], err = mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(),
			&mcp.CommandTransport{Command: command(binary, env, "agent", "mcp", "clerk", "supervisor")}, nil)
		testenv.Check(t, err)
		defer sessions[i].Close()
	}
	wantText(t, sessions[0].InitializeResult().Instructions, "Customers' orders and refunds", `"clerk"`, `"supervisor"`)
	call := func(session int, arguments string) string {
		result, err := sessions[session].CallTool(t.Context(), &mcp.CallToolParams{Name: "call_tool", Arguments: json.RawMessage(arguments)})
		if err != nil {
			return err.Error()
		}
		return result.Content[0].(*mcp.TextContent).Text
	}
	// Both processes find the token expired at once, and only one may refresh it.
	tokens, _ := os.ReadFile(logins)
	testenv.Check(t, os.WriteFile(logins, regexp.MustCompile(`"expiresAt": "\d+`).ReplaceAll(tokens, []byte(`"expiresAt": "2001`)), 0o600))
	hosttest.Race(8, func(i int) hosttest.Reply {
		wantText(t, call(i%2, `{"login": "clerk", "tool": "listOrders"}`), "Kettle")
		return hosttest.Reply{}
	})
	const refund = `{"login": %q, "tool": "refundOrder", "arguments": {"path": {"id": "1002"}}}`
	wantText(t, call(0, fmt.Sprintf(refund, "clerk")), "scope_not_allowed_by_session")
	wantText(t, call(0, fmt.Sprintf(refund, "supervisor")), "awaiting_approval")
	p.Decide(true)
	wantText(t, call(0, fmt.Sprintf(refund, "supervisor")), "refunded")

	const note = `{"login": "clerk", "invocation_id": %q, "tool": "addNote", "arguments": {"path": {"id": "1001"}, "body": {"text": "once"}}}`
	wantText(t, call(0, fmt.Sprintf(note, "done")), "executed")
	writes := make(chan struct{}, 8)
	shop.Intercept(func(http.ResponseWriter, *http.Request) bool {
		writes <- struct{}{}
		p.signal(syscall.SIGKILL)
		return true
	})
	wantText(t, call(0, fmt.Sprintf(note, "cut")), "check whether it happened")
	restarted := serve(t, data, "--listen", address)
	wantText(t, call(0, fmt.Sprintf(note, "done")), "executed")
	wantText(t, call(0, fmt.Sprintf(note, "cut")), "reconciliation_required")
	if len(writes) != 1 {
		t.Errorf("%d writes arrived at and after the kill", len(writes))
	}

	wantText(t, run(t, true, env, "agent", "list", "--json"), "supervisor")
	run(t, true, env, "agent", "logout", "clerk")
	restarted.Get("/admin/api/agent-sessions").Is("agent_sessions.#.active", "[true,false]")
	wantText(t, run(t, false, env, "agent", "mcp", "clerk"), "agent login")
}
