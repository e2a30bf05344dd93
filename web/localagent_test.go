package web_test

import (
	"context"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/cmd/bulkhead/localagent"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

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
