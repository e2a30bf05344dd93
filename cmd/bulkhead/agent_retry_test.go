package main

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAClientThatRetriesThroughAgentMCPCausesOneWrite(t *testing.T) {
	t.Parallel()
	h, home := hosttest.Start(t), t.TempDir()
	shop, settings, env := h.OpenShop(), filepath.Join(home, "orders.json"), []string{"BULKHEAD_LOGINS=" + filepath.Join(home, "logins.json")}
	testenv.Check(t, os.WriteFile(settings, []byte(h.Get("/admin/api/clients/shop/connection-settings?workspace=orders").Body), 0o600))
	login(t, env, settings, "clerk")
	session := testenv.Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(),
		&mcp.CommandTransport{Command: command(binary, env, "agent", "mcp", "clerk")}, nil))(t)
	defer session.Close()
	write := &mcp.CallToolParams{Name: "call_tool", Arguments: hosttest.Object{
		"tool": "addNote", "arguments": hosttest.Object{"path": hosttest.Object{"id": "1001"}, "body": hosttest.Object{"text": "once"}},
	}}
	retry := func() {
		if result, err := session.CallTool(t.Context(), write); err != nil {
			t.Error(err)
		} else {
			wantText(t, result.Content[0].(*mcp.TextContent).Text, "executed", "clerk: once")
		}
	}

	patience, giveUp := context.WithCancel(t.Context())
	answer := make(chan struct{})
	shop.Intercept(func(http.ResponseWriter, *http.Request) bool {
		giveUp()
		select {
		case <-answer:
		case <-t.Context().Done():
		}
		return false
	})
	if _, err := session.CallTool(patience, write); !errors.Is(err, context.Canceled) {
		t.Errorf("the first call ended with %v", err)
	}
	var retrying sync.WaitGroup
	retrying.Go(retry)
	h.WaitFor("/admin/api/audit?q=tool.replay", "events.#", "1")
	close(answer)
	retrying.Wait()
	retry()
	if calls := shop.Calls(); len(calls) != 1 {
		t.Errorf("the shop saw %q", calls)
	}
}
