package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// mcpAPI serves the gate's tools over the Model Context Protocol.
type mcpAPI struct {
	hub   *business.Hub
	gate  *gate.Gate
	agent *agent.Agent
}

func (api mcpAPI) routes() []httpRoute {
	return []httpRoute{
		rawRoute("POST /mcp", agentOrRunToken, "The Model Context Protocol over streamable HTTP, stateless", api.mcp).withBody(json.RawMessage{}),
		rawRoute("GET,DELETE /mcp", agentOrRunToken, "", api.mcp),
	}
}

// mcp serves one request with a server that has exactly the agent's tools.
func (api mcpAPI) mcp(r *request) error {
	body, err := r.body(maxJSON)
	if err != nil {
		return err
	}
	ctx, stop := r.untilHangUp(r.agent.Run != nil)
	defer stop()
	if r.agent.Run == nil {
		ctx = r.offerHangUpWatch(ctx)
	}
	server, err := api.mcpServer(ctx, r, body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, r.Method(), "/mcp", bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = r.header()
	// Host and Origin have been checked already.
	options := &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true, DisableLocalhostProtection: true}
	response := &bufferedResponse{header: http.Header{}, status: http.StatusOK}
	mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options).ServeHTTP(response, request)
	for name := range response.header {
		r.Set(name, response.header.Get(name))
	}
	return r.Status(response.status).Send(response.Bytes())
}

func (api mcpAPI) mcpServer(ctx context.Context, r *request, body []byte) (*mcp.Server, error) {
	callingAgent, explain := r.agent, r.server.toFault
	options := &mcp.ServerOptions{
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
		// The tools and instructions are this agent's, and the protocol's default would let a cache share them.
		SetCacheable: func(_ context.Context, _ mcp.Request, c *mcp.Cacheable) { c.CacheScope = "private" },
	}
	var message struct{ Method string }
	_ = json.Unmarshal(body, &message) // The SDK reports a malformed one.
	// A call needs no instructions. If its agent is refused, the gate must be the one to say so, since it audits that.
	if callingAgent.Run == nil && message.Method != "tools/call" {
		systems, err := api.hub.Systems(ctx, callingAgent)
		if err != nil {
			return nil, err
		}
		options.Instructions = systems.String()
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "bulkhead", Version: r.server.version}, options)
	for _, tool := range api.gate.Tools(callingAgent) {
		server.AddTool(&mcp.Tool{Name: tool.Name, Description: tool.Description, InputSchema: tool.Schema, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: tool.ReadOnly}},
			func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				result, err := api.callTool(ctx, callingAgent, tool.Name, call.Params.Arguments)
				if err != nil {
					_, shown := explain(err, "route", "/mcp", "tool", tool.Name)
					result, _ = json.Marshal(shown) // Strings always encode.
				}
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(result)}}, IsError: err != nil}, nil
			})
	}
	return server, nil
}

func (api mcpAPI) callTool(ctx context.Context, callingAgent gate.Agent, name string, arguments json.RawMessage) (_ json.RawMessage, err error) {
	defer func() {
		// The SDK calls this on a goroutine of its own, where the server's recovery does not reach.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	if string(arguments) == "null" {
		arguments = nil
	}
	if callingAgent.Run != nil {
		return api.agent.CallTool(ctx, callingAgent.Run, name, arguments)
	}
	result, err := api.gate.Call(ctx, callingAgent, name, arguments)
	// What happens once a request has left is a result, and never a fault.
	if refusal, isFault := errors.AsType[*fault.Error](err); isFault && (name == business.CallTool || name == business.Resume) {
		told := *refusal
		told.Message = "Nothing was sent: " + strings.TrimPrefix(refusal.Message, "nothing was sent: ")
		return nil, &told
	}
	return result, err
}

type bufferedResponse struct {
	bytes.Buffer
	header http.Header
	status int
}

func (b *bufferedResponse) Header() http.Header    { return b.header }
func (b *bufferedResponse) WriteHeader(status int) { b.status = status }
